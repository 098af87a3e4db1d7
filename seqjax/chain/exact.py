"""The recursion in log space: slower than probability space, but nothing underflows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.chain.recursion import Messages, sweep
from seqjax.chain.trellis import Trellis
from seqjax.chain.wiring import Wiring
from seqjax.semirings import Log
from seqjax.semirings.logspace import logsumexp, or_zero, softmax

Sweep = Callable[..., Messages]
Emphasis = Float[Array, " #time"]
"""How much each position counts. It may change only where the past tells nothing of the future."""


class LogPartition(NamedTuple):
    """log Z, also as `shifts.sum() + rest` and as `terms.sum()`.

    The shifts are constants near each position's best unary. Taking them from the unaries lets a
    difference such as `score - log Z` keep its digits when both terms are large. The terms, also
    constants, are what each position adds.
    """

    value: Float[Array, ""]
    shifts: Float[Array, " time"]
    rest: Float[Array, ""]
    terms: Float[Array, " time"]

    @classmethod
    def of(cls, shifts: Array, steps: Array, ends: Array) -> Self:
        """Add up the terms of each position and those of the two ends."""
        terms = shifts + steps
        return cls(terms.sum() + ends, shifts, steps.sum() + ends, terms.at[-1:].add(ends))


def centred(scores: Trellis) -> tuple[Trellis, Trellis]:
    """Move the transition, start and end towards 0, and return the offsets taken from them too."""

    def offset(field: Array, axes: tuple[int, ...] = (-1,)) -> Array:
        # The point of the range nearest to 0: no score grows in size, so none loses digits.
        field = lax.stop_gradient(field)
        low = field.min(axes, keepdims=True, where=field > -jnp.inf, initial=jnp.inf)
        return or_zero(jnp.clip(0, low, field.max(axes, keepdims=True)))

    unmoved = jnp.zeros((1, 1), scores.unary.dtype)  # the recursion rescales the unaries itself
    edges = offset(scores.transition, (-2, -1))
    offsets = Trellis(unmoved, edges, offset(scores.start), offset(scores.end), None)
    return scores.map(jnp.subtract, offsets), offsets


def log_partition(scores: Trellis, sweep: Sweep = sweep) -> LogPartition:
    """Return log Z."""
    scores, offsets = centred(scores)
    messages = sweep(Log(), scores)
    closing = jnp.where(scores.empty, 0, logsumexp(messages.last + scores.end))
    steps = jnp.where(scores.entered, offsets.transition[..., 0, 0], 0)
    return LogPartition.of(messages.scales, steps, offsets.start[0] + offsets.end[0] + closing)


@dataclass(frozen=True)
class _Unscaled(Log):
    def scale(self, message: Array) -> Array:
        return jnp.zeros((), message.dtype)


def future(scores: Trellis, ahead: Messages) -> Float[Array, "time labels"]:
    """Return log β plus the unary, under the scales of the forward sweep.

    Its own scales could follow a label that the past rules out, and cost the others their digits.
    """
    unary = jnp.where(ahead.leaving == -jnp.inf, -jnp.inf, scores.unary - ahead.scales[:, None])
    end = scores.end - or_zero(logsumexp(ahead.last + scores.end))
    return sweep(_Unscaled(), scores._replace(unary=unary, end=end), reverse=True).leaving


def both_ways(scores: Trellis) -> tuple[Messages, Float[Array, "time labels"]]:
    """Sweep forward and then backward."""
    ahead = sweep(Log(), scores)
    return ahead, future(scores, ahead)


def with_tangent(
    scores: Trellis, change: Trellis, emphasis: Emphasis
) -> tuple[LogPartition, Float[Array, ""]]:
    """Return `log_partition` and `tangent`, from one forward sweep."""
    ahead, behind = both_ways(centred(scores)[0])
    slope = tangent(scores, change, emphasis, lambda _: (ahead, behind))
    return log_partition(scores, lambda *_: ahead), slope


def tangent(
    scores: Trellis, change: Trellis, emphasis: Emphasis, both_ways: Callable = both_ways
) -> Float[Array, ""]:
    """Return the change in log Z for a change in the scores, whose transition may be None."""
    scores, _ = centred(scores)
    ahead, behind = both_ways(scores)
    marginals = softmax(ahead.arriving + behind) * emphasis[:, None]
    marginals = jnp.where(scores.live[:, None], marginals, 0)
    if change.transition is None:
        return node_term(marginals, scores, change)
    # No edge leads into a masked position, where `_pairs` could overflow and give inf × 0.
    before = jnp.where(scores.live[1:, None], ahead.leaving[:-1], -jnp.inf)
    steps = before, or_zero(ahead.arriving[1:]), marginals[1:]
    if scores.varying:
        edge_term = _pairs(scores.wiring, scores.transition[1:], *steps) * change.transition[1:]
    else:
        edge_term = _counts(scores.wiring, scores.transition, *steps) * change.transition
    return node_term(marginals, scores, change) + edge_term.sum()


def node_term(marginals: Float[Array, "time labels"], scores: Trellis, change: Trellis) -> Array:
    """Return the change in log Z that is due to the unary, start and end."""
    ends = jnp.stack([scores.first, scores.last]).astype(marginals.dtype)
    first, last = jnp.dot(ends, marginals, precision="highest")
    return (marginals * change.unary).sum() + (first * change.start + last * change.end).sum()


def _pairs(
    wiring: Wiring,
    transition: Float[Array, "*#time source target"],
    before: Float[Array, "time source"],
    arriving: Float[Array, "time target"],
    marginals: Float[Array, "time target"],
) -> Float[Array, "time source target"]:
    """Return P(previous = i | current = j) P(current = j)."""
    marginals = wiring.at_ends(before, marginals)[1]
    before, arriving = wiring.at_ends(before, arriving)
    edges = jnp.broadcast_to(transition, (len(before), *transition.shape[-2:]))
    return jnp.exp(before + edges - arriving) * marginals


def _counts(
    wiring: Wiring, transition: Float[Array, "source target"], *steps: Float[Array, "time labels"]
) -> Float[Array, "source target"]:
    """Sum `_pairs` over time, in K blocks so that only T×K numbers exist at once."""
    length, num_labels = steps[0].shape
    size = max(-(-length // num_labels), 1)
    fillers = -jnp.inf, 0.0, 0.0

    def blocked(step: Array, filler: float) -> Array:
        padded = jnp.pad(step, ((0, -length % size), (0, 0)), constant_values=filler)
        return padded.reshape(-1, size, num_labels)

    @jax.checkpoint
    def add(counts: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        return counts + _pairs(wiring, transition, *block).sum(0), None

    return lax.scan(add, jnp.zeros_like(transition), tuple(map(blocked, steps, fillers)))[0]
