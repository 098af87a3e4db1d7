"""Questions about the states behind one sequence, or behind each of a list of them."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from seqjax.batching.padding import split_key
from seqjax.chain import Chain, packing, sample
from seqjax.checks import check_key
from seqjax.hmm.corpus import Corpus
from seqjax.hmm.model import HMM
from seqjax.hmm.unfolding import fold_probs, fold_states


def log_likelihood(
    model: HMM, sequences: Any, *, inputs: Any = None
) -> float | Float[np.ndarray, " sequences"]:
    """Return log p(observations), for one sequence or for each. Their `.sum()` is the total.

    >>> model = HMM.from_probs([1.0], [[1.0]], [[0.5, 0.5, 0.0]])
    >>> np.exp(log_likelihood(model, [[0, 1], [2], []])).round(4).tolist()
    [0.25, 0.0, 1.0]
    """
    corpus = Corpus.read(model, sequences, inputs=inputs)
    totals = likelihoods(model, corpus)
    return totals[0] if corpus.single else totals


def smooth(model: HMM, sequences: Any, *, inputs: Any = None) -> Any:
    """Return P(state at t | the whole sequence), `[T, K]`; zeros if the sequence is impossible.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.5, 0.5]])
    >>> smooth(model, [0, 1]).round(4).tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    return Corpus.read(model, sequences, inputs=inputs).by_position(_posteriors, model)


def decode(
    model: HMM,
    sequences: Any,
    *,
    method: Literal["viterbi", "posterior"] = "viterbi",
    inputs: Any = None,
) -> Any:
    """Return a state for each step, `[T]`; all -1 if the sequence is impossible.

    "viterbi" gives the most probable path. "posterior" gives the most probable state at each step,
    which is right more often but may use a forbidden transition.

    >>> model = HMM.from_probs([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.1, 0.9], [0.8, 0.2]])
    >>> decode(model, [0, 0, 1]).tolist()
    [1, 1, 0]
    """
    queries = {"viterbi": _best_states, "posterior": _likeliest_states}
    if method not in queries:
        raise ValueError(f"method is {method!r}; pass 'viterbi' or 'posterior'")
    return Corpus.read(model, sequences, inputs=inputs).by_position(queries[method], model)


def sample_states(
    key: PRNGKeyArray,
    model: HMM,
    sequences: Any,
    *,
    num_samples: int | None = None,
    inputs: Any = None,
) -> Any:
    """Draw a path from P(states | the whole sequence): `[T]`, or `[num_samples, T]`.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.5, 0.5]])
    >>> sample_states(jax.random.key(0), model, [0, 1], num_samples=2).tolist()
    [[1, 1], [1, 1]]
    """
    corpus = Corpus.read(model, sequences, inputs=inputs)
    keys = split_key(check_key(key), (1 if num_samples is None else num_samples,))
    draws = corpus.by_position(_drawn_states, model, keys)
    return jax.tree.map(lambda rows: rows[:, 0] if num_samples is None else rows.T, draws)


def likelihoods(model: HMM, corpus: Corpus) -> Float[np.ndarray, " sequences"]:
    """Return the log-likelihood of each sequence."""
    return corpus.by_sequence(_terms, model)


def _terms(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    chain = packing.join(lanes) if gaps else lanes
    found = packing.weighted_partition(chain, jnp.ones(lanes.unary.shape[:-1]))
    return found.terms, found.value > -jnp.inf


def _posteriors(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    posteriors, legal = packing.posteriors(lanes, gaps)
    return fold_probs(posteriors, size), legal


def _best_states(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    states, legal = packing.best_labels(lanes, gaps)
    return fold_states(states, size), legal


def _likeliest_states(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    posteriors, legal = _posteriors(lanes, size, gaps)
    return jnp.where(legal[:, None], posteriors.argmax(-1), -1), legal


def _drawn_states(lanes: Chain, size: int, gaps: bool, keys: PRNGKeyArray) -> tuple[Array, Array]:
    draws = jax.vmap(sample, (0, None), -1)(keys, packing.join(lanes))
    return fold_states(draws, size), (draws[:, 0] >= 0).all(-1)
