"""Counts that vary more than a Poisson's."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import counts
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.emissions.univariate import Univariate, moments
from seqjax.semirings.logspace import quotient, where


@storage.register("hmm.NegativeBinomial")
@dataclass(frozen=True, eq=False)
class NegativeBinomial(Univariate, support="count"):
    """A count with variance mean + dispersion × mean². SciPy's `n` is 1 / dispersion.

    >>> round(float(jnp.exp(NegativeBinomial([3.0], [1.0]).log_density(jnp.zeros(1))[0, 0])), 4)
    0.25
    """

    means: Float[Any, "states *step"] = parameter("non-negative")
    dispersions: Float[Any, "states *step"] = parameter("positive")

    _limits: ClassVar = {"dispersions": (1e-12, None)}

    @staticmethod
    def _log_density(count: Array, mean: Array, dispersion: Array) -> Array:
        x, size = where(count > 0, count, 1), quotient(jnp.ones_like(dispersion), dispersion)
        inflation = 1 + dispersion * mean
        ratio, excess = (1 + dispersion * x) / inflation, (mean - x) / inflation
        terms = counts.peak(x) - counts.deviance(x, mean * ratio, excess)
        terms -= counts.deviance(size, size * ratio, -excess) + jnp.log1p(dispersion * x) / 2
        terms += counts.stirling_error(size + x) - counts.stirling_error(size)
        return where(count > 0, terms, -size * jnp.log1p(dispersion * mean))

    @staticmethod
    def _cdf(x: Array, mean: Array, dispersion: Array) -> Array:
        above, odds = jnp.floor(x).clip(0) + 1, dispersion * mean
        tail = special.betainc(above, 1 / dispersion, odds / (1 + odds))
        return where(x < 0, 0, where(odds < 1e-3, stats.poisson.cdf(x, mean), 1 - tail))

    @staticmethod
    def _draw(key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        vary, count = jax.random.split(key)
        factor = jax.random.gamma(vary, 1 / dispersion, dtype=mean.dtype) * dispersion
        return counts.draw(count, mean * factor)

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        means, variances = moments(values)
        means = np.maximum(means, 1 / len(values))
        return means, np.maximum((variances - means) / means**2, 0.01)

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.log1p(super().embedding(observations))

    def mean(self) -> Array:
        return self.means

    def _require_drawable(self) -> None:
        counts.require_drawable(self.means)
