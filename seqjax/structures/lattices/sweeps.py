"""The recursion run directly on a lattice: a row for each kind, and no unary written out.

The chain of a lattice holds several numbers for each state at each position. These sweeps store
only what their query needs. Each takes lattices in lanes, and holds weights so that they need no
scale.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.lanes import Abreast, count_lanes, each_lane
from seqjax.chain.recursion import Messages, Position, scan
from seqjax.chain.routes import extended
from seqjax.chain.transitions.base import Transition
from seqjax.chain.transitions.vectors import Vectors
from seqjax.runtime import sharding
from seqjax.semirings import MaxPlus
from seqjax.semirings.base import Commutative, Semiring
from seqjax.semirings.compensated import CompensatedLog, CompensatedMaxPlus, Pair
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, repeat, take
from seqjax.semirings.logspace import exp, or_zero, where
from seqjax.structures.lattices.lattice import Lattice
from seqjax.structures.lattices.moves import Moves


class Numbers(NamedTuple):
    """A way to hold weights, in a semiring whose operations work on whole arrays.

    Attributes:
        semiring: The semiring.
        lift: Turns scores into what `semiring.mul` takes as its second factor.
        log: Turns a weight into a score.
        share: Gives `a ⊗ b` as a share of a total.
    """

    semiring: Semiring
    lift: Callable[[Array], Stack]
    log: Callable[[Element], Array]
    share: Callable[[Stack, Stack, Stack], Array] | None = None


def _same(scores: Array) -> Array:
    return scores


def _high(total: Pair) -> Array:
    return total.high


def _share_in_pairs(a: Pair, b: Pair, total: Pair) -> Array:
    high, low = CompensatedLog().mul(a, b)
    return exp(((high - or_zero(total.high)) + (low - total.low)).clip(max=60))


EXTENDED = Numbers(extended.Extended(), extended.lifted, extended.logarithm, extended.share)
PAIRS = Numbers(CompensatedLog(), _same, _high, _share_in_pairs)
BEST = Numbers(MaxPlus(), _same, _same)
BEST_IN_PAIRS = Numbers(CompensatedMaxPlus(), _same, _high)


def total(numbers: Numbers, lattices: Lattice) -> Float[Array, " lanes"]:
    """Return the log of the path sum."""
    return numbers.log(_closed(numbers, lattices, _sweep(numbers, lattices)))


def gradient(numbers: Numbers, counts: bool, lattices: Lattice) -> tuple[Array, Any, Array | None]:
    """Return log Z, its gradient by the tables, and with `counts`, that by the penalties."""
    ahead, behind = _sweep(numbers, lattices), _sweep(numbers, lattices, reverse=True).leaving
    whole = _closed(numbers, lattices, ahead)

    def shares(before: Stack, after: Stack) -> Float[Array, "time slots lanes"]:
        assert numbers.share
        found = numbers.share(before, after, take(whole, (None, None)))
        return where(lattices.live[:, None], found, 0)

    def pulled_back(lattice: Lattice, rows: tuple[Array, ...]) -> Any:
        def scores(tables: Any) -> tuple[Array, ...]:
            return jax.vmap(replace(lattice, tables=tables).scores)(lattice.times)

        scored, pull_back = jax.vjp(scores, lattice.tables)
        return pull_back(rows[: len(scored)])[0]

    tables, uses = (
        each_lane(pulled_back, lattices, tuple(map(shares, ahead.arriving, behind))),
        None,
    )
    if counts:
        v, moves = _vectors(numbers, lattices), lattices.moves
        first = take(_marked(numbers, lattices, lattices.opening), None)
        before = take(concatenate(first, ahead.leaving), slice(-1))
        uses = jnp.zeros((len(moves.scores), count_lanes(lattices)), v.dtype)
        for move in (move for move in moves.moves if move.penalty is not None):
            taken = functools.partial(moves.moved, v, numbers.lift(moves.scores), move=move)
            flow = shares(jax.vmap(taken)(before[move.source]), behind[move.target])
            uses = uses.at[move.penalty].add(flow.sum(1).sum(0))
    return numbers.log(whole), tables, uses


def best_path(lattices: Lattice) -> tuple[Int[Array, "time+1 lanes"], Float[Array, " lanes"]]:
    """Return the best path's labels in the lattice's chain, and its weight.

    The sweep stores one byte for each slot and position, which packs the best move into every kind.
    """
    messages = _sweep(BEST_IN_PAIRS, lattices, pointing=True)
    last = concatenate(*messages.last[:-1])

    def trace(lattice: Lattice, pointers: Array, last: Pair) -> tuple[Array, Array]:
        moves, shifts = lattice.moves, jnp.asarray(_bits(lattice.moves), jnp.uint8)

        def step(label: Array, time: Array) -> tuple[Array, Array]:
            kind, slot = jnp.divmod(label, moves.width)
            number = (pointers[time, slot] & ~(0xFF << shifts[kind + 1])) >> shifts[kind]
            earlier = moves._entering(label, moves.num_labels, MaxPlus())[0][number]
            return where(lattice.live[time], earlier, label), label

        high = where(lattice.closing.ravel(), last.high, -jnp.inf)
        end = lax.argmax(where(high == high.max(), last.low, -jnp.inf), 0, jnp.int32)
        first, labels = sharding.scan(step, end, lattice.times, like=pointers, reverse=True)
        return jnp.append(first, labels), high.max()

    return each_lane(trace, lattices, messages.leaving[-1], last)


def _sweep(
    numbers: Numbers, lattices: Lattice, *, reverse: bool = False, pointing: bool = False
) -> Messages:
    times, moves = lattices.times, lattices.moves
    start = _marked(numbers, lattices, lattices.closing if reverse else lattices.opening)
    edges = (moves.transposed() if reverse else moves)._map(numbers.lift)
    if pointing:
        start = *start, jnp.zeros(start[0].high.shape, jnp.uint8)
    last = where(lattices.live, times[:, None], -1).max(0, initial=-1)

    def read(step: tuple[Array, Array]) -> Position:
        time, live = step
        rows = tuple(map(numbers.lift, each_lane(lambda lattice: lattice.scores(time), lattices)))
        return Position(rows, None, live, time == last if reverse else jnp.array(False))

    # Forward, the opening states are the message before the first position.
    like = jnp.zeros((1, moves.width, count_lanes(lattices)), float_dtype(lattices.tables))
    trellis = Abreast(like, _ByRows(edges, pointing), start, None, None)
    return scan(_Rows(numbers.semiring), trellis, start, (times, lattices.live), reverse, read)


def _vectors(numbers: Numbers, lattices: Lattice) -> Vectors:
    return Vectors(numbers.semiring, float_dtype(lattices.tables))


def _marked(numbers: Numbers, lattices: Lattice, marks: Bool[Array, "kinds slots lanes"]) -> tuple:
    v, shape = _vectors(numbers, lattices), (marks.shape[1], count_lanes(lattices))
    return tuple(v.only(row, repeat(v.semiring.one(v.dtype), *shape)) for row in marks)


def _closed(numbers: Numbers, lattices: Lattice, ahead: Messages) -> Element:
    def closed(lattice: Lattice, last: Stack) -> Element:
        return numbers.semiring.sum(_vectors(numbers, lattice).only(lattice.closing.ravel(), last))

    return each_lane(closed, lattices, concatenate(*ahead.last))


def _bits(moves: Moves) -> list[int]:
    """Return where each kind's pointer begins in the byte, and then where the last one ends."""
    sizes = [(len(moves.into(kind)) - 1).bit_length() for kind in range(len(moves.blocks))]
    assert sum(sizes) <= 8
    return np.cumsum([0, *sizes]).tolist()


@dataclass(frozen=True)
class _Rows(Commutative):
    """A weight for each kind. A second factor may have only the first few."""

    base: Semiring

    def zero(self, dtype: DTypeLike) -> Element:
        return ()

    def one(self, dtype: DTypeLike) -> Element:
        return ()

    def add(self, a: Element, b: Element) -> Element:
        return tuple(map(self.base.add, a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return *map(self.base.mul, a, b), *a[len(b) :]


@dataclass(frozen=True, eq=False)
class _ByRows(Transition):
    moves: Moves
    pointing: bool

    def step(self, semiring: Any, message: Stack) -> Stack:
        moves = self.moves
        v, rows = Vectors(semiring.base, float_dtype(message)), message[: len(moves.blocks)]
        found = moves.across(v, moves.scores, rows)
        if not self.pointing:
            return found
        pointers = jnp.zeros_like(message[-1])
        for kind, (best, bit) in enumerate(zip(found, _bits(moves), strict=False)):
            own = jnp.zeros_like(pointers)
            for number, move in reversed(list(enumerate(moves.into(kind)))):
                term = moves.moved(v, moves.scores, rows[move.source], move)
                own = where((term.high == best.high) & (term.low == best.low), number << bit, own)
            pointers |= own
        return *found, pointers

    def transposed(self) -> Transition:
        return replace(self, moves=self.moves.transposed())
