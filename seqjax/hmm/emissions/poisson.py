"""Counts."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.hmm import simplex
from seqjax.hmm.emissions import columns, counts
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    require_shapes,
)
from seqjax.hmm.emissions.ranges import NAMED, parameter
from seqjax.hmm.prior import Prior
from seqjax.semirings import logspace


@storage.register("hmm.Poisson")
@dataclass(frozen=True, eq=False)
class Poisson(Emission, support="count"):
    """A count at each step, with `rates` of shape `[K]`; or D independent ones, `[K, D]`.

    >>> Poisson([1.0, 2.0]).log_density(jnp.array([0.0])).round(4).tolist()
    [[-1.0, -2.0]]
    """

    rates: Float[Any, "states *step"] = parameter("non-negative")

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
        return counts.draw(key, jnp.asarray(self.rates)[states])

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return columns.each(stats.poisson.cdf, observations, self.rates)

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

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.rates))

    def _require_drawable(self) -> None:
        counts.require_drawable(self.rates)


def _log_density(count: Array, rate: Array) -> Array:
    return jnp.where(NAMED["count"].contains(count), counts.log_poisson(count, rate), np.nan)
