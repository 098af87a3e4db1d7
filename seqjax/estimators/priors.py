"""Families whose M-step has hmmlearn's conjugate priors. They are used only during a fit."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from seqjax import hmm
from seqjax.hmm.emissions.base import Frozen, Observations, PerState, within
from seqjax.hmm.emissions.composite import Wrapper
from seqjax.hmm.parameters.covariances import factored


@dataclass(frozen=True, eq=False)
class _Adjusted(Wrapper):
    base: Any

    def statistics(self, observations: Observations, weights: PerState) -> Any:
        return self.base.statistics(observations, weights)


@dataclass(frozen=True, eq=False)
class ShrunkPoisson(_Adjusted):
    """A Poisson family under hmmlearn's gamma prior.

    Each rate is (events + n × its plain estimate) / (steps + n), where n counts all states' steps.
    """

    events: Any
    steps: Any

    def maximize(self, statistics: Any, prior: hmm.Prior, frozen: Frozen) -> Self:
        rates, count = self.base.maximize(statistics, prior, {}).rates, statistics[1].sum(0)[None]
        shrunk = (self.events + count * rates) / (self.steps + count)
        return replace(self, base=hmm.Poisson(jnp.where(count > 0, shrunk, rates)))


@dataclass(frozen=True, eq=False)
class ShrunkGaussian(_Adjusted):
    """A Gaussian, diagonal or mixture family under a normal-inverse-Wishart prior.

    Attributes:
        center: What the means shrink towards, shaped like them.
        pull: How many observations `center` is worth, shaped like the means.
        scatter: What is added to the sums of squares, shaped like the covariances.
        extra: What is added to the counts that divide those sums, shaped like the covariances.
        pooled: The axes of the covariances along which they are equal.
    """

    center: Any
    pull: Any
    scatter: Any
    extra: Any
    pooled: tuple[int, ...] = field(metadata={"static": True})

    def maximize(self, statistics: Any, prior: hmm.Prior, frozen: Frozen) -> Self:
        plain = self.base.maximize(statistics, prior, within(frozen, "base"))
        *weights, best, spreads = jax.tree.leaves(plain)
        found, is_full = (statistics[1] if weights else statistics)[0], spreads.ndim > best.ndim
        counts = (found.weight if is_full else found[0]).reshape(*best.shape[:-1], -1)

        def squares(gaps: Array, weight: Array) -> Array:
            return (weight * gaps)[..., None] * gaps[..., None, :] if is_full else weight * gaps**2

        share = 0 if "base.means" in frozen else self.pull / (self.pull + counts).clip(1e-300)
        means = best + share * (self.center - best)
        sums = (
            self.scatter + squares(means - best, counts) + squares(means - self.center, self.pull)
        )
        counts = counts[..., None] if is_full else counts
        sums, totals = (
            x.sum(self.pooled, keepdims=True)
            for x in (sums + counts * spreads, counts + self.extra)
        )
        spreads = jnp.where(totals > 1e-5, sums / totals, jax.tree.leaves(self.base)[-1])
        spreads = _definite(spreads) if is_full else spreads
        return replace(self, base=type(plain)(*weights, means, spreads))


def _definite(covariances: Array) -> Array:
    """Add a little to the diagonal of a singular matrix, as hmmlearn does.

    hmmlearn's prior adds the same number to every entry, so two constant columns make it singular.
    """
    variances = covariances.diagonal(0, -2, -1)
    pivots = factored(covariances)[0].diagonal(0, -2, -1) ** 2
    is_sound = (pivots > 1e-12 * variances).all(-1, keepdims=True)
    lift = jnp.where(is_sound, 0, 1e-7 + 1e-11 * variances)
    return covariances + jnp.vectorize(jnp.diag, signature="(d)->(d,d)")(lift)
