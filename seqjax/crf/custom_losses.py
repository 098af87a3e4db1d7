"""Tests of a user's loss on a small random chain, for what training has to assume of it."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np
from jaxtyping import Array

from seqjax import losses
from seqjax.chain import Chain
from seqjax.crf.features import Features
from seqjax.crf.model import CRF
from seqjax.crf.packed import Loss, PackedBatch
from seqjax.runtime.compiling.programs import program

_MASK = np.array([True, True, True, False, True, True, False, False])  # two sequences
_RULE = (
    "training packs sequences end to end into chains with one more label, K, which marks the gaps. "
    "The loss must add up over the sequences, and give 0 for a gap"
)


def require_additive(loss: Loss, model: CRF) -> None:
    """Refuse a loss whose value on packed sequences is not the sum of its values on each."""
    if losses.properties_of(loss).built_in:
        return
    values = []
    for chain, labels, apart in itertools.islice(_examples(loss, model), 2):
        try:
            values.append((float(_packed_loss(loss, chain, labels)), apart))
        except (TypeError, ValueError) as error:
            raise ValueError(f"the loss failed on a packed chain ({error}); {_RULE}") from error
    if all(_agree(*pair) for pair in values):
        return
    (packed, apart), *others = values
    fault = f"the loss is {packed:.6g} on two packed sequences, but {apart:.6g} apart; {_RULE}"
    if not others or not _agree(packed + others[0][1], apart + others[0][0]):
        raise ValueError(fault)
    warnings.warn(f"{fault}. Here that only adds a constant to the objective", stacklevel=5)


def _examples(loss: Loss, model: CRF) -> Iterator[tuple[Chain, np.ndarray, float]]:
    """Yield chains like the model's, with labels and their loss, skipping those that it bans."""
    rng, length, k = np.random.default_rng(0), len(_MASK), model.num_labels
    varying = model.edge is not None or model.function is not None
    shapes = (length, k), (length - 1,) * varying + (k, k), (k,), (k,)
    cycling, constant = np.arange(length) % k, np.arange(min(k, 16))[:, None].repeat(length, 1)
    for labels in np.vstack([cycling, constant]).repeat(2, axis=0):  # each with two sets of scores
        unary, transition, start, end = (
            rng.normal(size=s).astype(model.state.dtype) for s in shapes
        )
        chain = Chain(unary, transition, start, end, _MASK)
        if np.isfinite(apart := _apart(loss, chain, labels)):
            yield chain, labels, apart


def _apart(loss: Loss, chain: Chain, labels: np.ndarray) -> float:
    """Add up the loss of each of the two sequences, on a chain of its own."""
    total = 0.0
    for first, stop in (0, 3), (4, 6):
        edges = (
            chain.transition[first : stop - 1] if chain.transition.ndim > 2 else chain.transition
        )
        own = Chain(chain.unary[first:stop], edges, chain.start, chain.end, _MASK[first:stop])
        try:
            total += float(_plain_loss(loss, own._replace(mask=None), labels[first:stop]))
        except (TypeError, ValueError):  # it may be written for K + 1 labels
            total += float(_packed_loss(loss, own, labels[first:stop]))
    return total


@program(static=1)
def _packed_loss(loss: Loss, chain: Chain, labels: Array) -> Array:
    lane = _as_batch(chain)._replace(mask=chain.mask[None])
    return PackedBatch(Features(), lane.mask, labels[None]).loss(loss, lane).sum()


@program(static=1)
def _plain_loss(loss: Loss, chain: Chain, labels: Array) -> Array:
    return loss(_as_batch(chain), labels[None]).sum()


def _as_batch(chain: Chain) -> Chain:
    edges = chain.transition[None] if chain.transition.ndim > 2 else chain.transition
    return chain._replace(unary=chain.unary[None], transition=edges)


def _agree(a: float, b: float) -> bool:
    return math.isfinite(a) and math.isclose(a, b, rel_tol=1e-4)
