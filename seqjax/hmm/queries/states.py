"""What the parameters alone say about the states."""

import jax
import numpy as np
from jaxtyping import Float

from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.model import HMM, check_model


def stationary(model: HMM) -> Float[np.ndarray, " states"]:
    """Return the share of time spent in each state in the long run.

    If several distributions are stationary, this is the one that the initial distribution leads to.

    >>> stationary(HMM.from_probs([1, 0], [[0.7, 0.3], [0.1, 0.9]], [[1], [1]])).round(4).tolist()
    [0.25, 0.75]
    """
    power = _transition(model) + np.eye(model.num_states)  # staying put removes any period
    for _ in range(200):  # 2²⁰⁰ steps, with no subtraction to lose a rare transition
        power = power @ power
        power /= power.sum(1, keepdims=True)
    shares = np.exp(np.asarray(model.log_initial, np.float64)) @ power * dynamics(model).mean_stays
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
    keys = np.hstack([np.reshape(x, (size, -1)) for x in tables if np.shape(x)[:1] == (size,)])
    order = np.array(sorted(range(size), key=keys.tolist().__getitem__))
    return dynamics(model).permuted(order)._replace(emission=model.emission.permuted(order))


def _transition(model: HMM) -> Float[np.ndarray, "source target"]:
    check_model(model)
    remedy = "for inputs of zero, pass model._replace(input_weights=None)"
    dynamics(model).require_no_inputs(remedy)
    return np.exp(np.asarray(model.log_transition, np.float64))
