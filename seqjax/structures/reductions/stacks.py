"""Rearranging stacks of semiring elements into the fields of a larger chain."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.chain import SparseTransition
from seqjax.chain.trellis import Trellis
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, repeat


def tiled(stack: Stack, count: int, axis: int = 0) -> Stack:
    """Lay copies of a stack end to end along one axis."""

    def tile(leaf: Array) -> Array:
        return jnp.tile(leaf, [count if n == axis else 1 for n in range(leaf.ndim)])

    return jax.tree.map(tile, stack)


def times(semiring: Semiring, a: Stack, b: Stack, rank: int) -> Stack:
    """Multiply two stacks of `rank` axes entry by entry, repeating along any axis of size 1."""
    product = semiring.mul
    for _ in range(rank):
        product = jax.vmap(product)
    a = jax.tree.map(lambda x, y: jnp.broadcast_arrays(x, y)[0], a, b)
    return product(a, jax.tree.map(lambda x, y: jnp.broadcast_to(y, x.shape), a, b))


def flat(stack: Stack, first: int, last: int) -> Stack:
    """Merge the axes from `first` to `last` into one."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, first, last + 1), stack)


def edges_of(trellis: Trellis) -> Stack:
    """Return the transition with a leading axis of time, of size 1 if it is shared."""
    table = trellis.transition._plain()
    return table if trellis.varying else repeat(table, 1)


def listed(edges: list[tuple[Any, Any, Stack]], varying: bool) -> SparseTransition:
    """Join groups of edges: sources and targets that broadcast, and `[T or 1, n]` scores."""

    def join(*leaves: Array) -> Array:
        (length,) = jnp.broadcast_shapes(*(leaf.shape[:1] for leaf in leaves))
        scores = jnp.concatenate([jnp.broadcast_to(x, (length, *x.shape[1:])) for x in leaves], 1)
        return scores[1:] if varying else scores[0]

    sources, targets = np.hstack([np.reshape(np.broadcast_arrays(*e[:2]), (2, -1)) for e in edges])
    return SparseTransition(sources, targets, jax.tree.map(join, *(e[2] for e in edges)))
