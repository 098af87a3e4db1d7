"""Single weights that fire at a position, beside the features that have a whole row of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from seqjax import pytrees
from seqjax.batching import shapes
from seqjax.batching.lanes import Lanes
from seqjax.crf.features import Sparse


class Entries(NamedTuple):
    """In order of position: `values × state.ravel()[cells]` adds to each label's score."""

    counts: Int[np.ndarray, " positions"]
    labels: Int[np.ndarray, " entries"]
    cells: Int[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"] | None

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Lay several end to end."""
        values = [
            np.ones(len(x.cells), np.float32) if x.values is None else x.values for x in parts
        ]
        weighted = any(part.values is not None for part in parts)
        fields = map(np.concatenate, zip(*(part[:3] for part in parts), strict=True))
        return cls._make([*fields, np.concatenate(values) if weighted else None])

    def split(self, lengths: Int[np.ndarray, " sequences"]) -> list[Self]:
        """Return those of each sequence."""
        rows = np.append(0, np.cumsum(lengths))
        ends = np.append(0, np.cumsum(self.counts))[rows]
        return [
            type(self)._make([self.counts[a:b], *(x if x is None else x[c:d] for x in self[1:])])
            for a, b, c, d in zip(rows, rows[1:], ends, ends[1:], strict=False)
        ]

    def spare_room(self, lengths: Int[np.ndarray, " sequences"]) -> Int[np.ndarray, " sequences"]:
        """Return room for any sequence whose entries would make every lane's list far longer."""
        totals = np.diff(np.append(0, np.cumsum(self.counts))[np.append(0, np.cumsum(lengths))])
        needed = (totals / max(2 * self.counts.mean(), 1)).astype(int)
        return np.where(needed > lengths.max(), needed - lengths, 0)


@pytrees.register
@dataclass(frozen=True)
class Scattered:
    """A block of features in lanes: `sparse`, and a list of entries for each lane."""

    sparse: Sparse
    places: Any  # [..., entries], each position × K + label; -1 is none
    cells: Any
    values: Any
    num_labels: int = field(metadata={"static": True})


def lay_entries(sparse: Sparse, entries: Entries, lanes: Lanes, num_labels: int) -> Scattered:
    """Put each position's entries in the list of its lane."""
    counts, firsts = lanes.lay(entries.counts, 0), np.cumsum(entries.counts) - entries.counts
    sizes = counts.sum(1)
    shape = len(sizes), shapes.bucket(int(sizes.max()), 4 * len(sizes))
    places, cells = np.full(shape, -1, np.int32), np.zeros(shape, np.int32)
    values = None if entries.values is None else np.zeros(shape, entries.values.dtype)
    for lane, (own, size) in enumerate(zip(counts, sizes.tolist(), strict=True)):
        chosen = ranges(firsts[lanes.rows[lane]], own)
        places[lane, :size] = np.arange(len(own)).repeat(own) * num_labels + entries.labels[chosen]
        cells[lane, :size] = entries.cells[chosen]
        if values is not None and entries.values is not None:
            values[lane, :size] = entries.values[chosen]
    return Scattered(sparse, places, cells, values, num_labels)


def ranges(starts: Int[np.ndarray, " n"], counts: Int[np.ndarray, " n"]) -> np.ndarray:
    """Join `arange(start, start + count)` for each pair.

    >>> ranges(np.array([7, 2]), np.array([2, 1])).tolist()
    [7, 8, 2]
    """
    return (starts - (np.cumsum(counts) - counts)).repeat(counts) + np.arange(counts.sum())
