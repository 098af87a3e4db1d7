"""Users' code inside the library's programs.

Such code may read a global or a closure that has changed, and its author never asked for `jit`. So
each public call traces it again, once for each shape.
"""

import contextlib
import contextvars
import dataclasses
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax

_LIBRARIES = {"seqjax", "jax", "jaxlib", "numpy", "optax", "flax", "builtins"}

Traces = dict[Hashable, Any]
_traces = contextvars.ContextVar[Traces | None]("traces", default=None)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """Mark a public call. A public call nested inside it shares its traces."""
    with _holding(traces()):
        yield


def between_calls() -> contextlib.AbstractContextManager[None]:
    """Suspend the current public call, as for a callback, so the user's own calls trace afresh."""
    return _holding(None)


def in_this_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it shares this call's traces, from whichever thread runs it."""
    return _holding(traces())(function)


def traces() -> Traces:
    """Return what this call has traced so far."""
    found = _traces.get()
    return {} if found is None else found


@contextlib.contextmanager
def _holding(found: Traces | None) -> Iterator[None]:
    token = _traces.set(found)
    try:
        yield
    finally:
        _traces.reset(token)


def code_in(value: Any) -> Iterator[Any]:
    """Yield each function, class or object of a user's in a static value or a pytree's structure.

    A closure counts whoever wrote it: Optax keeps a user's schedule in one.
    """
    parts: Any = ()
    if isinstance(value, jax.tree_util.PyTreeDef):
        parts = value.node_data(), *value.children()
    elif isinstance(value, Held):
        parts = [value.value]
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, types.MethodType):
        parts = value.__func__, value.__self__
    elif isinstance(value, types.FunctionType):
        if not is_library(value) or "<locals>" in value.__code__.co_qualname:
            yield value
    elif not is_library(value if isinstance(value, type) else type(value)):
        yield value
    elif type(value).__module__.startswith("flax."):  # the layout of one of `nn`'s networks
        return
    elif isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif callable(value) and not isinstance(value, type | jax.sharding.Mesh):
        yield value  # a wrapper, which may hold any code
    for part in parts:
        yield from code_in(part)


def is_library(definition: Any) -> bool:
    """Whether a class or a function is seqjax's, or of a library that it is built on."""
    home = getattr(definition, "__globals__", None)  # `functools.wraps` copies `__module__`
    module = definition.__module__ if home is None else home.get("__name__")
    return (module or "").partition(".")[0] in _LIBRARIES


def kind(value: Any) -> Any:
    """Return a key for counting calls with this static value, which keeps no user's data alive."""
    if type(value) is tuple:
        return tuple(map(kind, value))
    if isinstance(value, functools.partial):
        return kind(value.func)
    if isinstance(value, types.FunctionType):
        return value.__code__
    return value if is_library(type(value)) and is_hashable(value) else type(value)


@jax.tree_util.register_static
class Held:
    """Any object as a static value: compared by value if it hashes, and otherwise by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = type(value), value if is_hashable(value) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def is_hashable(value: Any) -> bool:
    """Whether the value, and all that it holds, can be hashed."""
    try:
        hash(value)
    except TypeError:
        return False
    return True
