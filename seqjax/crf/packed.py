"""Checked features and labels, packed into lanes."""

from collections.abc import Callable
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
from seqjax.crf.features import Features, Sparse
from seqjax.crf.model import CRF, scores

Loss = Callable[[Chain, Any], Array]


class PackedBatch(NamedTuple):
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
        """Return each lane's loss under a chain of scores for this batch."""
        if not self.partial:
            return loss(join(chain), join_labels(self.targets, chain))
        gaps = ~self.mask[..., None]
        partial = losses.properties_of(loss).partial
        assert partial is not None
        return partial(join(chain), jnp.concatenate([self.targets, gaps], axis=-1))

    def grouped(self, size: int) -> "PackedBatch":
        """Split the lanes into groups of `size`, along a new first axis."""

        def split(leaf: Any) -> Any:
            if spare := -len(leaf) % size:  # e.g. when three devices share the lanes
                leaf = jnp.pad(leaf, [(0, spare)] + [(0, 0)] * (leaf.ndim - 1))
            return leaf.reshape(len(leaf) // size, size, *leaf.shape[1:])

        return jax.tree.map(split, self)

    def in_chunks(self, num_labels: int) -> "PackedBatch":
        """Group the lanes so that the scores of one group fit in the processor's cache."""
        num_lanes, length = self.mask.shape
        varying = self.features.edge is not None or self.features.function is not None
        fitting = 2**18 // (length * num_labels * (num_labels // 4 + 1 if varying else 1))
        return self.grouped(min(num_lanes, 1 << max(fitting.bit_length() - 1, 3)))


def lay_out(model: CRF, lanes: Lanes, features: Features, targets: Any = None) -> PackedBatch:
    """Put the joined rows of checked features, and their targets, into lanes."""
    laid = Features(*(_lay(lanes, block, model.state.dtype) for block in features))
    return PackedBatch(laid, lanes.mask, None if targets is None else lanes.lay(targets, 0))  # type: ignore[arg-type]


def _lay(lanes: Lanes, block: Any, dtype: Any) -> Any:
    if isinstance(block, Sparse):
        ids = lanes.lay(block.ids.astype(np.int32, copy=False), -1)
        return Sparse(ids, _lay(lanes, block.values, dtype))
    return None if block is None else lanes.lay(block.astype(dtype, copy=False), 0)
