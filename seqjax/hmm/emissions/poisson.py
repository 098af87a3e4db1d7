"""Counts."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.arrays import is_known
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
from seqjax.hmm.prior import Prior
from seqjax.semirings import logspace


@storage.register("hmm.Poisson")
@dataclass(frozen=True, eq=False)
class Poisson(Emission):
    """A count at each step, with `rates` of shape `[K]`; or D independent ones, `[K, D]`.

    >>> Poisson([1.0, 2.0]).log_density(jnp.array([0.0])).round(4).tolist()
    [[-1.0, -2.0]]
    """

    rates: Float[Any, "states *step"]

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
        steps = jnp.where(steps > 1e-3 * extra, steps, 0)  # the prior alone has no maximum
        return type(self)(columns.ratio(events + extra, steps, self.rates))

    def sample(self, key: PRNGKeyArray, states: States) -> Int[Array, "time *step"]:
        if str(jax.random.key_impl(key)) != "threefry2x32":  # JAX draws these with no other
            key = jax.random.wrap_key_data(
                jax.random.bits(key, (2,), "uint32"), impl="threefry2x32"
            )
        return jax.random.poisson(key, jnp.asarray(self.rates)[states])

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        return np.sqrt(super().embedding(observations))  # every rate then has the same spread

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.rates.shape[1:]

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        counts = as_numbers(values, refuse)
        wrong = (counts < 0) | (np.floor(counts) < counts)
        refuse(wrong, "a count: a whole number, 0 or more, or NaN if it is missing")
        return counts

    def check(self) -> None:
        require_shapes(self, rates="KD" if np.ndim(self.rates) > 1 else "K")
        if is_known(self) and not (np.isfinite(self.rates) & (np.asarray(self.rates) >= 0)).all():
            raise ValueError("Poisson.rates must each be finite, and 0 or more")

    def mean(self) -> Array:
        return self.rates

    def moved(self, step: Self, frozen: Frozen) -> Self:
        return type(self)(self.rates * jnp.exp(step.rates))

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.rates))


def _log_density(count: Array, rate: Array) -> Array:
    """Return x log λ - λ - log x! as its peak less a deviance, which keeps a large x's digits."""
    x = jnp.maximum(count, 1)
    near = abs(rate - x) < x / 2
    log_ratio = jnp.where(
        near, jnp.log1p(jnp.where(near, rate - x, 0) / x), logspace.log(rate) - jnp.log(x)
    )
    stirling = (
        -jnp.log(2 * np.pi * x) / 2
        - (1 - (1 - (2 / 7 - 3 / 14 / x**2) / x**2) / 30 / x**2) / 12 / x
    )
    peak = jnp.where(x > 15, stirling, xlogy(x, x) - x - gammaln(x + 1))
    density = jnp.where(count == 0, -rate, peak + x * log_ratio - (rate - x))
    return jnp.where((count >= 0) & (count == jnp.floor(count)), density, np.nan)
