"""Mapping a function of one sequence over leading batch axes, in a few padded shapes."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.batching import padding, shapes
from seqjax.chain.types import Chain
from seqjax.runtime import sharding
from seqjax.runtime.arrays import can_be_padded, cast, is_eager, loses_digits
from seqjax.runtime.compiling import tiers, users
from seqjax.runtime.compiling.arguments import ARRAYS, Argument
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.base import Semiring


class Widths(NamedTuple):
    """The sizes of a structure besides its length, such as a transcript's.

    Attributes:
        sizes: For each size, its value and the least that it is padded to.
        widened: Given the structure and larger sizes, pads it in NumPy to one with the same paths.
        by_bans: Whether widening adds states that score `-inf`. Those would change a draw, and a
            user's semiring may count them, so such calls are not widened.
        in_marginals: The axis of one sequence's marginals that has the last of these sizes.
        along_paths: Whether a path's axis has the last of these sizes, and is not time.
    """

    sizes: tuple[tuple[int, int], ...]
    widened: Callable[..., Any]
    by_bans: bool = False
    in_marginals: int | None = None
    along_paths: bool = False


class Batch(NamedTuple):
    """A pytree of arrays with leading batch axes, and which of their axes those are.

    Attributes:
        value: The pytree.
        ranks: For each leaf, the number of trailing axes that belong to one sequence.
        timed: For each leaf or subtree, whether the first of those trailing axes is time.
        cost: The work at one position of one sequence.
        widths: Its other sizes that can be padded.
    """

    value: Any
    ranks: Any
    timed: Any = False
    cost: int = 0
    widths: Widths | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes, broadcast across the leaves."""
        pairs = zip(jax.tree.leaves(self.value), jax.tree.leaves(self.ranks), strict=True)
        return jnp.broadcast_shapes(*(leaf.shape[: leaf.ndim - rank] for leaf, rank in pairs))


def over_batch(
    function: Callable[..., Any],
    *arguments: Batch,
    time_axis: Any = None,
    width_axis: int | None = None,
    padded: bool = True,
    **options: Any,
) -> Any:
    """Call `function(*arguments, **options)` on each sequence.

    Concrete arguments are padded, with masked positions and spare sequences, to a shape that
    other calls share. `time_axis` says where time is in one sequence's results, once for all or in
    a pytree like theirs. `width_axis` says where a structure's width is. An option that is an array
    is traced, as are the arrays of a semiring; others are static. Scores that float32 would spoil
    are computed in float64.
    """
    values, ranks, timed, costs, widths = zip(*arguments, strict=True)
    if is_eager() and any(map(loses_digits, jax.tree.leaves(values))):
        layout = {"time_axis": time_axis, "width_axis": width_axis, "padded": padded}
        with jax.enable_x64(True):
            found = jax.device_get(
                over_batch(function, *map(_in_float64, arguments), **layout, **options)
            )
        return jax.device_put(found)
    batch, kinds = Batch(values, ranks, timed, sum(costs)), (Semiring, *ARRAYS)
    shared = {name: Argument(x) for name, x in options.items() if isinstance(x, kinds)}
    static = function, tuple(item for item in options.items() if item[0] not in shared)
    shape, own_ranks = batch.shape, tuple(jax.tree.leaves(ranks))
    if not is_eager():
        return _mapped(*static, own_ranks, shape, values, shared)

    length = max(leaf.shape[axis] for leaf, axis, _ in _axes(batch, shape) if axis is not None)
    given = {each.sizes for each in widths if each}
    sizes = given.pop() if len(given) == 1 else ()  # two structures that differ are refused later
    own = *shape, length, *(size for size, _ in sizes)
    pads = padded and all(own) and can_be_padded(values, shared)
    larger = shapes.bucket_batch((*shape, length), batch.cost, sizes) if pads else own
    wide, work = larger[len(shape) + 1 :], math.prod(larger[: len(shape) + 1]) * batch.cost
    growth = max(sum(wide), 1) / max(sum(own[len(shape) + 1 :]), 1)
    # The cost tells models apart in the count of calls. Leave it out if it varies with a width.
    cost = 0 if sizes else batch.cost
    usage = tiers.usage(users.kind((*static, *options.values())), own_ranks, larger, cost)
    tier = usage.charge(work * growth, own)
    # If every call until tuning had this exact shape, compile for it and skip the padding.
    if not pads or (tier is tiers.Tier.TUNED and usage.only_shape == own):
        return _mapped.at(tier)(*static, own_ranks, shape, values, shared)

    extra = [more - size for more, size in zip(larger, own, strict=True)]
    rows, steps = dict(enumerate(extra[: len(shape)])), extra[len(shape)]
    pairs = zip(values, widths, strict=True)
    values = tuple(each.widened(x, *wide) if each and sizes else x for x, each in pairs)
    batch = _with_masks(batch._replace(value=values), length)
    leaves = []
    for leaf, axis, spans in _axes(batch, shape):
        spare = {n: rows[m] for n, m in spans.items()} | ({} if axis is None else {axis: steps})
        leaves.append(padding.pad(leaf, spare))
    values = jax.tree.unflatten(jax.tree.structure(batch.value), leaves)
    own_ranks = tuple(jax.tree.leaves(batch.ranks))
    with sharding.without_mesh():
        found = _mapped.at(tier)(*static, own_ranks, larger[: len(shape)], values, shared)

    def trimmed(time_axis: int | None, leaf: Array) -> np.ndarray:
        spare = rows | ({} if time_axis is None else {len(shape) + time_axis: steps})
        if sizes and width_axis is not None and leaf.ndim > len(shape):
            spare[len(shape) + width_axis] = extra[-1]
        return padding.trim(leaf, spare)

    return jax.device_put(
        jax.tree.map(
            lambda axis, part: jax.tree.map(functools.partial(trimmed, axis), part),
            time_axis,
            found,
            is_leaf=lambda axis: axis is None,
        )
    )


def _in_float64(batch: Batch) -> Batch:
    def wide(leaf: Any) -> Any:
        return cast(leaf, np.float64) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return batch._replace(value=jax.tree.map(wide, batch.value))


def _axes(batch: Batch, shape: tuple[int, ...]) -> Iterator[tuple[Any, int | None, dict[int, int]]]:
    """Yield each leaf, its time axis or None, and a map from its own batch axes to the batch's."""
    fields = batch.value, batch.ranks, jax.tree.broadcast(batch.timed, batch.value)
    for leaf, rank, timed in zip(*map(jax.tree.leaves, fields), strict=True):
        count = leaf.ndim - rank
        pairs = enumerate(range(len(shape) - count, len(shape)))
        yield leaf, count if timed else None, {n: m for n, m in pairs if leaf.shape[n] == shape[m]}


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
    leaves = list(map(jnp.asarray, leaves))  # under `disable_jit` they may still be NumPy's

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
