"""Families whose dimensions are independent given the state, so that each may be missing alone."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax.hmm.emissions.base import Observations, PerState

Table = Float[Array, "states *step"]


def summed(density: Callable[..., Array], observations: Observations, *tables: Table) -> PerState:
    """Add up `density(value, *parameters)` over the dimensions that are present."""
    values = observations[:, None]
    terms = density(jnp.nan_to_num(values), *(jnp.asarray(table)[None] for table in tables))
    return jnp.where(jnp.isnan(values), 0, terms).sum(tuple(range(2, terms.ndim)))


def totals(values: Observations, weights: PerState) -> Table:
    """Return each state's weighted sum of the values that are present."""
    return jnp.tensordot(
        weights, jnp.where(jnp.isnan(values), 0, values), (0, 0), precision="highest"
    )


def ratio(amount: Array, count: Array, old: Array) -> Array:
    """Return `amount / count`, or the old value where there were no data."""
    return jnp.where(count > 0, amount / jnp.where(count > 0, count, 1), old)
