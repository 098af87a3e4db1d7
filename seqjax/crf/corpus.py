"""Ragged features and labels, checked once and packed into lanes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax import losses
from seqjax.batching.lanes import Lanes
from seqjax.chain import Chain
from seqjax.chain.packing import join, join_labels
from seqjax.crf import linear
from seqjax.crf.checks import check_features, check_shapes
from seqjax.crf.features import Features, Sparse, as_features
from seqjax.crf.model import CRF, as_arrays, scores
from seqjax.data.ragged import Ragged

Loss = Callable[[Chain, Any], Array]


class Corpus(NamedTuple):
    """Sequences in lanes. Every array starts with the same axes, `[..., lanes, T]`."""

    features: Features
    mask: Bool[Array, "*lanes time"]
    targets: Any = None  # a label at each place, or booleans for the labels allowed there

    @property
    def partial(self) -> bool:
        """Whether the targets are sets of labels."""
        return self.targets.dtype == bool

    @property
    def starts(self) -> Bool[np.ndarray, "lanes time"]:
        """Where each sequence begins."""
        return np.diff(np.asarray(self.mask, np.int8), prepend=0) > 0

    def chain(self, model: CRF) -> Chain:
        """Return the scores of `[lanes, T]` positions, where no derivative is wanted."""
        return scores(model, self.features, self.mask, linear.apply_by_lane)

    def loss(self, loss: Loss, chain: Chain) -> Float[Array, "*lanes"]:
        """Return each lane's loss under a chain of scores for this corpus."""
        if not self.partial:
            return loss(join(chain), join_labels(self.targets, chain))
        gaps = ~self.mask[..., None]
        return losses.partial(join(chain), jnp.concatenate([self.targets, gaps], axis=-1))

    def grouped(self, size: int) -> "Corpus":
        """Split the lanes into groups of `size`, along a new first axis."""

        def split(leaf: Any) -> Any:
            if spare := -len(leaf) % size:  # as after a deal to three devices
                leaf = jnp.pad(leaf, [(0, spare)] + [(0, 0)] * (leaf.ndim - 1))
            return leaf.reshape(len(leaf) // size, size, *leaf.shape[1:])

        return jax.tree.map(split, self)

    def in_chunks(self, num_labels: int) -> "Corpus":
        """Group the lanes so that the scores of one group fit in the processor's cache."""
        num_lanes, length = self.mask.shape
        varying = self.features.edge is not None or self.features.function is not None
        fitting = 2**18 // (length * num_labels * (num_labels // 4 + 1 if varying else 1))
        return self.grouped(min(num_lanes, 1 << max(fitting.bit_length() - 1, 3)))


def lay_out(model: CRF, lanes: Lanes, features: Features, targets: Any = None) -> Corpus:
    """Put the joined rows of checked features, and their targets, into lanes."""
    laid = Features(*(_lay(lanes, block, model.state.dtype) for block in features))
    return Corpus(laid, lanes.mask, None if targets is None else lanes.lay(targets, 0))  # type: ignore[arg-type]


def _lay(lanes: Lanes, block: Any, dtype: Any) -> Any:
    if isinstance(block, Sparse):
        ids = lanes.lay(block.ids.astype(np.int32, copy=False), -1)
        return Sparse(ids, _lay(lanes, block.values, dtype))
    return None if block is None else lanes.lay(block.astype(dtype, copy=False), 0)


def read_features(model: CRF, sequences: Iterable[Any] | Ragged) -> Ragged:
    """Join each sequence's features and check them against the model."""
    if isinstance(sequences, Features | Sparse):
        raise TypeError("got the features of one sequence; pass a list of sequences")
    joined = sequences if isinstance(sequences, Ragged) else _join_features(sequences)
    check_shapes(model, joined.values)
    check_features(model, joined.values, locate=joined.locate)
    return joined


def read_targets(labels: Iterable[Any] | Ragged, features: Ragged, num_labels: int) -> np.ndarray:
    """Join each sequence's labels, or its `[T, K]` booleans of allowed labels, and check them."""
    if not isinstance(labels, Ragged):
        arrays = [np.asarray(sequence) for sequence in labels]
        if any(array.ndim == 2 for array in arrays):  # some sequences may be fully labelled
            arrays = [a if a.ndim != 1 else a[:, None] == np.arange(num_labels) for a in arrays]
        labels = Ragged.of(arrays, "labels")
    labels.require_lengths(features.lengths, "labels")
    values = labels.values
    if values.dtype == bool and values.shape[1:] == (num_labels,):
        for row in np.flatnonzero(~values.any(1))[:1]:
            raise ValueError(
                f"no label from 0 to {num_labels - 1} is allowed at {labels.locate(row)}"
            )
        return values
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(
            f"each position's label has shape {values.shape[1:]} and type {values.dtype}; pass an "
            f"integer, or {num_labels} booleans for the labels allowed there"
        )
    for row in np.flatnonzero((values < 0) | (values >= num_labels))[:1]:
        raise ValueError(
            f"label {values[row]} at {labels.locate(row)} is out of range; use 0 to "
            f"{num_labels - 1}, or pass [T, K] booleans where labels are only partly known"
        )
    return values.astype(np.int32)


def _join_features(sequences: Iterable[Any]) -> Ragged:
    each = [as_arrays(as_features(sequence)) for sequence in sequences]
    if not each:
        return Ragged(Features(Sparse(np.zeros((0, 1), int))), np.zeros(0, int))
    kinds = [[type(b) if isinstance(b, Sparse) else b is None for b in one] for one in each]
    for number, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise ValueError(f"sequence {number} has other kinds of features than sequence 0")
    blocks = [
        _join_block(block, name) for name, *block in zip(Features._fields, *each, strict=True)
    ]
    given = [block for block in blocks if block is not None]
    for block in given[1:]:
        block.require_lengths(given[0].lengths, "rows of edge or function features")
    joined = Features(*(block and block.values for block in blocks))
    return Ragged(joined, given[0].lengths if given else np.zeros(len(each), int))


def _join_block(blocks: Sequence[Any], name: str) -> Ragged | None:
    name = f"{name} features"
    if not isinstance(blocks[0], Sparse):
        return None if blocks[0] is None else Ragged.of([np.asarray(b) for b in blocks], name)
    slots = max(block.ids.shape[-1] if block.ids.ndim == 2 else 0 for block in blocks)

    def widened(array: Any, fill: int) -> np.ndarray:
        if array.ndim != 2 or array.shape[1] == slots:
            return np.asarray(array) if array.size or array.ndim == 2 else np.zeros((0, slots), int)
        return np.hstack([array, np.full((len(array), slots - array.shape[1]), fill, np.int8)])

    ids = Ragged.of([widened(block.ids, -1) for block in blocks], name)
    if all(block.values is None for block in blocks):
        return ids._replace(values=Sparse(ids.values))
    each = [np.ones(b.ids.shape) if b.values is None else b.values for b in blocks]
    values = Ragged.of([widened(array, 0) for array in each], name)
    values.require_lengths(ids.lengths, "rows of values")
    return ids._replace(values=Sparse(ids.values, values.values))
