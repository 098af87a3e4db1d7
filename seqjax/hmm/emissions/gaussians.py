"""Gaussians with a full, a tied, a diagonal or a spherical covariance."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.chain.routes.fallback import if_needed
from seqjax.hmm.emissions import columns, normal, spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.composite import Restricted
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import VARIANCE, parameter
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings.logspace import where

Statistics = tuple[normal.Moments, spread.Scale]


@storage.register("hmm.Gaussian")
@dataclass(frozen=True, eq=False)
class Gaussian(Emission):
    """D real numbers at each step, with `means` of shape `[K, D]` and `covariances` `[K, D, D]`.

    >>> round(float(Gaussian([[0.0]], [[[1.0]]]).log_density(jnp.zeros((1, 1)))[0, 0]), 4)
    -0.9189
    """

    means: Float[Any, "states dims"] = parameter("real")
    covariances: Float[Any, "states dims dims"] = parameter("covariance")

    _own_priors = frozenset({"covariance"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        means, variances = spread.pooled(observations)
        return cls(np.tile(means, (num_states, 1)), np.tile(np.diag(variances), (num_states, 1, 1)))

    def log_density(self, observations: Observations) -> PerState:
        return normal.log_density(self._normals(observations.T))

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        deviations = normal.deviations(self.covariances)
        return columns.each(stats.norm.cdf, observations, self.means, deviations)

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        ones = jnp.ones_like(observations.T[:1])
        found = normal.moments(self._normals(observations.T), ones, weights.T)
        return found, spread.Scale.of(observations, weights)

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        found, scale = statistics
        shifts = self._shifts(found, frozen)
        covariances = normal.covariances(found, shifts, scale, prior, self.covariances)
        return type(self)(self.means + shifts[..., 0], covariances)

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        shifts = (new.means - self.means)[..., None]
        return jax.vmap(normal.carried)(statistics[0], shifts), statistics[1]

    def _normals(self, values: Float[Array, "dims time"]) -> normal.Normals:
        def residuals(mean: Array, rows: Any) -> Array:
            return jnp.asarray(values)[:, rows] - mean[:, None]

        return normal.Normals(residuals, self.means, self.covariances, jnp.isnan(values))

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
        super().check()

    def mean(self) -> Array:
        return self.means

    def variance(self) -> Array:
        return self.covariances.diagonal(0, 1, 2)

    def log_prior(self, prior: Prior) -> Array:
        return normal.log_prior(self.covariances, prior)

    def rounding(self) -> Array:
        return normal.rounding(self.covariances, self.means)

    def _units(self) -> dict[str, Array]:
        return {"means": normal.deviations(self.covariances)}


@storage.register("hmm.TiedGaussian")
@dataclass(frozen=True, eq=False)
class TiedGaussian(Restricted):
    """D real numbers at each step, with `means` of shape `[K, D]` and one `covariance`, `[D, D]`.

    >>> TiedGaussian([[0.0], [5.0]], [[1.0]]).num_parameters
    3
    """

    means: Float[Any, "states dims"] = parameter("real")
    covariance: Float[Any, "dims dims"] = parameter("covariance", per_state=False)

    _own_priors = frozenset({"covariance"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        untied = Gaussian.blank(num_states, observations)
        return cls(untied.means, untied.covariances[0])

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        found, scale = statistics
        shifts = self._full._shifts(found, frozen)
        scatter, before = jax.vmap(normal.scatter)(found, shifts).sum(0), found.rr.sum(0).diagonal()
        shared = spread.covariance(
            scatter, found.weight.sum(), before, scale.floor.min(0), prior, self.covariance
        )
        return type(self)(self.means + shifts[..., 0], shared)

    def check(self) -> None:
        require_shapes(self, means="KD", covariance="DD")
        super().check()

    def log_prior(self, prior: Prior) -> Array:
        return normal.log_prior(self.covariance[None], prior)

    @property
    def _full(self) -> Gaussian:
        shape = (self.num_states, *self.covariance.shape)
        return Gaussian(self.means, jnp.broadcast_to(self.covariance, shape))


DiagonalStatistics = tuple[Float[Array, "3 states dims"], spread.Scale]
"""The count, sum and sum of squares of the residuals from the current means."""

_MANY_RESIDUALS = 2**18  # from this many, a float64 fit tries to skip the pass over them


def _about(moments: Float[Array, "3 states dims"], shifts: Array) -> Float[Array, "3 states dims"]:
    """Return the count, sum and sum of squares of some values, after subtracting `shifts`."""
    count, first, second = moments
    left = first - count * shifts
    return jnp.stack([count, left, second - shifts * (first + left)])


@storage.register("hmm.DiagonalGaussian")
@dataclass(frozen=True, eq=False)
class DiagonalGaussian(Emission):
    """D real numbers at each step, with `means` and `variances` both of shape `[K, D]`.

    >>> DiagonalGaussian([[0.0, 0.0]], [[1.0, 4.0]]).num_parameters
    4
    """

    means: Float[Any, "states dims"] = parameter("real")
    variances: Float[Any, "states dims"] = parameter(VARIANCE)

    _own_priors = frozenset({"covariance"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        return cls(*(np.tile(row, (num_states, 1)) for row in spread.pooled(observations)))

    def log_density(self, observations: Observations) -> PerState:
        def density(x: Array, mean: Array, variance: Array) -> Array:
            return -((x - mean) ** 2 / variance + jnp.log(2 * np.pi * variance)) / 2

        return columns.summed(density, observations, self.means, self.variances)

    def cdf(self, observations: Observations) -> Float[Array, "time states dims"]:
        return columns.each(stats.norm.cdf, observations, self.means, jnp.sqrt(self.variances))

    def statistics(self, observations: Observations, weights: PerState) -> DiagonalStatistics:
        values, scale = observations.T, spread.Scale.of(observations, weights)

        def moments(state: tuple[Array, Array]) -> list[Array]:
            mean, weight = state
            residuals = where(jnp.isnan(values), 0, values - mean[:, None])
            return [jnp.dot(x, weight, precision="highest") for x in (residuals, residuals**2)]

        def by_residuals() -> Array:
            return jnp.stack([scale.moments[0], *lax.map(moments, (self.means, weights.T))])

        count = len(self.means) * values.size
        if weights.dtype != np.float64 or is_symbolic(count) or count < _MANY_RESIDUALS:
            return by_residuals(), scale
        # In float64, reuse the moments about zero unless that would lose more than four digits.
        quick = _about(scale.moments, self.means)
        return if_needed(~(quick[2] >= 1e-4 * scale.moments[2]).all(), by_residuals, quick), scale

    def maximize(self, statistics: DiagonalStatistics, prior: Prior, frozen: Frozen) -> Self:
        (count, first, second), scale = statistics
        count = jnp.where(count > spread.negligible(count), count, 0)
        shifts = jnp.where(frozen.get("means", False), 0, columns.ratio(first, count, 0 * first))
        scatter = second - shifts * first + prior.covariance_weight * self._target(prior)
        total = count + prior.covariance_weight
        floor = spread.floor(scale.floor, columns.ratio(second, total, 0 * second))
        variances = columns.ratio(jnp.maximum(scatter, floor * total), total, self.variances)
        return type(self)(self.means + shifts, variances)

    def carried(self, statistics: DiagonalStatistics, new: Self) -> DiagonalStatistics:
        return _about(statistics[0], new.means - self.means), statistics[1]

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        means, deviations = jnp.asarray(self.means)[states], jnp.sqrt(self.variances)[states]
        return means + deviations * jax.random.normal(key, means.shape, deviations.dtype)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def check(self) -> None:
        require_shapes(self, means="KD", variances="KD")
        super().check()

    def mean(self) -> Array:
        return self.means

    def variance(self) -> Array:
        return self.variances

    def log_prior(self, prior: Prior) -> Array:
        weight = prior.covariance_weight
        terms = weight * jnp.log(self.variances) + weight * self._target(prior) / self.variances
        return -terms.sum() / 2

    def rounding(self) -> Array:
        return ((jnp.finfo(self.means.dtype).eps * self.means) ** 2 / self.variances).sum(1).max()

    def _target(self, prior: Prior) -> Float[Array, "1 dims"]:
        return spread.target(prior, self.means.shape[1]).diagonal()[None]

    def _units(self) -> dict[str, Array]:
        return {"means": jnp.sqrt(self.variances)}


@storage.register("hmm.SphericalGaussian")
@dataclass(frozen=True, eq=False)
class SphericalGaussian(Restricted):
    """D real numbers at each step, with `means` of shape `[K, D]` and `variances` of shape `[K]`.

    >>> SphericalGaussian([[0.0, 0.0]], [4.0]).num_parameters
    3
    """

    means: Float[Any, "states dims"] = parameter("real")
    variances: Float[Any, " states"] = parameter(VARIANCE.but(axes=()))

    _own_priors = frozenset({"covariance"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        diagonal = DiagonalGaussian.blank(num_states, observations)
        return cls(diagonal.means, diagonal.variances.mean(1))

    def maximize(self, statistics: DiagonalStatistics, prior: Prior, frozen: Frozen) -> Self:
        held = {"means": frozen["means"]} if "means" in frozen else {}
        each = self._full.maximize(statistics, prior, held)
        totals = statistics[0][0] + prior.covariance_weight
        shares = columns.ratio(totals, totals.sum(1, keepdims=True), 1 / totals.shape[1])
        return type(self)(each.means, (shares * each.variances).sum(1))

    def check(self) -> None:
        require_shapes(self, means="KD", variances="K")
        super().check()

    def log_prior(self, prior: Prior) -> Array:
        return self._full.log_prior(prior)

    @property
    def _full(self) -> DiagonalGaussian:
        variances = jnp.broadcast_to(self.variances[:, None], self.means.shape)
        return DiagonalGaussian(self.means, variances)
