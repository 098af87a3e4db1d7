"""Gaussians whose dimensions are independent given the state."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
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
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.prior import Prior
from seqjax.runtime.arrays import is_known
from seqjax.semirings.logspace import where

Statistics = tuple[Float[Array, "3 states dims"], spread.Scale]
"""The count, sum and sum of squares of the residuals from the current means."""


@storage.register("hmm.DiagonalGaussian")
@dataclass(frozen=True, eq=False)
class DiagonalGaussian(Emission):
    """D real numbers at each step, with `means` and `variances` both of shape `[K, D]`.

    >>> DiagonalGaussian([[0.0, 0.0]], [[1.0, 4.0]]).num_parameters
    4
    """

    means: Float[Any, "states dims"] = parameter("real")
    variances: Float[Any, "states dims"] = parameter("positive")

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        return cls(*(np.tile(row, (num_states, 1)) for row in spread.pooled(observations)))

    def log_density(self, observations: Observations) -> PerState:
        def density(x: Array, mean: Array, variance: Array) -> Array:
            return -((x - mean) ** 2 / variance + jnp.log(2 * np.pi * variance)) / 2

        return columns.summed(density, observations, self.means, self.variances)

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        return columns.each(stats.norm.cdf, observations, self.means, jnp.sqrt(self.variances))

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        values, scale = observations.T, spread.Scale.of(observations, weights)

        def moments(state: tuple[Array, Array]) -> list[Array]:
            mean, weight = state
            residuals = where(jnp.isnan(values), 0, values - mean[:, None])
            return [jnp.dot(x, weight, precision="highest") for x in (residuals, residuals**2)]

        return jnp.stack([scale.moments[0], *lax.map(moments, (self.means, weights.T))]), scale

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        (count, first, second), scale = statistics
        count = jnp.where(count > spread.negligible(count), count, 0)
        shifts = jnp.where(frozen.get("means", False), 0, columns.ratio(first, count, 0 * first))
        scatter = second - shifts * first + prior.covariance_weight * self._target(prior)
        total = count + prior.covariance_weight
        floor = spread.floor(scale.floor, columns.ratio(second, total, 0 * second))
        variances = columns.ratio(jnp.maximum(scatter, floor * total), total, self.variances)
        return type(self)(self.means + shifts, variances)

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        ((count, first, second), scale), shifts = statistics, new.means - self.means
        left = first - count * shifts
        return jnp.stack([count, left, second - shifts * (first + left)]), scale

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        means, deviations = jnp.asarray(self.means)[states], jnp.sqrt(self.variances)[states]
        return means + deviations * jax.random.normal(key, means.shape, deviations.dtype)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def check(self) -> None:
        require_shapes(self, means="KD", variances="KD")
        if is_known(self) and not (np.asarray(self.variances) > 0).all():
            raise ValueError("DiagonalGaussian.variances must each be above 0")

    def mean(self) -> Array:
        return self.means

    def moved(self, step: Self, frozen: Frozen) -> Self:
        means = self.means + step.means * jnp.sqrt(self.variances)
        return type(self)(means, self.variances * spread.stretch(step.variances) ** 2)

    def log_prior(self, prior: Prior) -> Array:
        weight = prior.covariance_weight
        terms = weight * jnp.log(self.variances) + weight * self._target(prior) / self.variances
        return -terms.sum() / 2

    def rounding(self) -> Array:
        return ((jnp.finfo(self.means.dtype).eps * self.means) ** 2 / self.variances).sum(1).max()

    def _target(self, prior: Prior) -> Float[Array, "1 dims"]:
        return spread.target(prior, self.means.shape[1]).diagonal()[None]
