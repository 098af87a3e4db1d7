"""Results that serve both a program written for sklearn-crfsuite and one written for seqjax."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seqjax.storage.pickles import pickled_as
from seqjax.tagger.probabilities import probability_of
from seqjax.tagger.tagger import Tagger


@pickled_as("tagger.Predictions")
class Predictions(list[Any]):
    """A list with an item for each sentence, which also acts as a NumPy array of those items."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # Left to itself, NumPy makes a 2-D array of equally long sentences, and refuses others.
        if dtype not in (None, object):
            return np.array(list(self), dtype)
        return np.fromiter(self, object, len(self))

    def __eq__(self, other: object) -> Any:
        same = super().__eq__(other)
        return same if same is NotImplemented else np.bool_(same)  # so that `.all()` works

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, list | tuple | np.ndarray):
            return self.__array__()[index]
        return super().__getitem__(index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # Any other attribute is that of the array that sklearn-crfsuite would return.
        return getattr(np.array(list(self), object), name)


class _Labels(tuple[str, ...]):
    def __call__(self) -> list[str]:
        return list(self)


@pickled_as("tagger.SentenceTagger")
class SentenceTagger(Tagger):
    """A `Tagger` that also takes one sentence at a time, as `pycrfsuite.Tagger` does."""

    _sentence: Any = None
    _table: Any = None

    @property
    def labels(self) -> tuple[str, ...]:
        return _Labels(self._model.labels)

    def tag(self, sentences: Any = None, **options: Any) -> Any:
        """Tag many sentences; or one, by default the one that was `set`."""
        if sentences is not None:
            is_items = type(sentences).__name__ == "ItemSequence"
            sentences = sentences.items() if is_items else list(sentences)
            if not _is_one(sentences):
                return super().tag(sentences, **options)
            self.set(sentences)
        return super().tag([self._current], **options)[0]

    def set(self, xseq: Any) -> None:
        """Choose the sentence that `tag`, `marginal` and `probability` are about."""
        self._sentence, self._table = xseq, None

    def marginal(self, y: str, pos: int) -> float:
        """Return the probability of a label at a position."""
        if self._table is None:
            [self._table] = self.marginals([self._current])
        return float(self._table[pos, self.labels.index(y)])

    def probability(self, yseq: Iterable[str]) -> float:
        """Return the probability of a whole tagging."""
        return probability_of(self._checked([self._current], None, [list(yseq)]))

    @property
    def _current(self) -> Any:
        if self._sentence is None:
            raise ValueError("no sentence is set; call set(xseq) or tag(xseq) first")
        return self._sentence


def _is_one(items: Sequence[Any]) -> bool:
    """Whether these are tokens, each a dict or a list of names, and so not sentences."""
    for item in items:
        if isinstance(item, Mapping) or (isinstance(item, Sequence) and item):
            return isinstance(item, Mapping) or isinstance(item[0], str | bytes)
    return False
