"""Labelled sentences, checked before any training: those to learn from, and those held out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from seqjax import crf, data
from seqjax.batching import pooling
from seqjax.crf.inference import CheckedInputs
from seqjax.data.labels import (
    Label,
    SentenceError,
    collecting_labels,
    names_in,
    read_held_out,
    to_targets,
)
from seqjax.data.ragged import Ragged
from seqjax.data.rules import Rules, is_pattern, rules_for
from seqjax.nn.encoder import Reader, Sentences, Text, listed
from seqjax.nn.layer import violation
from seqjax.tagger.model import TaggerModel

Labels = Iterable[Sequence[Label]]


class TrainingSet(NamedTuple):
    """The training sentences, the labels' names, and each token's label or allowed labels."""

    text: Text
    names: tuple[str, ...]
    targets: np.ndarray

    @classmethod
    def of(cls, reader: Reader, sentences: Sentences, labels: Labels, scheme: str | None) -> Self:
        """Read the sentences, and refuse gold labels that the scheme forbids."""
        text, rows = _read(reader, sentences, labels)
        names = tuple(sorted(pooling.union(names_in(rows))))
        if not names:
            raise ValueError("there is nothing to train on; give at least one token with a label")
        targets = to_targets(rows, names, text.lengths)
        if scheme is not None:
            _require_legal(targets, names, scheme)
            rules_for(names, scheme)
        return cls(text, names, targets.values)


class ValidationSet(NamedTuple):
    """Held-out sentences, whose labels need not be among those of training."""

    text: Text
    gold: list[list[Label]]

    @classmethod
    def of(cls, reader: Reader, held_out: tuple[Sentences, Labels]) -> Self:
        """Read a pair of sentences and labels."""
        return cls(*read_held_out(held_out, lambda sentences: reader.read(listed(sentences))))

    def score(self, model: TaggerModel) -> float:
        """Return span F1, or accuracy for plain tags."""
        return model.score(model.features.scores(self.text), self.gold)


def _read(reader: Reader, sentences: Sentences, labels: Labels) -> tuple[Text, list[list[Label]]]:
    rows: list[list[Label]] = []
    return reader.read(listed(collecting_labels(sentences, labels, rows))), rows


def _require_legal(targets: Ragged, names: tuple[str, ...], scheme: str) -> None:
    rules = (
        rules_for(names, scheme)
        if is_pattern(scheme)
        else Rules.on_labels(data.constraints(names, scheme=scheme))
    )
    if targets.values.ndim == 1 and not is_pattern(scheme):
        for number, path in enumerate(targets.split()):
            if fault := violation(rules.allowed, names, path, np.arange(len(path))):
                raise SentenceError(number, f"{fault}; correct its labels, or drop the scheme")
        return
    nothing = Ragged(crf.Features(np.zeros((len(targets.values), 1))), targets.lengths)
    inputs = CheckedInputs.of(crf.CRF(np.zeros((1, len(names)))), nothing, targets, rules=rules)
    for number, path in enumerate(inputs.best_paths()):
        if (path < 0).any():
            raise SentenceError(
                number, "has no legal tagging; relax its labels, or drop the scheme"
            )
