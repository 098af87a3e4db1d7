"""Queries on the states behind one sequence, or behind each of a list of them."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from seqjax.batching import padding, shapes
from seqjax.batching.padding import split_key
from seqjax.chain import Chain, packing, sample
from seqjax.checks import check_key
from seqjax.hmm import precision
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import read
from seqjax.hmm.data.padded import check_steps
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import missing
from seqjax.hmm.model import HMM, emission_work, named, step_work
from seqjax.hmm.queries.running import by_position, by_sequence
from seqjax.hmm.scores import Steps, leading_shape, step_scores, whole_step_scores
from seqjax.hmm.unfolding import fold_probs, fold_states, unfolded
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_on_host
from seqjax.runtime.eager import eager


@eager("hmm.to_chain")
@precision.call()
def log_likelihood(
    model: HMM, sequences: Any, *, inputs: Any = None, initial_inputs: Any = None, times: Any = None
) -> float | Float[np.ndarray, " sequences"]:
    """Return log p(observations), for one sequence or for each. Their `.sum()` is the total.

    >>> model = HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5, 0.0]])
    >>> np.exp(log_likelihood(model, [[0, 1], [2], []])).round(4).tolist()
    [0.25, 0.0, 1.0]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    return dataset.by_sequence(likelihoods(model, dataset))


@eager("hmm.to_chain")
@precision.call()
def smooth(
    model: HMM, sequences: Any, *, inputs: Any = None, initial_inputs: Any = None, times: Any = None
) -> Any:
    """Return P(state at t | the whole sequence), `[T, K]`; zeros if the sequence is impossible.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.5, 0.5]])
    >>> smooth(model, [0, 1]).round(4).tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    return dataset.by_row(by_position(posteriors, model, dataset))


@eager("hmm.to_chain")
@precision.call()
def decode(
    model: HMM,
    sequences: Any,
    *,
    method: Literal["viterbi", "posterior"] = "viterbi",
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Any:
    """Return a state for each step, `[T]`; all -1 if the sequence is impossible.

    "viterbi" gives the most probable path. "posterior" gives the most probable state at each step,
    which is right more often but may use a forbidden transition.

    >>> model = HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.9], [0.8, 0.2]])
    >>> decode(model, [0, 0, 1]).tolist()
    [1, 1, 0]
    """
    queries = {"viterbi": best_states, "posterior": _likeliest_states}
    if method not in queries:
        raise ValueError(f"method is {method!r}; pass 'viterbi' or 'posterior'")
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    return dataset.by_row(by_position(queries[method], model, dataset))


@eager("hmm.to_chain")
@precision.call()
def sample_states(
    key: PRNGKeyArray,
    model: HMM,
    sequences: Any,
    *,
    num_samples: int | None = None,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Any:
    """Draw a path from P(states | the whole sequence): `[T]`, or `[num_samples, T]`.

    A panel gets a column for each draw.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.5, 0.5]])
    >>> sample_states(jax.random.key(0), model, [0, 1], num_samples=2).tolist()
    [[1, 1], [1, 1]]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    draws = drawn_states(key, model, dataset, 1 if num_samples is None else num_samples)
    found = dataset.by_row(draws[:, 0] if num_samples is None else draws)
    return found if dataset.source.panel else jax.tree.map(np.transpose, found)


def drawn_states(
    key: PRNGKeyArray, model: HMM, dataset: Dataset, count: int
) -> Int[np.ndarray, "rows count"]:
    """Return `count` paths drawn from the posterior."""
    keys = split_key(check_key(key), (count,))
    if count and is_on_host(keys):
        cost = max(int(dataset.lengths.sum()), 1) * step_work(model)
        keys = padding.pad_to(keys, 0, shapes.bucket(count, cost))
    return by_position(_drawn_states, model, dataset, keys)[:, :count]


def likelihoods(model: HMM, dataset: Dataset) -> Float[np.ndarray, " sequences"]:
    """Return the log-likelihood of each sequence."""
    return by_sequence(_terms, model, dataset)


def _terms(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    chain = packing.join(lanes) if gaps else lanes
    found = packing.weighted_partition(chain, jnp.ones(lanes.unary.shape[:-1]))
    return found.terms, found.value > -jnp.inf


def posteriors(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    """The query for each state's probability."""
    probs, legal = packing.posteriors(lanes, gaps)
    return fold_probs(probs, size), legal


def best_states(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    """The query for the most probable path."""
    states, legal = packing.best_labels(lanes, gaps)
    return fold_states(states, size), legal


def _likeliest_states(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    probs, legal = posteriors(lanes, size, gaps)
    return jnp.where(legal[:, None], probs.argmax(-1), -1), legal


def _drawn_states(lanes: Chain, size: int, gaps: bool, keys: PRNGKeyArray) -> tuple[Array, Array]:
    draws = jax.vmap(sample, (0, None), -1)(keys, packing.join(lanes))
    return fold_states(draws, size), (draws[:, 0] >= 0).all(-1)


def to_chain(
    model: HMM,
    observations: Any,
    mask: Bool[ArrayLike, "*batch time"] | None = None,
    *,
    inputs: Float[ArrayLike, "*batch time inputs"] | None = None,
    initial_inputs: Float[ArrayLike, "*batch covariates"] | None = None,
    times: Float[ArrayLike, "*batch time"] | None = None,
) -> Chain:
    """Return the chain whose log Z is the log-likelihood of observations, `[..., T, *step]`.

    A masked step is skipped. A NaN is missing instead: time passes, but nothing is seen. With
    explicit durations the chain has L×K labels, and label s is state `s % K`.

    >>> import seqjax as sj
    >>> model = HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.9], [0.8, 0.2]])
    >>> round(float(np.exp(sj.log_partition(to_chain(model, [0, 0, 1])))), 5)
    0.09237
    """
    with precision.call():
        given = {"inputs": inputs, "initial_inputs": initial_inputs, "times": times}
        found = _chain(*check_steps(model, observations, mask, **given))
    return found if not isinstance(found.unary, np.ndarray) else jax.device_put(found)


def _chain(model: HMM, steps: Steps) -> Chain:
    """Return the chain. Host data give NumPy arrays, to be cast to the user's precision."""
    shape, model = leading_shape(model, steps), named(model, None)
    if not is_on_host(model, steps):
        values = steps.observations
        divided = sharding.batch_axes(values, values.ndim - len(shape) + 1, len(shape) - 1)
        unary, edges = sharding.automatic(step_scores, model, steps, batch=divided)
        return unfolded(dynamics(model).scores(unary, edges, steps.mask))
    # No step's scores depend on another's, so flatten the batch and time into one axis of rows.
    rows = jax.tree.map(lambda x: np.reshape(x, (math.prod(shape), *x.shape[len(shape) :])), steps)
    run = whole_step_scores if missing.has_whole_steps(rows.observations) else step_scores
    found = padding.map_rows(run, model, rows, cost=emission_work(model))
    unary, edges = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), found)
    return jax.device_get(unfolded(dynamics(model).scores(unary, edges, steps.mask)))
