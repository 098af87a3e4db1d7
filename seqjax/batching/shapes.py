"""The shape policy: to which sizes data are padded, so that new data seldom compile.

A `cost` is the work that one more unit of the size would add, as `compiling.tiers` counts it. A
sequence's `room` is the positions that it takes in a lane, with the gap after it. A *tile* is a
block of lanes in a standard shape; with `alone`, each lane holds one sequence.
"""

import math

Shape = tuple[int, int]
"""A number of lanes, and their width."""

SHORTEST = 32  # the least length that a sequence is padded to
_COARSE_WORK = 2**20  # up to this much work, a job may be padded to four times its size
_PADDING_WORK = 2**22  # for larger jobs, padding adds at most this work, or 1/32 of the size
_COARSER = 64  # a lone structure gets this many times both allowances, as it has more shapes
_LONE_LANE = 512  # sequences that together fit in this many positions share one lane
_TILE_HEIGHT, _TILE_WIDTH = 16, 256
_NARROWEST_BLOCK = 512


def bucket(size: int, cost: float, least: int = 1) -> int:
    """Round a size up: to `least` times a power of four while that is cheap, and then more finely.

    >>> [bucket(size, cost=50, least=32) for size in (20, 33, 2000, 40_000, 3_000_000)]
    [32, 128, 2048, 65536, 3014656]
    """
    if (coarse := power_of_four(size, least)) * cost <= _COARSE_WORK:
        return coarse
    octave = round_down(size)
    step = min(max(round_down(int(_PADDING_WORK / cost)), octave // 32), octave)
    return max(-(-size // step), 1) * step


def bucket_batch(
    shape: tuple[int, ...], cost: float, widths: tuple[tuple[int, int], ...] = ()
) -> tuple[int, ...]:
    """Round up each axis of `(*batch, length)`, and then each `(width, least)` of `widths`.

    `cost` is the work at one position, which grows with the sum of the widths. Widths multiply the
    number of shapes, so a job that has any, and few sequences, is padded more coarsely.

    >>> bucket_batch((3, 2, 100), cost=50), bucket_batch((100,), 3000, widths=((200, 128),))
    ((4, 4, 128), (128, 512))
    """
    *batch, length = shape
    if widths:
        cost /= max(_COARSER / math.prod(batch), 1)
    steps = round_up(max(length, SHORTEST))
    for axis in range(len(batch)):
        batch[axis] = bucket(batch[axis], math.prod(batch) / batch[axis] * steps * cost)
    unit = cost / max(sum(width for width, _ in widths), 1)
    wider = [bucket(width, math.prod(batch) * steps * unit, least) for width, least in widths]
    cost = unit * sum(wider) if widths else cost
    return *batch, bucket(length, math.prod(batch) * cost, SHORTEST), *wider


def tile_width(room: int, *, alone: bool) -> int:
    """Return the standard lane width for a sequence that takes `room` positions."""
    return power_of_four(room, SHORTEST if alone else _TILE_WIDTH)


def tile_shape(width: int, rooms: list[int], *, alone: bool) -> Shape:
    """Return the standard shape for sequences of one `tile_width`. A few get a single lane.

    >>> [tile_shape(256, [20] * count, alone=False) for count in (1, 20, 400)]
    [(1, 32), (1, 512), (16, 256)]
    """
    if not alone and sum(rooms) <= _LONE_LANE:
        return 1, power_of_four(sum(rooms), SHORTEST)
    lanes = len(rooms) if alone else sum(rooms) / width
    return _TILE_HEIGHT if lanes > 2 * max(width // _TILE_WIDTH, 1) else 1, width


def block_shape(room: int, places: int, num_devices: int) -> Shape:
    """Return a streamed block's shape, with lanes 4 times the longest `room` if `places` allows."""
    width = power_of_four(min(4 * room, places), _NARROWEST_BLOCK)
    width = max(min(width, places), round_up(room))
    return max(places // width, 1) * num_devices, width


def power_of_four(size: int, least: int = 1) -> int:
    """Return the smallest of `least`, 4 × `least`, 16 × `least` … that is `size` or more."""
    while least < size:
        least *= 4
    return least


def round_up(size: int) -> int:
    """Return the smallest power of two that is `size` or more."""
    return 1 << max(size - 1, 0).bit_length()


def round_down(size: int) -> int:
    """Return the largest power of two that is `size` or less, but at least 1."""
    return 1 << max(size.bit_length() - 1, 0)
