"""The fast route in parallel over time, for K times the work.

Time is cut into blocks, which run as lanes. A first sweep sends every label through every block.
The blocks then make a short chain of their own, whose messages say how each block starts and ends.
From there, a block is a sequence like any other, and takes the fast route's check.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from seqjax.chain.lanes import Abreast, Tables, moved
from seqjax.chain.recursion import Position, scan, sweep
from seqjax.chain.routes import drift, fast
from seqjax.chain.routes.extended import Extended, Weight, beside, exponent_of, split
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.routes.weights import Floored, counted, range_of
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.elements import repeat, take
from seqjax.semirings.logspace import where
from seqjax.semirings.wide import power_of_two

_LONGEST = drift.HARMLESS // 2  # of a block, so that rounding cannot add up within one


@traced_once()
def log_partition(scores: Trellis) -> tuple[LogPartition, fast.Trusted]:
    """Do as `fast.log_partition`."""
    cut = _Cut.of(scores)
    ahead, _ = _forward(cut)
    return cut.log_partition(ahead), fast.is_right(ahead).all()


@traced_once("counts")
def gradient(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool
) -> tuple[Gradient, fast.Trusted]:
    """Do as `fast.gradient`."""
    cut = _Cut.of(scores)
    ahead, joins = _forward(cut)
    behind, blocks = fast.backward(ahead), cut.blocks
    weights = cut.folded(gradient_weights) if gradient_weights.size > 1 else gradient_weights[None]
    found = fast.share_out(blocks, ahead, behind, weights, counts=counts)
    trusted = behind.trusted.all()
    if drift.can_drift(scores, drift.HARMLESS):
        trusted &= drift.blocks_forget(joins.pairs, blocks.live.sum(0))

    edges = None
    if counts:  # the edge into a block's first position lies in no block
        firsts = where(cut.joins[:, None], found.marginals, 0).sum(0)
        future = firsts / where(ahead.weights.start > 0, ahead.weights.start, 1)
        between = jnp.dot(joins.past, future.T, precision="highest")
        edges = [found.counts[0].sum(-1) + between * counted(scores.transition, None)._plain()]
    return Gradient(cut.log_partition(ahead), cut.unfolded(found.marginals), edges), trusted


class _Cut(NamedTuple):
    """A chain as lanes, and where the whole of it begins and ends."""

    whole: Trellis
    blocks: Abreast
    first: Bool[Array, "size count"]
    last: Bool[Array, "size count"]

    @classmethod
    def of(cls, scores: Trellis) -> Self:
        size, count = _shape(scores.length)
        row, lane = (lax.broadcasted_iota(jnp.int32, (size, count), axis) for axis in (0, 1))
        times = lane * size + row
        is_full = scores.mask is None and size * count == scores.length
        blocks = Abreast(
            _folded(scores.unary, size, count),
            Tables(scores.transition._plain()[..., None]),
            scores.start[:, None],
            scores.end[:, None],
            None if is_full else _folded(scores.live, size, count),
        )
        return cls(scores, blocks, *(blocks.live & (times == time) for time in scores.span))

    @property
    def joins(self) -> Bool[Array, "size count"]:
        """True where an edge leads in from an earlier block."""
        return self.blocks.first & ~self.first

    def folded(self, values: Array) -> Array:
        return _folded(values, *self.first.shape)

    def unfolded(self, values: Array) -> Array:
        return moved(values, -1, 0).reshape(-1, *values.shape[1:-1])[: self.whole.length]

    def log_partition(self, ahead: fast.Forward) -> LogPartition:
        steps = ahead.steps + where(self.joins, ahead.edges.shift, 0)
        ends = where(self.last.any(0), ahead.ends, 0).sum()
        return LogPartition.of(self.unfolded(ahead.shifts), self.unfolded(steps), ends)


class _Joins(NamedTuple):
    """α before each block, and the joint distribution of the labels before it and at its end."""

    past: Float[Array, "labels count"]
    pairs: Float[Array, "count source target"]


def _forward(cut: _Cut) -> tuple[fast.Forward, _Joins]:
    """Give each block the `start` and the `end` that stand for the others, and sweep it."""
    ready, ring = fast.weighed(cut.blocks), Extended()
    weights, spans = ready.weights, _spans(ready.weights, cut.first)
    (count, size, _), one = spans.mantissa.shape, ring.one(weights.unary.dtype)
    short = to_trellis(
        Chain(repeat(one, count + 1, size), spans, end=split(weights.end[:, 0])), one
    )
    before = take(sweep(ring, short).leaving, slice(-1))
    after = take(sweep(ring, short, reverse=True).leaving, slice(1, None))

    past, future = _plain(before), _plain(after)
    past, future = _floored(past, Floored().scale(past)), _floored(future, None)
    bounded = weights._replace(
        start=where(cut.first.any(0), weights.start, weights.transition.step(Floored(), past)),
        end=where(cut.last.any(0), weights.end, future),
    )
    paths = ring.mul(ring.mul(take(before, (..., None)), spans), take(after, (slice(None), None)))
    pairs = beside(paths, paths.exponent.max((1, 2), keepdims=True))
    return fast.forward_from(ready._replace(weights=bounded)), _Joins(past, pairs)


@dataclass(frozen=True)
class _Binary(Floored):
    """Its scales are powers of two, so that their product is exact."""

    def scale(self, message: Array) -> Array:
        return power_of_two(exponent_of(super().scale(message)), message)


def _spans(weights: Trellis, first: Bool[Array, "size count"]) -> Weight:
    """Return the weight of the paths from each label before a block to each at its end."""
    size, count = weights.num_labels, first.shape[1]
    each_label = weights.map(lambda field: field[..., None, :])
    alone = jnp.eye(size, dtype=weights.unary.dtype) * range_of(weights.unary).unit
    steps = Position(each_label.unary, None, weights.mask, first)
    found = scan(_Binary(), each_label, jnp.dstack([alone]).repeat(count, 2), steps)
    rows, exponents = split(found.last.T), exponent_of(found.scales).sum(0, jnp.int32)
    exponents = (exponents - exponents.max(0, keepdims=True)).T[..., None]
    unit = split(jnp.asarray(1 / range_of(alone).unit, alone.dtype))
    return Extended().mul(rows, Weight(unit.mantissa, unit.exponent + exponents))


def _plain(messages: Weight) -> Float[Array, "labels count"]:
    """Return messages in floats, each with a largest entry near the unit, and no entry lost."""
    limits = range_of(messages.mantissa)
    near_one = beside(messages, messages.exponent.max(1, keepdims=True))
    return where(messages.mantissa == 0, 0, jnp.maximum(near_one, limits.floor) * limits.unit).T


def _floored(messages: Array, scales: Array | None) -> Array:
    limits = range_of(messages)
    scaled = messages * (0.5 if scales is None else 1 / scales[None])
    return where(messages == 0, 0, jnp.maximum(scaled, limits.floor * limits.unit))


def _shape(length: int) -> tuple[int, int]:
    """Return the size and the number of the blocks: near √T, and if possible a factor of T."""
    wanted = min(math.isqrt(length), _LONGEST * 3 // 4) or 1
    near = sorted(range(wanted * 3 // 4 + 1, wanted * 4 // 3 + 1), key=lambda n: abs(n - wanted))
    size = next((n for n in near if length % n == 0), wanted)
    return size, -(-length // size)


def _folded(values: Array, size: int, count: int) -> Array:
    spare = [(0, size * count - len(values))] + [(0, 0)] * (values.ndim - 1)
    return moved(jnp.pad(values, spare).reshape(count, size, *values.shape[1:]), 0, -1)
