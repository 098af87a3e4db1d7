"""A fit's data, as one block that stays on the devices or as a stream of blocks.

A *lane* is a row that holds sequences end to end, and a *block* is the lanes of one call.
"""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np

from seqjax.batching import pooling, shapes, sums
from seqjax.batching.streams import Group, Stream
from seqjax.runtime.arrays import devices, platform
from seqjax.runtime.compiling import memory
from seqjax.runtime.compiling.programs import Runner
from seqjax.storage.files import StrPath
from seqjax.storage.spool import Spool

Block = TypeVar("Block")
Count = Callable[[Block], Mapping[str, float]]

_LEAST_FOR_A_THREAD = 8192  # the fewest positions that are worth a thread of their own


class Feed(Generic[Block]):
    """This process's sequences. A block is a pytree of `[lanes, T, ...]` arrays.

    Attributes:
        source: What a checkpoint hashes to identify the data.
        threads: How many blocks are under way at once.
    """

    def __init__(
        self, blocks: Iterable[Block], source: Any, count: Count[Block], threads: int = 1
    ) -> None:
        """Take a list of blocks, or an iterable that reads them again for each pass.

        `count` returns the named totals of one block, which `counts` adds up.
        """
        self._blocks, self.source, self._count, self.threads = blocks, source, count, threads
        self._block_counts: list[Mapping[str, float]] | None = None
        self._compiled: set[sums.Part] = set()

    @classmethod
    def streamed(
        cls,
        stream: Stream,
        pack: Callable[[Group], Block],
        count: Count[Block],
        *,
        length_of: Callable[[Any], int],
        places: int,
        folder: StrPath | None = None,
    ) -> Self:
        """Pack a stream into blocks of about `places` positions for each device.

        With a `folder`, the blocks are packed once and kept in a file there.
        """
        blocks: Any = _Passes(lambda: map(pack, groups(stream, length_of, places)))
        if folder is not None:
            packed, blocks = blocks, Spool(folder)
            for block in packed:
                blocks.append(block)
        return cls(blocks, stream, count)

    def __iter__(self) -> Iterator[Block]:
        """Yield the blocks, on the host. The first whole pass counts them."""
        found = []
        for block in self._blocks:
            if self._block_counts is None:
                found.append(self._count(block))
            yield block
        self._block_counts = self._block_counts or found

    @property
    def block_counts(self) -> list[Mapping[str, float]]:
        """What was counted in each of this process's blocks."""
        if self._block_counts is None:
            collections.deque(self, maxlen=0)
        return self._block_counts or []

    @functools.cached_property
    def counts(self) -> Mapping[str, Any]:
        """The sum of the counts over every block of every process."""
        return pooling.counts(
            sum(map(collections.Counter, self.block_counts), collections.Counter())
        )

    @property
    def is_whole(self) -> bool:
        """Whether this process holds all the data, in memory."""
        return isinstance(self._blocks, list) and pooling.num_parts() == 1

    @property
    def on_one_device(self) -> Block | None:
        """The only block, if a single device holds all the data."""
        if not self.is_whole:
            return None
        [block] = self._placed
        return block if len(jax.tree.leaves(block)[0].devices()) == 1 else None

    def threaded(self, threads: int) -> Self:
        """Share the work among up to so many threads of a CPU; 0 is one for each core, up to 8.

        XLA gives a scan or a scatter one core, so separate blocks run side by side.
        """
        if platform() != "cpu" or len(devices()) > 1:
            return self
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads, blocks = threads or min(cores or 1, 8), self._blocks
        if isinstance(blocks, list):
            [block] = blocks
            height, width = jax.tree.leaves(block)[0].shape[:2]
            threads = shapes.round_down(min(threads, height, height * width // _LEAST_FOR_A_THREAD))
            parts = (
                np.s_[top : top + height // threads] for top in range(0, height, height // threads)
            )
            blocks = [jax.tree.map(itemgetter(part), block) for part in parts]
        shared = type(self)(blocks, self.source, self._count, threads)
        vars(shared)["counts"] = self.counts
        return shared

    def total(
        self,
        part: sums.Part,
        shared: Any,
        *static: Hashable,
        runner: Runner,
        batch: Block | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Return `sums.total` over the data of every process, or over one batch from each."""
        blocks = self._placed if batch is None else [batch]
        will_compile = not runner.is_cheap and part not in self._compiled
        self._compiled.add(part)
        with memory.released() if will_compile else contextlib.nullcontext():
            return sums.total(
                part, shared, blocks, runner=runner, static=static, threads=self.threads
            )

    @functools.cached_property
    def _placed(self) -> Iterable[Block]:
        return list(map(sums.place, self)) if isinstance(self._blocks, list) else self


def groups(stream: Stream, length_of: Callable[[Any], int], places: int) -> Iterator[Group]:
    """Make one pass over a stream, in groups that give each device about `places` positions."""
    return stream.groups(length_of, places=places, num_devices=len(devices()))


class _Passes:
    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Any]:
        return self._start()
