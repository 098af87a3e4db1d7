"""A CRF's training data as a feed of packed blocks."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from seqjax.batching import feed, shapes
from seqjax.batching.feed import Feed
from seqjax.batching.lanes import pack
from seqjax.batching.streams import Group, Stream
from seqjax.crf.entries import Entries, Scattered, lay_entries
from seqjax.crf.features import Features, Sparse, as_features
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.model import CRF, as_arrays
from seqjax.crf.packed import PackedBatch, lay_out
from seqjax.runtime.arrays import platform
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.storage.files import StrPath

_PLACES = 2**16  # for each device, in a streamed block; each block also makes a whole gradient
_MOST_LANES = 2**20


def whole(data: CheckedInputs, entries: Entries | None = None) -> Feed[PackedBatch]:
    """Pack checked sequences into one block."""
    block = packed(data, entries=entries)
    if platform() == "cpu":  # arrays that JAX has aligned can be used in place, with no second copy
        block = jax.tree.map(lambda leaf: np.asarray(jax.device_put(leaf)), block)
    return _with_data(Feed([block], data if entries is None else block, _count))


def streamed(model: CRF, stream: Stream, folder: StrPath | None = None) -> Feed[PackedBatch]:
    """Take a stream with `labels` and any `entries`. With a folder, pack it once."""

    def block(group: Group) -> PackedBatch:
        entries = group.columns.get("entries")
        return packed(
            _checked(model, group), group.shape, Entries.joined(entries) if entries else None
        )

    options: dict[str, Any] = {"length_of": _length, "places": _PLACES, "folder": folder}
    return _with_data(Feed.streamed(stream, block, _count, **options))


def checked_groups(model: CRF, stream: Stream) -> Iterator[tuple[int, CheckedInputs]]:
    """Yield the number of each group's first sequence, and the group checked against the model."""
    for group in feed.groups(stream, _length, _PLACES):
        yield group.first, _checked(model, group)


def packed(
    data: CheckedInputs, shape: shapes.Shape | None = None, entries: Entries | None = None
) -> PackedBatch:
    """Lay labelled sequences out in as many lanes as they can fill, or in the shape given."""
    assert data.allowed is not None
    k, lengths = data.model.num_labels, data.features.lengths
    spare = 0 if entries is None or shape or not lengths.any() else entries.spare_room(lengths)
    lanes = pack(lengths, num_lanes=_MOST_LANES, cost=chain_work(k + 1), shape=shape, spare=spare)
    batch = lay_out(data.model, lanes, data.features.values, data.allowed)
    features = Features(*(_with_spare_slots(x, lanes.rows.size * k) for x in batch.features))
    if entries is not None and len(entries.counts):
        features = features._replace(state=lay_entries(features.state, entries, lanes, k))
    return batch._replace(features=features)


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
        "sparse state": isinstance(block.features.state, Sparse | Scattered),
        "sparse edge": isinstance(block.features.edge, Sparse),
    }


def _with_data(found: Feed[PackedBatch]) -> Feed[PackedBatch]:
    if not found.counts["sequences"]:
        raise ValueError("there is nothing to train on; pass at least one non-empty sequence")
    return found


def _length(sequence: Any) -> int:
    return max(map(len, jax.tree.leaves(as_arrays(as_features(sequence)))), default=0)
