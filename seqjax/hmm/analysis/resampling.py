"""The parametric bootstrap: data are drawn, and fitted again, many sets at a time under `vmap`."""

from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import chain
from seqjax.batching import padding, shapes
from seqjax.checks import check_key, require_counts
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data.batching import pack_batch, to_feed
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.baum_welch import algorithm
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.parametric import ParameterFit
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.specification import problem
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, named, step_work, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.scores import Steps, unobserved
from seqjax.hmm.unfolding import fold_states, unfolded
from seqjax.optimize.loop import Loop, require_one_process
from seqjax.pytrees import stack
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager

_AT_ONCE, _SCORES = 50, 2**22  # the most data sets, and steps × states, to fit in one batch


@eager("hmm.sample and hmm.em_step")
@precision.call()
def bootstrap(
    key: PRNGKeyArray,
    model: Fit | HMM,
    sequences: Any,
    num_samples: int = 200,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    max_iter: int = 1000,
    tol: float = 1e-4,
) -> HMM:
    """Fit the model again to data drawn from it, and return the fits stacked along a first axis.

    The draws keep the sequences' lengths, missing values, times and covariates. Each fit starts
    from the model, so the states keep their order. A `Fit` remembers its options, and a sequence
    of weight w is drawn w times. With a bare model, pass the options as for `baum_welch`.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0]))
    >>> rates = bootstrap(jax.random.key(0), model, [4] * 100).emission.rates
    >>> rates.shape, round(float(rates.std()), 1)
    ((200, 1), 0.2)
    """
    require_one_process("bootstrap", "call it in a program of one process")
    require_counts(1, num_samples=num_samples)
    if isinstance(model, ParameterFit):
        raise TypeError("the bootstrap refits by EM, which would ignore build; use standard_errors")
    options: dict[str, Any] = {
        "prior": prior,
        "frozen": frozen,
        "shared": shared,
        "initial": initial,
    }
    asked = problem(
        model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times, **options
    )
    dataset, restrictions = _repeated(asked.source), asked.restrictions
    dataset.require_data()
    names, model = asked.model.names, restrictions.start(named(asked.model, None))
    model.emission._require_drawable()
    feed, loop = to_feed(model, dataset), Loop(max_iter, tol, progress=False, maximize=True)
    fixed = feed, asked.prior, restrictions.whitened(model, feed)
    size = dataset.lengths.sum() * dynamics(model).num_chain_states
    rounds = -(-num_samples // int(np.clip(_SCORES // size, 1, _AT_ONCE)))
    count, results = -(-num_samples // rounds), []
    for own in padding.split_key(check_key(key), (rounds,)):
        drawn = dataset.observations._replace(values=_drawn(own, model, dataset, count))
        laid = pack_batch(model, dataset._replace(observations=drawn)).steps.observations
        stepper = Stepper(model, count, *fixed, each_own=np.moveaxis(laid, -1, 0))
        results += loop.run(algorithm([model] * count, stepper, loop))[0]
    if tol and (short := sum(x.stop_reason != "converged" for x in results[:num_samples])):
        raise ValueError(
            f"{short} of the {num_samples} fits did not converge, so their spread would be too "
            "small; raise max_iter, or give a prior"
        )
    return stack([result.params for result in results[:num_samples]])._replace(names=names)


def _repeated(dataset: Dataset) -> Dataset:
    """Return each sequence as often as its weight says."""
    is_exact = dataset.drivers.entries is not None
    if dataset.labels is not None or is_exact or (dataset.weights % 1).any():
        raise ValueError(
            "the bootstrap cannot draw labels, exact times of entry, or a fraction of a sequence; "
            "use standard_errors"
        )
    if (dataset.weights == 1).all():
        return dataset
    owners = np.repeat(np.arange(len(dataset.lengths)), dataset.weights.astype(int))
    each = Ragged(np.arange(dataset.lengths.sum()), dataset.lengths).split()
    rows = np.concatenate([np.zeros(0, int), *(each[n] for n in owners)])
    return dataset.of_rows(rows, dataset.lengths[owners], np.ones(len(owners)))


def _drawn(
    key: PRNGKeyArray, model: HMM, dataset: Dataset, count: int
) -> Float[np.ndarray, "rows *step count"]:
    """Draw each sequence `count` times. Sequences of similar length share a call."""
    values, lengths = dataset.observations.values, dataset.lengths
    drawn, firsts = np.empty((*values.shape, count), values.dtype), np.cumsum(lengths) - lengths
    widths = np.array([shapes.round_down(2 * max(length, 16) - 1) for length in lengths.tolist()])
    for width in np.unique(widths[lengths > 0]):
        group = np.flatnonzero((widths == width) & (lengths > 0))
        live = np.arange(width)[None] < lengths[group, None]
        rows = firsts[group, None] + np.arange(width)[None] * live
        keys = padding.split_key(jax.random.fold_in(key, width), (len(group), count))
        steps = Steps(values[rows], None, dataset.drivers.at(rows).where(live, np))
        arguments = keys, with_dtype(model, values.dtype), steps
        found = _draw(*arguments, work=rows.size * count * step_work(model))
        drawn[rows[live]] = np.moveaxis(np.asarray(found), 1, -1)[live]
    return np.where(np.isnan(values)[..., None], np.nan, drawn)


@program(in_fit=True)
def _draw(keys: PRNGKeyArray, model: HMM, like: Steps) -> Array:
    def one(key: PRNGKeyArray, steps: Steps) -> Array:
        walk, emit = jax.random.split(key)
        path = chain.sample(walk, unfolded(unobserved(model, steps)))
        states = fold_states(path, model.num_states)
        return model.emission._redrawn(emit, states, steps.observations)

    return jax.vmap(jax.vmap(one, (0, None)))(keys, like)
