"""Feature strings and their ids."""

import collections
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from seqjax.batching import pooling


class Vocabulary:
    """Distinct strings, each identified by its place in `names`.

    >>> Vocabulary(["a", "b"]).lookup(["b", "z"]).tolist()
    [1, -1]
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple:
        return Vocabulary, (self.names,)

    def lookup(self, names: Sequence[str]) -> Int[np.ndarray, " names"]:
        """Return each string's id, or -1 if it has none."""
        return np.fromiter(map(self._ids.get, names, itertools.repeat(-1)), np.int32, len(names))

    def take(self, ids: Int[np.ndarray, " kept"]) -> "Vocabulary":
        """Return the vocabulary of just these ids, renumbered in the order given."""
        return Vocabulary(map(self.names.__getitem__, ids.tolist()))

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))


class Tally:
    """Strings that are numbered and counted as they are met, after some that are known already."""

    def __init__(self, known: Vocabulary) -> None:
        self._ids, self._num_known = _numbering(known.names), len(known)
        self._counts = np.zeros(len(known), np.int64)

    def add(self, names: Sequence[str], places: Int[np.ndarray, "*shape"]) -> np.ndarray:
        """Count the name at each place, where -1 is none, and return its provisional id."""
        ids = translate(places, np.fromiter(map(self._ids.__getitem__, names), np.int32))
        before, self._counts = (
            self._counts,
            np.bincount(ids.ravel() + 1, None, len(self._ids) + 1)[1:],
        )
        self._counts[: len(before)] += before
        return ids

    def settle(self, min_count: int) -> tuple[Vocabulary, Int[np.ndarray, " provisional"]]:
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


def to_bytes(value: Any) -> UInt8[np.ndarray, " bytes"]:
    """Return a value as JSON in an array, which holds any string and parses at C speed."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)


def from_bytes(array: UInt8[np.ndarray, " bytes"]) -> Any:
    """Undo `to_bytes`."""
    return json.loads(np.asarray(array).tobytes().decode("utf-8", "surrogatepass"))
