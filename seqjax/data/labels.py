"""Label strings to numbers. A token's label is a string, a set of them, or None for any."""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from seqjax.data.metrics import Evaluation, evaluate
from seqjax.data.ragged import Ragged
from seqjax.data.tokens import SentenceError

Label = str | Collection[str] | None


class Gold(list[list[Label]]):
    """Labels to score against. `missed` counts true spans left out because they cut a token."""

    missed = 0


def collecting_labels(
    sentences: Iterable[Sequence[Any]], labels: Iterable[Sequence[Label]], kept: list[list[Label]]
) -> Iterator[Sequence[Any]]:
    """Yield each sentence and append its labels to `kept`, reading the two iterables in step."""
    for number, (tokens, row) in enumerate(itertools.zip_longest(sentences, labels)):
        if tokens is None or row is None:
            missing = "tokens" if tokens is None else "labels"
            raise SentenceError(number, f"has no {missing}; give as many label lists as sentences")
        if isinstance(row, str) or not isinstance(row, Iterable):
            raise SentenceError(number, f"has the labels {row!r:.60}; give a list, one for a token")
        kept.append(list(row))
        yield tokens


def read_held_out(held_out: Any, read: Callable[[Iterable[Any]], Any]) -> tuple[Any, Gold]:
    """Check a pair of sentences and labels. `read` encodes the sentences, with `lengths`."""
    if not isinstance(held_out, tuple | list) or len(held_out) != 2:
        raise TypeError(f"held_out is {held_out!r:.60}; pass a pair, (sentences, labels)")
    rows = Gold()
    rows.missed = held_out[1].missed if isinstance(held_out[1], Gold) else 0
    try:
        sentences = read(collecting_labels(held_out[0], held_out[1], rows))
        if not (names := sorted(names_in(rows))):
            raise ValueError("there is no token with a label")
        to_targets(rows, names, sentences.lengths)
    except ValueError as error:
        raise ValueError(f"in the held-out data, {error}") from None
    return sentences, rows


def names_in(labels: Sequence[Sequence[Label]]) -> set[str]:
    """Return every label that is mentioned."""
    names: set[str] = set()
    for number, row in enumerate(labels):
        for label in row:
            names.update((label,) if type(label) is str else map(str, _choices(label, number)))
    return names


class LabelCodes:
    """Gives a code to each distinct label, or set of labels, in order of first occurrence."""

    def __init__(self) -> None:
        self._codes: dict[Label, int] = collections.defaultdict(itertools.count().__next__)
        self._seen = 0

    def add(self, labels: Sequence[Sequence[Label]], lengths: np.ndarray) -> np.ndarray:
        """Return a code for each token of the next few sentences."""
        codes = []
        for number, (row, length) in enumerate(zip(labels, lengths, strict=True), self._seen):
            _require_length(row, length, number)
            codes += [self._codes[x if type(x) is str else _hashable(x, number)] for x in row]
        self._seen += len(labels)
        return np.array(codes, np.int32)

    @property
    def names(self) -> set[str]:
        """Every label that was mentioned."""
        return names_in([list(self._codes)])

    def targets(self, names: Sequence[str]) -> np.ndarray:
        """Return what `to_targets` makes of each code."""
        return to_targets([list(self._codes)], names, np.array([len(self._codes)])).values


def to_targets(
    labels: Sequence[Sequence[Label]], names: Sequence[str], lengths: np.ndarray
) -> Ragged:
    """Return each token's label number, or if any is uncertain, a mask of its allowed labels."""
    index = {name: number for number, name in enumerate(names)}
    numbers: list[int] = []
    uncertain: dict[int, list[int]] = {}
    for number, (row, length) in enumerate(zip(labels, lengths, strict=True)):
        _require_length(row, length, number)
        try:
            for label in row:
                if not isinstance(label, str):
                    uncertain[len(numbers)] = [index[name] for name in _choices(label, number)]
                numbers.append(index[label] if isinstance(label, str) else -1)
        except KeyError as error:
            fault = f"has the label {error}, which the model lacks; it has {' '.join(names):.200}"
            raise SentenceError(number, fault) from None
    values = np.array(numbers, np.int32)
    if uncertain:
        values = values[:, None] == np.arange(len(names))
        for token, choices in uncertain.items():
            values[token, choices or slice(None)] = True
    return Ragged(values, lengths)


def score_paths(
    gold: Iterable[Sequence[Label]], paths: Iterable[np.ndarray], names: Sequence[str]
) -> Evaluation:
    """Evaluate numbered predictions. Where the gold is a set of labels, any of them is right."""
    found = [[names[y] for y in path] for path in paths]
    nearest = [list(map(_nearest, *pair)) for pair in zip(gold, found, strict=True)]
    try:
        result = evaluate(nearest, found)
    except ValueError:  # labels of no known scheme are no reason to stop a fit
        return evaluate(nearest, found, scheme="plain")
    missed = gold.missed if isinstance(gold, Gold) else 0
    return result._replace(spans=result.spans._replace(gold=result.spans.gold + missed))


def _nearest(gold: Label, found: str) -> str:
    if isinstance(gold, str):
        return gold
    return found if gold is None or found in gold else min(gold)


def _require_length(row: Sequence[Label], length: int, number: int) -> None:
    if len(row) != length:
        raise SentenceError(number, f"has {length} tokens but {len(row)} labels; give one each")


def _hashable(label: Any, number: int) -> Label:
    return str(label) if isinstance(label, str) else frozenset(_choices(label, number)) or None


def _choices(label: Any, number: int) -> Collection[str]:
    if label is None or isinstance(label, str):
        return () if label is None else (label,)
    if isinstance(label, Collection) and len(label) and all(isinstance(x, str) for x in label):
        return label
    fault = f"has the label {label!r:.60}; use a string, a set of strings, or None for any label"
    raise SentenceError(number, fault)
