"""Families whose dimensions are independent given the state, so that each may be missing alone."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import pytrees
from seqjax.hmm.emissions import spread
from seqjax.hmm.emissions.base import (
    Emission,
    Frozen,
    Observations,
    PerState,
    States,
    as_numbers,
    require_shapes,
)
from seqjax.hmm.parameters.ranges import Range
from seqjax.runtime import sharding
from seqjax.semirings.elements import float_dtype
from seqjax.semirings.logspace import where

Table = Float[Array, "states *step"]


def summed(density: Callable[..., Array], observations: Observations, *tables: Table) -> PerState:
    """Add up `density(value, *parameters)` over the dimensions that are present."""
    size = math.prod(observations.shape[1:])
    columns = [jnp.reshape(x, (x.shape[0], size)).T for x in (observations, *tables)]

    def term(values: Array, *parameters: Array) -> Float[Array, "states time"]:
        absent, each = jnp.isnan(values)[None], (own[:, None] for own in parameters)
        return where(absent, 0, density(where(absent, 0, values[None]), *each))

    def at_once() -> Array:
        return jax.vmap(term)(*columns).sum(0)

    def in_turn() -> Array:
        zeros = jnp.zeros((len(tables[0]), observations.shape[0]), jnp.result_type(*columns))
        return sharding.scan(lambda total, column: (total + term(*column), None), zeros, columns)[0]

    # A CPU would store every term before adding them, and is quickest with time as the last axis.
    return (at_once() if size == 1 else lax.platform_dependent(cpu=in_turn, default=at_once)).T


def each(function: Callable[..., Array], observations: Observations, *tables: Table) -> Array:
    """Return `function(value, *parameters)` for every step, state and dimension."""
    values = jnp.asarray(observations, jnp.result_type(*tables, float))
    return function(*jnp.broadcast_arrays(values[:, None], *(table[None] for table in tables)))


def totals(values: Observations, weights: PerState) -> Table:
    """Return each state's weighted sum of the values that are present."""
    return jnp.tensordot(
        weights, jnp.where(jnp.isnan(values), 0, values), (0, 0), precision="highest"
    )


def ratio(amount: Array, count: Array, old: Array) -> Array:
    """Return `amount / count`, or the old value where there were no data."""
    return jnp.where(count > 0, amount / jnp.where(count > 0, count, 1), old)


_SHARPEST = {32: 1e10, 64: 1e24}  # a fit's largest shape or concentration, by float width


class Univariate(Emission):
    """Each field is `[K]`, or `[K, D]` for D independent columns.

    A subclass gives its formulas for one value, with the fields as their last arguments.
    """

    _support: ClassVar[Range]
    _by_column = True

    @staticmethod
    def _limits(sharpest: float) -> Mapping[str, tuple[float | None, float | None]]:
        """Return a fit's bounds on each field, given the largest shape or concentration allowed."""
        return {}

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
        """Return rough estimates. A field given by name has that value, to start from or freeze."""
        rows = observations[:: len(observations) // 10_000 + 1]
        # Invalid values are skipped here; `encode` reports them later, with their position.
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

        return summed(density, observations, *jax.tree.leaves(self))

    def cdf(self, observations: Observations) -> Float[Array, "time states *step"]:
        return each(self._cdf, observations, *jax.tree.leaves(self))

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
        limits = self._limits(_SHARPEST[jnp.finfo(float_dtype(new)).bits])
        limited = {name: getattr(new, name).clip(*ends) for name, ends in limits.items()}
        return replace(new, **limited)  # type: ignore[type-var]


def moments(values: Float[np.ndarray, "rows columns"]) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean, and a positive variance."""
    means, variances = np.nanmean(values, 0), np.nanvar(values, 0)
    spread.require_range(means, np.sqrt(variances), jnp.result_type(float), np.False_)
    return means, np.where(variances > 0, variances, np.where(means, means**2, 1) / 4)
