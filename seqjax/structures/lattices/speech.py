"""CTC on a network's logits, with the arguments of `optax.ctc_loss`: its losses, and its times."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from seqjax.chain import Chain, log_partition, viterbi
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.queries.scoring import not_negative
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array, cast, is_known
from seqjax.semirings.logspace import exp, log, log1p, or_zero, peak, where
from seqjax.storage.pickles import pickled_as
from seqjax.structures.lattices.ctc import CTC

Logits = Float[ArrayLike, "*batch time labels"]
Labels = Int[ArrayLike, "*batch L"]


@pickled_as("structures.TimedLabels")
@exportable
class TimedLabels(NamedTuple):
    """Where the best alignment puts each label of a transcript.

    Attributes:
        starts: Its first frame; -1 for padding, or if the transcript is impossible.
        stops: The frame after its last, or -1.
        confidences: The mean probability that the network gives it over its frames, or 0.
        score: The log probability of that alignment.
    """

    starts: Int[Array, "*batch L"]
    stops: Int[Array, "*batch L"]
    confidences: Float[Array, "*batch L"]
    score: Float[Array, "*batch"]


def ctc_loss(
    logits: Logits,
    logit_paddings: Any,
    labels: Labels,
    label_paddings: Any,
    *,
    blank_id: int = 0,
    log_epsilon: float = -1e5,
) -> Float[Array, "*batch"]:
    """Return -log P(transcript): +inf, with a gradient of 0, if there are too few frames for it.

    Args:
        logits: `[..., T, K]`, which need not be normalised.
        logit_paddings: `[..., T]`, 1 at frames to skip and otherwise 0; or None.
        labels: `[..., L]`, with no blank.
        label_paddings: `[..., L]`, likewise.
        blank_id: The label that spells nothing.
        log_epsilon: Optax's stand-in for log 0. It is not used, since that is exact here.

    >>> round(float(jnp.exp(-ctc_loss(jnp.zeros((2, 2)), None, [1], None))), 4)
    0.75
    """
    return over_batch(_loss, _checked(logits, logit_paddings, labels, label_paddings, blank_id))


def ctc_crf_loss(
    logits: Logits,
    logit_paddings: Any,
    labels: Labels,
    label_paddings: Any,
    transition: Float[ArrayLike, "source target"],
    *,
    blank_id: int = 0,
) -> Float[Array, "*batch"]:
    """Return the loss of CTC-CRF (Xiang and Ou 2019), which scores transcripts too.

    It is log Z over the labellings of every transcript, less log Z over those of this one.
    `transition[i, j]` scores label j after label i; the blank's row and column score the first
    and the last label. A step costs 4K². The other arguments are as for `ctc_loss`.

    >>> zeros = jnp.zeros((2, 2))
    >>> round(float(jnp.exp(-ctc_crf_loss(zeros, None, [1], None, zeros))), 4)
    0.75
    """
    frames, pairs = (
        _checked(logits, logit_paddings, labels, label_paddings, blank_id),
        as_array(transition),
    )
    if pairs.shape != (expected := (frames.value.scores.shape[-1],) * 2):
        raise ValueError(f"transition has shape {pairs.shape}; expected {expected}")
    return over_batch(
        _crf_loss, frames, Batch(cast(pairs, frames.value.scores.dtype), 2, cost=4 * pairs.size)
    )


def ctc_align(
    logits: Logits, logit_paddings: Any, labels: Labels, label_paddings: Any, *, blank_id: int = 0
) -> TimedLabels:
    """Force a transcript onto the frames. The arguments are as for `ctc_loss`.

    >>> found = ctc_align(9 * jnp.eye(3)[jnp.array([0, 2, 2, 1])], None, [2, 1], None)
    >>> found.starts.tolist(), found.stops.tolist()
    ([1, 3], [3, 4])
    """
    frames = _checked(logits, logit_paddings, labels, label_paddings, blank_id)
    return over_batch(_timed, frames, width_axis=0)


def _checked(
    logits: Any, logit_paddings: Any, labels: Any, label_paddings: Any, blank: int
) -> Batch:
    def live(name: str, paddings: Any) -> Any:
        if paddings is None:
            return None
        if not is_known(paddings := as_array(paddings)):
            return ~paddings.astype(bool)
        if not np.isin(paddings, (0, 1)).all():
            raise ValueError(f"{name} must hold 1 for padding and otherwise 0, rather than lengths")
        return np.asarray(paddings) == 0

    masks = {
        "mask": live("logit_paddings", logit_paddings),
        "label_mask": live("label_paddings", label_paddings),
    }
    return CTC(logits, labels, **masks, blank=blank).to_batch()


def _normalised(own: CTC) -> CTC:
    """Take the log softmax. The best label's 1 is left out of the sum, which keeps its digits."""
    logits = where(own.mask[:, None], own.scores, 0)
    below = logits - peak(logits, 1)
    leading = (below == 0).astype(below.dtype)
    rest = (exp(below) - leading).sum(1) + jnp.maximum(leading.sum(1) - 1, 0)
    return dataclasses.replace(own, scores=below - log1p(rest)[:, None])


def _loss(own: CTC) -> Array:
    log_z = log_partition(_normalised(own))
    return where(log_z == -jnp.inf, jnp.inf, not_negative(-or_zero(log_z)))


def _crf_loss(own: CTC, pairs: Array) -> Array:
    own, (tokens, _, count) = _normalised(own), own._transcript()
    spelt = pairs[tokens, jnp.roll(tokens, -1)]  # blanks stand at both ends
    total = log_partition(own) + where(jnp.arange(len(tokens)) <= count, spelt, 0).sum()

    # State k emits label k, and K + k is the blank after it. State K + blank is the beginning.
    is_blank, same = jnp.arange(len(pairs)) == own.blank, jnp.eye(len(pairs), dtype=bool)
    onward, staying = where(is_blank[None], -jnp.inf, pairs), log(same.astype(pairs.dtype))
    edges = jnp.block([[where(same, 0, onward), staying], [onward, staying]])
    blanks = jnp.broadcast_to(own.scores[:, own.blank, None], own.scores.shape)
    unary = jnp.hstack([where(is_blank[None], -jnp.inf, own.scores), blanks])
    every = Chain(
        unary, edges, edges[len(pairs) + own.blank], jnp.tile(pairs[:, own.blank], 2), own.mask
    )
    log_z = where(own.mask.any(), log_partition(every), pairs[own.blank, own.blank])
    return where(total == -jnp.inf, jnp.inf, not_negative(or_zero(log_z) - or_zero(total)))


def _timed(own: CTC) -> TimedLabels:
    labels, places, score = viterbi(own := _normalised(own))
    size, frames = len(own.labels), jnp.arange(places.size, dtype=jnp.int32)
    probs, places = jnp.exp(own.scores[frames, labels]), jnp.where(places < 0, size, places)
    nothing = jnp.zeros(size, jnp.int32)
    counts = nothing.at[places].add(1, mode="drop")
    starts = (nothing + frames.size).at[places].min(frames, mode="drop")
    stops = (nothing - 1).at[places].max(frames + 1, mode="drop")
    sums = jnp.zeros(size, probs.dtype).at[places].add(probs, mode="drop")
    return TimedLabels(
        jnp.where(counts > 0, starts, -1), stops, sums / counts.clip(1).astype(sums.dtype), score
    )
