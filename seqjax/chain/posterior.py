"""What forward-backward finds, by whichever route."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax.chain.trellis import Trellis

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
        closed = jnp.where(jnp.arange(terms.size) == terms.size - 1, terms + ends, terms)
        return cls(terms.sum() + ends, shifts, steps.sum() + ends, closed)


class Posterior(NamedTuple):
    """log Z and its gradient, times the `GradientWeights`.

    Attributes:
        log_partition: log Z.
        marginals: The gradient with respect to the unary.
        counts: That with respect to the transition, or None if it was not asked for.
    """

    log_partition: LogPartition
    marginals: Float[Array, "time labels"]
    counts: Any

    def gradient(self, scores: Trellis) -> Trellis:
        """Lay the gradient out like the scores."""
        first = last = jnp.zeros(scores.num_labels, self.marginals.dtype)
        if scores.length:
            first, last = (self.marginals[time] for time in scores.span)
        return scores._replace(unary=self.marginals, transition=self.counts, start=first, end=last)
