"""The metrics of `sklearn_crfsuite.metrics`: scikit-learn's, over the tokens of all sentences."""

import itertools
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

__all__ = [
    "flat_accuracy_score",
    "flat_classification_report",
    "flat_f1_score",
    "flat_fbeta_score",
    "flat_precision_score",
    "flat_recall_score",
    "sequence_accuracy_score",
]

Labels = Iterable[Sequence[Any]]


def flat_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """Return the share of tokens that are right.

    >>> flat_accuracy_score([["A", "B"], ["A", "A"]], [["A", "A"], ["A", "A"]])
    0.75
    """
    return _flat("accuracy_score", y_true, y_pred)


def flat_precision_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    """Return scikit-learn's `precision_score`."""
    return _flat("precision_score", y_true, y_pred, **kwargs)


def flat_recall_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    """Return scikit-learn's `recall_score`."""
    return _flat("recall_score", y_true, y_pred, **kwargs)


def flat_f1_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    """Return scikit-learn's `f1_score`. For that of whole spans, use `data.evaluate`."""
    return _flat("f1_score", y_true, y_pred, **kwargs)


def flat_fbeta_score(y_true: Labels, y_pred: Labels, beta: float, **kwargs: Any) -> Any:
    """Return scikit-learn's `fbeta_score`."""
    return _flat("fbeta_score", y_true, y_pred, beta=beta, **kwargs)


def flat_classification_report(
    y_true: Labels, y_pred: Labels, labels: Any = None, **kwargs: Any
) -> Any:
    """Return scikit-learn's `classification_report`."""
    return _flat("classification_report", y_true, y_pred, labels=labels, **kwargs)


def sequence_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """Return the share of sentences that are wholly right."""
    right = [list(gold) == list(found) for gold, found in zip(y_true, y_pred, strict=True)]
    return sum(right) / len(right) if right else 0.0


def _flat(name: str, *sides: Labels, **options: Any) -> Any:
    try:
        metric = getattr(import_module("sklearn.metrics"), name)
    except ImportError:
        raise ImportError("these metrics are scikit-learn's; pip install scikit-learn") from None
    return metric(*(list(itertools.chain(*side)) for side in sides), **options)
