"""Calling a family on data with missing steps, so that no family has to think about them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from seqjax.batching.padding import in_blocks, map_rows
from seqjax.hmm.emissions.base import Emission, Observations, PerState
from seqjax.runtime.compiling.programs import program

# The steps in one block of statistics. A family with more parameters per state gets longer blocks.
_BLOCK = 8192


whole_steps = jax.make_user_context(False)
"""True while tracing for data with no partly missing step, so a family can skip that case."""


def has_whole_steps(rows: Any) -> bool:
    """Whether each step is known to be either wholly present or wholly missing."""
    if not isinstance(rows, np.ndarray):
        return False
    absent = np.isnan(rows).reshape(len(rows), math.prod(rows.shape[1:]))
    return not absent.any() or bool((absent == absent[:, :1]).all())


def log_density(emission: Emission, observations: Observations) -> PerState:
    """Return the log density, which is 0 at a missing step."""
    missing, filled = _filled(emission, observations)
    return jnp.where(missing[:, None], 0, emission.log_density(filled))


def statistics(emission: Emission, observations: Observations, weights: PerState) -> Any:
    """Return the statistics of the steps that are present."""
    missing, filled = _filled(emission, observations)
    found = _in_blocks(emission, filled, jnp.where(missing[:, None], 0, weights))
    # If every step is missing, `filled` holds no real observation, and the sums may be NaN.
    return jax.tree.map(lambda sums: jnp.where(missing.all(), 0, sums), found)


def _in_blocks(emission: Emission, observations: Observations, weights: PerState) -> Any:
    """Add up the statistics of blocks: one float32 sum of millions of terms loses three digits."""
    num_states = weights.shape[1]
    rows = max(_BLOCK, sum(map(jnp.size, jax.tree.leaves(emission))) // num_states)
    blocks = in_blocks(observations, rows, repeating=True), in_blocks(weights, rows)
    if blocks[1].shape[0] == 1:
        return emission.statistics(observations, weights)
    each = jax.lax.map(lambda block: emission.statistics(*block), blocks)
    return jax.tree.map(lambda sums: sums.sum(0), each)


def _filled(
    emission: Emission, observations: Observations
) -> tuple[Bool[Array, " time"], Observations]:
    """Put a real observation in each missing step: a NaN would survive a weight of zero."""
    missing = emission.missing(observations)
    if not missing.size:
        return missing, observations
    stand_in = jnp.nan_to_num(jnp.take(observations, jnp.argmin(missing)[None], axis=0))
    rows = jnp.expand_dims(missing, range(1, observations.ndim))
    return missing, jnp.where(rows, stand_in, observations)


def steps(emission: Emission, rows: np.ndarray) -> np.ndarray:
    """Mark the steps that say nothing about the state, on the host."""
    return map_rows(_steps, emission, rows, cost=max(math.prod(rows.shape[1:]), 1))


@program()
def _steps(emission: Emission, rows: Observations) -> Any:
    return emission.missing(rows)
