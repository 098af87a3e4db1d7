"""Dataclasses as pytrees, and stacks of pytrees."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax

_Class = TypeVar("_Class", bound=type)


def register(cls: _Class) -> _Class:
    """Make a dataclass a pytree. A field with `metadata={"static": True}` is not a leaf.

    Under `jax.tree_util.register_dataclass`, two classes with as many fields have equal structures
    in JAX 0.10, and `jit` sometimes runs one's code for the other.
    """

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(n), getattr(node, n)) for n in fields(cls, False)]
        return children, tuple(getattr(node, name) for name in fields(cls, True))

    def unflatten(static: Any, children: Any) -> Any:
        node: Any = object.__new__(cls)  # JAX may pass leaves that `__init__` would not take
        names = fields(cls, False) + fields(cls, True)
        vars(node).update(zip(names, (*children, *static), strict=True))
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


@functools.cache
def fields(cls: type, static: bool) -> list[str]:
    """Return the names of a dataclass's static fields, or of the others."""
    return [f.name for f in dataclasses.fields(cls) if f.metadata.get("static", False) == static]


def unstack(stack: Any) -> list[Any]:
    """Split a pytree along the first axis of its leaves."""
    leaves, structure = jax.tree.flatten(stack)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]
