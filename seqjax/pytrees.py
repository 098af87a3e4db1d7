"""Dataclasses as pytrees, their names in `jax.export`, and stacks of pytrees."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

_Class = TypeVar("_Class", bound=type)


class Node:
    """A base class whose subclasses become pytrees automatically, unless already registered.

    A field with `metadata={"static": True}` is not a leaf.
    """

    # A field whose type annotation matches this pattern is static too.
    _static_types: ClassVar[re.Pattern | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("seqjax."):
            register(cls)

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        is_implicit(cls)  # not in `__init_subclass__`, since a decorator may yet register it
        return super().__new__(cls)


def is_implicit(cls: Any) -> bool:
    """Register a user's subclass of `Node`. Return False if it has its own registration."""
    return _registered(cls)


@functools.cache
def _registered(cls: type) -> bool:
    try:
        jax.tree_util.register_pytree_with_keys(
            cls, _attributes, functools.partial(_from_attributes, cls)
        )
    except ValueError:
        return False
    return True


def _attributes(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
    """Flatten a user's object, which may have set attributes that are not fields."""
    cls: Any = type(node)
    is_dataclass: bool = dataclasses.is_dataclass(type(node))
    declared, static = (fields(cls, False), fields(cls, True)) if is_dataclass else ([], [])
    cached = {n for n in vars(node) if isinstance(getattr(cls, n, None), functools.cached_property)}
    others = sorted(vars(node).keys() - {*declared, *static, *cached})
    static = static + [name for name in others if isinstance(getattr(node, name), str | int)]
    names = declared + [name for name in others if name not in static]
    children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in names]
    return children, (tuple(names), tuple((name, getattr(node, name)) for name in static))


def _from_attributes(cls: type, layout: Any, children: Any) -> Any:
    node: Any = object.__new__(cls)
    for name, value in (*zip(layout[0], children, strict=True), *layout[1]):
        object.__setattr__(node, name, value)
    return node


def register(cls: _Class) -> _Class:
    """Make a dataclass a pytree. A field with `metadata={"static": True}` is not a leaf.

    Under `jax.tree_util.register_dataclass`, two classes with as many fields have equal structures
    in JAX 0.10, and `jit` sometimes runs one's code for the other.
    """
    jax.tree_util.register_pytree_with_keys(
        cls, functools.partial(flatten, cls), functools.partial(build, cls)
    )
    # Users register their own classes with `jax.export`, as their static fields may be anything.
    public = cls.__module__.startswith("seqjax.") and not cls.__name__.startswith("_")
    return exportable(cls) if public else cls


def flatten(cls: type, node: Any) -> tuple[list[Any], tuple[Any, ...]]:
    """Return a dataclass's children, each with its key, and its static fields."""
    children = [(jax.tree_util.GetAttrKey(n), getattr(node, n)) for n in fields(cls, False)]
    return children, tuple(getattr(node, name) for name in fields(cls, True))


def build(cls: type, static: Any, children: Any) -> Any:
    """Make a dataclass without calling `__init__`, which may not take what JAX passes as leaves."""
    node: Any = object.__new__(cls)
    names = fields(cls, False) + fields(cls, True)
    for name, value in zip(names, (*children, *static), strict=True):
        object.__setattr__(node, name, value)
    return node


def exportable(cls: _Class) -> _Class:
    """Let `jax.export` serialise functions that take or return a named tuple or other pytree."""
    name = f"seqjax.{cls.__name__}"
    if hasattr(cls, "_fields"):
        jax.export.register_namedtuple_serialization(cls, serialized_name=name)
        return cls
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=name,
        serialize_auxdata=lambda static: json.dumps(static, default=_plain).encode(),
        deserialize_auxdata=lambda text: _tuples(json.loads(text)),
    )
    return cls


@functools.cache
def fields(cls: type, static: bool) -> list[str]:
    """Return the names of a dataclass's static fields, or of the others."""
    implied = cls._static_types if issubclass(cls, Node) else None
    return [
        f.name
        for f in dataclasses.fields(cls)
        if f.metadata.get("static", bool(implied and implied.fullmatch(str(f.type)))) == static
    ]


def stack(trees: list[Any]) -> Any:
    """Join pytrees along a new first axis of their leaves, on the host."""
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def unstack(stacked: Any) -> list[Any]:
    """Split a pytree along the first axis of its leaves."""
    leaves, structure = jax.tree.flatten(stacked)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


def named_leaves(tree: Any, is_leaf: Any = None) -> dict[str, Any]:
    """Return the leaves of a pytree under names such as `emission.parts.0.rates`."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree, is_leaf)}


def map_named(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: Any = None) -> Any:
    """Do as `jax.tree.map`, with each leaf's name as the function's first argument."""
    return jax.tree.map_with_path(
        lambda path, *leaves: function(_name(path), *leaves), tree, *others, is_leaf=is_leaf
    )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _plain(value: Any) -> Any:
    return {"bytes": value.hex()} if isinstance(value, bytes) else np.asarray(value).item()


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return bytes.fromhex(value["bytes"])
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
