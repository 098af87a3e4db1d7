"""Labels and their probabilities for a list of sequences of any lengths."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain, packing
from seqjax.crf.corpus import Corpus, lay_out, read_features, read_targets
from seqjax.crf.model import CRF, as_weights, scores
from seqjax.data.ragged import Ragged


def decode(
    model: CRF, sequences: Iterable[Any], *, allowed: Iterable[Any] | None = None
) -> list[Int[np.ndarray, " time"]]:
    """Return each sequence's best path; all -1 if it has no legal one.

    `allowed` restricts the labels, with a `[T, K]` array of booleans for each sequence.

    >>> model = CRF(state=jnp.eye(2), transition=3 * jnp.eye(2))
    >>> [path.tolist() for path in decode(model, [[[0, 2], [1, 0]], [[1, 0]]])]
    [[1, 1], [0]]
    """
    return answer(packing.best_labels, model, sequences, allowed).split()


def marginals(
    model: CRF, sequences: Iterable[Any], *, allowed: Iterable[Any] | None = None
) -> list[Float[np.ndarray, "time labels"]]:
    """Return each sequence's P(yₜ = k | x); `allowed` is as for `decode`.

    >>> marginals(CRF(state=jnp.eye(2)), [[[1, 1]]])[0].tolist()
    [[0.5, 0.5]]
    """
    return answer(packing.posteriors, model, sequences, allowed).split()


def answer(
    query: Callable[[Chain], tuple[Array, Array]],
    model: CRF,
    sequences: Iterable[Any] | Ragged,
    allowed: Iterable[Any] | Ragged | None = None,
) -> Ragged:
    """Run a query on lanes, such as `packing.best_labels`, and return its rows."""
    model = as_weights(model)
    features = read_features(model, sequences)
    targets = None if allowed is None else read_targets(allowed, features, model.num_labels)
    rows = packing.by_position(
        lambda lanes: on_corpus(query, model, lay_out(model, lanes, features.values, targets)),
        features.lengths,
        num_lanes=2**20,
    )
    return Ragged(rows, features.lengths)


@functools.partial(jax.jit, static_argnums=0)
def on_corpus(query: Callable[[Chain], Any], model: CRF, corpus: Corpus) -> Any:
    """Run a query on each lane, held to the corpus's targets if it has any."""

    def on_chunk(chunk: Corpus) -> Any:
        chain = scores(model, chunk.features, chunk.mask)
        if chunk.targets is not None:
            k = model.num_labels
            allowed = chunk.targets if chunk.partial else jax.nn.one_hot(chunk.targets, k) > 0
            chain = chain._replace(unary=jnp.where(allowed, chain.unary, -jnp.inf))
        return query(chain)

    answers = jax.lax.map(on_chunk, corpus.in_chunks(model.num_labels))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), answers)
