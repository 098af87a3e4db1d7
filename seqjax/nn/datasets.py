"""Labelled sentences, checked before any training: those to learn from, and those held out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from seqjax import data
from seqjax.batching import pooling
from seqjax.crf.inference import require_legal
from seqjax.data.labels import Gold, Label, collecting_labels, names_in, read_held_out, to_targets
from seqjax.data.ragged import Ragged
from seqjax.data.rules import Rules, is_pattern, rules_for
from seqjax.data.tokens import SentenceError, in_form
from seqjax.nn.encoder import Reader, Sentences, Text, listed
from seqjax.nn.layer import violation
from seqjax.tagger.model import TaggerModel

Labels = Iterable[Sequence[Label]]
_FORMS = "NFC", "NFD"


class TrainingSet(NamedTuple):
    """The training sentences, the labels' names, and each token's label or allowed labels."""

    text: Text
    names: tuple[str, ...]
    targets: np.ndarray

    @classmethod
    def of(
        cls, reader: Reader, sentences: Sentences, labels: Labels, scheme: str | None
    ) -> tuple[Self, str | None]:
        """Read the sentences, and return the Unicode normal form that they are all in, if any.

        Gold labels that the scheme forbids are refused.
        """
        rows: list[list[Label]] = []
        given = listed(collecting_labels(sentences, labels, rows))
        forms = [f for f in _FORMS if all(pooling.each(all(in_form(f, x) is x for x in given)))]
        text = reader.read(given)
        names = tuple(sorted(pooling.union(names_in(rows))))
        if not names:
            raise ValueError("there is nothing to train on; give at least one token with a label")
        targets = to_targets(rows, names, text.lengths)
        if scheme is not None:
            _require_legal(targets, names, scheme)
            rules_for(names, scheme)
        return cls(text, names, targets.values), next(iter(forms), None)


class ValidationSet(NamedTuple):
    """Held-out sentences, whose labels need not be among those of training."""

    text: Text
    gold: Gold

    @classmethod
    def of(cls, reader: Reader, held_out: tuple[Sentences, Labels], form: str | None) -> Self:
        """Read a pair of sentences and labels."""

        def read(sentences: Sentences) -> Text:
            return reader.read([in_form(form, x) if form else x for x in listed(sentences)])

        return cls(*read_held_out(held_out, read))

    def score(self, model: TaggerModel) -> float:
        """Return span F1, or accuracy for plain tags."""
        return model.score(model.features.scores(self.text), self.gold)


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
    require_legal(targets, len(names), rules)
