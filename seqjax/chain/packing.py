"""Many sequences in one chain, so that ragged data needs one compilation and almost no padding.

A gap between two sequences is a position that allows only one extra label. Every path passes
through it, so the sequences on its two sides are independent.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.exact import LogPartition
from seqjax.chain.partition import partition
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain
from seqjax.data.batching import Lanes, Lengths, separately


def join(lanes: Chain) -> Chain:
    """Read each masked position as a gap between sequences, and give it the extra label K.

    >>> import seqjax as sj
    >>> lanes = Chain(jnp.zeros((4, 2)), jnp.eye(2), start=jnp.arange(2.0), mask=[1, 1, 0, 1])
    >>> sj.viterbi(join(lanes)).labels.tolist()
    [1, 1, 2, 1]
    """
    checked = check_chain(lanes)
    edges = checked.value.transition
    widths = [(0, 0)] * (edges.ndim - 2) + [(0, 1), (0, 1)]
    return Chain(over_batch(_unary, checked), jnp.pad(edges, widths))


def join_labels(labels: Int[Array, "*batch time"], lanes: Chain) -> Int[Array, "*batch time"]:
    """Return the labels as a path through `join(lanes)`."""
    return jnp.where(lanes.mask, labels, lanes.unary.shape[-1])


def weighted_partition(chain: Chain, emphasis: Float[Array, "*batch time"]) -> LogPartition:
    """Return log Z with each position's share of it; `emphasis` weights only the derivatives."""
    return over_batch(_weighted_partition, check_chain(chain), Batch(emphasis, 1))


def each_sequence(
    query: Callable[[Lanes], tuple[Any, Bool[Array, " lanes"]]], lanes: Lanes, lengths: Lengths
) -> list[tuple[Lanes, Any]]:
    """Run a query, which also says which lanes had a legal path; later results outrank earlier.

    A sequence with no legal path spoils its whole lane, so such lanes are redone apart.
    """
    result, legal = jax.device_get(query(lanes))
    suspects = np.unique(lanes.owners[~legal])
    retries = separately(lengths, suspects[suspects >= 0])
    return [(lanes, result), *((apart, jax.device_get(query(apart))[0]) for apart in retries)]


def _unary(lane: Chain) -> Array:
    live = lane.mask[:, None]
    outside = jnp.pad(~live, ((1, 1), (0, 0)), constant_values=True)
    unary = lane.unary
    # As edges of the gap, a faint start or end would look like underflow to the fast path.
    if lane.start is not None:
        unary = unary + jnp.where(outside[:-2], lane.start, 0)
    if lane.end is not None:
        unary = unary + jnp.where(outside[2:], lane.end, 0)
    gap = jnp.where(live, -jnp.inf, 0).astype(unary.dtype)
    return jnp.concatenate([jnp.where(live, unary, -jnp.inf), gap], axis=1)


def _weighted_partition(chain: Chain, emphasis: Array) -> LogPartition:
    return partition(to_trellis(chain), emphasis.astype(chain.unary.dtype))
