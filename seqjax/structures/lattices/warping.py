"""Dynamic time warping.

A diagonal move crosses two anti-diagonals, so it passes through a state of its own between them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.chain import Path
from seqjax.chain.batch import Batch
from seqjax.pytrees import exportable
from seqjax.semirings.elements import float_dtype
from seqjax.storage.pickles import pickled_as
from seqjax.structures.lattices import grids
from seqjax.structures.lattices.grids import Corner, Pairing
from seqjax.structures.lattices.lattice import Cells, Lattice
from seqjax.structures.lattices.moves import Move, Moves

CELL, CROSSING = range(2)
_MOVES = Move(CROSSING, CELL), Move(CELL, CELL), Move(CELL, CELL, 1), Move(CELL, CROSSING, 1)


@pickled_as("structures.WarpingPath")
@exportable
class WarpingPath(NamedTuple):
    """The `first` and the `last` column that a path visits in each row, or -1; and its score."""

    first: Int[Array, "*batch n"]
    last: Int[Array, "*batch n"]
    score: Float[Array, "*batch"]


@pickled_as("structures.Warping")
@dataclass(frozen=True, eq=False)
class Warping(Pairing):
    """The paths from corner to corner that move right, down or both, scored by their cells.

    For costs, pass their negatives: DTW is then minus the path sum under `MaxPlus`, and soft-DTW
    minus that under `Tempered`. Its `marginals` are each cell's probability, `[..., n, m]`.

    Attributes:
        scores: `[..., n, m]`.
        lengths: For padded scores, a pair: the first sequences' lengths, and the second ones'.

    >>> import seqjax as sj
    >>> best = sj.viterbi(Warping(-abs(np.subtract.outer([0.0, 5.0], [0.0, 4.0, 6.0]))))
    >>> best.first.tolist(), best.last.tolist(), float(best.score)
    ([0, 1], [0, 2], -2.0)
    """

    def from_path(self, path: Path) -> WarpingPath:
        side, rows, columns = self._layout
        kind, i, j = grids.visited(path.labels[..., 1:], side, rows, columns)
        visited = jnp.where(kind == CELL, i, -1)
        last, from_right = (grids.by_item(x, visited, rows) for x in (j, columns - j))
        return WarpingPath(jnp.where(last < 0, -1, columns - from_right), last, path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        return grids.by_cell(marginals[..., 1:, :], *self._layout)

    def _lattice(self) -> Lattice:
        corner, (rows, columns) = self.lengths, jax.tree.leaves(self.scores)[0].shape[:2]
        width = corner.slot(rows, columns) + 1
        kinds, slots = jnp.indices((2, width), np.int32)
        opening = (kinds == CROSSING) & (slots == 0)
        closing = (kinds == CELL) & (slots == corner.slot(*corner) - 1)
        return Lattice(
            self.scores,
            corner,
            Moves(np.zeros(1, float_dtype(self.scores)), np.zeros(width, bool), _MOVES),
            opening,
            jnp.where(corner.rows + corner.columns == 0, opening, closing),
            lax.iota(np.int32, rows + columns) < corner.rows + corner.columns - 1,
            corner.fits(rows, columns),
            _read,
        )

    def check_labels(self, labels: Any) -> Batch:
        raise TypeError("a Warping has no labels; subtract a path's score from log_partition")


def _read(scores: Any, corner: Corner, time: Array, slots: Array) -> tuple[Cells]:
    return (grids.cells_of(scores, *corner.cell(time, slots), *corner),)
