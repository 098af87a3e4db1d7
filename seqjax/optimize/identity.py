"""What a fit was given, in a form that a later run or another process can compare."""

import dataclasses
import functools
import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import jax
import numpy as np

from seqjax.runtime.arrays import is_key
from seqjax.storage.migrations.checkpoints import NUMBERS_IN, OPTIONS_OF

_PLAIN = (type(None), bool, int, float, str, bytes)


def describe(value: Any) -> str:
    """Return a short value as it is, and a hash of any other."""
    if value is None:
        return "unset"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _PLAIN) and len(repr(value)) <= 60:
        return repr(float(value)).removesuffix(".0") if type(value) is float else repr(value)
    found = hashlib.sha256()
    for piece in _pieces(value, ()):
        found.update(piece)
    return f"#{found.hexdigest()[:32]}"


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Say what differs between two sets of descriptions; nothing, if they agree."""
    found = []
    for name in {**now, **before}:
        old, new = before.get(name, describe(None)), now.get(name, describe(None))
        if old != new:
            hashed = "#" in (old[0], new[0])
            found.append(f"different {name}" if hashed else f"{name} {old} rather than {new}")
    return ", ".join(found[:4])


def _pieces(value: Any, functions: tuple[Any, ...]) -> Iterator[Any]:
    """Yield bytes that stand for a value. A function stands for its name and what it holds."""
    parts: Iterable[Any] = ()
    if isinstance(value, _PLAIN):
        yield f"{value!a},".encode()
        return
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if is_key(value):
            value = jax.random.key_data(value)  # type: ignore[arg-type]
        array = np.asarray(value)
        yield f"{array.dtype.str}{array.shape}".encode()
        yield ascii(array.tolist()).encode() if array.dtype == object else array.ravel().view("u1")
        return
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, Mapping | Set):
        parts = sorted(value.items() if isinstance(value, Mapping) else value, key=_order)
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, types.FunctionType):  # as in Optax, whose settings are in closures
        if value not in functions:
            functions = (*functions, value)
            numbers = [x for x in value.__code__.co_consts if isinstance(x, int | float)]
            options = value.__kwdefaults__
            if value.__module__ == "seqjax.losses":  # by name, so that checkpoints outlive edits
                numbers, options = NUMBERS_IN.get(name, []), OPTIONS_OF.get(name)
            held = [_contents(cell) for cell in value.__closure__ or ()]
            parts = numbers, held, value.__defaults__, options
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        parts = getattr(value, "_identity", fields)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        parts = [np.asarray(value)]
    elif isinstance(value, list | tuple) or (isinstance(value, Iterable) and not functions):
        # An iterator in a closure is left unread. A named tuple may declare which fields count.
        name, parts = "", getattr(value, "_identity", value)
    yield f"{name}(".encode()
    for part in parts:
        yield from _pieces(part, functions)
    yield b")"


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that was never set
        return None


def _order(item: Any) -> str:
    return repr(item[0] if isinstance(item, tuple) and item else item)
