"""Training sentences as arrays: read once, and kept in memory or on disk under provisional ids."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from seqjax.batching import pooling
from seqjax.data.labels import Label, LabelCodes, collecting_labels
from seqjax.storage.files import StrPath
from seqjax.storage.spool import Spool
from seqjax.tagger.encoded import Encoded, concatenate
from seqjax.tagger.features import Features


class Batch(NamedTuple):
    """Some sentences, and for each token a label, or booleans for the labels allowed there."""

    encoded: Encoded
    targets: np.ndarray


@dataclass(frozen=True)
class EncodedCorpus:
    """The stored batches. Each iteration over it gives them their final ids, one at a time."""

    stored: Iterable[Batch]
    state_ids: np.ndarray
    edge_ids: np.ndarray
    targets: np.ndarray
    compact: bool = False

    def __iter__(self) -> Iterator[Batch]:
        for provisional, codes in self.stored:
            encoded = provisional.translated(self.state_ids, self.edge_ids)
            yield Batch(encoded.compact() if self.compact else encoded, self.targets[codes])

    def joined(self) -> Batch:
        """Return all the sentences as one batch."""
        encoded, targets = zip(*self, strict=True)
        return Batch(concatenate(encoded), np.concatenate(targets))

    def selected(self, features: Features, **kept: np.ndarray) -> Self:
        """Follow `features.select(**kept)`, and drop the slots that are left empty."""
        ids = features.renumber(Encoded(np.zeros(0), self.state_ids, None, self.edge_ids), **kept)
        return dataclasses.replace(self, state_ids=ids.ids, edge_ids=ids.edge_ids, compact=True)


def encode_corpus(
    sentences: Iterable[Sequence[Any]],
    labels: Iterable[Sequence[Label]],
    features: Features,
    names: Sequence[str],
    min_count: int,
    folder: StrPath | None,
) -> tuple[Features, tuple[str, ...], EncodedCorpus]:
    """Read this process's sentences, and add every process's features and labels to the known."""
    stored: Any = [] if folder is None else Spool(folder)
    codes, rows = LabelCodes(), list[list[Label]]()

    def keep(encoded: Encoded) -> None:
        count = len(encoded.lengths)  # the reader may be a sentence ahead
        stored.append(Batch(encoded, codes.add(rows[:count], encoded.lengths)))
        del rows[:count]

    features, state_ids, edge_ids = features.build_vocabulary(
        collecting_labels(sentences, labels, rows), keep, min_count
    )
    met = pooling.union(codes.names)
    if not met:
        raise ValueError("there is nothing to train on; give at least one token with a label")
    if padded := [label for label in met if label != label.strip() and label.strip() in met]:
        raise ValueError(f"the label {min(padded)!r} differs from another only by spaces; strip it")
    ordered = tuple(sorted(met.union(names)))
    return features, ordered, EncodedCorpus(stored, state_ids, edge_ids, codes.targets(ordered))
