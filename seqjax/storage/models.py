"""Models to and from safetensors: the arrays as tensors, and their arrangement as JSON."""

import dataclasses
import json
import os
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from seqjax.storage.files import StrPath, plain_file
from seqjax.storage.pickles import pickled_as
from seqjax.storage.replacing import writing

VERSION = 3

_Class = TypeVar("_Class", bound=type)
_CHECKPOINT = "optimize.Checkpoint"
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
        # A user's class is pickled by its module, which unpickling can then import.
        return pickled_as(name)(cls) if cls.__module__.startswith("seqjax.") else cls

    return decorate


def save(path: StrPath, model: Any) -> None:
    """Write a model: registered classes, dicts, lists and tuples of arrays, numbers and text.

    It replaces only a model or an empty file, and only once it is complete.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; call save(path, model)")
    content = to_bytes(model)
    with writing(path, "checkpoint" if _NAMES.get(type(model)) == _CHECKPOINT else "model") as file:
        file.write(content)


def to_bytes(model: Any) -> bytes:
    """Return the contents of a model's file."""
    arrays: dict[str, np.ndarray] = {}
    described = _describe(model, "model", arrays)
    header = {"version": VERSION, "model": described, "checksum": _checksum(described, arrays)}
    return safetensors.numpy.save(arrays, metadata={"seqjax": json.dumps(header)})


def load(path: StrPath) -> Any:
    """Read what `save` wrote, identical to the bit, with NumPy arrays as its leaves."""
    with plain_file(path) as plain:
        return _load(plain)


def kind_of(path: StrPath) -> str | None:
    """Return the registered name of the class in an uncompressed model file.

    Return "" if the file holds a value of no registered class, and None if it is not a model file.
    """
    try:
        with safetensors.safe_open(path, framework="np") as file:
            model = json.loads(file.metadata()["seqjax"])["model"]
    except (
        OSError,
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ):
        return None
    return str(model.get("class", "")) if isinstance(model, dict) else ""


def _load(path: StrPath) -> Any:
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
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_checked = header["version"] > 1 or "checksum" in header
        if is_checked and header["checksum"] != _checksum(header["model"], arrays):
            raise _UnusableError("is damaged: its contents do not match its checksum")
        return _build(header["model"], arrays.__getitem__)
    except _UnusableError as error:
        raise ValueError(f"{path} {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a seqjax model, or is truncated or damaged ({error})"
        ) from None


class _UnusableError(Exception):
    """A file that parses but cannot be loaded. The message follows the file's name."""


def _checksum(described: Any, arrays: dict[str, np.ndarray]) -> int:
    layout = [(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)]
    found = zlib.crc32(json.dumps([described, layout]).encode())
    for name in sorted(arrays):
        native = arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False)
        found = zlib.crc32(native.reshape(-1).view(np.uint8).data, found)
    return found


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
