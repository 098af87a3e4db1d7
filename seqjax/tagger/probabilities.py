"""The probabilities of whole taggings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from seqjax.chain import Chain, log_partition, top_k, viterbi
from seqjax.chain.packing import weighted_partition
from seqjax.checks import require_counts
from seqjax.crf.inference import CheckedInputs
from seqjax.storage.pickles import pickled_as


@pickled_as("tagger.Tagging")
class Tagging(NamedTuple):
    """A label for each token of a sentence, and the probability of that whole tagging."""

    labels: list[str]
    probability: float


def best_taggings(inputs: CheckedInputs, names: Sequence[str], k: int) -> list[list[Tagging]]:
    """Return each sentence's `k` best taggings, or as many as are legal."""
    require_counts(1, k=k)
    lengths, names = inputs.features.lengths, [names[label] for label in inputs.owners]
    found = [[Tagging([], 1.0)] for _ in lengths]
    for number, (paths, probabilities) in inputs.each(_Ranking(int(k))):
        pairs = zip(paths[:, : lengths[number]].tolist(), probabilities.tolist(), strict=True)
        found[number] = [Tagging([names[y] for y in path], p) for path, p in pairs if path[0] >= 0]
    return found


def probability_of(inputs: CheckedInputs) -> float:
    """Return the probability that one sentence has the labels that it is allowed."""
    part, whole = (dict(x.each(_log_z)).get(0, 0) for x in (inputs, inputs._replace(allowed=None)))
    return min(math.exp(np.sum(np.subtract(part, whole, dtype=float))), 1.0)


def _log_z(chain: Chain) -> Any:
    return weighted_partition(chain, jnp.ones(chain.unary.shape[:-1])).terms


@dataclass(frozen=True)
class _Ranking:
    k: int

    def __call__(self, chain: Chain) -> Any:
        # Shift each position's best score to 0, so that score - log Z does not lose precision.
        chain = chain._replace(unary=chain.unary - chain.unary.max(-1, keepdims=True))
        paths, scores = top_k(chain, self.k) if self.k > 1 else (x[:, None] for x in viterbi(chain))
        return paths, jnp.exp(jnp.minimum(scores - log_partition(chain)[:, None], 0))
