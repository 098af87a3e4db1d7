"""Families that are made of others."""

import functools
import operator
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax.hmm.emissions.base import Emission, Observations, PerState, States
from seqjax.hmm.parameters.prior import Prior


class Composite(Emission):
    """A family that has other families among its fields."""

    def log_prior(self, prior: Prior) -> Array | float:
        return sum(part.log_prior(prior) for part in self._parts)

    def rounding(self) -> Array | float:
        return sum(part.rounding() for part in self._parts)

    def check(self) -> None:
        for part in self._parts:
            part.check()
        super().check()

    @property
    def num_states(self) -> int:
        return self._parts[0].num_states

    @property
    def num_given(self) -> int:
        return sum(part.num_given for part in self._parts)

    @property
    def _priors(self) -> frozenset[str]:
        return functools.reduce(operator.or_, (x._priors for x in self._parts), self._own_priors)

    def _require_drawable(self) -> None:
        for part in self._parts:
            part._require_drawable()

    @property
    def _parts(self) -> list[Emission]:
        return [field for field in self._members().values() if isinstance(field, Emission)]


class Wrapper(Composite):
    """A family that behaves like its `base`, except where it overrides a method."""

    base: Any

    def log_density(self, observations: Observations) -> PerState:
        return self.base.log_density(observations)

    def missing(self, observations: Observations) -> Bool[Array, " time"]:
        return self.base.missing(observations)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.base.observation_shape

    @property
    def _num_outputs(self) -> int:
        return self.base._num_outputs

    @property
    def _is_discrete(self) -> bool:
        return self.base._is_discrete


class Restricted(Emission):
    """A special case of a more general family, `_full`, with some parameters tied together."""

    @property
    def _full(self) -> Any:
        raise NotImplementedError

    def log_density(self, observations: Observations) -> PerState:
        return self._full.log_density(observations)

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return self._full.cdf(observations)

    def statistics(self, observations: Observations, weights: PerState) -> Any:
        return self._full.statistics(observations, weights)

    def carried(self, statistics: Any, new: Self) -> Any:
        return self._full.carried(statistics, new._full)

    def sample(self, key: PRNGKeyArray, states: States) -> Observations:
        return self._full.sample(key, states)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return np.shape(jax.tree.leaves(self)[0])[1:]

    def mean(self) -> Array:
        return jax.tree.leaves(self)[0]

    def variance(self) -> Array:
        return self._full.variance()

    def rounding(self) -> Array:
        return self._full.rounding()

    def _units(self) -> dict[str, Array]:
        return self._full._units()
