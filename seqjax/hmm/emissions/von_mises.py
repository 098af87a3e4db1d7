"""Angles."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.emissions.univariate import Univariate
from seqjax.semirings.logspace import where

_NODES = np.polynomial.legendre.leggauss(32)


@storage.register("hmm.VonMises")
@dataclass(frozen=True, eq=False)
class VonMises(Univariate, support="angle"):
    """An angle in radians, about a mean direction in `locations`. Its `cdf` counts from -π.

    >>> round(float(VonMises([0.0], [2.0]).cdf(jnp.array([0.0]))[0, 0]), 4)
    0.5
    """

    locations: Float[Any, "states *step"] = parameter("angle")
    concentrations: Float[Any, "states *step"] = parameter("non-negative")

    _limits: ClassVar = {"concentrations": (None, 1e5)}  # the Bessel function's slope then blurs

    @staticmethod
    def _log_density(x: Array, location: Array, concentration: Array) -> Array:
        at_mode = stats.vonmises.logpdf(jnp.zeros_like(concentration), concentration)
        return at_mode - 2 * concentration * jnp.sin((x - location) / 2) ** 2  # cos - 1, exactly

    @staticmethod
    def _cdf(x: Array, location: Array, concentration: Array) -> Array:
        ends = _wrapped(x) - location, -np.pi - location
        return (_integral(ends[0], concentration) - _integral(ends[1], concentration)).clip(0, 1)

    @staticmethod
    def _draw(key: PRNGKeyArray, location: Array, concentration: Array) -> Array:
        target = jax.random.uniform(key, location.shape, location.dtype) - 0.5

        def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            low, width = bounds[0], bounds[1] / 2
            return where(_integral(low + width, concentration) < target, low + width, low), width

        whole = jnp.full_like(target, -np.pi), jnp.full_like(target, 2 * np.pi)
        digits = jnp.finfo(target.dtype).nmant + 2
        return _wrapped(location + jax.lax.fori_loop(0, digits, halve, whole)[0])

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        return np.angle(np.nanmean(np.exp(1j * values), 0)), 1.0

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        angles = super().embedding(observations)
        return np.hstack([np.cos(angles), np.sin(angles)])


def _wrapped(angle: Array) -> Array:
    return angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))


def _integral(angle: Array, concentration: Array) -> Array:
    """Integrate the density from its mode, by Gauss-Legendre over the part that has any mass."""
    turns, most = jnp.round(angle / (2 * np.pi)), 10 * jax.lax.rsqrt(concentration)
    end = _wrapped(angle).clip(-most, most)

    def term(node: Array, weight: Array) -> Array:
        return weight * jnp.exp(VonMises._log_density(end * (node + 1) / 2, 0, concentration))  # type: ignore[arg-type]

    return turns + jax.vmap(term)(*jnp.asarray(_NODES, end.dtype)).sum(0) * end / 2
