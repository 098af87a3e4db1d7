"""Calling a family on data with missing steps, so that no family has to think about them."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from seqjax.hmm.emissions.base import Emission, Observations, PerState


def log_density(emission: Emission, observations: Observations) -> PerState:
    """Return the log density, which is 0 at a missing step."""
    missing, filled = _filled(emission, observations)
    return jnp.where(missing[:, None], 0, emission.log_density(filled))


def statistics(emission: Emission, observations: Observations, weights: PerState) -> Any:
    """Return the statistics of the steps that are present."""
    missing, filled = _filled(emission, observations)
    return emission.statistics(filled, jnp.where(missing[:, None], 0, weights))


def _filled(
    emission: Emission, observations: Observations
) -> tuple[Bool[Array, " time"], Observations]:
    """Put a real observation in each missing step: a NaN would survive a weight of zero."""
    missing = emission.missing(observations)
    if not len(missing):
        return missing, observations
    stand_in = jnp.nan_to_num(jnp.take(observations, jnp.argmin(missing)[None], axis=0))
    rows = jnp.expand_dims(missing, range(1, observations.ndim))
    return missing, jnp.where(rows, stand_in, observations)
