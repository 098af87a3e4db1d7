"""Families of one real number: positive, a proportion, heavy-tailed or an angle."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import laws
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.emissions.columns import Univariate, moments
from seqjax.hmm.parameters.ranges import SPREAD, Estimate, parameter
from seqjax.semirings.logspace import quotient, where


@storage.register("hmm.Gamma")
@dataclass(frozen=True, eq=False)
class Gamma(Univariate, support="positive"):
    """A positive number at each step. SciPy's `a` is the shape, and its `scale` is mean / shape.

    >>> Gamma(means=[2.0], shapes=[4.0]).deviations.tolist()
    [1.0]
    """

    means: Float[Any, "states *step"] = parameter("positive")
    shapes: Float[Any, "states *step"] = parameter(SPREAD)

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"shapes": (None, sharpest)}

    @property
    def deviations(self) -> Float[Array, "states *step"]:
        """The standard deviations."""
        return self.means / self.shapes**0.5

    @staticmethod
    def _log_density(x: Array, mean: Array, shape: Array) -> Array:
        rate, excess = shape * quotient(x, mean), shape * quotient(x - mean, mean)
        return jnp.log(shape) - jnp.log(x) + laws.log_poisson(shape, rate, excess)

    @staticmethod
    def _cdf(x: Array, mean: Array, shape: Array) -> Array:
        return laws.incomplete_gamma(shape, shape * jnp.maximum(x, 0) / mean)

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

    def variance(self) -> Array:
        return self.deviations**2

    def rounding(self) -> Array:
        return jnp.finfo(self.shapes.dtype).eps * jnp.sqrt(self.shapes).max()

    def _derived(self) -> dict[str, Estimate]:
        return {"deviations": Estimate(self.deviations, 0)}


@storage.register("hmm.LogNormal")
@dataclass(frozen=True, eq=False)
class LogNormal(Univariate, support="positive"):
    """A positive number whose logarithm has mean `locations` and standard deviation `scales`.

    >>> LogNormal([0.0], [1.0]).cdf(jnp.array([1.0])).tolist()
    [[0.5]]
    """

    locations: Float[Any, "states *step"] = parameter("real")
    scales: Float[Any, "states *step"] = parameter(SPREAD)

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"scales": (sharpest**-0.5, None)}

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

    def variance(self) -> Array:
        return self.mean() ** 2 * jnp.expm1(self.scales**2)

    def rounding(self) -> Array:
        return jnp.finfo(self.scales.dtype).eps * (abs(self.locations) / self.scales).max()


@storage.register("hmm.Beta")
@dataclass(frozen=True, eq=False)
class Beta(Univariate, support=(0, 1)):
    """A number between 0 and 1. SciPy's `a` is mean × concentration, and `a + b` the concentration.

    >>> round(float(jnp.exp(Beta([0.5], [2.0]).log_density(jnp.array([0.3]))[0, 0])), 4)
    1.0
    """

    means: Float[Any, "states *step"] = parameter((0, 1))
    concentrations: Float[Any, "states *step"] = parameter(SPREAD)

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"concentrations": (None, sharpest)}

    @staticmethod
    def _log_density(x: Array, mean: Array, total: Array) -> Array:
        a, b, excess = total * mean, total * (1 - mean), total * (x - mean)
        terms = laws.log_poisson(a, total * x, excess)
        terms += laws.log_poisson(b, total * (1 - x), -excess) - laws.peak(total)
        return terms + jnp.log(a * (1 - mean)) - jnp.log(x) - jnp.log1p(-x)

    @staticmethod
    def _cdf(x: Array, mean: Array, total: Array) -> Array:
        return laws.incomplete_beta(
            total * mean, total * (1 - mean), x.clip(0, 1), 1 - x.clip(0, 1)
        )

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

    def variance(self) -> Array:
        return self.means * (1 - self.means) / (1 + self.concentrations)

    def rounding(self) -> Array:
        return jnp.finfo(self.means.dtype).eps * jnp.sqrt(self.concentrations).max()


@storage.register("hmm.StudentT")
@dataclass(frozen=True, eq=False)
class StudentT(Univariate, support="real"):
    """A real number with heavy tails; the fewer the `degrees` of freedom, the heavier.

    >>> round(float(StudentT([0.0], [1.0], [1.0]).cdf(jnp.array([1.0]))[0, 0]), 4)
    0.75
    """

    locations: Float[Any, "states *step"] = parameter("real")
    scales: Float[Any, "states *step"] = parameter(SPREAD)
    degrees: Float[Any, "states *step"] = parameter("positive")

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"scales": (1e-16, None), "degrees": (None, 1e8)}

    @staticmethod
    def _log_density(x: Array, location: Array, scale: Array, degrees: Array) -> Array:
        half, inverse = degrees / 2, quotient(jnp.ones_like(degrees), degrees)
        # This is log Γ(half + ½) - log Γ(half) - ½ log half, which tends to 0.
        ratio = laws.stirling_error(half + 0.5) - laws.stirling_error(half)
        ratio += half * jnp.log1p(inverse) - 0.5
        z = quotient(x - location, scale)
        far = abs(z) > 1e6 * jnp.sqrt(degrees)  # its square may overflow
        tail = 2 * jnp.log(where(far, abs(z), 1)) - jnp.log(degrees)
        decay = (half + 0.5) * where(far, tail, jnp.log1p(where(far, 0, z) ** 2 * inverse))
        return ratio - np.log(2 * np.pi).item() / 2 - jnp.log(scale) - decay

    @staticmethod
    def _cdf(x: Array, location: Array, scale: Array, degrees: Array) -> Array:
        z = (x - location) / scale
        tail = special.betainc(degrees / 2, 0.5, degrees / (degrees + z**2)) / 2
        # With many degrees that argument rounds to 1, and Wallace's normal deviate is closer.
        deviate = (
            (8 * degrees + 1) / (8 * degrees + 3) * jnp.sqrt(degrees * jnp.log1p(z**2 / degrees))
        )
        tail = where(degrees > 100, stats.norm.sf(deviate), tail)
        return where(z > 0, 1 - tail, tail)

    @staticmethod
    def _draw(key: PRNGKeyArray, location: Array, scale: Array, degrees: Array) -> Array:
        return location + scale * jax.random.t(key, degrees, degrees.shape, degrees.dtype)

    @staticmethod
    def _rough(values: np.ndarray) -> tuple[Any, ...]:
        bulk = values.clip(*np.nanquantile(values, [0.05, 0.95], 0))
        means, variances = moments(bulk)
        return means, np.sqrt(variances), 5.0

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        locations, scales = np.mean(self.locations, 0), np.mean(self.scales, 0)
        return super().embedding(np.arcsinh((observations - locations) / (2 * scales)))

    def mean(self) -> Array:
        return jnp.where(self.degrees > 1, self.locations, np.nan)

    def variance(self) -> Array:
        return self.scales**2 * self.degrees / jnp.maximum(self.degrees - 2, 0)

    def moved(self, step: Self, frozen: Frozen) -> Self:
        new = super().moved(step, frozen)
        least = 4 * jnp.finfo(new.scales.dtype).eps * abs(self.locations)
        return replace(new, scales=jnp.maximum(new.scales, least))

    def rounding(self) -> Array:
        return ((jnp.finfo(self.scales.dtype).eps * self.locations / self.scales) ** 2).max()

    def _units(self) -> dict[str, Array]:
        return {"locations": self.scales}


_NODES = np.polynomial.legendre.leggauss(32)


@storage.register("hmm.VonMises")
@dataclass(frozen=True, eq=False)
class VonMises(Univariate, support="angle"):
    """An angle in radians, about a mean direction in `locations`. Its `cdf` counts from -π.

    >>> round(float(VonMises([0.0], [2.0]).cdf(jnp.array([0.0]))[0, 0]), 4)
    0.5
    """

    locations: Float[Any, "states *step"] = parameter("angle")
    concentrations: Float[Any, "states *step"] = parameter(SPREAD.but(closed=True))

    @staticmethod
    def _limits(sharpest: float) -> dict[str, Any]:
        return {"concentrations": (None, sharpest)}

    @staticmethod
    def _log_density(x: Array, location: Array, concentration: Array) -> Array:
        # For a large concentration the Bessel function's gradient is inaccurate, so use a series.
        sharp = concentration > 1e3
        large, small = where(sharp, concentration, 1e3), where(sharp, 1, concentration)
        inverse = quotient(jnp.ones_like(large), 8 * large)
        series = jnp.log(large / (2 * np.pi)) / 2 - inverse * (
            1 + inverse * (4 + inverse * 100 / 3)
        )
        at_mode = where(sharp, series, stats.vonmises.logpdf(jnp.zeros_like(small), small))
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
