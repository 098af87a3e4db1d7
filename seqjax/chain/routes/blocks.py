"""The fast route in parallel over time, for K times the work.

Time is cut into blocks, which run as lanes. A first sweep sends every label through every block.
The blocks then make a short chain of their own, whose messages say how each block starts and ends.
From there, a block is a sequence like any other, and takes the fast route's check.

A CPU takes the blocks a group at a time, so that what it works on stays in its cache.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.lanes import Abreast, Tables, moved
from seqjax.chain.recursion import Position, scan, sweep
from seqjax.chain.routes import drift, fast
from seqjax.chain.routes.extended import Extended, Weight, beside, exponent_of, split
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.routes.weights import Floored, counted, range_of
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime import sharding
from seqjax.runtime.arrays import platform
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.elements import repeat, take
from seqjax.semirings.logspace import where
from seqjax.semirings.wide import power_of_two

_LONGEST = drift.HARMLESS // 2  # the most positions in a block, so rounding cannot add up in one
_GROUP = 2**17  # about how many unary scores a CPU takes at once, so that they stay in its cache


@traced_once()
def log_partition(scores: Trellis) -> tuple[LogPartition, fast.Trusted]:
    """Do as `fast.log_partition`."""

    def solve(group: _Group, bounds: _Bounds) -> tuple[Any, Any]:
        ahead = group.forward(bounds)
        terms, ends = group.terms(ahead)
        return terms, (ends, fast.is_right(ahead).all())

    (shifts, steps), (ends, trusted) = _each_group(solve, scores, _joined(scores)[0])
    return LogPartition.of(shifts, steps, ends.sum()), trusted.all()


@traced_once("counts")
def gradient(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool
) -> tuple[Gradient, fast.Trusted]:
    """Do as `fast.gradient`."""

    def solve(group: _Group, bounds: _Bounds) -> tuple[Any, Any]:
        ahead = group.forward(bounds)
        behind, blocks = fast.backward(ahead), group.blocks
        is_shared = gradient_weights.size == 1
        weights = gradient_weights[None] if is_shared else group.window.of(gradient_weights)
        found, edges = fast.share_out(blocks, ahead, behind, weights, counts=counts), None
        if counts:  # the edge into a block's first position lies in no block
            firsts = where(group.joins[:, None], found.marginals, 0).sum(0)
            future = firsts / where(ahead.weights.start > 0, ahead.weights.start, 1)
            between = jnp.dot(bounds.past.T, future.T, precision="highest")
            edges = found.counts[0].sum(-1) + between * counted(scores.transition, None)._plain()
        (terms, ends), lives = group.terms(ahead), blocks.live.sum(0)
        lives = jnp.broadcast_to(lives, blocks.lanes)
        return (*terms, found.marginals), (ends, edges, lives, behind.trusted.all())

    bounds, pairs = _joined(scores)
    (shifts, steps, marginals), (ends, edges, lives, trusted) = _each_group(solve, scores, bounds)
    trusted = trusted.all()
    if drift.can_drift(scores, drift.HARMLESS):
        trusted &= drift.blocks_forget(pairs, lives.ravel())
    total = LogPartition.of(shifts, steps, ends.sum())
    return Gradient(total, marginals, [edges.sum(0)] if counts else None), trusted


class _Bounds(NamedTuple):
    """α before each block, and β at its end."""

    past: Float[Array, "*groups blocks labels"]
    future: Float[Array, "*groups blocks labels"]


class _Window(NamedTuple):
    """The positions of some successive blocks."""

    start: Int[Array, ""]
    blocks: int
    size: int

    def of(self, values: Array) -> Array:
        """Cut the window out of a whole chain's array, with the blocks as lanes."""
        length = self.blocks * self.size
        spare = [(0, max(length - len(values), 0))] + [(0, 0)] * (values.ndim - 1)
        own = lax.dynamic_slice_in_dim(jnp.pad(values, spare), self.start, length)
        return _turned(own.reshape(self.blocks, self.size, *values.shape[1:]), 0, -1)

    def put(self, whole: Array, lanes: Array) -> Array:
        """Undo `of`: write the lanes into the whole chain's array."""
        own = _turned(lanes, -1, 0).reshape(-1, *whole.shape[1:])
        return lax.dynamic_update_slice_in_dim(whole, own[: len(whole)], self.start, 0)


class _Group(NamedTuple):
    """Some blocks as lanes, and where among them the whole chain begins and ends."""

    window: _Window
    blocks: Abreast
    first: Bool[Array, "size blocks"]
    last: Bool[Array, "size blocks"]

    @classmethod
    def of(cls, scores: Trellis, number: Int[Array, ""]) -> Self:
        """Cut out one group. The last ends with the chain, and masks what it would repeat."""
        groups, count, size = _shape(scores)
        start = number * (count * size)
        window = _Window(jnp.minimum(start, max(scores.length - count * size, 0)), count, size)
        row, lane = (lax.broadcasted_iota(jnp.int32, (size, count), axis) for axis in (0, 1))
        times, mask = window.start + lane * size + row, None
        if scores.mask is not None or groups * count * size != scores.length:
            mask = (times >= start) & (times < scores.length)
            mask = mask if scores.mask is None else mask & window.of(scores.mask)
        table = Tables(scores.transition._plain()[..., None])
        ends = scores.start[:, None], scores.end[:, None]
        blocks = Abreast(window.of(scores.unary), table, *ends, mask)
        return cls(window, blocks, *(blocks.live & (times == time) for time in scores.span))

    @property
    def joins(self) -> Bool[Array, "size blocks"]:
        """True where an edge leads in from an earlier block."""
        return self.blocks.first & ~self.first

    def forward(self, bounds: _Bounds) -> fast.Forward:
        """Sweep each block, with a `start` and an `end` that stand for the rest of the chain."""
        ready = fast.weighed(self.blocks)
        weights = ready.weights
        entering = weights.transition.step(Floored(), bounds.past.T)
        bounded = weights._replace(
            start=where(self.first.any(0), weights.start, entering),
            end=where(self.last.any(0), weights.end, bounds.future.T),
        )
        return fast.forward_from(ready._replace(weights=bounded))

    def terms(self, ahead: fast.Forward) -> tuple[tuple[Array, Array], Array]:
        """Return what each position adds to log Z, and what the chain's ends do."""
        steps = ahead.steps + where(self.joins, ahead.edges.shift, 0)
        return (ahead.shifts, steps), where(self.last.any(0), ahead.ends, 0).sum()


def _each_group(function: Callable[..., Any], scores: Trellis, *stacked: Any) -> tuple[Any, Any]:
    """Call a function on each group; join its first results along time, and stack its second."""

    @traced_once()
    def solve(number: Array, *own: Any) -> tuple[Any, Any]:
        return function(_Group.of(scores, number), *own)

    def step(joined: Any, own: tuple[Any, ...]) -> tuple[Any, Any]:
        by_position, others = solve(*own)
        return jax.tree.map(_Group.of(scores, own[0]).window.put, joined, by_position), others

    steps = jnp.arange(_shape(scores)[0], dtype=jnp.int32), *stacked
    like = jax.eval_shape(solve, *take(steps, 0))[0]
    empty = jax.tree.map(lambda x: jnp.zeros((scores.length, *x.shape[1:-1]), x.dtype), like)
    return sharding.scan(step, empty, steps, like=scores, reverse=True)


def _joined(scores: Trellis) -> tuple[_Bounds, Float[Array, "blocks source target"]]:
    """Return α and β at the blocks' bounds, and the joint weights of each block's end labels."""

    def across(group: _Group) -> tuple[None, tuple[Weight, Array]]:
        weights = fast.weighed(group.blocks).weights
        return None, (_spans(weights, group.first), weights.end[:, 0])

    (spans, ends), ring, size = _each_group(across, scores)[1], Extended(), scores.num_labels
    spans, one = jax.tree.map(lambda x: x.reshape(-1, size, size), spans), ring.one(ends.dtype)
    nodes = repeat(one, len(spans.mantissa) + 1, size)
    short = to_trellis(Chain(nodes, spans, end=split(ends[0])), one)
    before = take(sweep(ring, short).leaving, slice(-1))
    after = take(sweep(ring, short, reverse=True).leaving, slice(1, None))
    paths = ring.mul(ring.mul(take(before, (..., None)), spans), take(after, (slice(None), None)))
    bounds = _Bounds(*(_plain(x).reshape(len(ends), -1, size) for x in (before, after)))
    return bounds, beside(paths, paths.exponent.max((1, 2), keepdims=True))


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


def _plain(messages: Weight) -> Float[Array, "blocks labels"]:
    """Turn `Weight`s into the fast route's messages, with no nonzero share below the floor."""
    limits = range_of(messages.mantissa)
    near_one = beside(messages, messages.exponent.max(1, keepdims=True))
    shares = near_one / near_one.sum(1, keepdims=True).clip(limits.floor)
    return where(messages.mantissa == 0, 0, jnp.maximum(shares, limits.floor) * limits.unit)


def _shape(scores: Trellis) -> tuple[int, int, int]:
    """Return the number of groups, the blocks in each, and a block's length (√T, up to a cap)."""
    length = scores.length
    size = _factor_near(min(math.isqrt(length), _LONGEST * 3 // 4) or 1, length)
    count = -(-length // size)
    groups = _factor_near(-(-scores.unary.size // _GROUP), count) if platform() == "cpu" else 1
    return groups, -(-count // groups), size


def _factor_near(wanted: int, number: int) -> int:
    """Return a factor of `number` near `wanted`, which saves padding; or else `wanted`."""
    near = sorted(range(wanted * 3 // 4 + 1, wanted * 4 // 3 + 1), key=lambda n: abs(n - wanted))
    return next((n for n in near if number % n == 0), wanted)


def _turned(values: Array, source: int, target: int) -> Array:
    """Move an axis. The barrier keeps other work out of that copy, where it would run slowly."""
    return moved(lax.optimization_barrier(values), source, target)
