"""Whether rounding may have added up on the fast route, on a long chain that forgets slowly.

A step's rounding moves the odds between two labels by up to about 6e-8 in probability space, and by
that times the gap between them under max-plus. These errors add up, or *drift*, over all the steps
that still influence an answer. A chain *forgets* if distant steps have little influence.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.recursion import Messages, positions, scan
from seqjax.chain.routes.cpu import UnrolledMaxPlus
from seqjax.chain.routes.fallback import if_needed
from seqjax.chain.transitions.base import only
from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import MaxPlus
from seqjax.semirings.elements import float_dtype
from seqjax.semirings.logspace import exp, positive_log, where

Joint = Float[Array, "time labels"]
"""The marginals, times any factor at each position."""

HARMLESS = 2048  # rounding over this many steps moves a marginal by at most 3e-5
SHORT = 600  # over this many steps, plain logs lose at most 2e-5 of the gap between two labels
_STRIDE = 8  # `forgets` looks at one position in this many
_PERIOD, _WINDOW = 256, 16  # `best_paths_merge` reruns 16 of every 256 steps
_TOLERANCE = 2**-7  # the most, in nats, that rounding may cost a best path between two merges
# A marginal above this is all but certain: a million steps cannot move the others by 1e-4.
_CERTAIN = 1 - 5e-4
_BITS = 17  # the mantissa bits that `_nudged` keeps, which gives 64 times float32's rounding


def is_long(scores: Trellis, limit: int) -> bool:
    """Whether the chain has, or may turn out to have, more positions than the limit."""
    return is_symbolic(scores.length) or scores.length > limit


def can_drift(scores: Trellis, limit: int) -> bool:
    """Whether the chain is longer than `limit` and in float32. Float64 has digits to spare."""
    return jnp.finfo(float_dtype(scores.unary)).bits < 64 and is_long(scores, limit)


def may_have_drifted(
    weights: Trellis,
    behind: Messages,
    joint: Joint,
    again: Callable[[Trellis], Joint],
    *,
    matters: Bool[Array, ""],
) -> Bool[Array, ""]:
    """Whether the chain fails `forgets`, and coarser rounding moves a marginal by over 1e-3.

    `again` recomputes the joint from coarser weights. The result is False unless `matters`.
    """
    symbolic = is_symbolic(weights.length)

    def moved() -> Array:
        change = _normalised(again(_nudged(weights))) - _normalised(joint)
        return ((abs(change) > 1e-3) & weights.live[:, None]).any((0, 1))

    doubtful = (
        jnp.array(weights.length) > HARMLESS if symbolic else ~forgets(weights, behind, joint)
    )
    return if_needed(matters & doubtful, moved, jnp.zeros_like(matters))


def forgets(weights: Trellis, behind: Messages, joint: Joint) -> Bool[Array, ""]:
    """Whether every stretch of time has a nearly certain label, or is likely to forget its past.

    The chance of forgetting at one step is Doeblin's coefficient: the share of the posterior's
    transition that is common to all sources. A sample of the positions is enough to show either.
    """
    at = np.s_[_STRIDE - 1 :: _STRIDE]
    chances = (joint[at].max(1) > _CERTAIN * joint[at].sum(1)).astype(joint.dtype)
    if weights.transition._is_table and not weights.varying:
        common = (behind.leaving[at] * weights.transition._plain().min(0)[None]).sum(1)
        sources = behind.arriving[_STRIDE - 2 : weights.length - 1 : _STRIDE].max(1)
        follows = weights.live[_STRIDE - 2 : weights.length - 1 : _STRIDE] & (sources > 0)
        chances += jnp.where(follows, common / sources, 0)
    size = min(HARMLESS // 2, weights.length)
    count = weights.length // size

    def by_stretch(values: Array, size: int) -> Array:
        return values[: count * size].reshape(count, size, *values.shape[1:]).sum(1, joint.dtype)

    lives = size if weights.mask is None else by_stretch(weights.mask, size)
    found = by_stretch(jnp.where(weights.live[at], chances, 0), size // _STRIDE)
    return (found >= 0.5 * lives / size).all(0)


def blocks_forget(
    pairs: Float[Array, "blocks source target"], lives: Int[Array, " #blocks"]
) -> Bool[Array, ""]:
    """Whether rounding cannot add up across blocks, given the joint weights of their two ends.

    Rounding in one block moves a marginal elsewhere in proportion to the covariance of the labels
    at the two places. That is at most the product of their standard deviations, and of the largest
    correlation across each block between them.
    """
    pairs /= pairs.sum((1, 2), keepdims=True).clip(1e-30)
    before, after = pairs.sum(2, keepdims=True), pairs.sum(1, keepdims=True)
    apart = jnp.sqrt(before) * jnp.sqrt(after)
    counts = jnp.minimum(before, after) > 1e-12
    correlations = _largest_singular_values(where(counts, pairs / apart.clip(1e-12) - apart, 0))
    variances = jnp.maximum(*((x * (1 - x)).sum((1, 2)) for x in (before, after))) / 2
    deviations = jnp.sqrt(variances.clip(0))
    own = deviations * lives.astype(pairs.dtype) * 2.0**-24

    def carry_on(felt: Array, block: Array) -> tuple[Array, Array]:
        return felt * block[0] + block[1], felt

    steps = jnp.stack([correlations.clip(max=1), own], 1)
    felt = sharding.scan(carry_on, jnp.zeros(2, own.dtype), jnp.stack([steps, steps[::-1]], 2))[1]
    return (deviations * (felt[:, 0] + own + felt[::-1, 1]) < 5e-5).all()


def always_forgets(scores: Trellis) -> Bool[Array, ""]:
    """Whether the edges are all so alike that no unary can give the chain a long memory."""
    if not scores.transition._is_table:
        return jnp.array(False)
    return jnp.ptp(scores.transition._plain()) < np.log(HARMLESS).item()


def filter_may_have_drifted(
    scores: Trellis,
    weights: Trellis,
    ahead: Messages,
    sweep: Callable[[Trellis], Messages],
    *,
    matters: Bool[Array, ""],
) -> Bool[Array, ""]:
    """Do as `may_have_drifted` for α, by relative error: later scores may favour a small share."""
    if not can_drift(scores, HARMLESS):
        return jnp.array(False)

    def moved() -> Array:
        nudged, arriving = sweep(_nudged(weights)).arriving, ahead.arriving
        return ((abs(nudged - arriving) > 2e-3 * arriving) & weights.live[:, None]).any()

    doubtful = (jnp.array(scores.length) > HARMLESS) & ~always_forgets(scores)
    return if_needed(matters & doubtful, moved, jnp.array(False))


def best_paths_merge(
    scores: Trellis, leaving: Float[Array, "time labels"], labels: Int[Array, " time"]
) -> Bool[Array, ""]:
    """Whether the best paths into all labels keep merging before rounding can part them.

    At intervals, a few steps are run again from the best path's label alone. If that gives the same
    message, then the best path into every label passes through that one, and shares its rounding.
    """
    if is_symbolic(scores.length):
        return jnp.array(scores.length) <= SHORT
    firsts = jnp.arange(0, scores.length - _WINDOW, _PERIOD, dtype=jnp.int32)
    steps, size = positions(scores, False), scores.num_labels

    def window(first: Array) -> tuple[Array, Array]:
        own = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first + 1, _WINDOW), steps)
        alone = scan(
            UnrolledMaxPlus(), scores, only(MaxPlus(), labels[first], size, leaving.dtype), own
        ).last
        real, earlier = leaving[first + _WINDOW], leaving[first]
        same = (
            (alone == real)
            | (abs(alone - where(real == -jnp.inf, 0, real)) < 1e-4)
            | (jnp.maximum(alone, real) < -1e10)
        )
        # Take the smaller of each label's gaps at the window's two ends, to ignore one outlier.
        gaps = -jnp.maximum(real, earlier)
        return same.all(), where(gaps < 1e10, gaps, 0).max()

    merged, gaps = jax.vmap(window)(firsts)
    lives: Any = _PERIOD
    if scores.mask is not None:
        whole = jnp.pad(scores.mask, (0, _PERIOD))[: firsts.size * _PERIOD]
        lives = whole.reshape(-1, _PERIOD).sum(1, gaps.dtype)
    errors = jnp.minimum((gaps + 2) * lives * 2.0**-24, 0.4 * _TOLERANCE).cumsum()
    return (errors - lax.cummax(where(merged, errors, 0)) <= _TOLERANCE).all()


def _largest_singular_values(matrices: Float[Array, "count rows columns"]) -> Array:
    """Return an upper bound on each largest singular value, from the traces of high powers."""

    def square(gram: Array, _: None) -> tuple[Array, Array]:
        trace = jnp.trace(gram, axis1=1, axis2=2).clip(1e-20)
        gram /= trace[:, None, None]
        return jnp.matmul(gram, gram, precision="highest"), trace

    gram = jnp.matmul(matrices, matrices.mT, precision="highest")
    traces = sharding.scan(square, gram, None, length=10)[1]
    return exp((positive_log(traces) * 0.5 ** np.arange(1, 11, dtype="f")[:, None]).sum(0))


def _nudged(weights: Trellis) -> Trellis:
    """Round the weights coarsely, and bias each label's, to mimic the same error at every step."""
    labels = np.arange(weights.num_labels)
    bias = 1 + 2.0**-_BITS * (labels * 0.618 % 1 + labels / len(labels)) / 2
    coarse = weights.map(lambda field: lax.reduce_precision(field, 8, _BITS))
    shape = 1, -1, *[1] * len(weights.lanes)
    return coarse._replace(unary=coarse.unary * bias.astype(np.float32).reshape(shape))


def _normalised(joint: Joint) -> Joint:
    return joint / joint.sum(1, keepdims=True)
