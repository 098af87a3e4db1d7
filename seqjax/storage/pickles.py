"""Pickling by a lasting name, so that a class can move without breaking a stored object."""

import copyreg
import sys
import types
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from seqjax.storage.migrations import pickles as earlier

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, Any] = {}


def pickled_as(name: str) -> Callable[[_Class], _Class]:
    """Return a decorator that pickles a seqjax class under a lasting name, `package.Class`."""

    def reduce(value: Any) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return restore, (name, value._asdict())  # type: ignore[attr-defined]
        items = iter(value) if isinstance(value, list) else None
        return restore, (name,), value.__getstate__(), items

    def set_state(value: Any, state: dict[str, Any]) -> None:
        value.__dict__.update(earlier.STATES[name](state, restore))

    def decorate(cls: Any) -> Any:
        _CLASSES[name] = cls
        copyreg.pickle(cls, reduce)
        if name in earlier.STATES:
            cls.__setstate__ = set_state
        return cls

    return decorate


def restore(name: str, fields: dict[str, Any] | None = None) -> Any:
    """Make a named tuple, or an object for pickle to fill. Every pickle names this function."""
    if name not in _CLASSES:
        import_module(f"seqjax.{name.partition('.')[0]}")
    if (cls := _CLASSES.get(name)) is None:
        raise ValueError(f"this pickle holds a {name}, which this seqjax lacks; upgrade seqjax")
    return cls.__new__(cls) if fields is None else cls(**fields)


def answer_to_old_names(package: str) -> None:
    """Put a package's classes where earlier pickles look. Unpickling imports the package first."""
    for module, classes in earlier.PLACES[package.removeprefix("seqjax.")].items():
        place = _module(f"{package}.{module}")
        for entry in classes.split():
            old, _, name = entry.partition("=")
            vars(place).setdefault(old, _CLASSES[name or f"{package.rpartition('.')[2]}.{old}"])


def _module(name: str) -> types.ModuleType:
    try:
        if name in sys.modules or find_spec(name):
            return import_module(name)
    except ModuleNotFoundError:  # its parent is gone too
        pass
    return sys.modules.setdefault(name, types.ModuleType(name))
