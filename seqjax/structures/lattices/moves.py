"""The transition of a lattice, which is declared as a few moves.

A lattice's labels are rows of *slots*, one row for each *kind* of state. A move leads from every
slot of one kind to the same slot, or the next, of another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from seqjax.chain.transitions.silent import Silent
from seqjax.chain.transitions.vectors import Vectors
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, take


class Move(NamedTuple):
    """An edge from each slot of one kind.

    Attributes:
        source: The kind that it leaves.
        target: The kind that it enters.
        shift: 1 if it enters the next slot.
        penalty: Which of the transition's scores it takes, if any.
        guarded: Whether it is banned from entering the slots that are `barred`.
    """

    source: int
    target: int
    shift: int = 0
    penalty: int | None = None
    guarded: bool = False


@dataclass(frozen=True, eq=False)
class Moves(Silent):
    """A lattice's transition, whose `scores` are the moves' penalties.

    No move is silent. It is a `Silent` because here too most weights are too small for the fast
    route.
    """

    barred: Any
    moves: tuple[Move, ...] = field(metadata={"static": True})

    @property
    def width(self) -> int:
        """The number of slots."""
        return len(self.barred)

    @property
    def blocks(self) -> tuple[int, ...]:
        return (self.width,) * (1 + max(max(move[:2]) for move in self.moves))

    def into(self, kind: int) -> list[Move]:
        """Return the moves that enter a kind. A tie goes to the first."""
        return [move for move in self.moves if move.target == kind]

    def moved(self, v: Vectors, edges: Stack, row: Stack, move: Move) -> Stack:
        """Carry a row along one move; from its target, if the transition is turned round."""
        row = v.shifted(row, 1) if move.shift and not self.backwards else row
        row = v.only(~self.barred, row) if move.guarded else row
        row = v.shifted(row, -1) if move.shift and self.backwards else row
        if move.penalty is None:
            return row
        return v.times(row, take(edges, np.s_[move.penalty : move.penalty + 1]))

    def across(self, v: Vectors, edges: Stack, rows: Sequence[Stack]) -> tuple[Stack, ...]:
        """Take a step from a row for each kind. Rows that move alike are added up first."""
        groups: list[dict[Move, list[Stack]]] = [{} for _ in rows]
        for move in self.moves:
            leaves, enters = move[1::-1] if self.backwards else move[:2]
            groups[enters].setdefault(Move(0, 0, *move[2:]), []).append(rows[leaves])
        return tuple(
            v.plus(*(self.moved(v, edges, v.plus(*each), move) for move, each in own.items()))
            for own in groups
        )

    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        starts = range(0, self.num_labels, self.width)
        rows = [take(message, slice(start, start + self.width)) for start in starts]
        return concatenate(*self.across(v, edges, rows))

    backward = forward

    def _entering(self, label: Array, num_labels: int, ways: Semiring) -> tuple[Array, Array]:
        assert not self.backwards
        kind, slot = jnp.divmod(label, self.width)
        source, shift, penalty, guarded, exists = jnp.asarray(self._listed())[:, kind]
        scores = jnp.append(self.scores, np.zeros(1, self.scores.dtype))[penalty]
        legal = (exists > 0) & (slot >= shift) & ~((guarded > 0) & self.barred[slot])
        return source * self.width + (slot - shift).clip(0), jnp.where(legal, scores, -jnp.inf)

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        def edge(source: Array, target: Array) -> Array:
            labels, scores = self._entering(target, num_labels, ways)
            is_it = (labels == source) & (scores != -jnp.inf)
            return jnp.where(is_it.any(), jnp.where(is_it, scores, 0).sum(), -jnp.inf)

        return jnp.vectorize(edge)(sources, targets)

    def _listed(self) -> Int[np.ndarray, "5 kinds moves"]:
        """Tabulate the moves into each kind: their source, shift, penalty, guard and existence."""
        each = [self.into(kind) for kind in range(len(self.blocks))]
        table = np.zeros((5, len(each), max(map(len, each))), np.int32)
        for kind, moves in enumerate(each):
            for n, (source, _, shift, penalty, guarded) in enumerate(moves):
                table[:, kind, n] = source, shift, -1 if penalty is None else penalty, guarded, 1
        return table
