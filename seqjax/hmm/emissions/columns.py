"""Families whose dimensions are independent given the state, so that each may be missing alone."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.hmm.emissions.base import Observations, PerState
from seqjax.runtime import sharding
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
