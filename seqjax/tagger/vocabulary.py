"""Building a vocabulary of features."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from seqjax.batching import pooling
from seqjax.data.vocabulary import Vocabulary


class VocabularyBuilder:
    """Numbers and counts strings as they are met. Those in `known` keep their ids."""

    def __init__(self, known: Vocabulary) -> None:
        self._ids, self._num_known = _numbering(known.names), len(known)
        self._counts = np.zeros(len(known), np.int64)

    def add(self, names: Sequence[str], *places: np.ndarray) -> Int[np.ndarray, " names"]:
        """Count the names that `places` index, skipping -1. Return each name's provisional id."""
        ids = np.fromiter(map(self._ids.__getitem__, names), np.int32)
        self._counts = np.pad(self._counts, (0, len(self._ids) - len(self._counts)))
        for each in places:
            np.add.at(self._counts, ids, np.bincount(each.ravel() + 1, None, len(ids) + 1)[1:])
        return ids

    def finish(self, min_count: int) -> tuple[Vocabulary, Int[np.ndarray, " provisional"]]:
        """Keep the known strings, and those that all processes together met often enough.

        Every process gets the same vocabulary, and the final id of each provisional one, or -1.
        """
        merged, counts, own = pooling.vocabulary(list(self._ids), self._counts)
        kept = (counts >= max(min_count, 1)) | (np.arange(len(counts)) < self._num_known)
        final = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
        return Vocabulary(itertools.compress(merged, kept.tolist())), final[own]


def translate(ids: Int[np.ndarray, "*shape"], new_ids: Int[np.ndarray, " old"]) -> np.ndarray:
    """Give each id its new one; -1 stays."""
    return np.append(new_ids, np.int32(-1))[ids]


def _numbering(known: Sequence[str]) -> dict[str, int]:
    """Return the known ids, in a dict that gives each new string the next one."""
    ids = zip(known, itertools.count())
    return collections.defaultdict(itertools.count(len(known)).__next__, ids)
