"""The tagger as a scikit-learn estimator, with the interface of sklearn-crfsuite."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from seqjax import crf, data
from seqjax.crf.fitting import make_loop
from seqjax.optimize.loop import Step, require_one_process
from seqjax.registry import TRAINERS
from seqjax.tagger import training
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.tagger import Labels, Sentences, Tagger

_OPTIONS = {"c1": "l1", "c2": "l2", "c": "max_step"}  # what the trainers call them


class NotFittedError(ValueError, AttributeError):
    """Both kinds, as scikit-learn's is, so that `hasattr(estimator, "classes_")` is False."""


@dataclasses.dataclass(eq=False)
class CRF:
    """A stand-in for `sklearn_crfsuite.CRF`. A token is a dict of features, or a list of names.

    Attributes:
        algorithm: `lbfgs`, `l2sgd`, `ap` (the averaged perceptron) or `pa` (MIRA).
        min_freq: Give no weight to a feature and label that occur together less often than this.
        all_possible_states: Give weights to features and labels that never occur together.
        all_possible_transitions: Give weights to transitions that never occur.
        c1: The objective gains `c1 · Σ|w|`; by default 0.
        c2: The objective gains `c2 · Σw²`; by default 1.
        max_iterations: The most iterations; by default as many as the trainer's.
        delta: Stop once the objective falls by less than this fraction in `period` iterations.
        period: By default 10, and `delta` 1e-5.
        c: The longest step of `pa`; by default 1.
        verbose: Whether to print each iteration's objective.
    """

    algorithm: str | None = None
    _: dataclasses.KW_ONLY
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    delta: float | None = None
    period: int | None = None
    c: float | None = None
    verbose: bool = False

    def fit(self, X: Sentences, y: Labels, X_dev: Any = None, y_dev: Any = None) -> Self:
        """Train. With `verbose`, each iteration also prints its accuracy on the `dev` data."""
        if (X_dev is None) != (y_dev is None):
            raise ValueError("pass both X_dev and y_dev, or neither")
        require_one_process("the estimator", "use Tagger.train")
        held_out = None if X_dev is None else (list(X_dev), list(y_dev))
        trainer, period, values = self._trainer(), self.period or 10, []
        training_set = training.prepare(X, y, Dicts(), min_count=math.ceil(self.min_freq or 1))

        def has_converged(step: Step) -> bool:
            if self.verbose:
                found = held_out and Tagger(step.params).tag(held_out[0])
                score = f" accuracy={_accuracy(held_out[1], found):.4f}" if held_out else ""
                print(f"iteration={step.iteration} objective={step.value:.5f}{score}")
            values.append(step.value)
            recent, delta = values[-period - 1 :], 1e-5 if self.delta is None else self.delta
            return len(recent) > period and max(recent) - min(recent) <= delta * step.value

        loop = make_loop(trainer, self.max_iterations, 0.0, has_converged)
        self._tagger = Tagger(*training_set.train(trainer, loop, self._unused(training_set)))
        return self

    def predict(self, X: Sentences) -> list[list[str]]:
        """Return each sentence's most probable labels."""
        return self.tagger_.tag(X)

    def predict_single(self, xseq: Sequence[Any]) -> list[str]:
        """Return one sentence's most probable labels."""
        return self.predict([xseq])[0]

    def predict_marginals(self, X: Sentences) -> list[list[dict[str, float]]]:
        """Return for each token a dict from label to probability."""
        labels, tables = self.classes_, self.tagger_.marginals(X)
        return [[dict(zip(labels, row, strict=True)) for row in t.tolist()] for t in tables]

    def predict_marginals_single(self, xseq: Sequence[Any]) -> list[dict[str, float]]:
        """Return `predict_marginals` for one sentence."""
        return self.predict_marginals([xseq])[0]

    def score(self, X: Sentences, y: Any) -> float:
        """Return the accuracy over all tokens."""
        return _accuracy(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger:
        """The trained `Tagger`."""
        if not hasattr(self, "_tagger"):
            raise NotFittedError("this CRF is not fitted; call fit(X, y) first")
        return self._tagger

    @property
    def classes_(self) -> list[str]:
        """The labels."""
        return list(self.tagger_.labels)

    @property
    def attributes_(self) -> list[str]:
        """The names of the features that have a weight."""
        return list(self.tagger_.state_features)

    @property
    def state_features_(self) -> dict[tuple[str, str], float]:
        """The weights that are not zero, by feature and label."""
        return _by_name(self.tagger_.model.state, self.attributes_, self.classes_)

    @property
    def transition_features_(self) -> dict[tuple[str, str], float]:
        """The weights that are not zero, by previous and current label."""
        return _by_name(self.tagger_.model.transition, self.classes_, self.classes_)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        for name in params.keys() - self.get_params():
            raise ValueError(f"CRF has no parameter {name}; use {', '.join(self.get_params())}")
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_tagger")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # only scikit-learn calls this

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def _trainer(self) -> crf.Trainer:
        entries = {entry.crfsuite: entry for entry in TRAINERS.values() if entry.crfsuite}
        if (entry := entries.get(self.algorithm or "lbfgs")) is None:
            raise ValueError(f"algorithm is {self.algorithm!r}; choose from {', '.join(entries)}")
        for name, option in _OPTIONS.items():
            value = getattr(self, name)
            if value and (option not in entry.options or not value > 0):
                users = " or ".join(n for n, other in entries.items() if option in other.options)
                raise ValueError(f"{name} is {value}; it must be positive, and used with {users}")
        l2 = 2 * (1.0 if self.c2 is None else self.c2)
        return entry.make(l1=self.c1, l2=l2, max_step=self.c or None, epochs=self.max_iterations)

    def _unused(self, training_set: training.TrainingSet) -> crf.CRF:
        """Mark the weights that CRFsuite would not have."""
        [((lengths, ids, *_), labels)] = training_set.batches
        k, size = len(training_set.start.labels), training_set.start.weights.state.size
        if labels.ndim > 1:  # with partial labels, any pair may occur
            return crf.CRF(None)
        entered = np.ones(len(labels) + 1, bool)
        entered[np.cumsum(lengths)] = False

        def rare(keys: np.ndarray, size: int, everything: bool | None) -> np.ndarray | None:
            least = max(self.min_freq or 0, not everything)
            return (np.bincount(keys, minlength=size) < least).reshape(-1, k) if least else None

        return crf.CRF(
            rare((ids * k + labels[:, None])[ids >= 0], size, self.all_possible_states),
            rare(
                (labels[:-1] * k + labels[1:])[entered[1:-1]], k * k, self.all_possible_transitions
            ),
        )


def _accuracy(gold: Any, found: Any) -> float:
    return data.evaluate(gold, found, scheme="plain").accuracy


def _by_name(table: Any, rows: list[str], columns: list[str]) -> dict[tuple[str, str], float]:
    return {(rows[i], columns[j]): float(table[i, j]) for i, j in np.argwhere(table).tolist()}
