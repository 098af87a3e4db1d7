"""Gaussians that share one covariance."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import normal, spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.gaussian import Gaussian, Statistics
from seqjax.hmm.prior import Prior
from seqjax.runtime.arrays import is_known


@storage.register("hmm.TiedGaussian")
@dataclass(frozen=True, eq=False)
class TiedGaussian(Emission):
    """D real numbers at each step, with `means` of shape `[K, D]` and one `covariance`, `[D, D]`.

    >>> TiedGaussian([[0.0], [5.0]], [[1.0]]).num_parameters
    3
    """

    means: Float[Any, "states dims"]
    covariance: Float[Any, "dims dims"]

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        untied = Gaussian.blank(num_states, observations)
        return cls(untied.means, untied.covariances[0])

    def log_density(self, observations: Observations) -> PerState:
        return self._untied.log_density(observations)

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        return self._untied.cdf(observations)

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        return self._untied.statistics(observations, weights)

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        found, scale = statistics
        shifts = self._untied._shifts(found, frozen)
        scatter, before = jax.vmap(normal.scatter)(found, shifts).sum(0), found.rr.sum(0).diagonal()
        shared = spread.covariance(
            scatter, found.weight.sum(), before, scale.floor.min(0), prior, self.covariance
        )
        return type(self)(self.means + shifts[..., 0], shared)

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        return self._untied.carried(statistics, new._untied)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        return self._untied.sample(key, states)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def check(self) -> None:
        require_shapes(self, means="KD", covariance="DD")
        if is_known(self):
            spread.check_covariances(self.covariance, "TiedGaussian.covariance")

    @property
    def num_parameters(self) -> int:
        num_states, size = self.means.shape
        return num_states * size + size * (size + 1) // 2

    def mean(self) -> Array:
        return self.means

    def permuted(self, order: np.ndarray) -> Self:
        return replace(self, means=self.means[order])

    def moved(self, step: Self, frozen: Frozen) -> Self:
        means = self.means + step.means * normal.deviations(self.covariance)[None]
        return type(self)(means, normal.moved(self.covariance, step.covariance))

    def log_prior(self, prior: Prior) -> Array:
        return normal.log_prior(self.covariance[None], prior)

    def rounding(self) -> Array:
        return self._untied.rounding()

    def _redundant(self) -> dict[str, int]:
        return {"covariance": normal.mirrored(self.covariance)}

    def _reaches(self) -> dict[str, float]:
        return {}  # its covariance has no state axis, so nothing more can be shared

    @property
    def _untied(self) -> Gaussian:
        shape = (self.num_states, *self.covariance.shape)
        return Gaussian(self.means, jnp.broadcast_to(self.covariance, shape))
