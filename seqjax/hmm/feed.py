"""Training data as packed blocks: one that stays on the devices, or a stream of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqjax.data.ragged import Ragged
from seqjax.hmm import reading
from seqjax.hmm.corpus import NOTHING_TO_FIT, Corpus, Packed
from seqjax.hmm.model import HMM, check_model
from seqjax.scale import processes, sums
from seqjax.scale.streams import Group, Stream

_SCORES = 2**20  # for each device, in a streamed block


class Feed:
    """This process's sequences, which each iteration over it yields as blocks.

    Attributes:
        source: The checked `Corpus`, or the `Stream`.
        whole: The only block, if one device of one process holds all the data.
    """

    def __init__(self, model: HMM, source: Corpus | Stream, restarts: int = 1) -> None:
        self.source, self._model, self._tally = source, model, np.zeros(3)
        self.whole: Packed | None = None
        states = np.size(model.log_initial if model.log_durations is None else model.log_durations)
        self._places = 1 << int(np.log2(np.clip(_SCORES / states / restarts, 2**11, 2**17)))
        if isinstance(source, Corpus):
            self._tally = _tally(source)
            self._block = sums.place(source.packed(model))
            if processes.alone() and len(self._block.emphasis.devices()) == 1:
                self.whole = self._block

    @classmethod
    def read(cls, model: HMM, sequences: Any, **extras: Any) -> "Feed":
        """Take sequences with their `labels` and `weights`; a function for them is a stream."""
        if not callable(sequences):
            return cls(model, Corpus.read(model, sequences, **extras))
        check_model(model)
        return cls(model, Stream(sequences, **extras))

    def __iter__(self) -> Iterator[Packed]:
        if isinstance(self.source, Corpus):
            yield self._block
            return
        tally, count = np.zeros(3), len(sums.devices())
        for group in self.source.groups(len, places=self._places, num_devices=count):
            corpus = read_group(self._model, group)
            tally += _tally(corpus)
            yield corpus.packed(self._model, group.shape)
        self._tally = tally

    def mean_weight(self) -> float:
        """Return that of the sequences that count, in all processes; refuse to fit to nothing.

        A stream must have been read once.
        """
        count, weight, observed = np.sum(processes.gather(self._tally.tolist()), axis=0)
        if not observed:
            raise ValueError(NOTHING_TO_FIT)
        return weight / count


def read_group(model: HMM, group: Group) -> Corpus:
    """Check some of a stream's sequences against a model."""
    extras = dict(group.columns)
    with group.located():
        return Corpus.of(model, joined(extras.pop("sequences"), model), False, **extras)


def joined(sequences: list[Any], model: HMM | None) -> Ragged:
    """Join items that are each one sequence, though a list of them might pass for just one."""
    raw, _ = reading.gather([*sequences, []], model and model.emission)
    return raw._replace(lengths=raw.lengths[:-1])


def _tally(corpus: Corpus) -> np.ndarray:
    return np.array([np.count_nonzero(corpus.weights), corpus.weights.sum(), corpus.has_data])
