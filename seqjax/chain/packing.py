"""Many sequences in one chain, so that ragged data needs one compilation and almost no padding.

A gap between two sequences is a position that allows only one extra label. Every path passes
through it, so the sequences on its two sides are independent.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.decoding import viterbi
from seqjax.chain.exact import LogPartition
from seqjax.chain.partition import marginals, partition
from seqjax.chain.sparse import SparseTransition
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain
from seqjax.data.batching import Lanes, Lengths, pack, separately

Query = Callable[[Lanes], tuple[Shaped[Array, "lanes time *answer"], Bool[Array, " lanes"]]]
"""Gives an answer for each place, and whether each lane has a legal path."""


def join(lanes: Chain) -> Chain:
    """Read each masked position as a gap between sequences, and give it the extra label K.

    >>> import seqjax as sj
    >>> lanes = Chain(jnp.zeros((4, 2)), jnp.eye(2), start=jnp.arange(2.0), mask=[1, 1, 0, 1])
    >>> sj.viterbi(join(lanes)).labels.tolist()
    [1, 1, 2, 1]
    """
    checked = check_chain(lanes)
    edges = checked.value.transition
    return Chain(over_batch(_unary, checked), _with_gap(edges, checked.value.unary.shape[-1]))


def join_labels(labels: Int[Array, "*batch time"], lanes: Chain) -> Int[Array, "*batch time"]:
    """Return the labels as a path through `join(lanes)`."""
    return jnp.where(lanes.mask, labels, lanes.unary.shape[-1])


def weighted_partition(chain: Chain, emphasis: Float[Array, "*batch time"]) -> LogPartition:
    """Return log Z with each position's share of it; `emphasis` weights only the derivatives."""
    return over_batch(_weighted_partition, check_chain(chain), Batch(emphasis, 1))


def best_labels(lanes: Chain) -> tuple[Int[Array, "lanes time"], Bool[Array, " lanes"]]:
    """Answer a `Query` with the best path of each sequence."""
    labels, score = viterbi(join(lanes))
    return labels, score > -jnp.inf


def posteriors(lanes: Chain) -> tuple[Float[Array, "lanes time labels"], Bool[Array, " lanes"]]:
    """Answer a `Query` with the marginals."""
    found = marginals(join(lanes))
    return found[..., :-1], found[:, 0].sum(-1) > 0


def by_position(query: Query, lengths: Lengths, *, num_lanes: int = 64) -> np.ndarray:
    """Run a query on packed sequences, and return its answer for each of their joined rows."""
    answers = _answers(query, pack(lengths, num_lanes=num_lanes), lengths)
    rows = np.empty((lengths.sum(), *answers[0][1].shape[2:]), answers[0][1].dtype)
    for lanes, answer in answers:
        lanes.collect(answer, rows)
    return rows


def by_sequence(query: Query, lengths: Lengths, *, num_lanes: int = 64) -> np.ndarray:
    """Run a query on packed sequences, and add up its answer over each one, in float64."""
    totals = np.zeros(len(lengths))
    for lanes, answer in _answers(query, pack(lengths, num_lanes=num_lanes), lengths):
        present = lanes.owners[lanes.owners >= 0]
        totals[present] = lanes.totals(answer, len(lengths))[present]
    return totals


def _answers(query: Query, lanes: Lanes, lengths: Lengths) -> list[tuple[Lanes, np.ndarray]]:
    """A sequence with no legal path spoils its whole lane, so such lanes are redone apart."""
    answer, legal = jax.device_get(query(lanes))
    suspects = np.unique(lanes.owners[~legal])
    retries = separately(lengths, suspects[suspects >= 0])
    return [(lanes, answer), *((apart, np.asarray(query(apart)[0])) for apart in retries)]


def _with_gap(edges: Array | SparseTransition, gap: int) -> Array | SparseTransition:
    if not isinstance(edges, SparseTransition):
        return jnp.pad(edges, [(0, 0)] * (edges.ndim - 2) + [(0, 1), (0, 1)])
    labels, gaps = np.arange(gap + 1), np.full(gap + 1, gap)
    return SparseTransition(
        np.concatenate([edges.sources, labels, gaps[1:]]),
        np.concatenate([edges.targets, gaps, labels[:-1]]),
        jnp.pad(edges.scores, [(0, 0)] * (edges.scores.ndim - 1) + [(0, 2 * gap + 1)]),
    )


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
