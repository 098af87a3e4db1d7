"""Positive numbers, such as lengths and waiting times."""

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
from seqjax.semirings.logspace import quotient


@storage.register("hmm.Gamma")
@dataclass(frozen=True, eq=False)
class Gamma(Univariate, support="positive"):
    """A positive number at each step. SciPy's `a` is the shape, and its `scale` is mean / shape.

    >>> Gamma(means=[2.0], shapes=[4.0]).deviations.tolist()
    [1.0]
    """

    means: Float[Any, "states *step"] = parameter("positive")
    shapes: Float[Any, "states *step"] = parameter("positive")

    _limits: ClassVar = {"shapes": (None, SHARPEST)}

    @property
    def deviations(self) -> Float[Array, "states *step"]:
        """The standard deviations."""
        return self.means / jnp.sqrt(self.shapes)

    @staticmethod
    def _log_density(x: Array, mean: Array, shape: Array) -> Array:
        rate, excess = shape * quotient(x, mean), shape * quotient(x - mean, mean)
        return jnp.log(shape) - jnp.log(x) + counts.log_poisson(shape, rate, excess)

    @staticmethod
    def _cdf(x: Array, mean: Array, shape: Array) -> Array:
        return stats.gamma.cdf(x, shape, scale=mean / shape)

    @staticmethod
    def _draw(key: PRNGKeyArray, mean: Array, shape: Array) -> Array:
        drawn = jax.random.gamma(key, shape, dtype=shape.dtype) * (mean / shape)
        return jnp.maximum(drawn, jnp.finfo(drawn.dtype).tiny)

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        means, variances = moments(values)
        return means, means**2 / variances

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.cbrt(
            super().embedding(observations)
        )  # nearly normal, as Wilson and Hilferty found

    def mean(self) -> Array:
        return self.means


@storage.register("hmm.LogNormal")
@dataclass(frozen=True, eq=False)
class LogNormal(Univariate, support="positive"):
    """A positive number whose logarithm has mean `locations` and standard deviation `scales`.

    >>> LogNormal([0.0], [1.0]).cdf(jnp.array([1.0])).tolist()
    [[0.5]]
    """

    locations: Float[Any, "states *step"] = parameter("real")
    scales: Float[Any, "states *step"] = parameter("positive")

    _limits: ClassVar = {"scales": (SHARPEST**-0.5, None)}

    @staticmethod
    def _log_density(x: Array, location: Array, scale: Array) -> Array:
        return (
            stats.norm.logpdf(quotient(jnp.log(x) - location, scale)) - jnp.log(scale) - jnp.log(x)
        )

    @staticmethod
    def _cdf(x: Array, location: Array, scale: Array) -> Array:
        return stats.norm.cdf(jnp.log(jnp.maximum(x, 0)), location, scale)

    @staticmethod
    def _draw(key: PRNGKeyArray, location: Array, scale: Array) -> Array:
        return jnp.exp(location + scale * jax.random.normal(key, scale.shape, scale.dtype))

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        means, variances = moments(np.log(values))
        return means, np.sqrt(variances)

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.log(super().embedding(observations))

    def mean(self) -> Array:
        return jnp.exp(self.locations + self.scales**2 / 2)

    def rounding(self) -> Array:
        return jnp.finfo(self.scales.dtype).eps * (abs(self.locations) / self.scales).max()
