"""A mass at zero, beside any other family."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax import storage
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import (
    Emission,
    Family,
    Frozen,
    Moments,
    Observations,
    PerState,
    Refuse,
    States,
    as_numbers,
    blank,
    require_shapes,
    within,
)
from seqjax.hmm.emissions.composite import Wrapper
from seqjax.hmm.emissions.trials import Bernoulli, success_rate
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import parameter
from seqjax.semirings import logspace

Statistics = tuple[Float[Array, "2 states"], Any]


@storage.register("hmm.ZeroInflated")
@dataclass(frozen=True, eq=False)
class ZeroInflated(Wrapper):
    """Zero with probability `masses`, `[K]`, and otherwise a draw from `base`.

    A family of counts can give a zero of its own as well; a continuous one never does. If the base
    has several columns, the mass is on the steps where all are zero.

    >>> from seqjax import hmm
    >>> steps = ZeroInflated(hmm.Gamma([1.0], [2.0]), [0.25])
    >>> jnp.exp(steps.log_density(jnp.zeros(1))).tolist()
    [[0.25]]
    """

    base: Emission
    masses: Float[Any, " states"] = parameter("probability")

    _own_priors = frozenset({"emission"})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray, *, base: Family = None) -> Self:
        """`base` is a family such as `hmm.Gamma`."""
        if base is None:
            raise TypeError("name the other family, as in hmm.ZeroInflated.family(base=hmm.Gamma)")
        return cls(blank(base, num_states, observations), np.full(num_states, 0.1))

    def log_density(self, observations: Observations) -> PerState:
        return logspace.logsumexp(self._joint(observations))

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        below = self.base.cdf(observations)
        values = observations.reshape(len(below), -1)[:, : math.prod(below.shape[2:])]
        reached = (values >= 0).reshape(len(below), 1, *below.shape[2:])
        masses = jnp.reshape(self.masses, (1, -1) + (1,) * (below.ndim - 2))
        return jnp.where(reached, masses, 0) + (1 - masses) * below

    def statistics(self, observations: Observations, weights: PerState) -> Statistics:
        shares = logspace.softmax(self._joint(observations)) * weights[..., None]
        rest = missing.statistics(self.base, self._for_base(observations), shares[..., 1])
        return shares.sum(0).T, rest

    def maximize(self, statistics: Statistics, prior: Prior, frozen: Frozen) -> Self:
        (zeros, others), rest = statistics
        base = self.base.maximize(rest, prior, within(frozen, "base"))
        return type(self)(base, success_rate(zeros, others, prior, self.masses))

    def carried(self, statistics: Statistics, new: Self) -> Statistics:
        return statistics[0], self.base.carried(statistics[1], new.base)

    def sample(self, key: PRNGKeyArray, states: States) -> Array:
        choose, draw = jax.random.split(key)
        return self._zeroed(choose, states, self.base.sample(draw, states))

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Array:
        choose, draw = jax.random.split(key)
        return self._zeroed(choose, states, self.base.simulate(draw, states, given, previous))

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        choose, draw = jax.random.split(key)
        return self._zeroed(choose, states, self.base._redrawn(draw, states, like))

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        points = self.base.embedding(self._for_base(observations))
        zero = self._is_zero(observations)[:, None]
        return np.where(zero & np.isnan(points), np.fmin.reduce(points, 0), points)

    def perturbed(self, key: PRNGKeyArray) -> Self:
        return replace(self, base=self.base.perturbed(key))

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        numbers = as_numbers(values, refuse)
        self.base.encode(self._for_base(numbers), refuse)
        return numbers

    def check(self) -> None:
        if not isinstance(self.base, Emission) or getattr(self.base, "lags", None):
            raise ValueError(
                "ZeroInflated needs an emission with no lags, such as hmm.Poisson(rates)"
            )
        if self.base.num_given and self.base._num_outputs == math.prod(self.observation_shape):
            raise ValueError(
                "a step of zeros would hide its total; give the Multinomial trials=..."
            )
        require_shapes(self, masses="K")
        super().check()

    def mean(self) -> Array | None:
        means = self.base.mean()
        return None if means is None else jax.vmap(jnp.multiply)(means, 1 - self.masses)

    def _moments(self, row: Observations) -> Moments:
        (mean, variance), mass = self.base._moments(row), self.masses[:, None]
        return self._stacked((1 - mass) * mean, (1 - mass) * (variance + mass * mean**2))

    def log_prior(self, prior: Prior) -> Array:
        return Bernoulli(self.masses).log_prior(prior) + self.base.log_prior(prior)

    def _is_zero(self, observations: Any) -> Bool[Any, " time"]:
        columns = observations.reshape(observations.shape[0], math.prod(self.observation_shape))
        outputs = columns[:, : self._num_outputs]
        return (outputs == 0).any(1) & ~(abs(outputs) > 0).any(1)  # any others are missing

    def _for_base(self, observations: Any) -> Any:
        """Hide the zeros from a base that cannot have given them."""
        if self._is_discrete:
            return observations
        zero = self._is_zero(observations).reshape(-1, *(1,) * (observations.ndim - 1))
        return (np if isinstance(observations, np.ndarray) else jnp).where(
            zero, np.nan, observations
        )

    def _joint(self, observations: Observations) -> Float[Array, "time states 2"]:
        """Return the log probability of each step with the mass, and with the base."""
        zero, masses = self._is_zero(observations)[:, None], jnp.asarray(self.masses)[None]
        rest = missing.log_density(self.base, self._for_base(observations)) + logspace.log(
            1 - masses
        )
        rest = rest if self._is_discrete else jnp.where(zero, -jnp.inf, rest)
        return jnp.stack([jnp.where(zero, logspace.log(masses), -jnp.inf), rest], -1)

    def _zeroed(self, key: PRNGKeyArray, states: States, drawn: Array) -> Array:
        zero = jax.random.bernoulli(key, jnp.asarray(self.masses)[states])
        columns = drawn.reshape(len(drawn), math.prod(self.observation_shape))
        outputs = np.arange(columns.shape[1]) < self._num_outputs
        return jnp.where(zero[:, None] & outputs[None], 0, columns).reshape(drawn.shape)
