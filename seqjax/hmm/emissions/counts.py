"""Counts with no upper limit."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import columns, laws
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.columns import Univariate, moments
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, parameter
from seqjax.semirings import logspace
from seqjax.semirings.logspace import quotient, where


@storage.register("hmm.Poisson")
@dataclass(frozen=True, eq=False)
class Poisson(Emission, support="count"):
    """A count at each step, with `rates` of shape `[K]`; or D independent ones, `[K, D]`.

    >>> Poisson([1.0, 2.0]).log_density(jnp.array([0.0])).round(4).tolist()
    [[-1.0, -2.0]]
    """

    rates: Float[Any, "states *step"] = parameter("non-negative")

    _own_priors = frozenset({"emission"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        return cls(np.ones((num_states, *observations.shape[1:])))

    def log_density(self, observations: Observations) -> PerState:
        return columns.summed(_log_density, observations, self.rates)

    def statistics(self, observations: Observations, weights: PerState) -> tuple[Array, Array]:
        present = (~jnp.isnan(observations)).astype(weights.dtype)
        return columns.totals(observations, weights), columns.totals(present, weights)

    def maximize(self, statistics: tuple[Array, Array], prior: Prior, frozen: Frozen) -> Self:
        events, steps = statistics
        extra = jnp.where(self.rates > 0, simplex.extra_counts(prior.emission, self.rates), 0)
        steps = jnp.where(steps > 1e-3 * extra, steps, 0)  # with almost no data, keep the rate
        return type(self)(columns.ratio(events + extra, steps, self.rates))

    def sample(self, key: PRNGKeyArray, states: States) -> Int[Array, "time *step"]:
        return laws.draw(key, jnp.asarray(self.rates)[states])

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return columns.each(laws.poisson_cdf, observations, self.rates)

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.sqrt(super().embedding(observations))  # every rate then has the same spread

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.rates.shape[1:]

    def check(self) -> None:
        require_shapes(self, rates="KD" if np.ndim(self.rates) > 1 else "K")
        super().check()

    def mean(self) -> Array:
        return self.rates

    def variance(self) -> Array:
        return self.rates

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.rates))

    def _require_drawable(self) -> None:
        laws.require_drawable(self.rates)


def _log_density(count: Array, rate: Array) -> Array:
    return jnp.where(NAMED["count"].contains(count), laws.log_poisson(count, rate), np.nan)


@storage.register("hmm.NegativeBinomial")
@dataclass(frozen=True, eq=False)
class NegativeBinomial(Univariate, support="count"):
    """A count with variance mean + dispersion × mean². SciPy's `n` is 1 / dispersion.

    >>> round(float(jnp.exp(NegativeBinomial([3.0], [1.0]).log_density(jnp.zeros(1))[0, 0])), 4)
    0.25
    """

    means: Float[Any, "states *step"] = parameter("non-negative")
    dispersions: Float[Any, "states *step"] = parameter("positive")

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"dispersions": (1e-12, None)}

    @staticmethod
    def _log_density(count: Array, mean: Array, dispersion: Array) -> Array:
        x, size = where(count > 0, count, 1), quotient(jnp.ones_like(dispersion), dispersion)
        inflation = 1 + dispersion * mean
        ratio, excess = (1 + dispersion * x) / inflation, (mean - x) / inflation
        terms = laws.peak(x) - laws.deviance(x, mean * ratio, excess)
        terms -= laws.deviance(size, size * ratio, -excess) + jnp.log1p(dispersion * x) / 2
        terms += laws.stirling_error(size + x) - laws.stirling_error(size)
        return where(count > 0, terms, -size * jnp.log1p(dispersion * mean))

    @staticmethod
    def _cdf(x: Array, mean: Array, dispersion: Array) -> Array:
        above, odds = jnp.floor(x).clip(0) + 1, dispersion * mean
        below = laws.incomplete_beta(1 / dispersion, above, 1 / (1 + odds), odds / (1 + odds))
        is_poisson = odds < (1e-3 if odds.dtype == jnp.float32 else 1e-6)
        return where(is_poisson, laws.poisson_cdf(x, mean), where(x < 0, 0, below))

    @staticmethod
    def _draw(key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        vary, count = jax.random.split(key)
        factor = jax.random.gamma(vary, 1 / dispersion, dtype=mean.dtype) * dispersion
        return laws.draw(count, mean * factor)

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        means, variances = moments(values)
        means = np.maximum(means, 1 / len(values))
        return means, np.maximum((variances - means) / means**2, 0.01)

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.log1p(super().embedding(observations))

    def mean(self) -> Array:
        return self.means

    def variance(self) -> Array:
        return self.means * (1 + self.dispersions * self.means)

    def _require_drawable(self) -> None:
        laws.require_drawable(self.means)
