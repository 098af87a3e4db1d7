"""Resuming a CRF's fit from a checkpoint of format 1, which depended on the data's padding."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from seqjax.batching.lanes import pack
from seqjax.batching.shapes import round_down
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.packed import lay_out
from seqjax.crf.trainers.base import Trainer
from seqjax.crf.trainers.minibatch import SGD
from seqjax.optimize.checkpoints import Migration


def from_first_format(inputs: Callable[[], CheckedInputs] | None, trainer: Trainer) -> Migration:
    """Return the migration for a fit to the data that `inputs` gives; without it, to a stream."""
    data = (lambda: _blocks(inputs())) if inputs else None
    # It recorded these trainers as a `Minibatch`; the command line's flags are still compared.
    renamed = "trainer", "optimizer", "loss", "epochs", "learning_rate"
    return Migration(
        data,
        renamed if isinstance(trainer, SGD) else (),
        lambda saved, like: {"state": list(map(_repadded, saved, jax.tree.leaves(like)))},
    )


def _blocks(data: CheckedInputs) -> list[Any]:
    """Lay the data out as that format did: it recorded the hash of these arrays."""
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
