"""Dynamic time warping.

A state is the column at which the path enters a row, either diagonally or straight down. Its moves
along the row are silent steps, which belong to the transition into the next row.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.chain.transitions.silent import Silent
from seqjax.chain.transitions.vectors import Vectors
from seqjax.pytrees import exportable
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, take
from seqjax.structures.base import between_ends
from seqjax.structures.grids import Grid


@exportable
class WarpingPath(NamedTuple):
    """The `first` and the `last` column that a path visits in each row, or -1; and its score."""

    first: Int[Array, "*batch n"]
    last: Int[Array, "*batch n"]
    score: Float[Array, "*batch"]


@dataclass(frozen=True, eq=False)
class Warping(Grid):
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
        states, width = path.labels[..., 1:], np.shape(self.scores)[-1] + 1
        following = jnp.where(states[..., 1:] >= 0, states[..., 1:], states[..., -1:])
        ends = (
            states[..., :-1] % width,
            jnp.where(following < width, following - 1, following - width),
        )
        first, last = (jnp.where(states[..., :-1] >= 0, x, -1) for x in ends)
        return WarpingPath(first, last, path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        """A cell is visited if its row is entered at it or before, and is not left before it."""
        diagonal, down = jnp.split(marginals[..., 1:, :], 2, -1)
        entries = diagonal + down
        exits = diagonal + jnp.roll(down, 1, -1)  # the column after the last
        live = (entries != 0).any(-1, keepdims=True)
        exits = jnp.where(live[..., 1:, :], exits[..., 1:, :], exits[..., -1:, :])
        entries = entries[..., :-1, :]
        # Each tail is summed from its own end, so that it keeps its digits.
        entered, left = entries.cumsum(-1), exits.cumsum(-1)
        to_enter, to_leave = (
            jax.lax.cumsum(x, x.ndim - 1, reverse=True)[..., 1:] for x in (entries, exits)
        )
        visits = jnp.where(
            entered[..., :-1] < to_leave, (entered - left)[..., :-1], to_leave - to_enter
        )
        return jnp.where(live[..., :-1, :], visits, 0)

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        v, (cells, live, _) = (
            Vectors(semiring, float_dtype(self.scores)),
            self._cells(semiring, lifted),
        )
        rows = jax.vmap(lambda row: concatenate(row, v.zeros(1)))(cells)
        width = jax.tree.leaves(rows)[0].shape[1]
        states = np.arange(2 * width, dtype=np.int32)
        ends = v.marking(states == width - 1), v.marking(states == self.lengths[1])
        unary, mask = between_ends(jax.vmap(concatenate)(rows, rows), live, *ends)
        crossed = concatenate(repeat(v.zeros(width), 1), rows)
        before = jnp.minimum(jnp.arange(mask.size - 1, dtype=jnp.int32), self.lengths[0])
        return Chain(unary, WarpingSteps(take(crossed, before), width), mask=mask)

    def check_labels(self, labels: Any) -> Batch:
        raise TypeError("a Warping has no labels; subtract a path's score from log_partition")


@dataclass(frozen=True, eq=False)
class WarpingSteps(Silent):
    """Its labels are `width` diagonal entries, and as many straight ones. Its edges are a row.

    The path begins in the spare last column, from which a diagonal move leads round to the first.
    """

    width: int = field(metadata={"static": True})

    @property
    def blocks(self) -> tuple[int, ...]:
        return self.width, self.width

    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        reached = v.closure(v.plus(*self._parts(message)), edges)
        return concatenate(_rolled(reached, 1), reached)

    def backward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        diagonal, down = self._parts(message)
        onward = v.closure(v.plus(_rolled(diagonal, -1), down), v.shifted(edges, -1), -1)
        return concatenate(onward, onward)

    def _parts(self, message: Stack) -> tuple[Stack, Stack]:
        return take(message, np.s_[: self.width]), take(message, np.s_[self.width :])


def _rolled(vector: Stack, by: int) -> Stack:
    return jax.tree.map(lambda leaf: jnp.roll(leaf, by, 0), vector)
