"""What the parameters alone say about the states. Each call also works under `jit`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.arrays import is_known
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.model import HMM, check_model
from seqjax.hmm.simplex import to_probs

_SQUARINGS = 200  # 2²⁰⁰ steps, with no subtraction to lose a rare transition


def stationary(model: HMM) -> Float[np.ndarray, " states"]:
    """Return the share of time spent in each state in the long run.

    If several distributions are stationary, this is the one that the initial distribution leads to.

    >>> stationary(HMM.from_probs([1, 0], [[0.7, 0.3], [0.1, 0.9]], [[1], [1]])).round(4).tolist()
    [0.25, 0.75]
    """
    transition = _transition(model)
    power = transition + np.eye(model.num_states, dtype=transition.dtype)  # removes any period
    if is_known(transition):
        for _ in range(_SQUARINGS):
            power = _squared(power)
    else:
        power = jax.lax.fori_loop(0, _SQUARINGS, lambda _, power: _squared(power), power)
    shares = (to_probs(model.log_initial)[:, None] * power).sum(0) * dynamics(model).mean_stays
    return shares / shares.sum()


def dwell_times(model: HMM) -> Float[np.ndarray, " states"]:
    """Return the expected length of a stay in each state, in steps; inf if it is never left.

    >>> dwell_times(HMM.from_probs([1, 0], [[0.75, 0.25], [0, 1]], [[1], [1]])).round(4).tolist()
    [4.0, inf]
    """
    leaving = _transition(model).sum(1, where=~np.eye(model.num_states, dtype=bool))
    with np.errstate(divide="ignore"):
        return dynamics(model).mean_stays / leaving


def sort_states(model: HMM) -> HMM:
    """Number the states by increasing mean observation, so that fits can be compared.

    The first column decides, then the next. A `Categorical` goes by its symbols' probabilities,
    and a family with no mean by its parameters.

    >>> from seqjax import hmm
    >>> sort_states(HMM.from_probs([1, 0], np.eye(2), hmm.Poisson([9.0, 2.0]))).initial.tolist()
    [0.0, 1.0]
    """
    check_model(model)
    size = model.num_states
    tables = jax.tree.leaves([model.emission.mean(), model.emission])
    columns = [np.reshape(x, (size, -1)) for x in tables if np.shape(x)[:1] == (size,)]
    if is_known(columns):
        order: Any = np.array(sorted(range(size), key=np.hstack(columns).tolist().__getitem__))
    else:
        keys, model = jnp.hstack(columns).T, jax.tree.map(jnp.asarray, model)
        # Compare each pair at its first difference: `lexsort` compiles an operand for each key.
        differs = keys[:, :, None] != keys[:, None]
        ahead = jnp.take_along_axis(keys[:, :, None] > keys[:, None], differs.argmax(0)[None], 0)
        order = jnp.argsort(ahead[0].sum(1), stable=True)
    return dynamics(model).permuted(order)._replace(emission=model.emission.permuted(order))


def _transition(model: HMM) -> Float[np.ndarray, "source target"]:
    check_model(model)
    remedy = "for inputs of zero, pass model._replace(input_weights=None)"
    dynamics(model).require_no_inputs(remedy)
    return to_probs(model.log_transition)


def _squared(power: Any) -> Any:
    power = power @ power if is_known(power) else jnp.dot(power, power, precision="highest")
    return power / power.sum(1, keepdims=True)
