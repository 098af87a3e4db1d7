"""Ragged sequences laid into rectangles, with little padding and few distinct shapes."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

Lengths = Int[np.ndarray, " sequences"]


class Lanes(NamedTuple):
    """Sequences laid end to end in lanes of one length, with a gap after each.

    >>> lanes = pack(np.array([2, 1]), num_lanes=1)
    >>> lanes.lay(np.array([7, 8, 9]), 0)[0, :6].tolist()
    [7, 8, 0, 9, 0, 0]
    """

    rows: Int[np.ndarray, "lanes time"]  # which row of the joined sequences is here; -1 in a gap
    owners: Int[np.ndarray, "lanes time"]  # whose place this is; a gap goes with what it follows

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
        out[self.rows[mask]] = laid[mask]

    def totals(self, terms: Float[np.ndarray, "lanes time"], count: int) -> np.ndarray:
        """Add up each of `count` sequences' terms in float64."""
        return np.bincount(self.owners.ravel() + 1, terms.ravel(), count + 1)[1:]


def pack(lengths: Lengths, *, num_lanes: int, shape: tuple[int, int] | None = None) -> Lanes:
    """Fill up to `num_lanes` lanes evenly; fewer if the longest sequence would leave them empty.

    A `shape` that is known to hold them is filled instead.
    """
    sizes = np.where(lengths > 0, lengths + 1, 0)
    num_lanes = min(num_lanes, _round_down(int(sizes.sum()) // int(sizes.max(initial=1))))
    num_lanes = shape[0] if shape else num_lanes
    lane, offset = np.zeros((2, len(lengths)), np.int64)
    filled = [(0, number) for number in range(num_lanes)]
    order = np.argsort(-sizes, kind="stable")
    for number, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        offset[number], lane[number] = used, shortest = filled[0]
        heapq.heapreplace(filled, (used + size, shortest))
    shape = shape or (num_lanes, _round_up(max(filled)[0], num_lanes))
    return _arrange(lengths, np.arange(len(lengths)), lane * shape[1] + offset, shape)


def separately(lengths: Lengths, chosen: Int[np.ndarray, " chosen"]) -> Iterator[Lanes]:
    """Give each chosen sequence a lane of its own, in one rectangle for each range of lengths."""
    chosen = chosen[lengths[chosen] > 0]
    widths = 16 * 4 ** np.ceil(np.log2(np.maximum(lengths[chosen], 16) / 16) / 2).astype(int)
    for width in np.unique(widths).tolist():
        group = chosen[widths == width]
        shape = 1 << (len(group) - 1).bit_length(), width
        yield _arrange(lengths, group, np.arange(len(group)) * width, shape)


def tile(lengths: Lengths, chosen: Int[np.ndarray, " chosen"], *, alone: bool) -> Iterator[Lanes]:
    """Cover the chosen sequences with rectangles of a few standard shapes, whatever their number.

    With `alone`, no two sequences share a lane.

    >>> [lanes.rows.shape for lanes in tile(np.arange(40) * 8, np.arange(40), alone=False)]
    [(16, 256), (16, 256), (1, 1024), (1, 1024), (1, 1024)]
    """
    chosen = chosen[lengths[chosen] > 0]
    least = 64 if alone else 256
    widths = least * 4 ** np.ceil(np.log2(np.maximum(lengths[chosen] / least, 1)) / 2).astype(int)
    for width in np.unique(widths).tolist():
        group, places, free = chosen[widths == width], [], 0
        for length in lengths[group].tolist():
            if alone or free % width + length > width:
                free += -free % width
            places.append(free)
            free += length + (free % width + length < width)
        needed = -(-free // width)
        height = 16 if needed > width // least * 2 else 1
        shape = needed + -needed % height, width
        rows, owners = _arrange(lengths, group, np.array(places), shape)
        for top in range(0, needed, height):
            yield Lanes(rows[top : top + height], owners[top : top + height])


def _arrange(
    lengths: Lengths, chosen: np.ndarray, places: np.ndarray, shape: tuple[int, int]
) -> Lanes:
    """Put each chosen sequence at its place in the flattened rectangle."""
    sizes = lengths[chosen]
    within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    targets = np.repeat(places, sizes) + within
    rows, owners = np.full((2, *shape), -1, np.intp)
    rows.flat[targets] = np.repeat((np.cumsum(lengths) - lengths)[chosen], sizes) + within
    owners.flat[targets] = np.repeat(chosen, sizes)
    latest = np.maximum.accumulate(np.where(rows >= 0, np.arange(shape[1]), 0), axis=1)
    return Lanes(rows, np.take_along_axis(owners, latest, axis=1))


def _round_down(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def _round_up(length: int, num_lanes: int) -> int:
    """Pad by a few thousand places or a thirty-second, so that like sizes share a compilation."""
    step = max(min(64, 4096 // num_lanes), _round_down(length) // 32, 1)
    return max(-(-length // step), 1) * step
