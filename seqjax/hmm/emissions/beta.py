"""Proportions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import counts
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.emissions.univariate import SHARPEST, Univariate, moments


@storage.register("hmm.Beta")
@dataclass(frozen=True, eq=False)
class Beta(Univariate, support=(0, 1)):
    """A number between 0 and 1. SciPy's `a` is mean × concentration, and `a + b` the concentration.

    >>> round(float(jnp.exp(Beta([0.5], [2.0]).log_density(jnp.array([0.3]))[0, 0])), 4)
    1.0
    """

    means: Float[Any, "states *step"] = parameter((0, 1))
    concentrations: Float[Any, "states *step"] = parameter("positive")

    _limits: ClassVar = {"concentrations": (None, SHARPEST)}

    @staticmethod
    def _log_density(x: Array, mean: Array, total: Array) -> Array:
        a, b, excess = total * mean, total * (1 - mean), total * (x - mean)
        terms = counts.log_poisson(a, total * x, excess)
        terms += counts.log_poisson(b, total * (1 - x), -excess) - counts.peak(total)
        return terms + jnp.log(a * (1 - mean)) - jnp.log(x) - jnp.log1p(-x)

    @staticmethod
    def _cdf(x: Array, mean: Array, total: Array) -> Array:
        return stats.beta.cdf(x, total * mean, total * (1 - mean))

    @staticmethod
    def _draw(key: PRNGKeyArray, mean: Array, total: Array) -> Array:
        drawn = jax.random.beta(key, total * mean, total * (1 - mean), dtype=mean.dtype)
        limits = jnp.finfo(drawn.dtype)
        return drawn.clip(limits.tiny, 1 - limits.epsneg)

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        means, variances = moments(values)
        return means, np.maximum(means * (1 - means) / variances - 1, 0.1)

    def mean(self) -> Array:
        return self.means
