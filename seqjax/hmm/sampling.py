"""Simulating an HMM."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, Shaped

from seqjax import chain
from seqjax.chain.checks import as_array, check_key
from seqjax.hmm.model import HMM, Steps, check_model, check_steps, scores
from seqjax.hmm.unfolding import fold_states, unfolded


class Sample(NamedTuple):
    """A path of states and what they emitted. Symbols come as numbers."""

    states: Int[Array, " time"]
    observations: Shaped[Array, "time *step"]


def sample(
    key: PRNGKeyArray,
    model: HMM,
    length: int,
    *,
    after: Any = None,
    given: Any = None,
    inputs: Any = None,
) -> Sample:
    """Draw one sequence. For many, `vmap` over keys.

    Args:
        key: A random key.
        model: The model.
        length: How many steps to draw.
        after: Observations to continue, which makes the draw one possible future. If they are
            impossible, the states are -1 and the observations -1 or NaN.
        given: `[length, F]`, the inputs of a `Regression` other than its lags.
        inputs: The inputs to the transitions, for the steps of `after` and then the new ones.

    >>> flip = HMM.from_probs([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], np.eye(2))
    >>> sample(jax.random.key(0), flip, 3).observations.tolist()
    [0, 1, 0]
    """
    check_model(model)
    if not isinstance(length, int | np.integer) or length < 0:
        raise ValueError(f"length is {length!r}; pass a whole number, static under jit")
    step, width = model.emission.observation_shape, model.emission.num_given
    fixed, past = check_steps(
        model._replace(input_weights=None),
        np.zeros((0, *step)) if after is None else after,
        None,
        None,
    )
    if past.observations.ndim != 1 + len(step):
        raise ValueError(f"after has shape {past.observations.shape}; pass one sequence")
    unseen = np.full((length, *step), np.nan, fixed.log_initial.dtype)
    model, steps = check_steps(model, jnp.concatenate([past.observations, unseen]), None, inputs)
    given = np.zeros((length, 0)) if given is None else as_array(given)
    given = given[:, None] if given.ndim == 1 else given
    if given.shape != (length, width):
        raise ValueError(f"given has shape {given.shape}; this emission needs ({length}, {width})")
    return _sample(check_key(key), model, steps, given, len(past.observations))


@functools.partial(jax.jit, static_argnums=4)
def _sample(key: PRNGKeyArray, model: HMM, steps: Steps, given: Array, seen: int) -> Sample:
    walk, emit = jax.random.split(key)
    states = fold_states(
        chain.sample(walk, unfolded(scores(model, steps)))[seen:], model.num_states
    )
    previous = steps.observations[seen - 1] if seen else None
    drawn = model.emission.simulate(emit, states, given, previous)
    nothing = jnp.nan if jnp.issubdtype(drawn.dtype, jnp.floating) else -1
    return Sample(states, jnp.where((states >= 0).all(), drawn, nothing))
