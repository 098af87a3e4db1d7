"""Training a CRF: one call for every trainer."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax import losses
from seqjax.batching.feed import Feed
from seqjax.batching.streams import Stream
from seqjax.crf import feeds
from seqjax.crf.custom_losses import require_additive
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.model import CRF, MEMM, as_weights
from seqjax.crf.packed import PackedBatch
from seqjax.crf.problem import Problem, split_bans
from seqjax.crf.trainers.base import Trainer
from seqjax.crf.trainers.gradient import LBFGS
from seqjax.optimize.algorithms import StopReason
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, converting, shared_fit
from seqjax.runtime.eager import eager
from seqjax.storage.migrations.packing import first_layout
from seqjax.storage.pickles import pickled_as


@pickled_as("crf.Fit")
class Fit(NamedTuple):
    """A trained model, the objective from the starting model's to its own, and why it stopped."""

    model: CRF
    objectives: Float[np.ndarray, " iterations"]
    stop_reason: StopReason


@eager("losses.crf of crf.to_chain")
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
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Train from `model` on sequences of any lengths.

    Args:
        model: The starting weights. Its tables say which kinds of weight there are.
        sequences: Each sequence's features, as `to_chain` takes them. For more than fits in memory,
            a function that returns an iterator over them; `labels` may then be one too.
        labels: Each sequence's labels, or `[T, K]` booleans where they are only partly known.
        trainer: The method and its penalty; by default `LBFGS()`.
        max_iter: The most iterations, or epochs; each trainer has a default.
        tol: Stop after three relative changes in a row below this, once the gradient promises no
            more either; each trainer has a default.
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
    checked: Iterable[tuple[int, CheckedInputs]]
    if callable(sequences):
        stream = Stream(sequences, labels=labels)
        feed, checked = feeds.streamed(model, stream), feeds.checked_groups(model, stream)
    else:
        data = CheckedInputs.of(model, sequences, labels() if callable(labels) else labels)
        feed, checked = feeds.whole(data), [(0, data)]
    trainer = LBFGS() if trainer is None else trainer
    result = train(
        model, feed, trainer, make_loop(trainer, max_iter, tol, callback, progress, checkpoint)
    )
    if result.objectives[0] == np.inf:
        for first, data in checked:
            for number, path in enumerate(data.best_paths(), first):
                if (path < 0).any():
                    raise ValueError(
                        f"the model bans the labels of sequence {number}; correct them, or give "
                        "the weight that is -inf a finite value"
                    )
    return result


def make_loop(trainer: Trainer, max_iter: int | None, tol: float | None, *others: Any) -> Loop:
    """Return the `Loop` of these arguments, with the trainer's defaults for the first two."""
    if not isinstance(trainer, Trainer):
        raise TypeError(
            f"trainer is {trainer!r}; pass one such as crf.LBFGS() or "
            "crf.Minibatch(optax.adam(0.05))"
        )
    max_iter = trainer.max_iter if max_iter is None else max_iter
    return Loop(max_iter, trainer.tol if tol is None else tol, *others, patience=3)


def train(
    model: CRF,
    feed: Feed[PackedBatch],
    trainer: Trainer,
    loop: Loop,
    *,
    unused: CRF | None = None,
    about: dict[str, Any] | None = None,
    padded: Callable[[], CheckedInputs] | None = None,
) -> Fit:
    """Run a trainer, holding the `unused` weights at 0.

    A checkpoint records the values in `about`. If the feed has entries, `padded` gives its data
    without any, as the first format of checkpoints knew them.
    """
    name, source = type(trainer).__name__, feed.source
    if feed.counts["partial"] and not trainer._takes_partial_labels:
        raise ValueError(
            f"this {name} needs every label; for partly known labels use LBFGS or Minibatch with "
            "the default loss, or one with losses.declare(partial=...)"
        )
    if trainer._needs_whole_data and not feed.is_whole:
        raise ValueError(
            f"{name} needs all the data in the memory of one process; use L-BFGS or minibatches"
        )
    require_additive(trainer.loss, model)
    weights, masks = split_bans(model, CRF(None) if unused is None else unused)
    options = trainer._settings | {
        "features or labels": None,
        "starting weights": (weights, masks),
        **(about or {}),
    }
    options.pop("threads", None)  # they change nothing but the rounding
    padded = (lambda: source) if isinstance(source, CheckedInputs) else padded
    checkpointer = loop.checkpointer(
        (source.features, source.allowed) if isinstance(source, CheckedInputs) else source,
        first_format_data=(lambda: first_layout(padded())) if padded else None,
        trainer=name,
        **options,
    )
    problem = Problem(
        weights, masks, feed, trainer.loss, pad_weights=trainer._allows_padded_weights
    )

    def model_of(weights: CRF) -> CRF:
        found = problem._model(weights)
        return MEMM(*found) if losses.properties_of(trainer.loss).local else found

    loop = dataclasses.replace(loop, callback=converting(loop.callback, model_of))
    [result], _ = loop.run(trainer.algorithm(problem), checkpointer)
    return Fit(model_of(result.params), result.values, result.stop_reason)
