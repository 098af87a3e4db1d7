"""Forward-backward in probability space, where a step is a matrix product, and its checks.

Each message is an upper bound (see `weights.py`), and the checks bound what was added to make it
one. `docs/numerics.md` gives the argument.

A label is *faint* if its share of a message is near the floor. A position's *overlap* is Σₖ
αₖ·unaryₖ·βₖ, with α and β normalised. If no overlap is tiny, the floors added next to nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqjax.chain.recursion import Messages, sweep
from seqjax.chain.routes import cpu, drift
from seqjax.chain.routes.fallback import if_needed
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.routes.weights import (
    Edges,
    Floored,
    Real,
    counted,
    floored,
    range_of,
    unscaled,
    weigh,
)
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.logspace import log, peak, positive_log, quotient, where

Trusted = Bool[Array, ""]


class Weighed(NamedTuple):
    """A chain's weights, and the logs of what the unary and the two ends were divided by."""

    weights: Trellis
    edges: Edges
    shifts: Float[Array, " time"]
    ends: Float[Array, ""]


class Forward(NamedTuple):
    """A forward sweep. It is finite, but only a check can say that it is right."""

    weights: Trellis
    edges: Edges
    messages: Messages
    closing: Float[Array, ""]  # the weight of the last message under `end`
    shifts: Float[Array, " time"]
    steps: Float[Array, " time"]
    ends: Float[Array, ""]

    @property
    def log_partition(self) -> LogPartition:
        """The log of the total weight."""
        return LogPartition.of(self.shifts, self.steps, self.ends)

    @property
    def least(self) -> Any:
        """The least overlap that is accepted."""
        floor, _, overlap, _ = range_of(self.closing)
        slack = self.edges.slack
        return overlap if slack is None else jnp.maximum(slack, floor) * (overlap / floor)

    @property
    def log_filter(self) -> Float[Array, "time labels"]:
        """The log of each position's α, less some constant."""
        reach = self.weights.num_labels * range_of(self.closing).floor
        shares, scales = unscaled(self.messages.leaving), self.messages.scales[:, None]
        return log(where(shares * scales <= reach, 0, shares))

    def is_bright(self, closing: Any = 1) -> Trusted:
        """Whether no reachable label is faint. The sweep is then right, whatever scores follow."""
        arriving, scales = self.messages.arriving, self.messages.scales
        faintest = unscaled(where(arriving == 0, range_of(scales).unit, arriving).min(1))
        faintest = where(self.weights.live, faintest, 1).min(0, initial=1)
        return jnp.minimum(faintest, closing) * scales.min(0, initial=1) > self.least


class Backward(NamedTuple):
    """A backward sweep, and whether the past and the future overlap at every position."""

    messages: Messages
    joint: Float[Array, "time labels"]  # the marginals, times their position's total
    totals: Float[Array, " time"]
    trusted: Trusted


class Factors(NamedTuple):
    """The edges' counts as `Σₜ pastₜ ⊗ futureₜ`, times the edges' weights."""

    past: Float[Array, "edges source"]
    future: Float[Array, "edges target"]
    usable: Any


def weighed(scores: Trellis) -> Weighed:
    """Turn scores into weights."""
    unit = range_of(scores.unary).unit
    peaks = scores.map_nodes(lambda field: peak(field, -1 - len(scores.lanes)))
    edges = weigh(scores.transition, scores.num_labels, scores.unary.dtype)
    weights = scores.map_nodes(lambda x, top: floored(x - top), peaks)
    weights = weights._replace(
        transition=edges.transition, start=weights.start * unit, end=weights.end * unit
    )
    return Weighed(weights, edges, peaks.unary[:, 0], peaks.start[0] + peaks.end[0])


@traced_once()
def forward(scores: Trellis) -> Forward:
    """Sweep forward."""
    return forward_from(weighed(scores))


def forward_from(ready: Weighed) -> Forward:
    """Sweep forward over the result of `weighed`."""
    weights, edges, shifts, ends = ready
    messages = _sweep(weights)
    closing = (unscaled(messages.last) * unscaled(weights.end)).sum(0)
    closing = where(weights.empty, 1, jnp.maximum(closing, range_of(closing).overlap))
    steps = positive_log(messages.scales) + where(weights.entered, edges.shift, 0)
    return Forward(weights, edges, messages, closing, shifts, steps, ends + positive_log(closing))


@traced_once()
def backward(ahead: Forward) -> Backward:
    """Sweep backward."""
    behind = _sweep(ahead.weights, reverse=True)
    joint = unscaled(ahead.messages.arriving) * unscaled(behind.leaving)
    totals = joint.sum(1)
    trusted = ((totals * behind.scales > 2 * ahead.least) | ~ahead.weights.live).all(0)
    return Backward(behind, joint, totals, trusted)


def log_partition(scores: Trellis) -> tuple[LogPartition, Trusted]:
    """Return log Z."""
    ahead = forward(scores)
    return ahead.log_partition, is_right(ahead)


def is_right(ahead: Forward) -> Trusted:
    """Check log Z. Only a chain with faint labels needs a sweep backward."""
    is_bright = ahead.is_bright(ahead.closing)
    return if_needed(~is_bright, lambda: backward(ahead).trusted, jnp.ones_like(is_bright))


def log_filter(scores: Trellis) -> tuple[Float[Array, "time labels"], Trusted]:
    """Return log α, less some constant at each position."""
    ahead = forward(scores)
    is_bright = ahead.is_bright()
    drifted = drift.filter_may_have_drifted(
        scores, ahead.weights, ahead.messages, _sweep, matters=is_bright
    )
    return ahead.log_filter, is_bright & ~drifted


@traced_once("counts", "factored", "must_forget")
def gradient(
    scores: Trellis,
    gradient_weights: GradientWeights,
    *,
    counts: bool,
    factored: bool = False,
    must_forget: bool = False,
) -> tuple[Gradient, Trusted]:
    """Do as `exact.gradient`. If the result is not trusted, the gradient is 0.

    With `factored`, the counts are left as `Factors`. With `must_forget`, the chain is part of a
    long one, and is trusted only if it passes `drift.forgets`.
    """
    ahead = forward(scores)
    weights, both = ahead.weights, backward(ahead)
    behind, joint, _, trusted = both

    def again(nudged: Trellis) -> Array:
        return unscaled(_sweep(nudged).arriving) * unscaled(behind.leaving)

    if must_forget:
        trusted &= drift.forgets(weights, behind, joint)
    elif drift.can_drift(scores, drift.HARMLESS):
        trusted &= ~drift.may_have_drifted(weights, behind, joint, again, matters=trusted)
    both = both._replace(trusted=trusted)
    return share_out(
        scores, ahead, both, gradient_weights, counts=counts, factored=factored
    ), trusted


def share_out(
    scores: Trellis,
    ahead: Forward,
    both: Backward,
    gradient_weights: GradientWeights,
    *,
    counts: bool,
    factored: bool = False,
) -> Gradient:
    """Return the gradient that two sweeps have found."""
    weights, edges, (behind, joint, totals, trusted) = ahead.weights, ahead.edges, both
    counts_here = trusted[None] & weights.live
    totals = where(counts_here, totals, 1)
    shares = where(counts_here, quotient(gradient_weights, totals), 0)[:, None]

    # Drop any marginal that the floors and the slack alone could explain, so that a ban gets 0.
    reach: Any = 2 * scores.num_labels * range_of(joint).floor
    if edges.slack is not None:
        overlaps = where(counts_here, totals * behind.scales, 1)
        reach += (4 * scores.num_labels * edges.slack / overlaps).sum() * overlaps[:, None]
    kept = joint * behind.scales[:, None] > reach
    found = Gradient(ahead.log_partition, where(kept, joint * shares, 0), None)
    if not counts:
        return found

    # Rebuilding what leaves each position is cheaper than having the scan store it.
    arriving, scales = unscaled(ahead.messages.arriving), ahead.messages.scales[:, None]
    past = quotient(abs(arriving * weights.unary), scales)[:-1]
    if scores.mask is not None:
        shares = where(scores.entered[:, None], shares, 0)
    if edges.factor is not None:
        shares *= edges.factor
    factors = Factors(past, where(kept, unscaled(behind.leaving) * shares, 0)[1:], edges.usable)
    return found._replace(counts=factors if factored else _counts(scores, factors))


def edge_term(scores: Trellis, factors: Factors, change: list[Array]) -> Float[Array, ""]:
    """Return `Σ counts × change`. Its gradient for a whole batch needs no counts for each row."""
    arrays, rebuilt = differentiable(scores.transition)

    def flow(arrays: list[Array]) -> Array:
        return counted(rebuilt(arrays), factors.usable)._flow(Real(), factors.past, factors.future)

    return jax.jvp(flow, [arrays], [change])[1]


def _counts(scores: Trellis, factors: Factors) -> list[Array]:
    transition: Any = scores.transition
    if transition._is_table:
        return [
            transition._outer(factors.past, factors.future) * counted(transition, None)._plain()
        ]
    zeros = list(map(jnp.zeros_like, differentiable(transition)[0]))
    return jax.grad(lambda change: edge_term(scores, factors, change))(zeros)


def _sweep(weights: Trellis, *, reverse: bool = False) -> Messages:
    fused = cpu.UnrolledFloored() if cpu.is_long_and_narrow(weights) else None
    return sweep(Floored(), weights, reverse=reverse, fused=fused)
