"""The probabilities of whole taggings and of spans."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from seqjax.chain import Chain, log_partition, marginals, pair_marginals, top_k, viterbi
from seqjax.checks import require_counts
from seqjax.crf.inference import CheckedInputs
from seqjax.data import schemes


class Tagging(NamedTuple):
    """A label for each token of a sentence, and the probability of them all."""

    labels: list[str]
    probability: float


class Span(NamedTuple):
    """The tokens `start` to `stop - 1`, their type, and the probability of exactly that span."""

    start: int
    stop: int
    type: str
    probability: float


def best_taggings(inputs: CheckedInputs, names: Sequence[str], k: int) -> list[list[Tagging]]:
    """Return each sentence's `k` best taggings, or as many as are legal."""
    require_counts(1, k=k)
    lengths = inputs.features.lengths
    found = [[Tagging([], 1.0)] for _ in lengths]
    for number, (paths, probabilities) in inputs.each(_ranking(int(k))):
        pairs = zip(paths[:, : lengths[number]].tolist(), probabilities.tolist(), strict=True)
        found[number] = [Tagging([names[y] for y in path], p) for path, p in pairs if path[0] >= 0]
    return found


def best_spans(inputs: CheckedInputs, names: Sequence[str]) -> list[list[Span] | None]:
    """Return the spans of each sentence's best path, or None if it has no legal one."""
    lengths = inputs.features.lengths
    found: list[list[Span] | None] = [[] for _ in lengths]
    parts = [schemes.split_label(name) for name in names]
    types = np.array([None if prefix == "O" else kind for prefix, kind in parts])
    joins = np.array([[len(schemes.spans([a, b])) == 1 for b in names] for a in names])
    joins &= (types[:, None] == types) & np.array([prefix != "O" for prefix, _ in parts])
    for number, (path, nodes, pairs) in inputs.each(_posterior):
        length = lengths[number]
        spans = schemes.spans([names[y] for y in path[:length]])
        probabilities = _of_spans(spans, types, joins, nodes[:length], pairs[: length - 1])
        each = zip(spans, probabilities, strict=True)
        found[number] = None if path[0] < 0 else [Span(*span, p) for span, p in each]
    return found


@functools.cache
def _ranking(k: int) -> Callable[[Chain], Any]:
    def query(chain: Chain) -> Any:
        # Lowering each position's best score to 0 keeps the digits of score - log Z.
        chain = chain._replace(unary=chain.unary - chain.unary.max(-1, keepdims=True))
        paths, scores = top_k(chain, k) if k > 1 else (x[:, None] for x in viterbi(chain))
        return paths, jnp.exp(jnp.minimum(scores - log_partition(chain)[:, None], 0))

    return query


def _posterior(chain: Chain) -> Any:
    return viterbi(chain).labels, marginals(chain), pair_marginals(chain)


def _of_spans(
    spans: list[schemes.Span],
    types: np.ndarray,
    joins: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
) -> Iterator[float]:
    """Sum over the paths that break before a span and after it, but nowhere inside it.

    The posterior is a Markov chain, with P(yₜ₊₁ | yₜ) = pair marginal / marginal.
    """
    opening = np.vstack([nodes[:1], (pairs * ~joins).sum(1)])
    onward = pairs / np.maximum(pairs.sum(2, keepdims=True), 1e-30)
    closing = np.vstack([(onward * ~joins).sum(2), np.ones_like(nodes[:1])])
    for start, stop, kind in spans:
        mass = opening[start] * (types == kind)
        for t in range(start, stop - 1):
            mass = mass @ (onward[t] * joins)
        yield min(float(mass @ closing[stop - 1]), 1.0)
