"""Passing a semiring into compiled code: its arrays are traced, and the rest is static."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any, Self

import jax
import numpy as np

from seqjax import pytrees

ARRAYS = jax.Array, np.ndarray, np.floating


@jax.tree_util.register_static
class _Static:
    """Any object, compared by what it held when it was wrapped, since it may change later."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, _contents(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@jax.tree_util.register_pytree_node_class
class Argument:
    """A semiring or an array as an argument of `jit`. `value` gives it back."""

    def __init__(self, value: Any) -> None:
        leaves, structure = jax.tree.flatten(value)
        traced = ARRAYS if is_hashable(value) else (*ARRAYS, float)
        self._leaves = [leaf if isinstance(leaf, traced) else _Static(leaf) for leaf in leaves]
        # The classes tell apart dataclasses whose structures JAX 0.10 takes for equal.
        self._structure = structure, tuple(_classes(value))

    @property
    def value(self) -> Any:
        return jax.tree.unflatten(self._structure[0], map(_unwrapped, self._leaves))

    @property
    def is_built_in(self) -> bool:
        """Whether no class of the user's has a part in it."""
        return all(kind.__module__.startswith("seqjax.") for kind in self._structure[1])

    def tree_flatten(self) -> tuple[list[Any], Hashable]:
        return self._leaves, self._structure

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Any) -> Self:
        argument = object.__new__(cls)
        argument._structure, argument._leaves = structure, list(leaves)
        return argument


def expose_parameters(combinator: Any, *parts: Any) -> None:
    """Make a dataclass of semirings a pytree if a part of it is one. Otherwise it stays a leaf."""
    if any(map(is_pytree, parts)) and not is_pytree(combinator):
        object.__setattr__(combinator, "__class__", _as_pytree(combinator.__class__))


@functools.cache
def _as_pytree(plain: type) -> type:
    """Return a subclass that is a pytree, in which each part that is none is static."""
    names = {"__module__": plain.__module__, "__qualname__": plain.__qualname__}
    reduce = {"__reduce__": lambda self: (_unpickled, (plain, vars(self)))}
    cls = type(plain.__name__, (plain,), names | reduce)

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        parts, static = pytrees.flatten(cls, node)
        return [(key, _each(_wrapped, part)) for key, part in parts], static

    def unflatten(static: Any, parts: Any) -> Any:
        return pytrees.build(cls, static, [_each(_unwrapped, part) for part in parts])

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def _unpickled(plain: type, fields: dict[str, Any]) -> Any:
    return plain(**fields)


def _classes(value: Any) -> Iterator[type]:
    """Yield the class of a semiring, and of each that it combines."""
    if hasattr(value, "mul"):
        yield type(value)
        is_own = type(value).__module__.startswith("seqjax.")
        for part in getattr(value, "_parts", [getattr(value, "base", None)]) if is_own else ():
            yield from _classes(part)


def is_pytree(value: Any) -> bool:
    """Whether JAX can see inside this value."""
    return not jax.tree_util.all_leaves([value])


def is_hashable(value: Any) -> bool:
    """Whether the value, and all that it holds, can be hashed."""
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _each(function: Any, part: Any) -> Any:
    return tuple(map(function, part)) if isinstance(part, tuple) else function(part)


def _wrapped(part: Any) -> Any:
    return _Static(part) if hasattr(part, "mul") and not is_pytree(part) else part


def _unwrapped(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, _Static) else leaf


@dataclasses.dataclass(frozen=True)
class _Identity:
    number: int
    kept_alive: Any = dataclasses.field(compare=False)


def _contents(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Return a key that changes whenever the value, or anything that it holds, does."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    parts: Any = ()
    if isinstance(value, dict | list | tuple | set):
        parts = value.items() if isinstance(value, dict) else value
    elif type(value).__module__.partition(".")[0] not in ("builtins", "abc", "jax", "jaxlib"):
        parts = [object.__getstate__(value)]  # its attributes and slots
    parts = () if id(value) in within else parts
    own = None if isinstance(value, dict | list | tuple | set) else value
    own = own if is_hashable(own) else _Identity(id(own), own)
    return type(value), own, tuple(_contents(part, (*within, id(value))) for part in parts)
