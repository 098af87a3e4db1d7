"""Sequences that are read again for each pass, in groups that fill rectangles of a few shapes."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

from seqjax.batching.shapes import Shape, block_shape

_ENDED = object()


class Group(NamedTuple):
    """Consecutive items of a stream.

    Attributes:
        first: The index in the stream of the first item.
        columns: For each source, its entries.
        shape: Lanes and their width, which `pack` is sure to fit them in; None if the stream has
            no other group, so that any shape will do.
    """

    first: int
    columns: dict[str, list[Any]]
    shape: Shape | None

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """Add to a `ValueError` that its sequence numbers count from the start of this group."""
        try:
            yield
        except ValueError as error:
            if not self.first:
                raise
            raise ValueError(f"{error} (counting from sequence {self.first} as 0)") from None


class Stream:
    """Sequences, and whatever goes with each, from functions that start them afresh.

    A companion, such as weights, may also be a list, or None.

    >>> stream = Stream(lambda: ["ab", "cde"], weights=[1, 2], labels=None)
    >>> [group.columns for group in stream.groups(len, places=1000)]
    [{'sequences': ['ab', 'cde'], 'weights': [1, 2]}]
    """

    def __init__(self, sequences: Any, **companions: Any) -> None:
        given = {"sequences": sequences, **companions}
        self.sources = {name: source for name, source in given.items() if source is not None}
        self._extent: tuple[int, int] | None = None
        self._begun: Iterator[tuple[Any, ...]] | None = None  # the pass that `first` began

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        begun, self._begun = self._begun, None
        return self._afresh() if begun is None else begun

    def _afresh(self) -> Iterator[tuple[Any, ...]]:
        started = {name: s() if callable(s) else s for name, s in self.sources.items()}
        for name, source in started.items():
            if isinstance(source, str) or not isinstance(source, Iterable):
                raise TypeError(f"the {name} are {source!r:.60}; give an iterable, one at a time")
        for number, item in enumerate(itertools.zip_longest(*started.values(), fillvalue=_ENDED)):
            if ended := [name for name, x in zip(started, item, strict=True) if x is _ENDED]:
                others = " and ".join(name for name in started if name not in ended)
                raise ValueError(
                    f"the {ended[0]} end after {number}, before the {others} do; give as many of "
                    "each, from functions that start afresh at every call"
                )
            yield item

    def first(self) -> Group:
        """Return a group of the first item alone, or of none if there is no such sequence."""
        head = list(itertools.islice(rest := iter(self), 1))
        self._begun = itertools.chain(head, rest)
        items = [item for item in head if isinstance(item[0], Sized)]
        return Group(0, {n: [x[i] for x in items] for i, n in enumerate(self.sources)}, None)

    def groups(
        self, length_of: Callable[[Any], int], *, places: int, num_devices: int = 1
    ) -> Iterator[Group]:
        """Yield one pass as one or more groups, of about `places` positions for each device."""
        items: list[tuple[Any, ...]] = []
        first = size = longest = steps = 0

        def group(shape: Shape | None) -> Group:
            return Group(
                first, {n: [x[i] for x in items] for i, n in enumerate(self.sources)}, shape
            )

        for item in self:
            try:
                room = length_of(item[0]) + 1  # with the gap that follows it
            except TypeError:
                raise ValueError(
                    f"item {first + len(items)} of the stream is {item[0]!r:.60}; give whole "
                    "sequences, one at a time"
                ) from None
            most = max(longest, room)
            lanes, width = block_shape(most, places, num_devices)
            # Packing gives each sequence to the emptiest lane, which holds at most the mean load.
            # So no lane outgrows that mean plus the longest sequence.
            if len(items) >= lanes and (size + room - most) / lanes + most > width:
                yield group(block_shape(longest, places, num_devices))
                first, items, size, most = first + len(items), [], 0, room
            items.append(item)
            size, longest, steps = size + room, most, steps + room - 1
        self._require_same((first + len(items), steps))
        yield group(block_shape(longest, places, num_devices) if first else None)

    def _require_same(self, extent: tuple[int, int]) -> None:
        self._extent = self._extent or extent
        if extent != self._extent:
            raise ValueError(
                "the stream had {} sequences of {} steps in all, and now has {} of {}; pass a "
                "function that gives the same data afresh at every call".format(
                    *self._extent, *extent
                )
            )
