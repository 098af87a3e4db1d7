"""Counts out of a known number of trials, which may be one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seqjax import storage
from seqjax.checks import require_counts
from seqjax.hmm.emissions import columns, laws
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Moments,
    Observations,
    PerState,
    Refuse,
    States,
    as_numbers,
    require_shapes,
)
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.parameters.ranges import NAMED, parameter
from seqjax.semirings import logspace
from seqjax.semirings.logspace import where


@storage.register("hmm.Bernoulli")
@dataclass(frozen=True, eq=False)
class Bernoulli(Emission, support="count"):
    """A 0 or a 1 at each step, with `probs` of shape `[K]`; or D independent ones, `[K, D]`.

    >>> jnp.exp(Bernoulli([0.25, 1.0]).log_density(jnp.array([0.0]))).tolist()
    [[0.75, 0.0]]
    """

    probs: Float[Any, "states *step"] = parameter("probability")

    _own_priors = frozenset({"emission"})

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
        return type(self)(success_rate(*statistics, prior, self.probs))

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

    def variance(self) -> Array:
        return self.probs * (1 - self.probs)

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.probs * (1 - self.probs)))


def success_rate(ones: Array, zeros: Array, prior: Prior, old: Array) -> Array:
    """Return the most probable P(1). The prior does not move an old value of exactly 0 or 1."""
    extra = simplex.extra_counts(prior.emission, old)
    ones, zeros = ones + jnp.where(old > 0, extra, 0), zeros + jnp.where(old < 1, extra, 0)
    probs = columns.ratio(ones, ones + zeros, old)
    return jnp.minimum(probs, 1 - jnp.where(zeros > 0, jnp.finfo(probs.dtype).eps, 0))


class _Trials(Emission, support="count"):
    """The base of `Binomial` and `Multinomial`, which read a step as a count for each outcome."""

    probs: Any
    trials: int | None

    _own_priors = frozenset({"emission"})

    def _outcomes(self, observations: Any) -> Any:
        return observations

    def sample(self, key: PRNGKeyArray, states: States) -> Array:
        if self.trials is None:
            raise ValueError(
                f"this {type(self).__name__} has no fixed number of trials; give it trials=..., "
                "or draw with hmm.sample(..., given=trials)"
            )
        return self.simulate(key, states, jnp.zeros((len(states), 0)), None)

    @property
    def num_given(self) -> int:
        return int(self.trials is None)

    def statistics(self, observations: Observations, weights: PerState) -> Array:
        return columns.totals(self._outcomes(observations), weights)

    def embedding(self, observations: np.ndarray) -> np.ndarray:
        outcomes = self._outcomes(observations)
        totals = outcomes.sum(1, keepdims=True)
        return np.sqrt(outcomes / np.where(totals > 0, totals, np.nan))

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        return jnp.isnan(self._outcomes(observations)).any(1)

    def check(self) -> None:
        if self.trials is not None:
            require_counts(1, trials=self.trials)
        super().check()

    def _moments(self, row: Observations) -> Moments:
        trials = self.trials or self._outcomes(row[None]).sum()
        return self._stacked(trials * self.probs, trials * self.probs * (1 - self.probs))


@storage.register("hmm.Binomial")
@dataclass(frozen=True, eq=False)
class Binomial(_Trials):
    """The number of successes in `trials` trials, with success probabilities `probs`, `[K]`.

    Without `trials`, a step is two numbers: the successes, and then the trials.

    >>> jnp.exp(Binomial([0.5]).log_density(jnp.array([[1.0, 2.0]]))).round(4).tolist()
    [[0.5]]
    """

    probs: Float[Any, " states"] = parameter("probability")
    trials: int | None = field(default=None, kw_only=True, metadata={"static": True})

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray, *, trials: int | None = None) -> Self:
        """Return a placeholder. Give `trials` if every step has the same number of trials."""
        if trials is None and observations.shape[1:] != (2,):
            raise ValueError(
                "a Binomial needs the number of trials; pass two columns, the successes and the "
                "trials, or use hmm.Binomial.family(trials=...)"
            )
        return cls(np.full(num_states, 0.5), trials=trials)

    @classmethod
    def _ranks_with(cls, options: Mapping[str, Any]) -> tuple[int, ...]:
        return (1,) if options.get("trials") is None else (0,)

    def log_density(self, observations: Observations) -> PerState:
        return _log_density(
            self._outcomes(observations), jnp.stack([self.probs, 1 - self.probs], 1)
        )

    def cdf(self, observations: Observations) -> PerState:
        successes, trials = (
            (observations[:, None], self.trials) if self.trials else observations.T[..., None]
        )
        return _cdf(successes, trials, self.probs[None])

    def maximize(self, statistics: Array, prior: Prior, frozen: Frozen) -> Self:
        return replace(
            self, probs=success_rate(statistics[:, 0], statistics[:, 1], prior, self.probs)
        )

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Array:
        probs = jnp.asarray(self.probs)[states]
        trials = given[:, 0] if self.trials is None else self.trials
        drawn = jax.random.binomial(key, trials, probs, dtype=probs.dtype)
        return (drawn if self.trials else jnp.stack([drawn, given[:, 0]], 1)).astype(int)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (2,) if self.trials is None else ()

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        numbers = super().encode(values, refuse)
        too_many = self._outcomes(numbers)[:, 1] < 0
        wrong = too_many if self.trials else np.stack([too_many, too_many & False], 1)
        refuse(
            wrong, f"a number of successes, which cannot exceed the {self.trials or 'given'} trials"
        )
        return numbers

    def check(self) -> None:
        require_shapes(self, probs="K")
        super().check()

    def mean(self) -> Array | None:
        return None if self.trials is None else self.trials * self.probs

    def log_prior(self, prior: Prior) -> Array:
        return Bernoulli(self.probs).log_prior(prior)

    def _outcomes(self, observations: Any) -> Any:
        successes, trials = (observations, self.trials) if self.trials else observations.T
        stack: Any = np.stack if isinstance(observations, np.ndarray) else jnp.stack
        return stack([successes, trials - successes], 1)


@storage.register("hmm.Multinomial")
@dataclass(frozen=True, eq=False)
class Multinomial(_Trials):
    """A count for each of V outcomes, whose `probs` are `[K, V]`. Their total is taken as given.

    `trials` is that total, if it is the same at every step.

    >>> Multinomial([[0.25, 0.75]], trials=4).mean().tolist()
    [[1.0, 3.0]]
    """

    probs: Float[Any, "states outcomes"] = parameter(NAMED["simplex"].but(axes=("outputs",)))
    trials: int | None = field(default=None, kw_only=True, metadata={"static": True})

    _step_ranks = (1,)

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray, *, trials: int | None = None) -> Self:
        """Return a placeholder. Give `trials` if every step has the same total."""
        if observations.ndim != 2 or observations.shape[1] < 2:
            raise ValueError(
                "a Multinomial needs a column of counts for each outcome, [T, V]; for one symbol "
                "at each step, use hmm.Categorical"
            )
        return cls(NAMED["simplex"].typical((num_states, observations.shape[1])), trials=trials)

    def log_density(self, observations: Observations) -> PerState:
        return _log_density(observations, self.probs)

    def cdf(self, observations: Observations) -> Float[Array, "time states outcomes"]:
        trials = self.trials or jnp.round(observations.sum(1))[:, None, None]
        return _cdf(observations[:, None], trials, self.probs[None])

    def _redrawn(self, key: PRNGKeyArray, states: States, like: Observations) -> Observations:
        totals = jnp.nansum(like, 1, keepdims=True)
        return self.simulate(key, states, totals, None).astype(like.dtype)

    def maximize(self, statistics: Array, prior: Prior, frozen: Frozen) -> Self:
        old = logspace.log(self.probs)
        logs = simplex.estimate(statistics, prior.emission, old, frozen.get("probs"))
        return replace(self, probs=jnp.exp(logs))

    def simulate(
        self, key: PRNGKeyArray, states: States, given: Array, previous: Array | None
    ) -> Array:
        probs = jnp.asarray(self.probs)[states]
        trials = given[:, 0] if self.trials is None else jnp.full(len(states), self.trials)
        return jax.random.multinomial(key, trials, probs, dtype=probs.dtype).astype(int)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.probs.shape[1:]

    def encode(self, values: np.ndarray, refuse: Refuse) -> np.ndarray:
        numbers = super().encode(values, refuse)
        absent = np.isnan(numbers)
        refuse(
            absent & ~absent.all(1, keepdims=True),
            "a count; a step is missing whole, or not at all",
        )
        if self.trials:
            wrong = np.broadcast_to(
                abs(numbers.sum(1, keepdims=True) - self.trials) > 0, absent.shape
            )
            refuse(wrong, f"in a step whose counts add up to the {self.trials} trials")
        return numbers

    def check(self) -> None:
        require_shapes(self, probs="KV")
        super().check()

    def mean(self) -> Array | None:
        return None if self.trials is None else self.trials * self.probs

    def log_prior(self, prior: Prior) -> Array:
        return simplex.log_prior(prior.emission, logspace.log(self.probs))

    @property
    def _num_outputs(self) -> int:
        return self.probs.shape[1]

    @property
    def _is_discrete(self) -> bool:
        # The total is given rather than drawn, so `ZeroInflated` must not credit it with zeros.
        return False


def _log_density(outcomes: Float[Array, "time outcomes"], probs: Array) -> PerState:
    """Return the multinomial log density, as independent Poisson counts given their total."""
    totals = outcomes.sum(1)[None]

    def density(count: Array, prob: Array) -> Array:
        return where(NAMED["count"].contains(count), laws.log_poisson(count, totals * prob), np.nan)

    return columns.summed(density, outcomes, probs) - laws.log_poisson(totals, totals).T


def _cdf(counts: Array, trials: Any, probs: Array) -> Array:
    successes = jnp.floor(counts)
    failures = trials - successes
    below = laws.incomplete_beta(failures.clip(1), successes.clip(0) + 1, 1 - probs, probs)
    return jnp.where(successes < 0, 0, jnp.where(failures <= 0, 1, below))
