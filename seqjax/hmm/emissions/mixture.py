"""Mixtures of Gaussians."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.checks import require_counts
from seqjax.hmm.emissions import normal
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.gaussians import DiagonalGaussian, Gaussian
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, VARIANCE, Range, parameter
from seqjax.semirings import logspace

Statistics = tuple[Float[Array, "states components"], Any]


@storage.register("hmm.GaussianMixture")
@dataclass(frozen=True, eq=False)
class GaussianMixture(Emission):
    """D real numbers at each step, from one of M Gaussians that belong to the state.

    Attributes:
        weights: `[K, M]`; each row sums to 1.
        means: `[K, M, D]`.
        covariances: `[K, M, D, D]`, or `[K, M, D]` for diagonal ones.

    >>> GaussianMixture([[0.5, 0.5]], [[[0.0], [4.0]]], [[[1.0], [1.0]]]).mean().tolist()
    [[2.0]]
    """

    weights: Float[Any, "states components"] = parameter(NAMED["simplex"].but(axes=()))
    means: Float[Any, "states components dims"] = parameter("real")
    covariances: Float[Any, "states components *matrix"] = parameter("covariance")

    _own_priors = frozenset({"emission", "covariance"})

    @classmethod
    def blank(
        cls,
        num_states: int,
        observations: np.ndarray,
        *,
        num_components: int = 2,
        diagonal: bool = False,
    ) -> Self:
        """Each state has `num_components` Gaussians, with full or `diagonal` covariances."""
        require_counts(1, num_components=num_components)
        family = DiagonalGaussian if diagonal else Gaussian
        weights = np.full((num_states, num_components), 1 / num_components)
        return cls._grouping(weights, family.blank(weights.size, observations))

    def log_density(self, observations: Observations) -> PerState:
        return logspace.logsumexp(self._joint(observations))

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        each = self._components.cdf(observations).reshape(-1, *self.means.shape)
        return (self.weights[None, ..., None] * each).sum(2)

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        shares = logspace.softmax(self._joint(observations)) * weights[..., None]
        return shares.sum(0), self._components.statistics(observations, jax.lax.collapse(shares, 1))

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        old = logspace.log(self.weights)
        logs = simplex.estimate(statistics[0], prior.emission, old, frozen.get("weights"))
        held = {"means": jax.lax.collapse(frozen["means"], 0, 2)} if "means" in frozen else {}
        return self._grouping(jnp.exp(logs), self._components.maximize(statistics[1], prior, held))

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        return statistics[0], self._components.carried(statistics[1], new._components)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        choose, draw = jax.random.split(key)
        chosen = jax.random.categorical(choose, jnp.log(self.weights)[states])
        return self._components.sample(draw, states * self.weights.shape[1] + chosen)

    def perturbed(self, key: PRNGKeyArray) -> Self:
        full = self.covariances.ndim == 4
        deviations = normal.deviations(self.covariances) if full else jnp.sqrt(self.covariances)
        noise = jax.random.normal(key, self.means.shape, deviations.dtype)
        return replace(self, means=self.means + deviations * noise / 2)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[2:]

    def check(self) -> None:
        axes = "KMDD" if np.ndim(self.covariances) > 3 else "KMD"
        require_shapes(self, weights="KM", means="KMD", covariances=axes)
        super().check()

    def mean(self) -> Array:
        return (self.weights[..., None] * self.means).sum(1)

    def variance(self) -> Array:
        spreads = self._components.variance().reshape(self.means.shape)
        return jax.vmap(normal.mixed)(self.weights, jnp.stack([self.means, spreads], 1))[:, 1]

    def log_prior(self, prior: Prior) -> Array:
        own = simplex.log_prior(prior.emission, logspace.log(self.weights))
        return own + self._components.log_prior(prior)

    def rounding(self) -> Array:
        return self._components.rounding()

    def _own_ranges(self) -> dict[str, Range]:
        diagonal = {"covariances": VARIANCE} if np.ndim(self.covariances) == 3 else {}
        return super()._own_ranges() | diagonal

    def _units(self) -> dict[str, Array]:
        return {"means": self._components._units()["means"].reshape(self.means.shape)}

    @property
    def _components(self) -> Any:
        """The components of all states, as a family with K·M states."""
        family = Gaussian if self.covariances.ndim == 4 else DiagonalGaussian
        return family(*(x.reshape(-1, *x.shape[2:]) for x in (self.means, self.covariances)))

    @classmethod
    def _grouping(cls, weights: Any, components: Emission) -> Self:
        leaves = jax.tree.leaves(components)
        return cls(weights, *(x.reshape(*weights.shape, *x.shape[1:]) for x in leaves))

    def _joint(self, observations: Observations) -> Float[Array, "time states components"]:
        densities = self._components.log_density(observations)
        return densities.reshape(-1, *self.weights.shape) + logspace.log(self.weights)[None]
