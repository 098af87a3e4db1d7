"""Array operations on semiring elements, which may be any fixed-shape pytree."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings.logspace import where

Element: TypeAlias = Any
"""One element: a pytree of arrays."""

Stack: TypeAlias = Any
"""Elements stacked along the leading axes of every leaf."""


def length(stack: Stack) -> int:
    """Return the size of a stack's leading axis."""
    return jax.tree.leaves(stack)[0].shape[0]


def same_structure(a: Any, b: Any) -> bool:
    """Whether two pytrees nest alike, whatever their leaves hold."""
    structures: list[object] = [jax.tree.structure(a), jax.tree.structure(b)]
    return structures[0] == structures[1]


def take(stack: Stack, index: Any) -> Stack:
    """Index the leading axes of a stack."""
    return jax.tree.map(lambda leaf: leaf[index], stack)


def repeat(element: Element, *shape: int) -> Stack:
    """Stack copies of an element."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape + jnp.shape(leaf)), element)


def concatenate(*stacks: Stack) -> Stack:
    """Join stacks along their leading axis."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *stacks)


def stacked(*elements: Element) -> Stack:
    """Stack some elements."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *elements)


def each(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """Map a function of elements over the first `axes` axes."""
    return each(jax.vmap(function), axes - 1) if axes else function


def select(condition: ArrayLike, a: Stack, b: Stack) -> Stack:
    """Choose `a` where `condition` holds, else `b`. The condition spans leading axes of `a`."""

    def chosen(x: Array, y: Array) -> Array:
        return where(lax.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(x))), x, y)

    return jax.tree.map(chosen, a, b)


def fold(
    operation: Callable[[Element, Element], Element], stack: Stack, *, commutes: bool = False
) -> Element:
    """Reduce a non-empty stack as a binary tree, so that rounding grows as log n.

    It keeps the elements' order, unless the operation `commutes`. It then combines the two halves
    of the stack, which are quicker to read than alternate elements.
    """
    if is_symbolic(length(stack)):
        return take(running(operation, stack), -1)
    while (size := length(stack)) > 1:
        halves = slice(size // 2), slice(size // 2, size // 2 * 2)
        neighbours = slice(0, size - 1, 2), slice(1, size, 2)
        left, right = (take(stack, part) for part in (halves if commutes else neighbours))
        merged = jax.vmap(operation)(left, right)
        stack = concatenate(merged, take(stack, slice(-1, None))) if size % 2 else merged
    return take(stack, 0)


def running(operation: Callable[[Element, Element], Element], stack: Stack) -> Stack:
    """Return the `fold` of each prefix, by doubling. It compiles one level, at any length."""
    size, join = length(stack), jax.vmap(operation)
    places = jnp.arange(size, dtype=jnp.int32)

    def double(stack: Stack, reach: Array) -> Stack:
        return select(places >= reach, join(take(stack, places - reach), stack), stack)

    def level(stack: Stack, reach: Array) -> tuple[Stack, None]:
        if is_symbolic(size):
            return lax.cond(reach < size, double, lambda stack, _: stack, stack, reach), None
        return double(stack, reach), None

    levels = 31 if is_symbolic(size) else (size - 1).bit_length()
    return sharding.scan(level, stack, 2 ** jnp.arange(levels, dtype=jnp.int32))[0]


def float_dtype(*trees: Any) -> jnp.dtype:
    """Return the type to compute in: the widest float among the leaves, and at least float32.

    It is complex if they all are.
    """
    types = [jnp.result_type(leaf) for leaf in jax.tree.leaves(trees)]
    floats = [dtype for dtype in types if jnp.issubdtype(dtype, jnp.floating)]
    complexes = [dtype for dtype in types if jnp.issubdtype(dtype, jnp.complexfloating)]
    if complexes and not floats:
        return jnp.result_type(*complexes)
    widths = [jnp.dtype(jnp.float32), *(dtype for dtype in floats if dtype.itemsize > 4)]
    return widths[-1] if floats else jnp.result_type(float)
