"""The tagger as a scikit-learn estimator, with the interface of sklearn-crfsuite."""

import dataclasses
import inspect
import math
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from seqjax import crf, data
from seqjax.crf.fitting import make_loop
from seqjax.crf.trainers.margin import Online
from seqjax.data.labels import read_held_out
from seqjax.data.tokens import SentenceError
from seqjax.optimize.loop import Step, require_one_process
from seqjax.registry import TRAINERS
from seqjax.storage.files import StrPath, require_writable
from seqjax.storage.pickles import pickled_as
from seqjax.storage.replacing import require_replaceable
from seqjax.tagger import tables, training
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.formats import files
from seqjax.tagger.sklearn.log import TrainingLog
from seqjax.tagger.sklearn.lookalikes import Predictions, SentenceTagger
from seqjax.tagger.tagger import Labels, Sentences, Tagger

_RENAMED = {"c1": "l1", "c2": "l2", "c": "max_step"}  # what the trainers call them
_ALGORITHMS = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
_ALWAYS_USED = {"algorithm", "min_freq", "all_possible_states", "all_possible_transitions"}
_ALWAYS_USED |= {"max_iterations", "period", "delta", "verbose", "model_filename"}
# Options that do not change the optimum, so ignoring one gives a warning and not an error.
_HARMLESS = {"linesearch", "max_linesearch", "num_memories", "keep_tempfiles", "trainer_cls"}
_HARMLESS |= {f"calibration_{x}" for x in ("eta", "rate", "samples", "candidates", "max_trials")}
_REMEDY = "Raise min_freq, turn all_possible_states off, or use Tagger.train with max_weights"


class NotFittedError(ValueError, AttributeError):
    """An `AttributeError` too, as in scikit-learn, so `hasattr(estimator, "classes_")` is False."""


@pickled_as("tagger.CRF")
@dataclasses.dataclass(eq=False, repr=False)
class CRF:
    """A stand-in for `sklearn_crfsuite.CRF`. A token is a dict of features, or a list of names.

    Attributes:
        algorithm: `lbfgs`, `l2sgd`, `ap` (the averaged perceptron), `pa` (MIRA) or `arow`.
        min_freq: Give no weight to a feature and label that occur together less often than this.
        all_possible_states: Give weights to features and labels that never occur together.
        all_possible_transitions: Give weights to transitions that never occur.
        c1: The objective gains `c1 · Σ|w|`; by default 0.
        c2: The objective gains `c2 · Σw²`; by default 1.
        max_iterations: The most iterations; by default as many as the trainer's.
        num_memories: How many steps `lbfgs` remembers; by default 10.
        epsilon: Stop `lbfgs` once the gradient's norm is at most `epsilon · max(‖w‖, 1)`. Stop
            `ap`, `pa` or `arow` once the mean loss per sentence is below `epsilon`.
        period: The number of iterations over which `delta` is measured; by default 10.
        delta: Stop once the objective falls by less than this fraction in `period` iterations,
            and the gradient predicts little further gain; by default 1e-5.
        pa_type: Whether `c` is unused (0), limits a step (1, the default) or penalises it (2).
        c: How aggressive the steps of `pa` are; by default 1.
        averaging: Whether `pa` averages its weights, as it does by default.
        variance: Each weight's initial variance under `arow`; by default 1.
        gamma: A larger value makes the steps of `arow` shorter; by default 1.
        verbose: Whether to print each iteration's objective.
        model_filename: A model of CRFsuite or seqjax to predict with. `fit` writes its own there.

    Every other argument has no effect here, and `fit` warns of it. One that belongs to another
    algorithm is refused.
    """

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool = False
    model_filename: StrPath | None = None
    keep_tempfiles: bool = False
    trainer_cls: Any = None

    def fit(self, X: Sentences, y: Labels, X_dev: Any = None, y_dev: Any = None) -> Self:
        """Train. Each iteration's scores on the `dev` data go into `training_log_`."""
        if (X_dev is None) != (y_dev is None):
            raise ValueError("pass both X_dev and y_dev, or neither")
        require_one_process("the estimator", "use Tagger.train")
        trainer = self._trainer()
        if self.model_filename is not None:
            require_writable(self.model_filename)
            require_replaceable(self.model_filename, "model")
        training_set = training.prepare(
            X,
            _certain(y),
            Dicts(),
            min_count=math.ceil(self.min_freq or 1),
            least_pair_count=self._least(self.all_possible_states),
            remedy=_REMEDY,
        )
        features, log = training_set.start.features, TrainingLog(training_set.num_weights)
        held_out = None if X_dev is None else read_held_out((X_dev, y_dev), features.encode)
        least_loss = -math.inf
        if self.epsilon and isinstance(trainer, Online):
            least_loss = self.epsilon * training_set.feed.counts["sequences"]

        def has_no_loss(step: Step) -> bool:
            entry = log.add(step, held_out)
            if self.verbose:
                score = f" accuracy={entry['item_accuracy_float']:.4f}" if held_out else ""
                print(f"iteration={step.iteration} objective={step.value:.5f}{score}")
            return step.iteration > 0 and step.value < least_loss

        delta = 1e-5 if self.delta is None else self.delta
        loop = make_loop(trainer, _whole(self.max_iterations), delta, has_no_loss)
        loop = dataclasses.replace(loop, patience=1, period=_whole(self.period) or 10)
        trained = training_set.train(trainer, loop, self._unused_transitions(training_set))
        self._tagger, self._log = SentenceTagger(*trained), log
        if self.model_filename is not None:
            self._tagger.save(self.model_filename)
        return self

    def predict(self, X: Sentences) -> list[list[str]]:
        """Return each sentence's most probable labels."""
        return Predictions(Tagger.tag(self.tagger_, X))

    def predict_single(self, xseq: Sequence[Any]) -> list[str]:
        """Return one sentence's most probable labels."""
        return self.predict([xseq])[0]

    def predict_marginals(self, X: Sentences) -> list[list[dict[str, float]]]:
        """Return for each token a dict from label to probability."""
        labels, found = self.classes_, self.tagger_.marginals(X)
        return Predictions(
            [dict(zip(labels, row, strict=True)) for row in t.tolist()] for t in found
        )

    def predict_marginals_single(self, xseq: Sequence[Any]) -> list[dict[str, float]]:
        """Return `predict_marginals` for one sentence."""
        return self.predict_marginals([xseq])[0]

    def score(self, X: Sentences, y: Any) -> float:
        """Return the accuracy over all tokens."""
        return _accuracy(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger:
        """The trained `Tagger`. It also has `pycrfsuite.Tagger`'s methods for one sentence."""
        if not hasattr(self, "_tagger"):
            if not self.__sklearn_is_fitted__():
                raise NotFittedError("this CRF is not fitted; call fit(X, y) first")
            self._tagger = SentenceTagger.load(self.model_filename or "")
        return self._tagger

    @property
    def training_log_(self) -> TrainingLog | None:
        """What happened in `fit`, or None."""
        return vars(self).get("_log")

    @property
    def size_(self) -> int:
        """The size of the model's file, in bytes."""
        return files.size_of(self.tagger_._model)

    @property
    def num_attributes_(self) -> int:
        """How many features have a weight."""
        return len(self.tagger_.state_features)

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
        return _by_name(self.tagger_._model.weights.state, self.attributes_, self.classes_)

    @property
    def transition_features_(self) -> dict[tuple[str, str], float]:
        """The weights that are not zero, by previous and current label."""
        return _by_name(self.tagger_._model.weights.transition, self.classes_, self.classes_)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments."""
        taken = inspect.signature(type(self)).parameters.values()
        names = [x.name for x in taken if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        return {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        for name in params.keys() - self.get_params():
            raise ValueError(f"CRF has no parameter {name}; use {', '.join(self.get_params())}")
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_tagger") or Path(self.model_filename or "").is_file()

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._given.items())
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # only scikit-learn calls this

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    @property
    def _given(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(CRF))
        return {field.name: x for field, x in values if x is not field.default}

    def _trainer(self) -> crf.Trainer:
        entries = {entry.crfsuite: entry for entry in TRAINERS.values() if entry.crfsuite}
        algorithm = _ALGORITHMS.get(self.algorithm or "", self.algorithm or "lbfgs")
        if (entry := entries.get(algorithm)) is None:
            raise ValueError(f"algorithm is {self.algorithm!r}; choose from {', '.join(entries)}")
        entry = entry._replace(maker=entry.extended or entry.maker)
        options: dict[str, Any] = {"l2": 2.0}
        used = _ALWAYS_USED | ({"epsilon"} if isinstance(entry.make(), Online) else set())
        for name, value in self._given.items():
            if isinstance(value, numbers.Real) and not float(value) >= 0:
                raise ValueError(f"{name} is {value}; pass 0 or more")
            if (option := _RENAMED.get(name, name)) in entry.options:
                options[option] = 2 * value if name == "c2" else value
            elif name == "error_sensitive" and algorithm == "pa":
                if not value:
                    raise ValueError("seqjax's pa always counts the errors; drop error_sensitive")
            elif name not in used and value:
                if name not in _HARMLESS:
                    raise ValueError(
                        f"{algorithm} does not take {name}; drop it, or change algorithm"
                    )
                warnings.warn(f"{name} has no effect on {algorithm} in seqjax", stacklevel=3)
        options |= {
            "max_step": options.get("max_step") or None,
            "epochs": _whole(self.max_iterations),
            "num_memories": _whole(self.num_memories) or None,
        }
        return entry.make(**options)

    def _least(self, everything: bool | None) -> float:
        """Return how often a pair must occur to have a weight."""
        return max(self.min_freq or 0, not everything)

    def _unused_transitions(self, training_set: training.TrainingSet) -> np.ndarray | None:
        [(encoded, labels)], k = training_set.batches, len(training_set.start.labels)
        if not (least := self._least(self.all_possible_transitions)):
            return None
        entered = np.ones(len(labels) + 1, bool)
        entered[np.cumsum(encoded.lengths)] = False
        pairs = (labels[:-1] * k + labels[1:])[entered[1:-1]]
        return (np.bincount(pairs, minlength=k * k) < least).reshape(k, k)


def _certain(labels: Labels) -> Iterator[Any]:
    """Yield each sentence's labels. Refuse a label that is not a string."""
    for number, row in enumerate(labels):
        own = list(row) if isinstance(row, Iterable) and not isinstance(row, str) else ()
        for label in own:
            if not isinstance(label, str):
                raise SentenceError(number, f"has the label {label!r:.60}; give each as a string")
        yield own or row


def _whole(value: Any) -> Any:
    """Read 10.0 as 10, as a search over a range of floats may give it."""
    return int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value


def _accuracy(gold: Any, found: Any) -> float:
    return data.evaluate(gold, found, scheme="plain").accuracy


def _by_name(table: Any, rows: list[str], columns: list[str]) -> dict[tuple[str, str], float]:
    pairs = zip(*(part.tolist() for part in tables.to_cells(table)), strict=True)
    return {(rows[n // len(columns)], columns[n % len(columns)]): weight for n, weight in pairs}
