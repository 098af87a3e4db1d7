"""Features times a table of weights, and its transpose. A weight of `-inf` is a ban.

Sparse features go one slot at a time, which on a CPU is several times faster than all at once.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.crf.features import Sparse
from seqjax.semirings.logspace import or_zero

Block = Sparse | Float[Array, "*positions features"]


def apply(weights: Float[Array, "features *row"], block: Block) -> Float[Array, "..."]:
    """Return `Σ value × weights[feature]` at each position; NaN where an id is out of range."""
    table = weights.reshape(len(weights), -1 if len(weights) else 0)
    if not isinstance(block, Sparse):
        dot = functools.partial(jnp.dot, precision="highest")
        banned = dot((block != 0).astype(table.dtype), (table == -jnp.inf).astype(table.dtype))
        scores = dot(block, or_zero(table)) + jnp.where(banned > 0, -jnp.inf, 0)
        return scores.reshape(*block.shape[:-1], *weights.shape[1:])

    def add(scores: Array, slot: Sparse) -> Array:
        rows, fires = table[slot.ids], slot.ids >= 0  # with mode="clip", XLA would not fuse these
        if slot.values is not None:
            fires &= slot.values != 0
            values = jnp.where(fires, slot.values, 0)[..., None]
            rows = jnp.where(rows == -jnp.inf, -jnp.inf, or_zero(rows) * values)
        return scores + jnp.where(fires[..., None], rows, 0)

    unknown = ((block.ids < -1) | (block.ids >= len(table))).any(-1, keepdims=True)
    scores = jnp.where(unknown, jnp.nan, 0).astype(table.dtype)
    if len(table):
        scores = _over_slots(add, scores.repeat(table.shape[1], -1), block, unroll=32)
    shape = *block.ids.shape[:-1], *weights.shape[1:]
    return scores.reshape(shape) if len(table) else jnp.zeros(shape, table.dtype)


def apply_by_lane(weights: Float[Array, "features *row"], block: Block) -> Float[Array, "..."]:
    """Return `apply` for `[lanes, T]` positions. It is not for autodiff; use `accumulate`.

    In a loop of its own, XLA on a CPU makes one kernel of all the slots, and runs it once. Left in
    the open, each slot is gathered to memory, and the sum is redone by each of its users.
    """
    if not isinstance(block, Sparse) or jax.default_backend() != "cpu":
        return apply(weights, block)
    return lax.map(functools.partial(apply, weights), block)


def widened(table: Float[Array, "features labels"]) -> Float[Array, "features more"]:
    """Pad the rows to whole vector registers, for a gather or scatter up to 3 times as fast."""
    return jnp.pad(table, ((0, 0), (0, -table.shape[1] % (8 if table.shape[1] > 4 else 4))))


def accumulate(
    weights: Float[Array, "features *row"], block: Block, amounts: Float[Array, "..."]
) -> Float[Array, "features *row"]:
    """Add `value × amounts[position]` to the row of each feature that fires."""
    if not weights.size:
        return weights
    table = weights.reshape(len(weights), -1)
    amounts = amounts.reshape(-1, table.shape[1])
    block = jax.tree.map(lambda leaf: leaf.reshape(len(amounts), leaf.shape[-1]), block)
    if not isinstance(block, Sparse):
        return weights + jnp.dot(block.T, amounts, precision="highest").reshape(weights.shape)

    def add(table: Array, slot: Sparse) -> Array:
        rows = amounts if slot.values is None else amounts * slot.values[:, None]
        return table.at[slot.ids].add(rows, mode="drop", wrap_negative_indices=False)

    return _over_slots(add, table, block, unroll=1).reshape(weights.shape)


def _over_slots(
    add: Callable[[Array, Any], Array], start: Array, block: Sparse, *, unroll: int
) -> Array:
    slots = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), block)
    return lax.scan(lambda total, slot: (add(total, slot), None), start, slots, unroll=unroll)[0]
