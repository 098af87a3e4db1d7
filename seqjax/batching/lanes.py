"""The planner: where each sequence goes in a rectangle of lanes.

`pack` fills one rectangle evenly. `tile` fills many of one shape in turn, and `cover` chooses
standard shapes for it.
"""

import collections
import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from seqjax.batching import shapes
from seqjax.batching.shapes import Shape

Lengths = Int[np.ndarray, " sequences"]

_LOOKAHEAD = 64  # how many waiting sequences are tried for the rest of a lane
_LONG_LANE = 2**14  # from here, slices are likely to be few, and far quicker than indexing


class Lanes(NamedTuple):
    """Sequences laid end to end in lanes of one length, with a gap after each.

    >>> lanes = pack(np.array([2, 1]), num_lanes=1, cost=1)
    >>> lanes.lay(np.array([7, 8, 9]), 0)[0, :6].tolist()
    [7, 8, 0, 9, 0, 0]
    """

    rows: Int[np.ndarray, "lanes time"]  # which row of the joined sequences is here; -1 in a gap
    owners: Int[np.ndarray, "lanes time"]  # which sequence is here; in a gap, the one before it

    @property
    def mask(self) -> Bool[np.ndarray, "lanes time"]:
        return self.rows >= 0

    def lay(self, values: Shaped[np.ndarray, "rows *row"], fill: Any = None) -> np.ndarray:
        """Arrange the rows of the joined sequences. Gaps hold `fill`, or else a copy of row 0."""
        if not len(values):
            values = np.zeros((1, *values.shape[1:]), values.dtype)
        laid = values.take(self.rows, axis=0, mode="clip")
        if fill is not None:
            laid[self.rows < 0] = fill
        return laid

    def collect(self, laid: Shaped[np.ndarray, "lanes time *row"], out: np.ndarray) -> None:
        """Undo `lay`: write each place's value to its row of `out`."""
        mask = self.mask
        if mask.shape[1] < _LONG_LANE:
            out[self.rows[mask]] = laid[mask]
            return
        ends = np.argwhere(np.diff(mask, prepend=False, append=False)).reshape(-1, 4)
        for lane, start, _, stop in ends.tolist():
            out[self.rows[lane, start] :][: stop - start] = laid[lane, start:stop]

    def totals(self, terms: Float[np.ndarray, "lanes time"], count: int) -> np.ndarray:
        """Add up each of `count` sequences' terms in float64."""
        return np.bincount(self.owners.ravel() + 1, terms.ravel(), count + 1)[1:]


def pack(
    lengths: Lengths,
    *,
    num_lanes: int,
    cost: float,
    shape: Shape | None = None,
    spare: Lengths | int = 0,
) -> Lanes:
    """Fill up to `num_lanes` lanes evenly; fewer if the longest sequence would leave them empty.

    `cost` is the work at each place, which decides how much padding is affordable. A `shape` that
    is known to hold the sequences is filled instead. A sequence can ask for `spare` room, which
    stays empty at the end of its lane.
    """
    sizes = np.where(lengths > 0, lengths + 1 + spare, 0)
    most = shapes.round_down(int(sizes.sum()) // int(sizes.max(initial=1)))
    num_lanes = shape[0] if shape else min(num_lanes, most)
    members: list[list[int]] = [[] for _ in range(num_lanes)]
    filled = [(0, lane) for lane in range(num_lanes)]
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    for number, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        used, emptiest = filled[0]
        members[emptiest].append(number)
        heapq.heapreplace(filled, (used + size, emptiest))
    width = shape[1] if shape else shapes.bucket(max(filled)[0], num_lanes * cost, shapes.SHORTEST)
    return arrange(members, bounds_of(lengths), width)


def tile(
    lengths: Lengths,
    order: Iterable[int],
    shape: Shape,
    *,
    sizes: Lengths | None = None,
    shrink: bool = False,
) -> Iterator[Lanes]:
    """Fill one rectangle after another, with sequences in about the order given.

    `sizes` is the room that each takes in a lane; by default its length and a gap. A sequence too
    large for the shape goes first, in fewer lanes that are wider by a power of two. With `shrink`,
    a rectangle that is mostly empty loses lanes.

    >>> [lanes.mask.sum(1).tolist() for lanes in tile(np.array([3, 2, 9, 1]), range(4), (2, 8))]
    [[13], [2, 0]]
    """
    (height, width), bounds = shape, bounds_of(lengths)
    rooms = (lengths + 1 if sizes is None else sizes).tolist()
    factors = {n: shapes.round_up(-(-rooms[n] // width)) for n in order if lengths[n]}
    waiting = collections.deque(sorted(factors, key=factors.__getitem__, reverse=True))
    while waiting:
        factor = factors[waiting[0]]
        members = [_fill(waiting, rooms, width * factor) for _ in range(max(height // factor, 1))]
        while shrink and len(members) >= 4 and not members[len(members) // 4]:
            members = members[: len(members) // 4]
        yield arrange(members, bounds, width * factor)


def cover(lengths: Lengths, chosen: Iterable[int], *, alone: bool = False) -> Iterator[Lanes]:
    """Cover the chosen sequences with rectangles of a few standard shapes, whatever their number.

    With `alone`, no two sequences share a lane.

    >>> [lanes.rows.shape for lanes in cover(np.array([20] * 300 + [400]), range(301))]
    [(16, 256), (16, 256), (1, 512)]
    """
    groups: dict[int, list[int]] = collections.defaultdict(list)
    rooms = (lengths + 1).tolist()
    for number in chosen:
        if rooms[number] > 1:
            groups[shapes.tile_width(rooms[number], alone=alone)].append(number)
    for width, group in sorted(groups.items()):
        shape = shapes.tile_shape(width, [rooms[number] for number in group], alone=alone)
        yield from tile(lengths, group, shape, sizes=np.full(len(rooms), width) if alone else None)


def standard_loads() -> Iterator[Lengths]:
    """Yield lengths for which `cover` uses every shape that sequences of up to 255 can get."""
    for length, count in itertools.product((31, 127, 255), (1, 5)):
        yield np.full(count, length)


def arrange(members: Sequence[Sequence[int]], bounds: Sequence[int], width: int) -> Lanes:
    """Lay each lane's sequences end to end, with a gap after each."""
    rows, owners = np.full((2, len(members), width), -1, np.intp)
    for lane, numbers in enumerate(members):
        place = 0
        for number in numbers:
            start, stop = bounds[number], bounds[number + 1]
            gap = place + stop - start
            rows[lane, place:gap] = np.arange(start, stop)
            owners[lane, place : width if number == numbers[-1] else gap + 1] = number
            place = gap + 1
    return Lanes(rows, owners)


def bounds_of(lengths: Lengths) -> list[int]:
    """Return the row at which each of the joined sequences starts, and then the number of rows."""
    return [0, *itertools.accumulate(lengths.tolist())]


def _fill(waiting: collections.deque[int], sizes: list[int], room: int) -> list[int]:
    """Take the first sequence that fits, until none of the next few does."""
    taken, passed = [], list[int]()
    while waiting and room and len(passed) < _LOOKAHEAD:
        if sizes[number := waiting.popleft()] <= room:
            taken.append(number)
            room -= sizes[number]
        else:
            passed.append(number)
    waiting.extendleft(reversed(passed))
    return taken
