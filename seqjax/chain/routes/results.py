"""What forward-backward finds, by whichever route."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis
from seqjax.semirings.logspace import where

GradientWeights = Float[Array, " #time"]
"""A weight on each position's gradient. It must be constant within each packed sequence."""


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
        is_last = lax.broadcasted_iota(jnp.int32, terms.shape, 0) == terms.shape[0] - 1
        closed = where(is_last, terms + ends[None], terms)
        return cls(terms.sum(0) + ends, shifts, steps.sum(0) + ends, closed)


class Gradient(NamedTuple):
    """log Z and its gradient, times the `GradientWeights`.

    Attributes:
        log_partition: log Z.
        marginals: The gradient with respect to the unary.
        counts: The gradient with respect to each of the transition's float arrays, or None.
    """

    log_partition: LogPartition
    marginals: Float[Array, "time labels"]
    counts: Any

    def at_ends(self, scores: Trellis) -> tuple[Array, Array]:
        """Return the gradients with respect to `start` and `end`."""
        if not scores.length:
            return (jnp.zeros(scores.num_labels, self.marginals.dtype),) * 2
        return self.marginals[scores.span[0]], self.marginals[scores.span[1]]

    def slope(self, scores: Trellis, change: "Change") -> Float[Array, ""]:
        """Return the change in log Z for a change in the scores."""
        pairs = [(self.marginals, change.unary)]
        if change.start is not None or change.end is not None:
            pairs += zip(self.at_ends(scores), (change.start, change.end), strict=True)
        if self.counts is not None:
            pairs += zip(self.counts, change.edges, strict=True)
        terms = [(share * step).sum() for share, step in pairs if step is not None]
        return sum(terms[1:], terms[0]) if terms else jnp.zeros((), scores.unary.dtype)


class Change(NamedTuple):
    """A direction in which to move a trellis's scores. A field that does not move may be None."""

    unary: Any
    edges: Any  # a list, as `Gradient.counts` is
    start: Any
    end: Any

    @classmethod
    def of(cls, scores: Trellis) -> Self:
        """Return the direction whose entries are the trellis's own scores."""
        return cls(scores.unary, differentiable(scores.transition)[0], scores.start, scores.end)
