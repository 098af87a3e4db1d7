"""Training data as blocks of lanes: one that stays on the devices, or a stream of them."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import jax

from seqjax.crf.compiling import compiled
from seqjax.crf.corpus import Corpus, lay_out
from seqjax.crf.features import as_features
from seqjax.crf.inference import Question
from seqjax.crf.model import CRF, as_arrays
from seqjax.data.batching import pack
from seqjax.scale import processes, sums
from seqjax.scale.streams import Group, Shape, Stream
from seqjax.storage.files import StrPath
from seqjax.storage.spool import Spool

_PLACES = 2**16  # for each device, in a streamed block; each block also makes a whole gradient
_LEAST_FOR_A_THREAD = 8192


@dataclass(frozen=True)
class Feed:
    """This process's labelled sequences.

    Attributes:
        blocks: On the host; a list, unless they are read again for each pass.
        source: What a checkpoint knows the data by.
        sizes: The lanes and the sequences of each block.
        num_sequences: Those that are not empty, in all processes.
        partial: Whether some labels, in any process, are only partly known.
        small: Whether compiling would take longer than running.
        threads: How many blocks are under way at once.
    """

    blocks: Iterable[Corpus]
    source: Any
    sizes: list[tuple[int, int]]
    num_sequences: int
    partial: bool
    small: bool
    threads: int = 1

    @classmethod
    def whole(cls, data: Question) -> Self:
        """Pack checked sequences into one block."""
        blocks = [_packed(data, None)]
        return cls._surveyed(data.model, blocks, blocks)

    @classmethod
    def streamed(cls, model: CRF, stream: Stream, folder: StrPath | None = None) -> Self:
        """Take a stream of sequences and `labels`. With a folder, pack it once, to a file there."""
        blocks: Any = _Blocks(model, stream)
        if folder is not None:
            packed, blocks = blocks, Spool(folder)
            for block in packed:
                blocks.append(block)
        return cls._surveyed(model, blocks, stream)

    @classmethod
    def _surveyed(cls, model: CRF, blocks: Iterable[Corpus], source: Any) -> Self:
        sizes, places, partial = [], 0, False
        for block in blocks:
            sizes.append((len(block.mask), int(block.starts.sum())))
            places, partial = places + block.mask.size, partial or block.partial
        counts, partials = zip(*processes.gather([sum(n for _, n in sizes), partial]), strict=True)
        if not any(counts):
            raise ValueError("there is nothing to train on; pass at least one non-empty sequence")
        small = places * model.num_labels**2 <= 100_000
        return cls(blocks, source, sizes, sum(counts), any(partials), small)

    @property
    def is_whole(self) -> bool:
        """Whether this process holds all the data, in memory."""
        return isinstance(self.blocks, list) and processes.alone()

    def threaded(self, threads: int) -> Self:
        """Share the work among up to so many threads of a CPU; 0 is one for each core, up to 8.

        XLA gives a scan or a scatter one core, so separate blocks run side by side.
        """
        if jax.default_backend() != "cpu" or len(sums.devices()) > 1:
            return self
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = threads or min(cores or 1, 8)
        if not isinstance(self.blocks, list):
            return dataclasses.replace(self, threads=threads)
        [block] = self.blocks
        wanted = max(min(threads, len(block.mask), block.mask.size // _LEAST_FOR_A_THREAD), 1)
        groups = block.grouped(len(block.mask) >> (wanted.bit_length() - 1))
        shards = [jax.tree.map(itemgetter(n), groups) for n in range(len(groups.mask))]
        return dataclasses.replace(self, blocks=shards, threads=len(shards))

    def total(
        self, part: sums.Part, shared: Any, *static: Hashable, batch: Corpus | None = None
    ) -> tuple[float, Any]:
        """Return `sums.total` over the data of every process, or over one batch from each."""
        value, found = sums.total(
            part,
            shared,
            self._placed if batch is None else [batch],
            static=static,
            threads=self.threads,
            compiler=functools.partial(
                compiled, effort="hasty" if self.small else "full", static=3
            ),
        )
        return float(value), found

    @functools.cached_property
    def _placed(self) -> Iterable[Corpus]:
        return list(map(sums.place, self.blocks)) if isinstance(self.blocks, list) else self.blocks


def questions(model: CRF, stream: Stream) -> Iterator[tuple[Group, Question]]:
    """Make one pass over a stream, and check each group of it against the model."""
    for group in stream.groups(_length, places=_PLACES, num_devices=len(sums.devices())):
        with group.located():
            data = Question.of(model, group.columns["sequences"], group.columns["labels"])
        yield group, data


@dataclass(frozen=True)
class _Blocks:
    model: CRF
    stream: Stream

    def __iter__(self) -> Iterator[Corpus]:
        return (_packed(data, group.shape) for group, data in questions(self.model, self.stream))


def _packed(data: Question, shape: Shape | None) -> Corpus:
    assert data.allowed is not None
    lanes = pack(data.features.lengths, num_lanes=2**20, shape=shape)
    return lay_out(data.model, lanes, data.features.values, data.allowed)


def _length(sequence: Any) -> int:
    return max(map(len, jax.tree.leaves(as_arrays(as_features(sequence)))), default=0)
