"""Mapping a function of one sequence over leading batch axes, in a few padded shapes."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax import sharding
from seqjax.arrays import is_eager, is_on_host
from seqjax.batching import padding, shapes
from seqjax.chain.types import Chain
from seqjax.compiling import tiers
from seqjax.compiling.programs import program
from seqjax.semirings.base import Semiring
from seqjax.semirings.parameters import ARRAYS, Argument


class Batch(NamedTuple):
    """A pytree of arrays with leading batch axes.

    Attributes:
        value: The pytree.
        ranks: For each leaf, the number of trailing axes that belong to one sequence.
        timed: For each leaf or subtree, whether the first of those is time.
        cost: The work at one position of one sequence.
    """

    value: Any
    ranks: Any
    timed: Any = False
    cost: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes, broadcast across the leaves."""
        pairs = zip(jax.tree.leaves(self.value), jax.tree.leaves(self.ranks), strict=True)
        return jnp.broadcast_shapes(*(leaf.shape[: leaf.ndim - rank] for leaf, rank in pairs))


def over_batch(
    function: Callable[..., Any],
    *arguments: Batch,
    time_axis: int | None = None,
    padded: bool = True,
    **options: Any,
) -> Any:
    """Call `function(*arguments, **options)` on each sequence.

    Concrete arguments are padded, with masked positions and spare sequences, to a shape that
    other calls share. `time_axis` says where time is in one sequence's results, if they have it.
    An option that is an array is traced, as are the arrays of a semiring; others are static.
    """
    values, ranks, timed, costs = zip(*arguments, strict=True)
    batch, kinds = Batch(values, ranks, timed, sum(costs)), (Semiring, *ARRAYS)
    shared = {name: Argument(x) for name, x in options.items() if isinstance(x, kinds)}
    static = function, tuple(item for item in options.items() if item[0] not in shared)
    shape, own_ranks = batch.shape, tuple(jax.tree.leaves(ranks))
    if not is_eager():
        return _mapped(*static, own_ranks, shape, values, shared)

    length = max(leaf.shape[axis] for leaf, axis, _ in _axes(batch, shape) if axis is not None)
    own = *shape, length
    pads = padded and all(own) and is_on_host(values, shared)
    larger = shapes.bucket_batch(own, batch.cost) if pads else own
    usage = tiers.usage(*static, jax.tree.structure(shared), own_ranks, larger, batch.cost)
    tier = usage.charge(math.prod(larger) * batch.cost, own)
    # A shape that is repeated alone until it is tuned gets an unpadded program.
    if not pads or (tier is tiers.Tier.TUNED and usage.only_shape == own):
        return _mapped.at(tier)(*static, own_ranks, shape, values, shared)

    rows, steps = larger[0] - own[0] if shape else 0, larger[-1] - length
    batch = _with_masks(batch, length)
    leaves = [
        padding.pad(leaf, ({0: rows} if batched else {}) | ({} if axis is None else {axis: steps}))
        for leaf, axis, batched in _axes(batch, shape)
    ]
    values = jax.tree.unflatten(jax.tree.structure(batch.value), leaves)
    own_ranks = tuple(jax.tree.leaves(batch.ranks))
    with sharding.without_mesh():
        found = _mapped.at(tier)(*static, own_ranks, larger[:-1], values, shared)
    extra = {0: rows} | ({} if time_axis is None else {len(shape) + time_axis: steps})
    return jax.device_put(jax.tree.map(lambda leaf: padding.trim(leaf, extra), found))


def _axes(batch: Batch, shape: tuple[int, ...]) -> Iterator[tuple[Any, int | None, bool]]:
    """Yield each leaf, its axis of time or None, and whether it spans the first batch axis."""
    fields = batch.value, batch.ranks, jax.tree.broadcast(batch.timed, batch.value)
    for leaf, rank, timed in zip(*map(jax.tree.leaves, fields), strict=True):
        batched = bool(shape) and leaf.ndim - rank == len(shape) and len(leaf) == shape[0]
        yield leaf, leaf.ndim - rank if timed else None, batched


def _with_masks(batch: Batch, length: int) -> Batch:
    """Give a mask to every chain that has none, so that its padding is skipped."""

    def filled(tree: Any, mask: Any) -> Any:
        return jax.tree.map(
            lambda x: x._replace(mask=mask) if isinstance(x, Chain) and x.mask is None else x,
            tree,
            is_leaf=lambda x: isinstance(x, Chain),
        )

    return batch._replace(
        value=filled(batch.value, np.ones(length, bool)), ranks=filled(batch.ranks, 1)
    )


@program(static=4, inline=True, shards_itself=True)
def _mapped(
    function: Callable[..., Any],
    options: tuple[tuple[str, Hashable], ...],
    ranks: tuple[int, ...],
    shape: tuple[int, ...],
    arguments: tuple[Any, ...],
    shared: dict[str, Argument],
) -> Any:
    leaves, structure = jax.tree.flatten(arguments)

    def descend(axes: tuple[int, ...], shared: dict[str, Argument], *leaves: Array) -> Any:
        if not axes:
            traced = {name: argument.value for name, argument in shared.items()}
            return function(*jax.tree.unflatten(structure, leaves), **dict(options), **traced)
        # A leaf that lacks the axis, or has it with size 1, stays shared rather than copied.
        has = [leaf.ndim - rank == len(axes) for leaf, rank in zip(leaves, ranks, strict=True)]
        mapped = [h and leaf.shape[0] != 1 for leaf, h in zip(leaves, has, strict=True)]
        kept = [x[0] if h and not m else x for x, h, m in zip(leaves, has, mapped, strict=True)]
        inner = functools.partial(descend, axes[1:], shared)
        if not any(mapped):  # a batch of one runs quicker without its axis
            return jax.tree.map(lambda leaf: leaf[None], inner(*kept))
        return jax.vmap(inner, [0 if m else None for m in mapped])(*kept)

    divided = sharding.batch_axes(leaves, ranks, len(shape))
    return sharding.automatic(functools.partial(descend, shape), shared, *leaves, batch=divided)
