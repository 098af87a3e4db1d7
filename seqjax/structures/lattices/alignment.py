"""Pairwise alignment with affine gaps (Gotoh 1982).

A path leads through nodes (i, j), where i items of the first sequence and j of the second are used.
A match crosses two anti-diagonals, so it passes through a state of its own on the one between.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array, is_known
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import stacked
from seqjax.storage.pickles import pickled_as
from seqjax.structures.lattices import grids
from seqjax.structures.lattices.grids import Corner, Pairing
from seqjax.structures.lattices.lattice import Cells, Lattice
from seqjax.structures.lattices.moves import Move, Moves

# The kinds of state. A gap in one sequence keeps its slot, and a gap in the other advances it. A
# match passes through CROSSING. A local alignment waits in BEFORE and AFTER outside its span.
MATCH, KEEPING, ADVANCING, CROSSING, BEFORE, AFTER = range(6)
OPEN, EXTEND = range(2)

_GLOBAL = (
    Move(CROSSING, MATCH),
    *(
        Move(source, gap, shift, EXTEND if source == gap else OPEN)
        for gap, shift in ((KEEPING, 0), (ADVANCING, 1))
        for source in (MATCH, KEEPING, ADVANCING)
    ),
    *(Move(source, CROSSING, 1) for source in (MATCH, KEEPING, ADVANCING)),
)
_LOCAL = Move(BEFORE, MATCH), *_GLOBAL, Move(BEFORE, BEFORE), Move(AFTER, AFTER), Move(MATCH, AFTER)


@pickled_as("structures.AlignmentPath")
@exportable
class AlignmentPath(NamedTuple):
    """One alignment.

    Attributes:
        matches: For each item of the first sequence, its match in the second, or -1.
        consumed: For each item of the first, how many of the second are used up to and including
            its column of the alignment; -1 outside a local alignment.
        score: The sum of its scores.
    """

    matches: Int[Array, "*batch n"]
    consumed: Int[Array, "*batch n"]
    score: Float[Array, "*batch"]


@pickled_as("structures.Alignment")
@dataclass(frozen=True, eq=False)
class Alignment(Pairing):
    """The alignments of two sequences, once each. Its `marginals` are P(i matches j).

    Attributes:
        scores: `[..., n, m]`, the score of each match.
        gap_open: A gap of length L scores `gap_open + (L - 1) * gap_extend`, so both are negative.
        gap_extend: See `gap_open`.
        mode: "global"; or "local", where an alignment runs from a match to a match, or is empty.
        lengths: For padded scores, a pair: the first sequences' lengths, and the second ones'.

    >>> import seqjax as sj
    >>> same = np.equal.outer(list("GATC"), list("GTC"))
    >>> best = sj.viterbi(Alignment(np.where(same, 2.0, -1.0), -2.0, -1.0))
    >>> best.matches.tolist(), float(best.score)
    ([0, -1, 1, 2], 4.0)
    """

    gap_open: Any
    gap_extend: Any
    mode: Literal["global", "local"] = field(default="global", metadata={"static": True})

    def from_path(self, path: Path) -> AlignmentPath:
        side, rows, columns = self._layout
        kind, i, j = grids.visited(path.labels, side, rows, columns)
        used = jnp.where((kind == MATCH) | (kind == _down(side)), i - 1, -1)
        matches = grids.by_item(jnp.where(kind == MATCH, j - 1, -1), used, rows)
        return AlignmentPath(matches, grids.by_item(j, used, rows), path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        return grids.by_cell(marginals[..., 2:, 1:], *self._layout)

    @property
    def _penalties(self) -> tuple[str, ...]:
        return "gap_open", "gap_extend"

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if self.mode not in ("global", "local"):
            raise ValueError(f'mode is {self.mode!r}; pass "global" or "local"')
        return super().to_batch(elements_of)

    def _meaning(self) -> dict[str, Any]:
        return super()._meaning() | {"modes": self.mode == "local"}

    def _lattice(self) -> Lattice:
        corner, (rows, columns) = self.lengths, jax.tree.leaves(self.scores)[0].shape[:2]
        width, is_local = corner.slot(rows, columns) + 1, self.mode == "local"
        kinds, slots = jnp.indices((6 if is_local else 4, width), np.int32)
        if is_local:  # of the paths that only wait, one is the empty alignment
            opening = kinds == BEFORE
            closing = (kinds == MATCH) | (kinds == AFTER) | (opening & (slots == 0))
        else:
            opening = (kinds == MATCH) & (slots == 0)
            closing = (kinds != CROSSING) & (slots == corner.slot(*corner))
        gaps = stacked(self.gap_open, self.gap_extend)
        return Lattice(
            self.scores,
            corner,
            Moves(gaps, np.zeros(width, bool), _LOCAL if is_local else _GLOBAL),
            opening,
            closing,
            lax.iota(np.int32, rows + columns) < corner.rows + corner.columns,
            corner.fits(rows, columns),
            _read,
        )

    def check_labels(self, labels: Any) -> Batch:
        own, matches = self.to_batch().value, as_array(labels)
        if matches.dtype.kind not in "iu" or matches.shape[-1:] != own.scores.shape[-2:-1]:
            raise ValueError(
                f"labels must be whole numbers of shape {own.scores.shape[:-1]}, as `matches` are"
            )
        if is_known(matches, own.lengths):
            rows, columns = (np.asarray(x)[..., None] for x in own.lengths)
            wrong = (np.asarray(matches) < -1) | (np.asarray(matches) >= columns)
            if len(faults := np.argwhere(wrong & (np.arange(matches.shape[-1]) < rows))):
                place = faults[0]
                raise ValueError(
                    f"the match at {place.tolist()} is no item of the second sequence, nor -1"
                )
        return Batch(matches.astype(np.int32), 1, timed=True)

    def agreeing_states(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        """An anti-diagonal with a known match allows only that, and any other allows no match."""
        (side, rows, columns), (length, size) = self._layout, chain.unary.shape
        items, corner = lax.iota(np.int32, rows), self.lengths
        is_matched = (labels >= 0) & (items < corner.rows)
        times = jnp.where(is_matched, items + labels + 2, length)
        none = jnp.zeros(length, np.int32)
        counts = none.at[times].add(1, mode="drop")[:, None]
        slots = none.at[times].set(side.slot(items, labels) + 1, mode="drop")[:, None]
        states = np.arange(size, dtype=np.int32)[None]
        # Two matches on one anti-diagonal cross, so they get slot 0, where no match is legal.
        given = states == jnp.where(counts == 1, slots, 0)
        wrong = ((labels < -1) | (labels >= corner.columns)) & (items < corner.rows)
        agrees = jnp.where(counts > 0, given, states > side.slot(rows, columns))
        return agrees.at[0].set(~wrong.any())  # a path opens as if it had just matched


def _down(side: type[Corner]) -> int:
    """Return the kind of gap that faces an item of the first sequence."""
    return ADVANCING if side.slot(1, 0) else KEEPING


def _read(scores: Any, corner: Corner, time: Array, slots: Array) -> tuple[Cells]:
    i, j = corner.cell(time + 1, slots)
    return (grids.cells_of(scores, i - 1, j - 1, *corner),)
