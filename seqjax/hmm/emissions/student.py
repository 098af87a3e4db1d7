"""Real numbers with heavy tails."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import counts
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.emissions.univariate import Univariate, moments
from seqjax.semirings.logspace import quotient, where


@storage.register("hmm.StudentT")
@dataclass(frozen=True, eq=False)
class StudentT(Univariate, support="real"):
    """A real number with heavy tails; the fewer the `degrees` of freedom, the heavier.

    >>> round(float(StudentT([0.0], [1.0], [1.0]).cdf(jnp.array([1.0]))[0, 0]), 4)
    0.75
    """

    locations: Float[Any, "states *step"] = parameter("real")
    scales: Float[Any, "states *step"] = parameter("positive")
    degrees: Float[Any, "states *step"] = parameter("positive")

    _limits: ClassVar = {"scales": (1e-16, None), "degrees": (None, 1e8)}

    @staticmethod
    def _log_density(x: Array, location: Array, scale: Array, degrees: Array) -> Array:
        half, inverse = degrees / 2, quotient(jnp.ones_like(degrees), degrees)
        # This is log Γ(half + ½) - log Γ(half) - ½ log half, which tends to 0.
        ratio = counts.stirling_error(half + 0.5) - counts.stirling_error(half)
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

    def moved(self, step: Self, frozen: Frozen) -> Self:
        new = super().moved(replace(step, locations=step.locations * self.scales), frozen)
        least = 4 * jnp.finfo(new.scales.dtype).eps * abs(self.locations)
        return replace(new, scales=jnp.maximum(new.scales, least))

    def rounding(self) -> Array:
        return ((jnp.finfo(self.scales.dtype).eps * self.locations / self.scales) ** 2).max()
