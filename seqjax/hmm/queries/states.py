"""What the parameters alone say about the states. Each call also works under `jit`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.hmm import long_run, precision
from seqjax.hmm.data.encoding import one_step
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.model import HMM, Names, check_model
from seqjax.hmm.parameters.simplex import to_probs
from seqjax.runtime.arrays import as_array, is_known, is_on_host

Sortable = TypeVar("Sortable", HMM, Fit)


def stationary(model: HMM, *, inputs: Any = None) -> Float[np.ndarray, " states"]:
    """Return the share of time spent in each state in the long run.

    If several distributions are stationary, this is the one that the initial distribution leads to.
    A model with inputs needs `inputs`, `[F]`: the value at which they stay.

    >>> stationary(HMM.from_probs([1, 0], [[0.7, 0.3], [0.1, 0.9]], [[1], [1]])).round(4).tolist()
    [0.25, 0.75]
    """
    found = long_run.shares(_transition(model, inputs), to_probs(model.log_initial))
    shares = found * dynamics(model).mean_stays
    return shares / shares.sum()


def dwell_times(model: HMM, *, inputs: Any = None) -> Float[np.ndarray, " states"]:
    """Return the expected length of a stay in each state, in steps; inf if it is never left.

    `inputs` is as for `stationary`.

    >>> dwell_times(HMM.from_probs([1, 0], [[0.75, 0.25], [0, 1]], [[1], [1]])).round(4).tolist()
    [4.0, inf]
    """
    leaving = _transition(model, inputs).sum(1, where=~np.eye(model.num_states, dtype=bool))
    with np.errstate(divide="ignore"):
        return dynamics(model).mean_stays / leaving


def sort_states(model: Sortable, *, key: Callable[[HMM], Any] | Any = None) -> Sortable:
    """Number the states by increasing mean observation, so that fits can be compared.

    A `Fit` gives a `Fit`, whose specification and unused states follow its model.
    The first column decides, then the next. A `Categorical` goes by its symbols' probabilities,
    and a family with no mean by its parameters. `key` gives other numbers to sort by, `[K]` or
    `[K, ...]`, or is a function from the model to them, such as `dwell_times`.

    >>> from seqjax import hmm
    >>> sort_states(HMM.from_probs([1, 0], np.eye(2), hmm.Poisson([9.0, 2.0]))).initial.tolist()
    [0.0, 1.0]
    """
    if not isinstance(model, Fit):
        return _permuted(model, _order(model, key))
    order, own = _order(model.model, key), model.specification
    ordered = _permuted(model.model, order)
    return model._replace(
        model=ordered,
        unused_states=tuple(np.flatnonzero(np.isin(order, model.unused_states)).tolist()),
        specification=own and own.in_step_with(model.model).permuted(ordered, order),
    )


def _permuted(model: HMM, order: Any) -> HMM:
    model = model if is_known(order) else jax.tree.map(jnp.asarray, model)
    return dynamics(model).permuted(order)._replace(emission=model.emission.permuted(order))


@precision.call()
def _order(model: HMM, key: Any) -> Any:
    check_model(model)
    precision.settle(is_on_host(model))
    size = model.num_states
    if key is None:
        tables = jax.tree.leaves([model.emission.mean(), model.emission])
    else:
        tables = [as_array(key(model) if callable(key) else key)]
        if tables[0].shape[:1] != (size,):
            raise ValueError(
                f"the key has shape {tables[0].shape}; give one for each of {size} states"
            )
    columns = [np.reshape(x, (size, -1)) for x in tables if np.shape(x)[:1] == (size,)]
    if is_known(columns):
        order: Any = np.array(sorted(range(size), key=np.hstack(columns).tolist().__getitem__))
    else:
        keys = jnp.hstack(columns).T
        # Compare each pair at its first difference: `lexsort` compiles an operand for each key.
        differs = keys[:, :, None] != keys[:, None]
        ahead = jnp.take_along_axis(keys[:, :, None] > keys[:, None], differs.argmax(0)[None], 0)
        order = jnp.argsort(ahead[0].sum(1), stable=True)
    return order


@precision.call()
def _transition(model: HMM, inputs: Any) -> Float[np.ndarray, "source target"]:
    check_model(model)
    if inputs is not None:
        inputs = one_step(inputs, (model.names or Names()).inputs, "inputs")
    precision.settle(is_on_host(model, inputs))
    return to_probs(dynamics(model).at_inputs(inputs).log_transition)
