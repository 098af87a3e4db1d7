"""Rearranging stacks of semiring elements into the fields of a larger chain."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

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
    return trellis.transition if trellis.varying else repeat(trellis.transition, 1)


def joined(pieces: list[Stack], varying: bool) -> Stack:
    """Join edges, each `[T, n]` or `[1, n]`, into the scores of a `SparseTransition`."""

    def join(*leaves: Array) -> Array:
        (length,) = jnp.broadcast_shapes(*(leaf.shape[:1] for leaf in leaves))
        edges = jnp.concatenate([jnp.broadcast_to(x, (length, *x.shape[1:])) for x in leaves], 1)
        return edges[1:] if varying else edges[0]

    return jax.tree.map(join, *pieces)
