"""Sequences of any lengths, held end to end in one array."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int


class Ragged(NamedTuple):
    """The rows of all sequences along one axis, and how many belong to each.

    >>> ragged = Ragged.of([np.array([1, 2]), np.array([3])], "labels")
    >>> ragged.values.tolist(), ragged.locate(2)
    ([1, 2, 3], 'position 0 of sequence 1')
    """

    values: Any
    lengths: Int[np.ndarray, " sequences"]

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray], name: str) -> Self:
        """Join arrays whose rows have one shape. An empty sequence may have any."""
        lengths = np.zeros(len(sequences), np.int64)
        filled: list[np.ndarray] = []
        for number, sequence in enumerate(sequences):
            if not sequence.ndim:
                raise ValueError(
                    f"{name}: sequence {number} is a single value; pass a list of them"
                )
            if filled and len(sequence) and sequence.shape[1:] != filled[0].shape[1:]:
                raise ValueError(
                    f"{name}: position 0 of sequence {number} has shape {sequence.shape[1:]}, but "
                    f"earlier ones have shape {filled[0].shape[1:]}; give them all one shape"
                )
            if len(sequence):
                lengths[number] = len(sequence)
                filled.append(sequence)
        return cls(np.concatenate(filled or sequences[:1] or [np.zeros(0)]), lengths)

    def split(self) -> list[np.ndarray]:
        """Return the sequences as views."""
        ends = np.cumsum(self.lengths).tolist()
        return [self.values[a:b] for a, b in zip([0, *ends], ends, strict=False)]

    def locate(self, row: int) -> str:
        """Name the sequence and the position of a row, for an error message."""
        number = int(np.searchsorted(np.cumsum(self.lengths), row, side="right"))
        return f"position {row - self.lengths[:number].sum()} of sequence {number}"

    def require_lengths(self, lengths: Int[np.ndarray, " sequences"], name: str) -> None:
        """Refuse to be the companion of sequences whose lengths differ."""
        if len(lengths) != len(self.lengths):
            raise ValueError(
                f"got {name} for {len(self.lengths)} sequences but there are {len(lengths)}; "
                "give each sequence its own"
            )
        if len(faults := np.flatnonzero(lengths != self.lengths)):
            number = faults[0]
            raise ValueError(
                f"sequence {number} has {lengths[number]} positions but {self.lengths[number]} "
                f"{name}; give one for each position"
            )
