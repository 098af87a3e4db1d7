"""The estimator's `training_log_`, with the keys that sklearn-crfsuite gives."""

import collections
import itertools
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

from seqjax.data.metrics import Counts
from seqjax.optimize.loop import Step
from seqjax.storage.pickles import pickled_as
from seqjax.tagger import tables


class LabelScore(NamedTuple):
    """A label's held-out counts of correct, predicted and gold tokens, and its scores from them."""

    match: int
    model: int
    ref: int
    precision: float
    recall: float
    f1: float


@pickled_as("tagger.TrainingLog")
class TrainingLog:
    """What happened in a fit.

    Attributes:
        iterations: A dict for each iteration, with `num`, `loss`, `time`, `feature_norm`,
            `active_features` and `scores`. Held-out data add accuracies and mean scores.
        featgen_num_features: The number of weights.
        training_seconds: The time of all the iterations.
    """

    def __init__(self, num_weights: int) -> None:
        self.iterations: list[dict[str, Any]] = []
        self.featgen_num_features, self.training_seconds = num_weights, 0.0
        self._began = time.perf_counter()

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        """The last of `iterations`."""
        return self.iterations[-1] if self.iterations else None

    def add(self, step: Step, held_out: Any) -> dict[str, Any]:
        """Return the entry for a step, and append it to `iterations` unless it is iteration 0."""
        model, before = step.params, self.training_seconds
        values = np.concatenate([tables.to_cells(x)[1] for x in model.weights if x is not None])
        self.training_seconds = time.perf_counter() - self._began
        entry = {
            "num": step.iteration,
            "loss": step.value,
            "time": self.training_seconds - before,
            "feature_norm": float(np.square(values).sum() ** 0.5),
            "active_features": len(values),
            "scores": {},
        }
        if held_out:
            paths = model.checked(held_out[0]).best_paths()
            entry |= _scores(held_out[1], [[model.labels[y] for y in path] for path in paths])
        self.iterations += [entry] if step.iteration else []
        return entry


def _scores(gold: list[list[str]], found: list[list[str]]) -> dict[str, Any]:
    pairs = list(zip(itertools.chain(*gold), itertools.chain(*found), strict=True))
    true, predicted = map(collections.Counter, zip(*pairs, strict=True))
    right = collections.Counter(a for a, b in pairs if a == b)
    counts = {y: Counts(true[y], predicted[y], right[y]) for y in true | predicted}
    scores = {y: LabelScore(*c[::-1], c.precision, c.recall, c.f1) for y, c in counts.items()}
    means = {
        f"avg_{name}": statistics.fmean(getattr(c, name) for c in counts.values())
        for name in ("precision", "recall", "f1")
    }
    return means | {
        "scores": scores,
        "item_accuracy_float": right.total() / len(pairs),
        "instance_accuracy_float": statistics.fmean(
            a == b for a, b in zip(gold, found, strict=True)
        ),
    }
