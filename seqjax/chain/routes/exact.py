"""Forward-backward in log space, on pairs of floats: slower than the fast route, but lossless."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.chain import recursion
from seqjax.chain.recursion import Messages
from seqjax.chain.routes import drift
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis, lifted
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import CompensatedLog, Pair, as_pair, below_peak, plus
from seqjax.semirings.elements import select, take
from seqjax.semirings.logspace import exp, or_zero, softmax, where

Sweep = Callable[..., Messages]


def in_pairs(semiring: Semiring, scores: Trellis) -> Trellis:
    """Turn `start` and `end` into pairs. The other fields are only factors, so stay plain."""
    return lifted(semiring, scores, element=_plain)._replace(
        start=as_pair(scores.start), end=as_pair(scores.end)
    )


def sweep(scores: Trellis, *, reverse: bool = False) -> Messages:
    """Sweep over scores, and return messages of pairs."""
    return recursion.sweep(CompensatedLog(), in_pairs(CompensatedLog(), scores), reverse=reverse)


@traced_once("sweep")
def log_partition(scores: Trellis, *, sweep: Sweep = sweep) -> LogPartition:
    """Return log Z."""
    return _closed(scores, sweep(scores))


def log_filter(scores: Trellis) -> Float[Array, "time labels"]:
    """Return log α, less some constant at each position."""
    return sweep(scores).leaving.high


@traced_once("counts", "sweep")
def gradient(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool, sweep: Sweep = sweep
) -> Gradient:
    """Return log Z and the marginals; and with `counts`, the expected count of each edge."""
    weights = where(scores.live, gradient_weights, 0)
    if sweep is _SEQUENTIAL and not drift.is_long(scores, drift.HARMLESS):
        return _handed_back(scores, weights, counts)
    ahead = sweep(scores)
    # Ban the labels that α cannot reach. β could otherwise be scaled by one of them, which would
    # cost the reachable labels their digits.
    reached = scores._replace(unary=where(ahead.leaving.high == -jnp.inf, -jnp.inf, scores.unary))
    joint = plus(ahead.arriving, sweep(reached, reverse=True).leaving)
    marginals = softmax(below_peak(joint)) * weights[:, None]

    def pull_back(time: Array, before: Pair, shares: Array) -> list[Array]:
        return scores.transition._at(time)._pull_back(before, shares)[1]

    edges = edge_counts(scores, pull_back, ahead.leaving, marginals) if counts else None
    return Gradient(_closed(scores, ahead), marginals, edges)


def _handed_back(scores: Trellis, weights: Float[Array, " time"], counts: bool) -> Gradient:
    """Find the gradient by sharing out each position's marginals among the labels before it.

    This is one light loop for β and the counts, but each step rounds, so it is for short chains.
    """
    ahead, varying = sweep(scores), scores.varying
    zeros = list(map(jnp.zeros_like, differentiable(scores.transition)[0])) if counts else None
    if not scores.length:
        return Gradient(_closed(scores, ahead), scores.unary, zeros)

    @jax.checkpoint
    def step(state: Any, position: Any) -> tuple[Any, Any]:
        (shares, sums), (time, weight) = state, position
        entered = time > 0 if scores.mask is None else entries[time]
        before = jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, time - 1, 0, False, allow_negative_indices=False),
            ahead.leaving,
        )
        earlier, edges = scores.transition._at(time)._pull_back(before, shares)
        edges = [x * where(entered, weight, 0) for x in edges if counts]
        sums = [plus(*pair) for pair in zip(sums, edges, strict=False)]
        total = earlier.sum()
        earlier = where(entered, earlier / where(total == 0, 1, total), shares)
        return (earlier, sums), (shares * weight, edges if varying else None)

    closed, entries = plus(ahead.last, scores.end), scores.entered
    closing = CompensatedLog().sum(closed)
    last = exp(((closed.high - or_zero(closing.high)) + (closed.low - closing.low)).clip(max=0))
    state = last, [as_pair(x) for x in zeros or () if not varying]
    (_, sums), (marginals, each) = sharding.scan(step, state, (scores.times, weights), reverse=True)
    edges = each if varying else [high + low for high, low in sums]
    shifts = ahead.scales.high
    log_z = LogPartition.of(shifts, jnp.zeros_like(shifts), where(scores.empty, 0, closing.high))
    return Gradient(log_z, marginals, edges if counts else None)


def edge_counts(
    scores: Trellis, pull_back: Callable[..., list[Array]], leaving: Any, marginals: Array
) -> list[Array]:
    """Add up `pull_back(time, the message before it, its marginals)`, the counts of one step."""
    steps = scores.times, _before(leaving), select(scores.entered, marginals, 0)
    each, size = jax.vmap(pull_back), scores.transition._size()
    if scores.transition._is_silent:  # its step is too large to take many at once
        one = jax.checkpoint(lambda _, step: (None, pull_back(*step)))
        found = sharding.scan(one, None, steps)[1]
        return found if scores.varying else [x.sum(0) for x in found]
    if scores.varying:
        return each(*steps)
    if not is_symbolic(scores.length) and scores.length * size <= 2**20:
        return [x.sum(0) for x in each(*steps)]

    # With `count` blocks, only T×K numbers exist at once. The last may overlap the one before it.
    count = -(-size // scores.num_labels)
    count = count if is_symbolic(scores.length) else min(count, scores.length)
    width = (scores.length - 1) // count + 1

    @jax.checkpoint
    def add(sums: list[Array], first: Array) -> tuple[list[Array], None]:
        times = jnp.minimum(first, scores.length - width) + jnp.arange(width, dtype=first.dtype)
        _, before, shares = take(steps, times)
        found = each(times, before, select(times >= first, shares, 0))
        return [total + x.sum(0) for total, x in zip(sums, found, strict=True)], None

    zeros = list(map(jnp.zeros_like, differentiable(scores.transition)[0]))
    return sharding.scan(add, zeros, width * jnp.arange(count, dtype=jnp.int32), like=marginals)[0]


def _before(leaving: Any) -> Any:
    return jax.tree.map(lambda part: jnp.roll(part, 1, 0), leaving)


def _closed(scores: Trellis, ahead: Messages) -> LogPartition:
    closing = CompensatedLog().sum(plus(ahead.last, scores.end)).high
    return LogPartition.of(ahead.scales.high, ahead.scales.low, where(scores.empty, 0, closing))


def _plain(semiring: Semiring, scores: Array) -> Array:
    return scores


_SEQUENTIAL = sweep
