"""Forward-backward in log space: slower than probability space, but nothing is lost."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax.chain import recursion
from seqjax.chain.compensated import CompensatedLog, Pair, lifted, plus
from seqjax.chain.posterior import GradientWeights, LogPartition, Posterior
from seqjax.chain.recursion import Messages
from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.elements import take
from seqjax.semirings.logspace import or_zero, peak, softmax, where

Sweep = Callable[..., Messages]


def sweep(scores: Trellis, *, reverse: bool = False) -> Messages:
    """Sweep over scores, and return messages of pairs."""
    return recursion.sweep(CompensatedLog(), lifted(scores), reverse=reverse)


@traced_once("sweep")
def log_partition(scores: Trellis, *, sweep: Sweep = sweep) -> LogPartition:
    """Return log Z."""
    return _closed(scores, sweep(scores))


@traced_once("counts", "sweep")
def posterior(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool, sweep: Sweep = sweep
) -> Posterior:
    """Return log Z and the marginals; and with `counts`, the expected count of each edge."""
    ahead = sweep(scores)
    # Otherwise the scales could follow a label that is out of reach, and cost the others digits.
    reached = scores._replace(unary=where(ahead.leaving.high == -jnp.inf, -jnp.inf, scores.unary))
    high, low = plus(ahead.arriving, sweep(reached, reverse=True).leaving)
    marginals = (
        softmax((high - peak(high, 1)) + low) * where(scores.live, gradient_weights, 0)[:, None]
    )
    edges = _edge_counts(scores, ahead, marginals) if counts else None
    return Posterior(_closed(scores, ahead), marginals, edges)


def _closed(scores: Trellis, ahead: Messages) -> LogPartition:
    closing = CompensatedLog().sum(plus(ahead.last, scores.end)).high
    return LogPartition.of(ahead.scales.high, ahead.scales.low, where(scores.empty, 0, closing))


def _edge_counts(scores: Trellis, ahead: Messages, marginals: Array) -> Array:
    high, low = (jnp.roll(part, 1, 0) for part in ahead.leaving)
    # Where no edge leads in, `_pairs` could overflow and give inf × 0.
    before = Pair(where(scores.entered[:, None], high, -jnp.inf), low)
    if scores.is_routed:

        def arriving(edges: Array, message: Pair) -> Array:
            return scores.edge_layout.step(CompensatedLog(), edges)(message).high

        return routed_counts(scores, arriving, before, marginals)
    steps = before, ahead.arriving._replace(high=or_zero(ahead.arriving.high)), marginals
    if scores.varying:
        return _pairs(scores.edge_layout, scores.transition, *steps)
    if not is_symbolic(scores.length) and scores.length * scores.transition.size <= 2**20:
        return _pairs(scores.edge_layout, scores.transition[None], *steps).sum(0)

    # In K blocks, only T×K numbers exist at once. The last block may overlap the one before it.
    size = (scores.length - 1) // scores.num_labels + 1

    @jax.checkpoint
    def add(counts: Array, first: Array) -> tuple[Array, None]:
        times = jnp.minimum(first, scores.length - size) + jnp.arange(size, dtype=first.dtype)
        before, arriving, shares = take(steps, times)
        shares = where((times >= first)[:, None], shares, 0)
        pairs = _pairs(scores.edge_layout, scores.transition[None], before, arriving, shares)
        return counts + pairs.sum(0), None

    firsts = size * jnp.arange(scores.num_labels, dtype=jnp.int32)
    return sharding.scan(add, jnp.zeros_like(scores.transition), firsts, like=marginals)[0]


def routed_counts(
    scores: Trellis, arriving: Callable[[Array, Any], Array], before: Any, marginals: Array
) -> Array:
    """Pull each position's marginals back through `arriving(edges, the message before it)`."""

    @jax.checkpoint
    def count(_: None, step: tuple[Array, Any, Array]) -> tuple[None, Array]:
        t, message, shares = step
        edges = scores.transition[(t,) * scores.varying]
        pull_back = jax.vjp(lambda edges: arriving(edges, message), edges)[1]
        return None, pull_back(where(scores.entered[t], shares, 0))[0]

    counts = sharding.scan(count, None, (scores.times, before, marginals))[1]
    return counts if scores.varying else counts.sum(0)


def _pairs(
    edge_layout: Any,
    transition: Float[Array, "#time source target"],
    before: Pair,
    arriving: Pair,
    marginals: Float[Array, "time target"],
) -> Float[Array, "time source target"]:
    """Return P(previous = i | current = j) P(current = j)."""
    sources, targets = map(
        Pair._make, zip(*map(edge_layout.at_ends, before, arriving), strict=True)
    )
    high, low = plus(sources, transition)
    # Beside a score as low as -1e30 even a pair is rounded by many nats, and could overflow.
    ratios = jnp.exp(jnp.minimum((high - targets.high) + (low - targets.low), 1))
    return ratios * edge_layout.at_ends(marginals, marginals)[1]
