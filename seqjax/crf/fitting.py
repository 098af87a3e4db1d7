"""Training a CRF: one call for every trainer."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.batching.streams import Stream
from seqjax.crf import blocks, migration
from seqjax.crf.inference import Question
from seqjax.crf.model import CRF, as_weights
from seqjax.crf.trainers.base import Problem, Trainer
from seqjax.crf.trainers.gradient import LBFGS
from seqjax.optimize.checkpoints import Saving
from seqjax.optimize.loop import Callback, Iterate, Loop, StopReason, shared_fit


class Fit(NamedTuple):
    """A trained model, the objective from the starting model's to its own, and why it stopped."""

    model: CRF
    objectives: Float[np.ndarray, " iterations"]
    stop_reason: StopReason


@shared_fit()
def fit(
    model: CRF,
    sequences: Iterable[Any] | Callable[[], Iterable[Any]],
    labels: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    trainer: Trainer | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: Saving = None,
) -> Fit:
    """Train from `model` on sequences of any lengths.

    Args:
        model: The starting weights. Its tables say which kinds of weight there are.
        sequences: Each sequence's features, as `to_chain` takes them. For more than fits in memory,
            a function that returns an iterator over them; `labels` may then be one too.
        labels: Each sequence's labels, or `[T, K]` booleans where they are only partly known.
        trainer: The method and its penalty; by default `LBFGS()`.
        max_iter: The most iterations, or epochs; each trainer has a default.
        tol: Stop after three relative changes in a row below this; each trainer has a default.
        callback: Called with an `optimize.Step` that holds the model; returning True stops.
        progress: Whether to show a bar; by default, on a terminal.
        checkpoint: A path or an `optimize.Checkpoint` to save to, and to resume from if it exists.

    >>> import seqjax as sj
    >>> words = [sj.crf.Sparse([[0], [1]]), sj.crf.Sparse([[1]])]
    >>> trained = fit(CRF.zeros(num_labels=2, num_features=2), words, [[1, 0], [0]])
    >>> trained.stop_reason, sj.crf.decode(trained.model, words)[0].tolist()
    ('converged', [1, 0])
    """
    if labels is None:
        raise TypeError("labels is None; pass each sequence's labels")
    model = as_weights(model)
    checked: Iterable[tuple[int, Question]]
    if callable(sequences):
        stream = Stream(sequences, labels=labels)
        feed, checked = blocks.streamed(model, stream), blocks.questions(model, stream)
    else:
        data = Question.of(model, sequences, labels() if callable(labels) else labels)
        feed, checked = blocks.whole(data), [(0, data)]
    tell = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    result = solve(Problem.of(model, feed), trainer, max_iter=max_iter, tol=tol, **tell)
    for first, data in checked if result.objectives[0] == np.inf else ():
        for number, path in enumerate(data.best_paths(), first):
            if (path < 0).any():
                raise ValueError(
                    f"the model bans the labels of sequence {number}; correct them, or give the "
                    "weight that is -inf a finite value"
                )
    return result


def solve(
    problem: Problem,
    trainer: Trainer | None,
    *,
    max_iter: int | None,
    tol: float | None,
    vocabulary: Any = None,
    **tell: Any,
) -> Fit:
    """Run a trainer until it should stop. A checkpoint also records the `vocabulary`."""
    trainer = LBFGS() if trainer is None else trainer
    if not isinstance(trainer, Trainer):
        raise TypeError(
            f"trainer is {trainer!r}; pass one such as crf.LBFGS() or "
            "crf.Minibatch(optax.adam(0.05))"
        )
    if problem.partial and not trainer._takes_partial_labels:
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
    settings = {field.name: getattr(trainer, field.name) for field in dataclasses.fields(trainer)}  # type: ignore[arg-type]
    settings.pop("threads", None)  # they change nothing but the rounding
    start = {"features or labels": vocabulary, "starting weights": problem[:2]}
    source = problem.feed.source
    data = (source.features, source.allowed) if isinstance(source, Question) else source
    earlier = migration.from_first_format(source)
    journal = loop.journal(
        data, migration=earlier, trainer=type(trainer).__name__, **settings, **start
    )
    like, problem = problem.weights, problem.placed(spare_features=trainer._takes_spare_features)

    def described(iterate: Iterate) -> Iterate:
        return iterate._replace(params=problem.model(iterate.params, like))

    return Fit(*loop.run(map(described, trainer._iterates(problem, journal)), journal))
