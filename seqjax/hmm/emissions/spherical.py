"""Gaussians with one variance for each state."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import columns, spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.diagonal import DiagonalGaussian, Statistics
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.prior import Prior


@storage.register("hmm.SphericalGaussian")
@dataclass(frozen=True, eq=False)
class SphericalGaussian(Emission):
    """D real numbers at each step, with `means` of shape `[K, D]` and `variances` of shape `[K]`.

    >>> SphericalGaussian([[0.0, 0.0]], [4.0]).num_parameters
    3
    """

    means: Float[Any, "states dims"] = parameter("real")
    variances: Float[Any, " states"] = parameter("positive")

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        diagonal = DiagonalGaussian.blank(num_states, observations)
        return cls(diagonal.means, diagonal.variances.mean(1))

    def log_density(self, observations: Observations) -> PerState:
        return self._diagonal.log_density(observations)

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        return self._diagonal.cdf(observations)

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        return self._diagonal.statistics(observations, weights)

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        held = {"means": frozen["means"]} if "means" in frozen else {}
        each = self._diagonal.maximize(statistics, prior, held)
        totals = statistics[0][0] + prior.covariance_weight
        shares = columns.ratio(totals, totals.sum(1, keepdims=True), 1 / totals.shape[1])
        return type(self)(each.means, (shares * each.variances).sum(1))

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        return self._diagonal.carried(statistics, new._diagonal)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        return self._diagonal.sample(key, states)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def check(self) -> None:
        require_shapes(self, means="KD", variances="K")
        super().check()

    def mean(self) -> Array:
        return self.means

    def moved(self, step: Self, frozen: Frozen) -> Self:
        means = self.means + step.means * jnp.sqrt(self.variances)[:, None]
        return type(self)(means, self.variances * spread.stretch(step.variances) ** 2)

    def log_prior(self, prior: Prior) -> Array:
        return self._diagonal.log_prior(prior)

    def rounding(self) -> Array:
        return self._diagonal.rounding()

    @property
    def _diagonal(self) -> DiagonalGaussian:
        variances = jnp.broadcast_to(self.variances[:, None], self.means.shape)
        return DiagonalGaussian(self.means, variances)
