"""One sequence's lattice, and the chain that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from seqjax import pytrees
from seqjax.chain import Chain
from seqjax.chain.transitions.vectors import Vectors
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, select
from seqjax.semirings.logspace import nan_unless, where
from seqjax.structures.base import between_ends, lifter
from seqjax.structures.lattices.moves import Moves


class Cells(NamedTuple):
    """What the states of one kind score at one position. One that is not `inside` is banned."""

    values: Stack
    inside: Bool[Array, " slots"]

    @property
    def scores(self) -> Array:
        return where(self.inside, self.values, -jnp.inf)


Reader = Callable[[Any, Any, Int[Array, ""], Int[Array, " slots"]], tuple[Cells, ...]]
"""`read(tables, index, position, slots)` returns the cells of the first few kinds of state.

The other kinds have a score of 0.
"""


@pytrees.register
@dataclass(frozen=True, eq=False)
class Lattice:
    """Moves between kinds of state, whose scores are read from tables only as they are needed.

    Attributes:
        tables: The structure's arrays of scores, or of elements.
        index: Whatever else `read` needs.
        moves: The transition.
        opening: The states before the first position, where a path may begin.
        closing: Those where it may end.
        live: False at each position to skip.
        valid: False if traced lengths or labels are out of range.
        read: The `Reader`. It is static, so it should be a module's function and not a closure.
    """

    tables: Any
    index: Any
    moves: Moves
    opening: Bool[Array, "kinds slots"]
    closing: Bool[Array, "kinds slots"]
    live: Bool[Array, " time"]
    valid: Bool[Array, ""]
    read: Reader = field(metadata={"static": True})

    @property
    def times(self) -> Int[Array, " time"]:
        return lax.iota(jnp.int32, self.live.shape[0])

    def cells(self, time: Array, slots: Array | None = None) -> tuple[Cells, ...]:
        """Read one position: by default, all its slots."""
        slots = lax.iota(jnp.int32, self.moves.width) if slots is None else slots
        found = self.read(self.tables, self.index, time, slots)
        return tuple(each._replace(inside=each.inside & self.live[time]) for each in found)

    def scores(self, time: Array, slots: Array | None = None) -> tuple[Array, ...]:
        """Return the scores of `cells`, with `-inf` for a ban."""
        return tuple(each.scores for each in self.cells(time, slots))

    def to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        """Write out the elements of every state, after a position for the opening ones."""
        v, lift = Vectors(semiring, float_dtype(self.tables)), lifter(semiring, lifted)

        def elements(cells: Cells) -> Stack:
            # Padding is cleaned before it is lifted: a NaN there would reach the gradient.
            values = cells.values if lifted else where(cells.inside, cells.values, 0)
            return v.only(cells.inside, lift(values))

        def row(time: Array) -> Stack:
            scored = list(map(elements, self.cells(time)))
            return concatenate(*scored, v.ones(sum(self.moves.blocks[len(scored) :])))

        is_empty = self.live.shape[0] == 0  # its tables then cannot be indexed, even by no position
        rows = repeat(v.ones(self.opening.size), 0) if is_empty else jax.vmap(row)(self.times)
        first = v.marking(self.opening.ravel())
        if not lifted:  # under jit we cannot raise, so a bad length or label gives NaN
            spoilt = lift(nan_unless(self.valid, jnp.zeros(self.opening.size, v.dtype)))
            first = select(self.valid, first, spoilt)
        unary, mask = between_ends(rows, self.live, first)
        has_penalties = any(move.penalty is not None for move in self.moves.moves)
        edges = self.moves._map(lift if has_penalties else lambda _: v.ones(1))
        return Chain(unary, edges, end=v.marking(self.closing.ravel()), mask=mask)
