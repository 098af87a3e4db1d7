"""Scores of predicted labels against gold ones, counted and reported as conlleval does."""

import itertools
import operator
import re
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from seqjax.data.schemes import (
    SCHEMES,
    Span,
    check_scheme,
    detect_scheme,
    respelt,
    spans,
    split_label,
)
from seqjax.data.text import Tokens

SpanPair = tuple[Sequence[Span], Sequence[Span]]


class Counts(NamedTuple):
    """How many spans are in the gold labels, in the predicted ones, and in both."""

    gold: int
    found: int
    correct: int

    @property
    def precision(self) -> float:
        return _ratio(self.correct, self.found)

    @property
    def recall(self) -> float:
        return _ratio(self.correct, self.gold)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.correct, self.gold + self.found)


class Evaluation(NamedTuple):
    """Token and span counts. Every score derived from them is a fraction, from 0 to 1.

    Attributes:
        scheme: The tag scheme; None for plain tags, which have no spans.
        tokens: The number of tokens.
        correct_tokens: The number whose two labels are equal.
        spans: The counts over all types; under BMES, of words.
        by_type: The counts of each type, in sorted order.
    """

    scheme: str | None
    tokens: int
    correct_tokens: int
    spans: Counts
    by_type: dict[str, Counts]

    @property
    def accuracy(self) -> float:
        return _ratio(self.correct_tokens, self.tokens)

    @property
    def f1(self) -> float:
        return self.spans.f1

    def report(self) -> str:
        """Return conlleval's report, or just the accuracy for plain tags."""
        accuracy = f"accuracy: {_ratio(100 * self.correct_tokens, self.tokens):6.2f}%"
        if self.scheme is None:
            return f"processed {self.tokens} tokens; correct: {self.correct_tokens}.\n{accuracy}\n"
        words = self.scheme == "BMES" and not any(self.by_type)
        unit, (gold, found, correct) = "words" if words else "phrases", self.spans
        lines = [
            f"processed {self.tokens} tokens with {gold} {unit}; "
            f"found: {found} {unit}; correct: {correct}.",
            f"{accuracy}; {_scores(self.spans)}",
        ]
        if not words:
            lines += [f"{kind:>17}: {_scores(c)}  {c.found}" for kind, c in self.by_type.items()]
        return "\n".join(lines) + "\n"


def evaluate(
    gold: Iterable[Sequence[str]],
    predicted: Iterable[Sequence[str]],
    *,
    scheme: str | None = None,
    strict: bool = False,
) -> Evaluation:
    """Compare two lists of labelled sentences. A span is correct if its ends and type all match.

    Args:
        gold: The true labels of each sentence.
        predicted: The labels to score.
        scheme: A tag scheme, or `plain` for accuracy alone; by default the labels decide.
        strict: Count only well-formed spans. Otherwise a stray `I-X` starts one, as in conlleval.

    >>> gold, predicted = [["B-X", "I-X"]], [["I-X", "I-X"]]
    >>> evaluate(gold, predicted).f1, evaluate(gold, predicted, strict=True).f1
    (1.0, 0.0)
    """
    gold, predicted = list(gold), list(predicted)
    _check_lengths(gold, predicted)
    labels = sorted(set(itertools.chain(*gold, *predicted)))
    if usual := respelt(labels):
        gold, predicted = (
            [[usual.get(x, x) for x in row] for row in rows] for rows in (gold, predicted)
        )
        labels = [usual.get(label, label) for label in labels]
    if scheme is None:
        scheme = _detected(labels, gold)
    else:
        scheme = None if scheme.lower() == "plain" else check_scheme(scheme, labels)
    if scheme and strict and (lost := _ill_formed(gold, scheme)):
        suited = (n for n in SCHEMES if SCHEMES[n] == SCHEMES[scheme] and not _ill_formed(gold, n))
        fault = f"{lost} gold span(s) break the {scheme} scheme, and strict scoring leaves them out"
        if other := next(suited, None):
            raise ValueError(f"{fault}; the gold labels follow {other}, so name that scheme")
        warnings.warn(f"{fault}; drop strict to count them", stacklevel=2)
    sides = (
        (spans(row, strict=scheme if strict else None) for row in (rows if scheme else ()))
        for rows in (gold, predicted)
    )
    return _counted(scheme, gold, predicted, zip(*sides, strict=True))


def evaluate_spans(texts: Sequence[Tokens], pairs: Sequence[SpanPair]) -> Evaluation:
    """Compare the true and the predicted spans of each text, by their offsets in characters."""

    def marked(tokens: Tokens, own: Iterable[Span]) -> list[str]:
        row = ["O"] * len(tokens.words)
        for start, stop, kind in own:
            first, last = bisect_right(tokens.stops, start), bisect_left(tokens.starts, stop)
            row[first:last] = [f"{'BI'[t > first]}-{kind}" for t in range(first, last)]
        return row

    gold, found = (
        [marked(x, pair[n]) for x, pair in zip(texts, pairs, strict=True)] for n in (0, 1)
    )
    return _counted("BIO", gold, found, pairs)


def _counted(
    scheme: str | None,
    gold: Sequence[Sequence[str]],
    predicted: Sequence[Sequence[str]],
    pairs: Iterable[SpanPair],
) -> Evaluation:
    expected, found, correct = Counter[str](), Counter[str](), Counter[str]()
    for truth, guess in pairs:
        expected.update(span.type for span in truth)
        found.update(span.type for span in guess)
        correct.update(span.type for span in set(truth) & set(guess))
    return Evaluation(
        scheme,
        tokens=sum(map(len, gold)),
        correct_tokens=sum(map(operator.eq, itertools.chain(*gold), itertools.chain(*predicted))),
        spans=Counts(expected.total(), found.total(), correct.total()),
        by_type={k: Counts(expected[k], found[k], correct[k]) for k in sorted(expected | found)},
    )


def _detected(labels: list[str], gold: Sequence[Sequence[str]]) -> str | None:
    """Judge the scheme from the labels, and tell IOB1 from BIO by how the gold uses them."""
    if (scheme := detect_scheme(labels)) is None:
        return None
    strays = [label for label in labels if split_label(label)[0] == "O" != label]
    for label in (label for label in strays if re.match(r"[A-Za-z]-.", label)):
        raise ValueError(
            f"the label {label!r} has a prefix that the {scheme} scheme lacks, and its spans would "
            "not count; correct it, or score accuracy alone with the scheme 'plain'"
        )
    is_iob1 = (
        scheme == "BIO" and not strays and _ill_formed(gold, "BIO") > _ill_formed(gold, "IOB1")
    )
    return "IOB1" if is_iob1 else scheme


def _ill_formed(gold: Sequence[Sequence[str]], scheme: str) -> int:
    return sum(len(spans(row)) - len(spans(row, strict=scheme)) for row in gold)


def _check_lengths(gold: list[Sequence[str]], predicted: list[Sequence[str]]) -> None:
    if len(gold) != len(predicted):
        raise ValueError(f"{len(gold)} gold sentences but {len(predicted)} predicted ones")
    for index, (truth, guess) in enumerate(zip(gold, predicted, strict=True)):
        if isinstance(truth, str) or isinstance(guess, str):
            raise ValueError(f"sentence {index} is a string; give a list of labels per sentence")
        if len(truth) != len(guess):
            raise ValueError(
                f"sentence {index} has {len(truth)} gold labels but {len(guess)} predicted ones"
            )


def _scores(counts: Counts) -> str:
    # In conlleval's order of operations, so that the last digit rounds the same way.
    precision = _ratio(100 * counts.correct, counts.found)
    recall = _ratio(100 * counts.correct, counts.gold)
    f1 = _ratio(2 * precision * recall, precision + recall)
    return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
