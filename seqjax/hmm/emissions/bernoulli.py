"""Binary observations."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.hmm import simplex
from seqjax.hmm.emissions import columns
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    Refuse,
    States,
    as_numbers,
    require_shapes,
)
from seqjax.hmm.emissions.ranges import parameter
from seqjax.hmm.prior import Prior
from seqjax.semirings import logspace


@storage.register("hmm.Bernoulli")
@dataclass(frozen=True, eq=False)
class Bernoulli(Emission, support="count"):
    """A 0 or a 1 at each step, with `probs` of shape `[K]`; or D independent ones, `[K, D]`.

    >>> jnp.exp(Bernoulli([0.25, 1.0]).log_density(jnp.array([0.0]))).tolist()
    [[0.75, 0.0]]
    """

    probs: Float[Any, "states *step"] = parameter("probability")

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray) -> Self:
        return cls(np.full((num_states, *observations.shape[1:]), 0.5))

    def log_density(self, observations: Observations) -> PerState:
        def density(x: Array, p: Array) -> Array:
            return logspace.log(jnp.where(x == 1, p, jnp.where(x == 0, 1 - p, np.nan)))

        return columns.summed(density, observations, self.probs)

    def statistics(self, observations: Observations, weights: PerState) -> tuple[Array, Array]:
        return columns.totals(observations, weights), columns.totals(1 - observations, weights)

    def maximize(self, statistics: tuple[Array, Array], prior: Prior, frozen: Frozen) -> Self:
        return type(self)(estimate(*statistics, prior, self.probs))

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return columns.each(
            lambda x, p: jnp.where(x < 0, 0, jnp.where(x < 1, 1 - p, 1)), observations, self.probs
        )

    def sample(self, key: PRNGKeyArray, states: States) -> Int[Array, "time *step"]:
        return jax.random.bernoulli(key, jnp.asarray(self.probs)[states]).astype(jnp.int32)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.probs.shape[1:]

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        bits = as_numbers(values, refuse)
        refuse((bits != 0) & (bits != 1) & ~np.isnan(bits), "0 or 1, or NaN if it is missing")
        return bits

    def check(self) -> None:
        require_shapes(self, probs="KD" if np.ndim(self.probs) > 1 else "K")
        super().check()

    def mean(self) -> Array:
        return self.probs

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.probs * (1 - self.probs)))


def estimate(ones: Array, zeros: Array, prior: Prior, old: Array) -> Array:
    """Return the most probable chances of a 1. One that was 0 or 1 gets nothing from the prior."""
    extra = simplex.extra_counts(prior.emission, old)
    ones, zeros = ones + jnp.where(old > 0, extra, 0), zeros + jnp.where(old < 1, extra, 0)
    probs = columns.ratio(ones, ones + zeros, old)
    return jnp.minimum(probs, 1 - jnp.where(zeros > 0, jnp.finfo(probs.dtype).eps, 0))
