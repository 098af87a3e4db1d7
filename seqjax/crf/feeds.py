"""A CRF's training data as a feed of packed blocks."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from seqjax.batching import feed, shapes
from seqjax.batching.feed import Feed
from seqjax.batching.lanes import pack
from seqjax.batching.streams import Group, Stream
from seqjax.compiling.tiers import chain_work
from seqjax.crf.features import Features, Sparse, as_features
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.model import CRF, as_arrays
from seqjax.crf.packed import PackedBatch, lay_out
from seqjax.storage.files import StrPath

_PLACES = 2**16  # for each device, in a streamed block; each block also makes a whole gradient
_MOST_LANES = 2**20


def whole(data: CheckedInputs) -> Feed[PackedBatch]:
    """Pack checked sequences into one block."""
    return _with_data(Feed([packed(data)], data, _count))


def streamed(model: CRF, stream: Stream, folder: StrPath | None = None) -> Feed[PackedBatch]:
    """Take a stream of sequences and `labels`. With a folder, pack it once, to a file there."""

    def block(group: Group) -> PackedBatch:
        return packed(_checked(model, group), group.shape)

    options: dict[str, Any] = {"length_of": _length, "places": _PLACES, "folder": folder}
    return _with_data(Feed.streamed(stream, block, _count, **options))


def checked_groups(model: CRF, stream: Stream) -> Iterator[tuple[int, CheckedInputs]]:
    """Yield the number of each group's first sequence, and the group checked against the model."""
    for group in feed.groups(stream, _length, _PLACES):
        yield group.first, _checked(model, group)


def packed(data: CheckedInputs, shape: shapes.Shape | None = None) -> PackedBatch:
    """Lay labelled sequences out in as many lanes as they can fill, or in the shape given."""
    assert data.allowed is not None
    k = data.model.num_labels
    lanes = pack(data.features.lengths, num_lanes=_MOST_LANES, cost=chain_work(k + 1), shape=shape)
    batch = lay_out(data.model, lanes, data.features.values, data.allowed)
    features = (_with_spare_slots(block, lanes.rows.size * k) for block in batch.features)
    return batch._replace(features=Features(*features))


def _with_spare_slots(block: Any, scores: int) -> Any:
    if not isinstance(block, Sparse):
        return block
    slots = block.ids.shape[-1]
    spare = (0, 0), (0, 0), (0, shapes.bucket(slots, 8 * scores) - slots)
    if not spare[-1][1]:
        return block
    values = None if block.values is None else np.pad(block.values, spare)
    return Sparse(np.pad(block.ids, spare, constant_values=-1), values)


def _checked(model: CRF, group: Group) -> CheckedInputs:
    with group.located():
        return CheckedInputs.of(model, group.columns["sequences"], group.columns["labels"])


def _count(block: PackedBatch) -> dict[str, float]:
    return {
        "lanes": len(block.mask),
        "places": block.mask.size,
        "sequences": int(block.starts.sum()),
        "partial": bool(block.partial),
        "sparse state": isinstance(block.features.state, Sparse),
        "sparse edge": isinstance(block.features.edge, Sparse),
    }


def _with_data(found: Feed[PackedBatch]) -> Feed[PackedBatch]:
    if not found.counts["sequences"]:
        raise ValueError("there is nothing to train on; pass at least one non-empty sequence")
    return found


def _length(sequence: Any) -> int:
    return max(map(len, jax.tree.leaves(as_arrays(as_features(sequence)))), default=0)
