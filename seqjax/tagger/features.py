"""Sentences to arrays of feature ids: an extractor, and the vocabularies of what it finds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqjax import crf
from seqjax.data.ragged import Ragged
from seqjax.data.vocabulary import Vocabulary, from_bytes, to_bytes
from seqjax.storage.pickles import pickled_as
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.encoded import Encoded, concatenate
from seqjax.tagger.extractor import Extracted, Extractor
from seqjax.tagger.templates import Templates
from seqjax.tagger.vocabulary import VocabularyBuilder

_EXTRACTORS: dict[str, type] = {"templates": Templates, "builtin": Builtin, "dicts": Dicts}
_BATCH_TOKENS = 250_000  # bounds how much of a streamed corpus is held as strings


@pickled_as("tagger.Features")
class Features(NamedTuple):
    """An extractor, and the state and edge features that a model has weights for.

    >>> features, encoded = Features(Templates(["U:%x[0,0]", "B"])).grow([["a", "b", "a"]])
    >>> features.state.names, encoded.ids.tolist()
    (('U:a', 'U:b'), [[0], [1], [0]])
    >>> features.encode([["b", "z"]]).ids.tolist()
    [[1], [-1]]
    """

    extractor: Extractor
    state: Vocabulary = Vocabulary()
    edge: Vocabulary = Vocabulary()

    @property
    def transition(self) -> bool:
        """Whether the model has one shared weight per label pair, besides the edge features."""
        return self.extractor.transition

    @property
    def num_columns(self) -> int | None:
        """How many cells of each token it reads; None if the tokens are dicts."""
        return getattr(self.extractor, "num_columns", None)

    def to_crf(self, encoded: Encoded) -> Ragged:
        """Return encoded sentences as `crf.Features`, leaving out any spill."""
        blocks = crf.Sparse(encoded.ids, encoded.values), crf.Sparse(encoded.edge_ids)
        return Ragged(crf.Features(*blocks), encoded.lengths)

    def encode(self, sentences: Iterable[Sequence[Any]]) -> Encoded:
        """Return the ids of the known features; an unknown one leaves its slot empty."""
        return concatenate(
            [
                encoded.translated(self.state.lookup(state), self.edge.lookup(edge))
                for encoded, state, edge in self._extract(sentences)
            ]
        )

    def grow(
        self, sentences: Iterable[Sequence[Any]], *, min_count: int = 1
    ) -> tuple["Features", Encoded]:
        """Add the features that occur at least `min_count` times, and encode the sentences.

        Known features keep their ids, however rare. The sentences are read once.
        """
        batches: list[Encoded] = []
        features, *new_ids = self.build_vocabulary(sentences, batches.append, min_count)
        return features, concatenate(batches).translated(*new_ids)

    def build_vocabulary(
        self, sentences: Iterable[Sequence[Any]], keep: Callable[[Encoded], None], min_count: int
    ) -> tuple["Features", np.ndarray, np.ndarray]:
        """Do as `grow`, but pass `keep` batches of provisional ids, and return the final ids."""
        states, edges = VocabularyBuilder(self.state), VocabularyBuilder(self.edge)
        for encoded, state, edge in self._extract(sentences):
            spilt = [encoded.spill.ids] if encoded.spill else []
            ids = states.add(state, encoded.ids, *spilt), edges.add(edge, encoded.edge_ids)
            keep(encoded.translated(*ids))
        state_names, state_ids = states.finish(min_count)
        edge_names, edge_ids = edges.finish(min_count)
        return Features(self.extractor, state_names, edge_names), state_ids, edge_ids

    def select(
        self, *, state: np.ndarray | None = None, edge: np.ndarray | None = None
    ) -> "Features":
        """Keep the features given by ids or by a mask, so that `weights[state]` stays aligned."""
        return Features(
            self.extractor,
            self.state.take(_chosen(state, len(self.state))),
            self.edge.take(_chosen(edge, len(self.edge))),
        )

    def renumber(
        self, encoded: Encoded, *, state: np.ndarray | None = None, edge: np.ndarray | None = None
    ) -> Encoded:
        """Convert encoded sentences to the ids of the features that `select` would return."""
        return encoded.translated(_new_ids(state, len(self.state)), _new_ids(edge, len(self.edge)))

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the JSON settings that a model file stores."""
        kinds = {cls: kind for kind, cls in _EXTRACTORS.items()}
        arrays = {
            "state_names": to_bytes(self.state.names),
            "edge_names": to_bytes(self.edge.names),
            "extractor": to_bytes(self.extractor.settings()),  # gazetteers can overflow a header
        }
        return arrays, {"extractor": kinds[type(self.extractor)]}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], settings: Mapping[str, Any]
    ) -> "Features":
        """Undo `to_arrays`. Other arrays and settings are ignored."""
        try:
            kind = _EXTRACTORS[settings["extractor"]]
            # Files of the first release store no version.
            first = {"version": 1} if kind is Builtin else {}
            extractor = kind(**first | from_bytes(arrays["extractor"]))
            state, edge = (Vocabulary(from_bytes(arrays[k])) for k in ("state_names", "edge_names"))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"the model's features are damaged or from a later release ({error!r})"
            ) from None
        return cls(extractor, state, edge)

    def _extract(self, sentences: Iterable[Sequence[Any]]) -> Iterator[Extracted]:
        """Yield the features of each batch; there is always at least one."""
        batch: list[Sequence[Any]] = []
        first = size = 0
        for number, sentence in enumerate(sentences):
            if type(sentence).__name__ == "ItemSequence":  # python-crfsuite's type for a sentence
                sentence = sentence.items()  # type: ignore[attr-defined]
            if isinstance(sentence, str | bytes | Mapping) or not isinstance(sentence, Iterable):
                raise ValueError(
                    f"sentence {number} is {sentence!r:.60}; expected a list of tokens"
                )
            if size >= _BATCH_TOKENS:
                yield self.extractor.extract(batch, first)
                batch, first, size = [], number, 0
            batch.append(list(sentence))
            size += len(batch[-1])
        yield self.extractor.extract(batch, first)


def _chosen(choice: np.ndarray | None, size: int) -> np.ndarray:
    return np.arange(size) if choice is None else np.arange(size)[choice]


def _new_ids(choice: np.ndarray | None, size: int) -> np.ndarray:
    kept, new_ids = _chosen(choice, size), np.full(size, -1, np.int32)
    new_ids[kept] = np.arange(len(kept))
    return new_ids
