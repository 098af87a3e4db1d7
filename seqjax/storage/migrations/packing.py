"""A CRF's data, packed and padded as they were for a checkpoint of format 1."""

from typing import Any

import numpy as np

from seqjax.batching.lanes import pack
from seqjax.batching.shapes import round_down
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.packed import lay_out


def first_layout(data: CheckedInputs) -> list[Any]:
    """Lay the data out as that format did: it recorded the hash of these arrays."""
    lengths = data.features.lengths
    mask = pack(lengths, num_lanes=2**20, cost=1).mask
    used = int(np.flatnonzero(mask.any(0)).max(initial=-2)) + 2
    step = max(min(64, 4096 // len(mask)), round_down(used) // 32, 1)
    shape = len(mask), max(-(-used // step), 1) * step
    lanes = pack(lengths, num_lanes=2**20, cost=1, shape=shape)
    return [lay_out(data.model, lanes, data.features.values, data.allowed)]
