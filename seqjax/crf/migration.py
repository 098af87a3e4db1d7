"""Resuming a CRF's fit from a checkpoint of format 1, which depended on the data's padding."""

from typing import Any

import jax
import numpy as np

from seqjax.batching.lanes import pack
from seqjax.batching.shapes import round_down
from seqjax.crf.corpus import lay_out
from seqjax.crf.inference import Question
from seqjax.optimize.checkpoints import Migration


def from_first_format(source: Any) -> Migration:
    """Return the migration for a fit to this `Feed.source`."""
    data = (lambda: _blocks(source)) if isinstance(source, Question) else None
    return Migration(data=data, leaf=_repadded)


def _blocks(data: Question) -> list[Any]:
    """Lay the data out as that format did: it knew them by the hash of these arrays."""
    lengths = data.features.lengths
    mask = pack(lengths, num_lanes=2**20, cost=1).mask
    used = int(np.flatnonzero(mask.any(0)).max(initial=-2)) + 2
    step = max(min(64, 4096 // len(mask)), round_down(used) // 32, 1)
    shape = len(mask), max(-(-used // step), 1) * step
    lanes = pack(lengths, num_lanes=2**20, cost=1, shape=shape)
    return [lay_out(data.model, lanes, data.features.values, data.allowed)]


def _repadded(saved: Any, like: Any) -> Any:
    """Add or drop the zeros that belong to spare features and to the ends of lanes."""
    if np.shape(saved) == np.shape(like):
        return saved
    common = tuple(map(slice, np.minimum(saved.shape, like.shape)))
    leaf = np.zeros(like.shape, saved.dtype)
    leaf[common] = np.asarray(saved)[common]
    return jax.device_put(leaf)
