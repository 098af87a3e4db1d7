"""Weights for only the pairs of a feature and a label that occur.

A trainer sees one table of K columns. Each frequent feature has a row of it, whose unseen pairs
are held at 0. The pairs of all other features fill the rows below, and fire as `Entries`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int

from seqjax.batching import pooling
from seqjax.crf.entries import Entries, ranges
from seqjax.tagger import tables
from seqjax.tagger.corpus import Batch
from seqjax.tagger.encoded import Encoded, Spill
from seqjax.tagger.vocabulary import translate

_TOKENS = 16_384  # how many tokens' features are listed at a time, to limit memory
_SMALL = 2**17  # in a table of up to this many weights, every feature gets a row
# A feature gets a row once it would make this many entries per label: a row is then smaller and
# faster.
_ENTRIES_FOR_A_ROW = 4

Keys = Int[np.ndarray, " pairs"]
"""Each pair's feature × K + label, in rising order."""


def count_pairs(
    batches: Iterable[Batch], num_labels: int, least: float, *, known: Keys
) -> tuple[Keys, np.ndarray]:
    """Count the pairs in every process's corpus. Keep the `known`, and those seen `least` times.

    A token whose label is uncertain counts for every label that it allows.
    """
    found: Any = known, np.zeros(len(known))
    for encoded, targets in batches:
        parts = [found]
        for rows, (tokens, ids, _) in _in_parts(encoded):
            labels = targets[rows][tokens]
            if labels.ndim > 1:
                owners, labels = np.nonzero(labels)
                ids = ids[owners]
            parts.append(np.unique(ids.astype(int) * num_labels + labels, return_counts=True))
        found = _merged(parts)
    if pooling.num_parts() > 1:
        found = _merged(pooling.each([part.tolist() for part in found]))
    kept = (found[1] >= least) | np.isin(found[0], known)
    return found[0][kept], found[1][kept]


@dataclass(frozen=True)
class PairLayout:
    """Where each pair's weight lies in the trainer's table."""

    keys: Keys
    cells: Int[np.ndarray, " pairs"]  # in the flattened table
    rows: Int[np.ndarray, " features"]  # -1 for a feature with no row of its own
    bounds: Int[np.ndarray, " features+1"]  # where each feature's pairs start and stop in `keys`
    shape: tuple[int, int]

    @classmethod
    def of(cls, keys: Keys, counts: np.ndarray, num_features: int, num_labels: int) -> Self:
        """Give a row to each feature that would make many entries."""
        features, labels = np.divmod(keys, num_labels)
        bounds = np.searchsorted(features, np.arange(num_features + 1))
        entries = np.bincount(features, counts, num_features) * np.diff(bounds)
        whole = (entries >= _ENTRIES_FOR_A_ROW * num_labels) | (num_features * num_labels <= _SMALL)
        rows = np.where(whole, whole.cumsum() - 1, -1).astype(np.int32)
        single, first = ~whole[features], int(whole.sum()) * num_labels
        cells = np.where(single, first + single.cumsum() - 1, rows[features] * num_labels + labels)
        height = -(-(first + int(single.sum())) // num_labels)
        return cls(keys, cells.astype(np.int32), rows, bounds, (height, num_labels))

    @property
    def unused(self) -> Bool[np.ndarray, "rows labels"]:
        """The cells that stand for no pair."""
        marks = np.ones(self.shape, bool)
        marks.flat[self.cells] = False
        return marks

    def to_trainer(self, table: tables.Table) -> np.ndarray:
        """Move `[features, labels]` weights to the trainer's table. Only pairs may be non-zero."""
        (keys, values), moved = tables.to_cells(table), np.zeros(self.shape, table.dtype)
        moved.flat[self.cells[np.searchsorted(self.keys, keys)]] = values
        return moved

    def from_trainer(self, table: Any) -> tables.Table:
        """Undo `to_trainer`."""
        values = np.asarray(table).ravel()[self.cells]
        return tables.from_cells(self.keys, values, (len(self.rows), self.shape[1]))

    def split(self, encoded: Encoded) -> tuple[Encoded, Entries | None]:
        """Return the features that have rows, renumbered by row, and `Entries` for the others."""
        ids = translate(encoded.ids, self.rows)
        others = encoded._replace(ids=np.where(ids < 0, encoded.ids, -1))
        parts = [self._entries(part, len(ids[rows])) for rows, part in _in_parts(others)]
        needed = encoded.spill is not None or (self.rows < 0).any()
        return encoded._replace(ids=ids, spill=None), Entries.joined(parts) if needed else None

    def _entries(self, features: Spill, num_tokens: int) -> Entries:
        tokens, ids, values = features
        sizes = self.bounds[ids + 1] - self.bounds[ids]
        pairs = ranges(self.bounds[ids], sizes)
        labels = (self.keys[pairs] % self.shape[1]).astype(np.min_scalar_type(self.shape[1]))
        counts = np.bincount(tokens, sizes, num_tokens).astype(int)
        return Entries(counts, labels, self.cells[pairs], _repeated(values, sizes))


def split_spill(encoded: Encoded, num_labels: int) -> tuple[Encoded, Entries | None]:
    """Do as `PairLayout.split` for a full table, where only the spill becomes entries."""
    if encoded.spill is None:
        return encoded, None
    tokens, ids, values = encoded.spill
    labels = np.tile(np.arange(num_labels, dtype=np.int32), len(ids))
    counts = np.bincount(tokens, minlength=len(encoded.ids)) * num_labels
    cells = ids.repeat(num_labels) * num_labels + labels
    return encoded._replace(spill=None), Entries(
        counts, labels, cells, _repeated(values, num_labels)
    )


def _repeated(values: np.ndarray, counts: Any) -> np.ndarray | None:
    return None if (values == 1).all() else values.repeat(counts)


def _in_parts(encoded: Encoded) -> Iterator[tuple[slice, Spill]]:
    for first in range(0, max(len(encoded.ids), 1), _TOKENS):
        yield (rows := np.s_[first : first + _TOKENS]), encoded.listed(rows)


def _merged(parts: Iterable[Any]) -> tuple[Keys, np.ndarray]:
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    keys, places = np.unique(keys.astype(int), return_inverse=True)
    return keys, np.bincount(places, counts, len(keys))
