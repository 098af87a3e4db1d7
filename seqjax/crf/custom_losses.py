"""Tests of a user's loss on a small random chain, for what training has to assume of it."""

import functools

import numpy as np
from jaxtyping import Array, ArrayLike

from seqjax import losses
from seqjax.chain import Chain
from seqjax.compiling.programs import program
from seqjax.crf.features import Features
from seqjax.crf.packed import Loss, PackedBatch

_MASK = np.array([True, True, True, False, True, True, False, False])  # two sequences
_RULE = (
    "training packs sequences end to end into chains with one more label, K, which marks the gaps. "
    "The loss must add up over the sequences, and give 0 for a gap"
)


@functools.lru_cache(maxsize=64)
def require_additive(loss: Loss, num_labels: int) -> None:
    """Refuse a loss whose value on packed sequences is not the sum of its values on each."""
    if losses.properties_of(loss).built_in:
        return
    chain, labels = _example(num_labels)
    try:
        packed = _packed_loss(loss, chain, labels)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the loss failed on a packed chain ({error}); {_RULE}") from error
    pieces = [(chain._replace(unary=chain.unary[s], mask=None), labels[s]) for s in np.s_[:3, 4:6]]
    try:
        apart = sum(_plain_loss(loss, *piece) for piece in pieces)
    except (TypeError, ValueError):  # it is written for K + 1 labels
        apart = sum(_packed_loss(loss, c._replace(mask=_MASK[: len(y)]), y) for c, y in pieces)
    if not _agree(packed, apart):
        raise ValueError(
            f"the loss is {packed:.6g} on two packed sequences, but {apart:.6g} apart; {_RULE}"
        )


def is_local(loss: Loss, num_labels: int) -> bool:
    """Whether a loss normalises each step alone. One that has not said so is tested."""
    if (declared := losses.properties_of(loss).local) is not None:
        return declared
    require_additive(loss, num_labels)
    chain, labels = _example(num_labels)
    # Add a constant to all the edges out of each label. Local probabilities stay as they were, and
    # so do the scores of whole paths if it is taken back from the label's unary.
    shifts = np.linspace(-2, 2, num_labels, dtype=np.float32)
    rows = chain._replace(transition=chain.transition + shifts[:, None])
    paths = rows._replace(unary=chain.unary - np.outer(np.roll(_MASK, -1), shifts))
    value = _packed_loss(loss, chain, labels)
    for local, changed in (False, paths), (True, rows):
        if _agree(_packed_loss(loss, changed, labels), value):
            return local
    raise ValueError(
        "cannot tell whether this loss trains a CRF or an MEMM, which decode differently; decorate "
        "it with @losses.declare(local=False) for a CRF, or local=True for an MEMM"
    )


def _example(num_labels: int) -> tuple[Chain, np.ndarray]:
    rng, length = np.random.default_rng(0), len(_MASK)
    shapes = (length, num_labels), (num_labels, num_labels), (num_labels,), (num_labels,)
    unary, transition, start, end = (rng.standard_normal(shape, np.float32) for shape in shapes)
    return Chain(unary, transition, start, end, _MASK), np.arange(
        length, dtype=np.int32
    ) % num_labels


@program(static=1)
def _packed_loss(loss: Loss, chain: Chain, labels: Array) -> Array:
    lane = chain._replace(unary=chain.unary[None], mask=chain.mask[None])
    return PackedBatch(Features(), lane.mask, labels[None]).loss(loss, lane).sum()


@program(static=1)
def _plain_loss(loss: Loss, chain: Chain, labels: Array) -> Array:
    return loss(chain._replace(unary=chain.unary[None]), labels[None]).sum()


def _agree(a: ArrayLike, b: ArrayLike) -> bool:
    return bool(np.isfinite(a) and np.isclose(a, b, rtol=1e-4, atol=1e-4))
