"""Ragged features and labels, joined and checked against a model."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from seqjax.crf.checks import check_features, check_shapes
from seqjax.crf.features import Features, Sparse, as_features
from seqjax.crf.model import CRF, as_arrays
from seqjax.data.ragged import Ragged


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
        if len(faults := np.flatnonzero(~values.any(1))):
            row = faults[0]
            raise ValueError(
                f"no label from 0 to {num_labels - 1} is allowed at {labels.locate(row)}"
            )
        return values
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(
            f"each position's label has shape {values.shape[1:]} and type {values.dtype}; pass an "
            f"integer, or {num_labels} booleans for the labels allowed there"
        )
    if len(faults := np.flatnonzero((values < 0) | (values >= num_labels))):
        row = faults[0]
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
