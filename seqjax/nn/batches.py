"""Sentences packed into batches of a few shapes, with about as many tokens in each."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from seqjax.data.batching import Lanes

_LOOKAHEAD = 64  # how many waiting sentences are tried for the rest of a lane


class Text(NamedTuple):
    """Sentences as an encoder's reader has numbered them."""

    lengths: Int[np.ndarray, " sentences"]  # in words
    sizes: Int[np.ndarray, " sentences"]  # the room that each takes in a lane; more than its length
    content: Any


def batches(
    text: Text, order: Int[np.ndarray, " chosen"], *, width: int, height: int, shrink: bool = False
) -> Iterator[Lanes]:
    """Fill `height` lanes of `width` places at a time, with sentences in about the order given.

    A sentence too large for that goes first, in fewer lanes that are wider by a power of two. With
    `shrink`, a batch that is mostly empty loses lanes.

    >>> text = Text(np.array([3, 2, 9, 1]), np.array([4, 3, 10, 2]), None)
    >>> [lanes.mask.sum(1).tolist() for lanes in batches(text, np.arange(4), width=8, height=2)]
    [[13], [2, 0]]
    """
    sizes, starts = text.sizes.tolist(), np.cumsum(text.lengths) - text.lengths
    factors = [power_of_two(-(-size // width)) for size in sizes]
    live = order[text.lengths[order] > 0].tolist()
    waiting = collections.deque(sorted(live, key=lambda number: -factors[number]))
    while waiting:
        factor = factors[waiting[0]]
        lanes = [_fill(waiting, sizes, width * factor) for _ in range(max(height // factor, 1))]
        while shrink and len(lanes) >= 4 and not lanes[len(lanes) // 4]:
            lanes = lanes[: len(lanes) // 4]
        yield arrange(lanes, starts, text.lengths, width * factor)


def arrange(
    members: Sequence[Sequence[int]],
    starts: Int[np.ndarray, " sentences"],
    lengths: Int[np.ndarray, " sentences"],
    width: int,
) -> Lanes:
    """Lay each lane's sentences end to end, with a gap after each."""
    rows, owners = np.full((2, len(members), width), -1, np.intp)
    for lane, numbers in enumerate(members):
        place = 0
        for number in numbers:
            rows[lane, place : place + lengths[number]] = starts[number] + np.arange(
                lengths[number]
            )
            owners[lane, place:] = number
            place += lengths[number] + 1
    return Lanes(rows, owners)


def power_of_two(least: int) -> int:
    """Return the smallest power of two that is `least` or more."""
    return 1 << max(least - 1, 0).bit_length()


def _fill(waiting: collections.deque[int], sizes: list[int], room: int) -> list[int]:
    taken = []
    while fits := [n for n in itertools.islice(waiting, _LOOKAHEAD) if sizes[n] <= room][:1]:
        waiting.remove(fits[0])
        taken += fits
        room -= sizes[fits[0]]
    return taken
