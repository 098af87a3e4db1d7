"""The scorers of `sklearn_crfsuite.scorers`, for the `scoring=` of scikit-learn's searches."""

from typing import Any

from seqjax.tagger import metrics

__all__ = ["flat_accuracy", "sequence_accuracy"]


def flat_accuracy(estimator: Any, X: Any, y: Any) -> float:
    """Return the share of tokens that an estimator gets right."""
    return metrics.flat_accuracy_score(y, estimator.predict(X))


def sequence_accuracy(estimator: Any, X: Any, y: Any) -> float:
    """Return the share of sentences that it gets wholly right."""
    return metrics.sequence_accuracy_score(y, estimator.predict(X))
