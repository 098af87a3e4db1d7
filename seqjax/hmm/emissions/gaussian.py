"""Gaussians with a full covariance for each state."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import columns, normal, spread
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

Statistics = tuple[normal.Moments, spread.Scale]


@storage.register("hmm.Gaussian")
@dataclass(frozen=True, eq=False)
class Gaussian(Emission):
    """D real numbers at each step, with `means` of shape `[K, D]` and `covariances` `[K, D, D]`.

    >>> round(float(Gaussian([[0.0]], [[[1.0]]]).log_density(jnp.zeros((1, 1)))[0, 0]), 4)
    -0.9189
    """

    means: Float[Any, "states dims"] = parameter("real")
    covariances: Float[Any, "states dims dims"]  # type: ignore[misc]

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        means, variances = spread.pooled(observations)
        return cls(np.tile(means, (num_states, 1)), np.tile(np.diag(variances), (num_states, 1, 1)))

    def log_density(self, observations: Observations) -> PerState:
        values, holes = observations.T, jnp.isnan(observations).any()
        return normal.log_density(
            lambda mean: values - mean[:, None], self.means, self.covariances, holes
        )

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        deviations = normal.deviations(self.covariances)
        return columns.each(stats.norm.cdf, observations, self.means, deviations)

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        values, holes = observations.T, jnp.isnan(observations).any()
        ones = jnp.ones_like(values[:1])

        def moments(state: tuple[Array, Array, Array]) -> normal.Moments:
            mean, covariance, weight = state
            return normal.moments(values - mean[:, None], ones, weight, covariance, holes)

        found = lax.map(moments, (self.means, self.covariances, weights.T))
        return found, spread.Scale.of(observations, weights)

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        found, scale = statistics
        shifts = self._shifts(found, frozen)
        covariances = normal.covariances(found, shifts, scale, prior, self.covariances)
        return type(self)(self.means + shifts[..., 0], covariances)

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        shifts = (new.means - self.means)[..., None]
        return jax.vmap(normal.carried)(statistics[0], shifts), statistics[1]

    def _shifts(self, found: normal.Moments, frozen: Frozen) -> Float[Array, "states dims 1"]:
        """Return how far each mean should move."""
        held = frozen["means"][..., None] if "means" in frozen else None
        return jax.vmap(normal.correction)(found, self.covariances, held)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        return jnp.asarray(self.means)[states] + normal.noise(key, self.covariances, states)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def check(self) -> None:
        require_shapes(self, means="KD", covariances="KDD")
        if is_known(self):
            spread.check_covariances(self.covariances, "Gaussian.covariances")

    @property
    def num_parameters(self) -> int:
        num_states, size = self.means.shape
        return num_states * size * (size + 3) // 2

    def mean(self) -> Array:
        return self.means

    def moved(self, step: Self, frozen: Frozen) -> Self:
        means = self.means + step.means * normal.deviations(self.covariances)
        return type(self)(means, normal.moved(self.covariances, step.covariances))

    def log_prior(self, prior: Prior) -> Array:
        return normal.log_prior(self.covariances, prior)

    def rounding(self) -> Array:
        return normal.rounding(self.covariances, self.means)

    def _redundant(self) -> dict[str, int]:
        return {"covariances": normal.mirrored(self.covariances)}
