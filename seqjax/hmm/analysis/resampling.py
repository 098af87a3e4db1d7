"""The parametric bootstrap: data are drawn, and fitted again, many sets at a time under `vmap`."""

import warnings
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax import chain
from seqjax.batching import padding, shapes
from seqjax.checks import check_key, require_counts
from seqjax.hmm.data.batching import pack_batch, to_feed
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import read
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.baum_welch import algorithm
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.model import HMM, step_work, with_dtype
from seqjax.hmm.prior import Prior
from seqjax.hmm.unfolding import fold_states, unfolded
from seqjax.optimize.loop import Loop, require_one_process
from seqjax.pytrees import stack
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager

_AT_ONCE, _SCORES = 50, 2**22  # data sets, and their steps × states


@eager("hmm.sample and hmm.em_step")
def bootstrap(
    key: PRNGKeyArray,
    model: HMM,
    sequences: Any,
    num_samples: int = 200,
    *,
    inputs: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    max_iter: int = 100,
    tol: float = 1e-4,
) -> HMM:
    """Fit the model again to data drawn from it, and return the fits stacked along a first axis.

    The draws keep the sequences' lengths, gaps, inputs and covariates. Each fit starts from the
    model, so the states keep their order. The options are the fit's, as for `baum_welch`.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0]))
    >>> rates = bootstrap(jax.random.key(0), model, [4] * 100).emission.rates
    >>> rates.shape, round(float(rates.std()), 1)
    ((200, 1), 0.2)
    """
    require_one_process("bootstrap", "call it in a program of one process")
    require_counts(1, num_samples=num_samples)
    dataset, loop = (
        read(model, sequences, inputs=inputs),
        Loop(max_iter, tol, progress=False, maximize=True),
    )
    dataset.require_data()
    model.emission._require_drawable()
    restrictions = Restrictions.of(model, frozen, shared, initial)
    model, feed = restrictions.start(model), to_feed(model, dataset)
    fixed = feed, prior_for(model, prior), restrictions.whitened(model, feed), loop
    size = dataset.lengths.sum() * dynamics(model).num_chain_states
    rounds = -(-num_samples // int(np.clip(_SCORES // size, 1, _AT_ONCE)))
    count, results = -(-num_samples // rounds), []
    for own in padding.split_key(check_key(key), (rounds,)):
        drawn = dataset.observations._replace(values=_drawn(own, model, dataset, count))
        laid = pack_batch(model, dataset._replace(observations=drawn)).steps.observations
        results += loop.run(algorithm([model] * count, *fixed, each_own=np.moveaxis(laid, -1, 0)))[
            0
        ]
    if tol and (short := sum(x.stop_reason != "converged" for x in results[:num_samples])):
        warnings.warn(
            f"{short} of the {num_samples} fits did not converge; raise max_iter, or give a prior",
            stacklevel=3,
        )
    return stack([result.params for result in results[:num_samples]])


def _drawn(
    key: PRNGKeyArray, model: HMM, dataset: Dataset, count: int
) -> Float[np.ndarray, "rows *step count"]:
    """Draw each sequence so many times. Those of about one length share a call."""
    values, lengths = dataset.observations.values, dataset.lengths
    drawn, firsts = np.empty((*values.shape, count), values.dtype), np.cumsum(lengths) - lengths
    widths = np.array([shapes.round_down(2 * max(length, 16) - 1) for length in lengths.tolist()])
    for width in np.unique(widths[lengths > 0]):
        group = np.flatnonzero((widths == width) & (lengths > 0))
        live = np.arange(width)[None] < lengths[group, None]
        rows = firsts[group, None] + np.arange(width)[None] * live
        keys = padding.split_key(jax.random.fold_in(key, width), (len(group), count))
        inputs = None if dataset.inputs is None else dataset.inputs[rows]
        arguments = keys, with_dtype(model, values.dtype), values[rows], inputs
        found = _draw(*arguments, work=rows.size * count * step_work(model))
        drawn[rows[live]] = np.moveaxis(np.asarray(found), 1, -1)[live]
    return np.where(np.isnan(values)[..., None], np.nan, drawn)


@program(in_fit=True)
def _draw(keys: PRNGKeyArray, model: HMM, like: Array, inputs: Array | None) -> Array:
    def one(key: PRNGKeyArray, rows: Array, inputs: Array | None) -> Array:
        (walk, emit), moving = jax.random.split(key), dynamics(model)
        unseen = jnp.zeros((len(rows), model.num_states), rows.dtype)
        path = chain.sample(walk, unfolded(moving.scores(unseen, moving.transitions(inputs), None)))
        return model.emission._redrawn(emit, fold_states(path, model.num_states), rows)

    return jax.vmap(jax.vmap(one, (0, None, None)))(keys, like, inputs)
