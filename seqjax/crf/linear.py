"""Features times a table of weights, and its transpose. A weight of `-inf` is a ban.

Sparse features go one slot at a time, which on a CPU is several times faster than all at once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax.crf.entries import Scattered
from seqjax.crf.features import Sparse
from seqjax.semirings.logspace import or_zero

Block = Sparse | Scattered | Float[Array, "*positions features"]

_HOST_CHUNK = 2**18  # numbers gathered at once, which then stay in the processor's cache
_SKIPPING: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def apply(weights: Float[Array, "features *row"], block: Block) -> Float[Array, "..."]:
    """Return `Σ value × weights[feature]` at each position; NaN where an id is out of range.

    NumPy weights keep the work on the host, where no shape needs compiling. The ids must then have
    been checked.
    """
    if isinstance(block, Scattered):
        scores, (places, cells) = apply(weights, block.sparse), _indices(block, weights.shape[1])
        terms = _valued(weights.ravel()[cells], block)
        return scores.ravel().at[places].add(terms, **_SKIPPING).reshape(scores.shape)
    table = weights.reshape(len(weights), -1 if len(weights) else 0)
    if isinstance(table, np.ndarray):
        positions = (block.ids if isinstance(block, Sparse) else block).shape[:-1]
        if not len(table):
            return np.zeros((*positions, *weights.shape[1:]), table.dtype)
        with np.errstate(all="ignore"):
            return _on_host(table, block).reshape(*positions, *weights.shape[1:])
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
    whole = functools.partial(apply, weights)
    if not isinstance(block, Sparse | Scattered):
        return whole(block)
    return lax.platform_dependent(block, cpu=functools.partial(lax.map, whole), default=whole)


def widened(table: Float[Array, "features labels"]) -> Float[Array, "features more"]:
    """Pad the rows to whole vector registers, for a gather or scatter up to 3 times as fast."""
    return jnp.pad(table, ((0, 0), (0, -table.shape[1] % (8 if table.shape[1] > 4 else 4))))


def accumulate(
    weights: Float[Array, "features *row"], block: Block, amounts: Float[Array, "..."]
) -> Float[Array, "features *row"]:
    """Add `value × amounts[position]` to the row of each feature that fires."""
    if not weights.size:
        return weights
    if isinstance(block, Scattered):
        weights, (places, cells) = (
            accumulate(weights, block.sparse, amounts),
            _indices(block, weights.shape[1]),
        )
        terms = _valued(jnp.where(places < 0, 0, amounts.ravel()[places]), block)
        return weights.ravel().at[cells].add(terms).reshape(weights.shape)
    table = weights.reshape(len(weights), -1)
    amounts = amounts.reshape(-1, table.shape[1])
    block = jax.tree.map(lambda leaf: leaf.reshape(len(amounts), leaf.shape[-1]), block)
    if not isinstance(block, Sparse):
        return weights + jnp.dot(block.T, amounts, precision="highest").reshape(weights.shape)

    def add(table: Array, slot: Sparse) -> Array:
        rows = amounts if slot.values is None else amounts * slot.values[:, None]
        return table.at[slot.ids].add(rows, **_SKIPPING)

    return _over_slots(add, table, block, unroll=1).reshape(weights.shape)


def rewritten(rule: Callable[..., Array], block: Block | None, *tables: Array) -> Array:
    """Return the first table with `rule(*tables)` wherever a feature fires, passing over no others.

    It may be applied to other weights too, so it must leave those as they are.
    """
    table = tables[0]
    if not isinstance(block, Sparse | Scattered) or not table.size:
        return rule(*tables)
    ids = (block if isinstance(block, Sparse) else block.sparse).ids.ravel()
    rows = rule(*(each[ids] for each in tables))
    if isinstance(block, Scattered):
        cells = block.cells.ravel()
        singles = rule(*(each.ravel()[cells] for each in tables))
        table = table.ravel().at[cells].set(singles).reshape(table.shape)
    return table.at[ids].set(rows)


def _indices(block: Scattered, width: int) -> tuple[Array, Array]:
    """Return where each entry lies in the flattened scores and weights, whose rows may be wider."""
    k, length = block.num_labels, block.sparse.ids.shape[-2]
    places, cells = (x.reshape(-1, x.shape[-1]) for x in (block.places, block.cells))
    lanes = length * k * jnp.arange(len(places), dtype=places.dtype)[:, None]
    places = jnp.where(places < 0, -1, places + lanes)
    return (places + places // k * (width - k)).ravel(), (cells + cells // k * (width - k)).ravel()


def _valued(terms: Array, block: Scattered) -> Array:
    return terms if block.values is None else terms * block.values.ravel().astype(terms.dtype)


def _on_host(table: np.ndarray, block: Any) -> Float[np.ndarray, "positions row"]:
    if not isinstance(block, Sparse):
        rows, banned = block.reshape(-1, len(table)), table == -np.inf
        if not banned.any():
            return rows @ table
        hits = (rows != 0).astype(table.dtype) @ banned.astype(table.dtype)
        return np.where(hits > 0, -np.inf, rows @ np.where(banned, 0, table))

    shape = math.prod(block.ids.shape[:-1]), block.ids.shape[-1]
    ids = block.ids.reshape(shape).T
    values = None if block.values is None else block.values.reshape(shape).T
    scores = np.zeros((shape[0], table.shape[1]), table.dtype)
    step = max(_HOST_CHUNK // max(scores.size, 1), 1)
    for slots in (np.s_[first : first + step] for first in range(0, shape[1], step)):
        rows, idle = table.take(ids[slots], axis=0), ids[slots] < 0
        if values is not None:
            idle |= values[slots] == 0
            np.multiply(rows, values[slots, :, None], out=rows, where=rows != -np.inf)
        rows[idle] = 0
        scores += rows.sum(0)
    return scores


def _over_slots(
    add: Callable[[Array, Any], Array], start: Array, block: Sparse, *, unroll: int
) -> Array:
    slots = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), block)
    return lax.scan(lambda total, slot: (add(total, slot), None), start, slots, unroll=unroll)[0]
