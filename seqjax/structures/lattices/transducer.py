"""The lattice of a transducer (Graves 2012), as RNN-T is trained on.

A state is the move that leaves a node (t, u), which is a blank or the emission of a label.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, check_field, unary_shape
from seqjax.pytrees import exportable
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import float_dtype
from seqjax.storage.pickles import pickled_as
from seqjax.structures.lattices import grids
from seqjax.structures.lattices.base import OnLattice
from seqjax.structures.lattices.grids import Corner
from seqjax.structures.lattices.lattice import Cells, Lattice
from seqjax.structures.lattices.moves import Move, Moves

BLANK, EMIT = range(2)


@pickled_as("structures.TransducerPath")
@exportable
class TransducerPath(NamedTuple):
    """The frame at which each label is emitted, or -1 for padding; and the path's score."""

    frames: Int[Array, "*batch U"]
    score: Float[Array, "*batch"]


@pickled_as("structures.Transducer")
@dataclass(frozen=True, eq=False)
class Transducer(OnLattice):
    """The ways to emit U labels over T frames. With log probabilities, -log Z is RNN-T's loss.

    A path starts at (0, 0), and ends with `blank[T-1, U]`. Its `marginals` are a pair, shaped like
    `blank` and `emit`.

    Attributes:
        blank: `[..., T, U+1]`, the score of the move from (t, u) to the next frame.
        emit: `[..., T, U]`, the score of the move from (t, u) to the next label.
        lengths: For padded scores, a pair: the numbers of frames, and the numbers of labels.

    >>> import seqjax as sj
    >>> sj.viterbi(Transducer(np.zeros((3, 3)), np.eye(3)[:, [0, 2]])).frames.tolist()
    [0, 2]
    """

    blank: Any
    emit: Any
    lengths: Any = None

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if elements_of is None and (np.ndim(self.blank) < 2 or not np.shape(self.blank)[-1]):
            raise ValueError(f"blank has shape {np.shape(self.blank)}; expected (..., T, U+1)")
        chains = check_chain(Chain(self.blank, None), elements_of=elements_of, edges=False)
        (*batch, frames, nodes), rank = unary_shape(chains), chains.ranks.unary
        emit, shape = check_field("emit", self.emit, chains)
        if shape != (*batch, frames, nodes - 1):
            raise ValueError(
                f"emit has shape {shape} but blank has shape {(*batch, frames, nodes)}; expected "
                f"{(*batch, frames, nodes - 1)}, since nothing is emitted after the last label"
            )
        if nodes > 1:
            emit = check_chain(Chain(emit, None), elements_of=elements_of, edges=False).value.unary
        corner = Corner.checked(self.lengths, shape, "the numbers of frames, and those of labels")

        def wider(own: Transducer, count: int) -> Transducer:
            blank = grids.widened(own.blank, rank, count + 1)
            return Transducer(blank, grids.widened(own.emit, rank, count), own.lengths)

        return Batch(
            Transducer(chains.value.unary, emit, corner),
            Transducer(rank, rank, type(corner)(0, 0)),
            Transducer(True, True, False),
            grids.work_of(chains),
            Widths(((nodes - 1, grids.LEAST_WIDTH),), wider, in_marginals=1, along_paths=True),
        )

    def _meaning(self) -> dict[str, Any]:
        return {"lengths": self.lengths}

    def from_path(self, path: Path) -> TransducerPath:
        side, frames, count = self._layout
        kind, frame, label = grids.visited(path.labels[..., 1:], side, frames, count)
        emitted = jnp.where(kind == EMIT, label, -1)
        return TransducerPath(grids.by_item(frame, emitted, count), path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> tuple[Array, Array]:
        side, frames, count = self._layout
        blank, emit = jnp.split(marginals[..., 1:, :], 2, -1)
        return grids.by_cell(blank, side, frames, count + 1), grids.by_cell(
            emit, side, frames, count
        )

    def check_labels(self, labels: Any) -> Batch:
        raise TypeError("a Transducer already holds its labels' scores; its loss is -log_partition")

    @property
    def _layout(self) -> tuple[type[Corner], int, int]:
        *_, frames, count = shape = np.shape(self.emit)
        return Corner.kind_of(self.lengths, shape), frames, count

    def _lattice(self) -> Lattice:
        corner, (frames, count) = self.lengths, jax.tree.leaves(self.emit)[0].shape[:2]
        width, shifts = corner.slot(frames, count) + 1, (corner.slot(1, 0), corner.slot(0, 1))
        moves = tuple(Move(a, b, shifts[a]) for a in (BLANK, EMIT) for b in (BLANK, EMIT))
        kinds, slots = jnp.indices((2, width), np.int32)
        # A path opens as if it had just made the move that keeps its slot.
        opening = (kinds == shifts.index(0)) & (slots == 0)
        closing = (kinds == BLANK) & (slots == corner.slot(corner.rows - 1, corner.columns))
        closing = jnp.where(corner.rows > 0, closing, opening & (corner.columns == 0))
        return Lattice(
            (self.blank, self.emit),
            corner,
            Moves(np.zeros(1, float_dtype(self.blank)), np.zeros(width, bool), moves),
            opening,
            closing,
            lax.iota(np.int32, frames + count) < corner.rows + corner.columns,
            corner.fits(frames, count),
            _read,
        )


def _read(tables: Any, corner: Corner, time: Array, slots: Array) -> tuple[Cells, Cells]:
    node = corner.cell(time, slots)
    return (
        grids.cells_of(tables[BLANK], *node, corner.rows, corner.columns + 1),
        grids.cells_of(tables[EMIT], *node, *corner),
    )
