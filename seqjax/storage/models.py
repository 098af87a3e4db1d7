"""Models to and from safetensors: the arrays as tensors, and their arrangement as JSON."""

import dataclasses
import json
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from seqjax.storage.files import StrPath, atomic

VERSION = 1

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}
# Importing one of these registers its classes. A file cannot cause any other import.
_PACKAGES = ("crf", "hmm", "tagger")


def register(name: str) -> Callable[[_Class], _Class]:
    """Return a decorator that lets a dataclass or named tuple be saved, under a lasting name.

    >>> @register("example.Exponential")
    ... @dataclasses.dataclass(frozen=True)
    ... class Exponential:
    ...     rates: np.ndarray
    """

    def decorate(cls: _Class) -> _Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return decorate


def save(path: StrPath, model: Any) -> None:
    """Write a model: registered classes, dicts, lists and tuples of arrays, numbers and text.

    An existing file is replaced only once the new one is complete.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; call save(path, model)")
    arrays: dict[str, np.ndarray] = {}
    header = {"version": VERSION, "model": _describe(model, "model", arrays)}
    content = safetensors.numpy.save(arrays, metadata={"seqjax": json.dumps(header)})
    with atomic(path) as file:
        file.write(content)


def load(path: StrPath) -> Any:
    """Read what `save` wrote, identical to the bit, with NumPy arrays as its leaves."""
    Path(path).open("rb").close()  # safetensors names neither a folder nor a lack of permission
    try:
        with safetensors.safe_open(path, framework="np") as file:
            text = (file.metadata() or {}).get("seqjax")
            if text is None:
                raise _UnusableError("is a safetensors file, but not a seqjax model")
            header = json.loads(text)
            if header["version"] > VERSION:
                raise _UnusableError(
                    f"has format version {header['version']}, but this seqjax reads up to "
                    f"{VERSION}; upgrade seqjax"
                )
            return _build(header["model"], file.get_tensor)
    except _UnusableError as error:
        raise ValueError(f"{path} {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a seqjax model, or is truncated or damaged ({error})"
        ) from None


class _UnusableError(Exception):
    """A sound file that cannot be loaded, and why."""


def _describe(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return JSON for a value, moving its arrays to `arrays`."""

    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _describe(item, f"{place}.{key}", arrays) for key, item in items.items()}

    if type(value) in _NAMES:
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        return {"class": _NAMES[type(value)], "fields": each({n: getattr(value, n) for n in names})}
    if isinstance(value, str) or type(value) in (type(None), bool, int, float):
        return value
    if type(value) in (list, tuple):
        items = [_describe(item, f"{place}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": each(value)}
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biuf":
        while place in arrays:  # keys that hold dots can spell the same place twice
            place += "'"
        arrays[place] = np.asarray(value, order="C")
        return {"array": place}
    kind = f"array of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
    raise TypeError(
        f"cannot save {place} ({kind}); save a model rather than a fit, use NumPy's number "
        "types, and decorate a class of your own with storage.register(name)"
    )


def _build(node: Any, array: Callable[[str], np.ndarray]) -> Any:
    match node:
        case list():
            return [_build(item, array) for item in node]
        case {"tuple": list(items)}:
            return tuple(_build(items, array))
        case {"dict": dict(items)}:
            return {key: _build(item, array) for key, item in items.items()}
        case {"array": str(name)}:
            return array(name)
        case {"class": str(name), "fields": dict(fields)}:
            return _class(name)(**_build({"dict": fields}, array))
        case dict():
            raise ValueError(f"unknown entry with keys {list(node)}")
    return node


def _class(name: str) -> type:
    package = name.partition(".")[0]
    if name not in _CLASSES and package in _PACKAGES:
        import_module(f"seqjax.{package}")
    if name not in _CLASSES:
        raise _UnusableError(
            f"holds a {name!r}, which is not registered; import the module that defines it "
            "first, or upgrade seqjax"
        )
    return _CLASSES[name]
