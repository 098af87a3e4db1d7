"""What the parameters alone say about the states. Each call also works under `jit`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.hmm import long_run, precision
from seqjax.hmm.data.reading import one_step
from seqjax.hmm.data.values import is_dated
from seqjax.hmm.dynamics import Dynamics, dynamics
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.model import HMM, Names, check_model
from seqjax.hmm.parameters.simplex import to_probs
from seqjax.runtime.arrays import as_array, is_known, is_on_host

Sortable = TypeVar("Sortable", HMM, Fit)


def stationary(
    model: HMM, *, inputs: Any = None, initial_inputs: Any = None
) -> Float[np.ndarray, " states"]:
    """Return the share of time spent in each state in the long run.

    If several distributions are stationary, this is the one that the initial distribution leads to.
    A model with `inputs` or `initial_inputs` needs one value of them.

    >>> stationary(HMM.from_probs([1, 0], [[0.7, 0.3], [0.1, 0.9]], [[1], [1]])).round(4).tolist()
    [0.25, 0.75]
    """
    moving = _at(model, inputs, initial_inputs, reads_start=True)
    shares = long_run.shares(moving.moves, to_probs(moving.model.log_initial)) * moving.mean_stays
    return shares / shares.sum()


def dwell_times(
    model: HMM, *, inputs: Any = None, initial_inputs: Any = None
) -> Float[np.ndarray, " states"]:
    """Return the expected length of a stay in each state; inf if it is never left.

    It is in steps, or in the unit of the times. `inputs` is as for `stationary`.

    >>> dwell_times(HMM.from_probs([1, 0], [[0.75, 0.25], [0, 1]], [[1], [1]])).round(4).tolist()
    [4.0, inf]
    """
    moving = _at(model, inputs, initial_inputs)
    leaving = moving.moves.sum(1, where=~np.eye(model.num_states, dtype=bool))
    with np.errstate(divide="ignore"):
        return moving.mean_stays / leaving


@precision.widest
def transition_over(
    model: HMM, interval: Any, *, inputs: Any = None, initial_inputs: Any = None
) -> Float[Any, "*interval source target"]:
    """Return P(state, an interval later | state now), for one interval or an array of them.

    An interval is a number of steps or, in continuous time, any length of time. `inputs` is as for
    `stationary`.

    >>> model = HMM.from_intensities([1, 0], [[-0.5, 0.5], [0, 0]], np.eye(2))
    >>> transition_over(model, 2).round(4).tolist()
    [[0.3679, 0.6321], [0.0, 1.0]]
    """
    spans = one_step(interval, None, "interval")[0]
    if is_known(spans) and not np.all((spans >= 0) & (spans < np.inf)):
        raise ValueError(f"interval is {interval!r}; pass a finite one, 0 or more")
    moving = _at(model, inputs, initial_inputs)
    if is_dated(interval) and not moving.is_timed:
        raise ValueError(
            f"interval is {interval!r}, but this model moves in steps; pass their number"
        )
    return moving.over(spans)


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
def _at(model: HMM, inputs: Any, initial_inputs: Any, *, reads_start: bool = False) -> Dynamics:
    """Return the dynamics while the covariates keep one value."""
    check_model(model)
    names = model.names or Names()
    if inputs is not None:
        inputs = one_step(inputs, names.inputs, "inputs")
    if initial_inputs is not None:
        initial_inputs = one_step(initial_inputs, names.initial_inputs, "initial_inputs")
    precision.settle(is_on_host(model, inputs, initial_inputs))
    if reads_start or initial_inputs is not None:
        model = dynamics(model).at_initial_inputs(initial_inputs)
    return dynamics(precision.for_the_caller(dynamics(model).at_inputs(inputs)))
