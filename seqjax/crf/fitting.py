"""Training a CRF: one call for every trainer."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.crf.corpus import lay_out
from seqjax.crf.inference import Question
from seqjax.crf.model import CRF
from seqjax.crf.trainers.base import Problem, Trainer
from seqjax.crf.trainers.gradient import LBFGS
from seqjax.data.batching import pack
from seqjax.optimize.loop import Callback, Loop, StopReason


class Fit(NamedTuple):
    """A trained model, the objective from the starting model's to its own, and why it stopped."""

    model: CRF
    objectives: Float[np.ndarray, " iterations"]
    stop_reason: StopReason


def fit(
    model: CRF,
    sequences: Iterable[Any],
    labels: Iterable[Any],
    *,
    trainer: Trainer | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Fit:
    """Train from `model` on sequences of any lengths.

    Args:
        model: The starting weights. Its tables say which kinds of weight there are.
        sequences: Each sequence's features, as `to_chain` takes them.
        labels: Each sequence's labels, or `[T, K]` booleans where they are only partly known.
        trainer: The method and its penalty; by default `LBFGS()`.
        max_iter: The most iterations, or epochs; each trainer has a default.
        tol: Stop after three relative changes in a row below this; each trainer has a default.
        callback: Called with an `optimize.Step` that holds the model; returning True stops.
        progress: Whether to show a bar; by default, on a terminal.

    >>> import seqjax as sj
    >>> words = [sj.crf.Sparse([[0], [1]]), sj.crf.Sparse([[1]])]
    >>> trained = fit(CRF.zeros(num_labels=2, num_features=2), words, [[1, 0], [0]])
    >>> trained.stop_reason, sj.crf.decode(trained.model, words)[0].tolist()
    ('converged', [1, 0])
    """
    data = Question.of(model, sequences, labels)
    tell = {"callback": callback, "progress": progress}
    result = solve(pose(data), trainer, max_iter=max_iter, tol=tol, **tell)
    if result.objectives[0] == np.inf:
        for number, path in enumerate(data.best_paths()):
            if (path < 0).any():
                raise ValueError(
                    f"the model bans the labels of sequence {number}; correct them, or give the "
                    "weight that is -inf a finite value"
                )
    return result


def pose(data: Question) -> Problem:
    """Pack training data."""
    model, features, targets = data.model, data.features, data.allowed
    if targets is None or not len(targets):
        raise ValueError("there is nothing to train on; pass at least one non-empty sequence")
    lanes = pack(features.lengths, num_lanes=2**20)
    return Problem.of(model, lay_out(model, lanes, features.values, targets), lanes)


def solve(
    problem: Problem,
    trainer: Trainer | None,
    *,
    max_iter: int | None,
    tol: float | None,
    **tell: Any,
) -> Fit:
    """Run a trainer until it should stop."""
    trainer = LBFGS() if trainer is None else trainer
    if not isinstance(trainer, Trainer):
        raise TypeError(
            f"trainer is {trainer!r}; pass one such as crf.LBFGS() or "
            "crf.Minibatch(optax.adam(0.05))"
        )
    if problem.corpus.partial and not trainer.takes_partial_labels:
        raise ValueError(
            f"this {type(trainer).__name__} needs every label; for partly known labels use LBFGS "
            "or Minibatch with the default loss"
        )
    loop = Loop(
        max_iter=trainer.max_iter if max_iter is None else max_iter,
        tol=trainer.tol if tol is None else tol,
        patience=3,
        **tell,
    )
    iterates = trainer.iterates(problem)
    models = (each._replace(params=problem.limits.model(each.params)) for each in iterates)
    return Fit(*loop.run(models))
