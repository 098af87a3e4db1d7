"""The base of the built-in families that are a density of one number, with no closed form."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import pytrees
from seqjax.hmm.emissions import columns, spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    as_numbers,
    require_shapes,
)
from seqjax.hmm.emissions.ranges import Range
from seqjax.semirings.logspace import where

SHARPEST = 1e10
"""The largest shape or concentration that a fit gives to a state whose values are all alike."""


class Univariate(Emission):
    """Each field is `[K]`, or `[K, D]` for D independent columns.

    A subclass gives its formulas for one value, with the fields as their last arguments.
    """

    _support: ClassVar[Range]
    _by_column = True
    _limits: ClassVar[Mapping[str, tuple[float | None, float | None]]] = {}  # of a fit

    @staticmethod
    @abstractmethod
    def _log_density(x: Array, /, *parameters: Any) -> Array: ...

    @staticmethod
    @abstractmethod
    def _cdf(x: Array, /, *parameters: Any) -> Array: ...

    @staticmethod
    @abstractmethod
    def _draw(key: PRNGKeyArray, /, *parameters: Any) -> Array: ...

    @staticmethod
    @abstractmethod
    def _rough(values: Float[np.ndarray, "rows columns"]) -> tuple[Any, ...]:
        """Estimate the fields roughly, from values that may be NaN."""

    @classmethod
    def blank(cls, num_states: int, observations: np.ndarray, *_: Any, **values: Any) -> Self:
        """Any field may be given by name, as where it is to start or to stay."""
        rows = observations[:: len(observations) // 10_000 + 1]
        # Values that are no use are skipped here; `encode` refuses them later, with their place.
        numbers = as_numbers(rows.reshape(len(rows), -1), lambda bad, expected: None)
        usable = np.where(cls._support.contains(numbers), np.float64(numbers), np.nan)
        usable = np.where(np.isnan(usable).all(0), cls._support.typical(()), usable)
        for name, rough in zip(pytrees.fields(cls, False), cls._rough(usable), strict=True):
            each = np.broadcast_to(rough, (num_states, usable.shape[1]))
            values.setdefault(name, each.reshape(num_states, *observations.shape[1:]))
        return super().blank(num_states, observations, **values)

    def log_density(self, observations: Observations) -> PerState:
        def density(x: Array, *parameters: Array) -> Array:
            valid = self._support.contains(x)
            safe = where(valid, x, self._support.typical(()).item())
            return where(valid, self._log_density(safe, *parameters), np.nan)

        return columns.summed(density, observations, *jax.tree.leaves(self))

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return columns.each(self._cdf, observations, *jax.tree.leaves(self))

    def sample(self, key: PRNGKeyArray, states: States) -> Array:
        return self._draw(key, *(jnp.asarray(leaf)[states] for leaf in jax.tree.leaves(self)))

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return np.shape(jax.tree.leaves(self)[0])[1:]

    def check(self) -> None:
        axes = "KD" if self.observation_shape else "K"
        require_shapes(self, **dict.fromkeys(pytrees.fields(type(self), False), axes))
        super().check()

    def moved(self, step: Self, frozen: Frozen) -> Self:
        new = super().moved(step, frozen)
        limited = {name: getattr(new, name).clip(*ends) for name, ends in self._limits.items()}
        return replace(new, **limited)  # type: ignore[type-var]


def moments(values: Float[np.ndarray, "rows columns"]) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean, and a positive variance."""
    means, variances = np.nanmean(values, 0), np.nanvar(values, 0)
    spread.require_range(means, np.sqrt(variances), jnp.result_type(float), np.False_)
    return means, np.where(variances > 0, variances, np.where(means, means**2, 1) / 4)
