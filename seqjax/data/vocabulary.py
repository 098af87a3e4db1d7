"""Strings and their ids."""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from seqjax.storage.pickles import pickled_as


@pickled_as("data.Vocabulary")
class Vocabulary:
    """Distinct strings, each identified by its place in `names`.

    >>> Vocabulary(["a", "b"]).lookup(["b", "z"]).tolist()
    [1, -1]
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)

    def __len__(self) -> int:
        return len(self.names)

    def __getstate__(self) -> dict[str, tuple[str, ...]]:
        return {"names": self.names}

    def lookup(self, names: Sequence[str]) -> Int[np.ndarray, " names"]:
        """Return each string's id, or -1 if it has none."""
        return np.fromiter(map(self._ids.get, names, itertools.repeat(-1)), np.int32, len(names))

    def take(self, ids: Int[np.ndarray, " kept"]) -> "Vocabulary":
        """Return the vocabulary of just these ids, renumbered in the order given."""
        return Vocabulary(map(self.names.__getitem__, ids.tolist()))

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))


def to_bytes(value: Any) -> UInt8[np.ndarray, " bytes"]:
    """Return a value's JSON as an array of bytes. JSON holds any string, and parses quickly."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)


def from_bytes(array: UInt8[np.ndarray, " bytes"]) -> Any:
    """Undo `to_bytes`."""
    return json.loads(np.asarray(array).tobytes().decode("utf-8", "surrogatepass"))
