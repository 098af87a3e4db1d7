"""Encoded sequences, packed into lanes: as one block, or as a stream of blocks.

A lane is one row of a batch. It holds several sequences end to end, with a masked gap after each.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.batching import shapes
from seqjax.batching.feed import Feed
from seqjax.batching.lanes import Lanes, bounds_of, pack
from seqjax.batching.streams import Stream
from seqjax.chain import Chain, packing
from seqjax.chain.transitions.pattern import Pattern
from seqjax.hmm.data.checking import NOTHING_TO_FIT, Dataset
from seqjax.hmm.data.encoding import read_group
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import missing
from seqjax.hmm.model import HMM, step_work
from seqjax.hmm.scores import Steps, scores
from seqjax.hmm.unfolding import Scores, unfolded
from seqjax.runtime.arrays import devices

NUM_LANES = 64
_SCORES = 2**20  # the target for steps × states × restarts on each device, in a streamed block
_PASSES = 8  # a fit passes over its padding many times, so it is padded less than a query


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """Facts about packed steps that are fixed at compile time, and allow a quicker program."""

    gaps: bool = False  # some lane holds two sequences
    edges: Pattern | None = None  # the legal transitions, if they are few enough to list
    whole_steps: bool = False  # no step is partly missing

    @classmethod
    def of(cls, model: HMM, dataset: Dataset, *, gaps: bool) -> Self:
        """Return the layout for a model and its data."""
        whole_steps = missing.has_whole_steps(dataset.observations.values)
        return cls(gaps, dynamics(model).sparse_edges(), whole_steps)

    def scores(self, model: HMM, steps: Steps) -> Scores:
        """Return the scores of steps that have this layout."""
        with missing.whole_steps(self.whole_steps):
            return scores(model, steps)


class PackedBatch(NamedTuple):
    """Steps to train on, and the weight of each."""

    steps: Steps
    gradient_weights: Float[Any, "*batch time"]
    layout: Layout = Layout()

    def scores(self, model: HMM) -> Scores:
        """Return the scores of these steps."""
        return self.layout.scores(model, self.steps)

    def trimmed(self) -> Self:
        """Drop most of the padding at the lanes' ends. The new shape needs its own program."""
        used = np.flatnonzero(np.asarray(self.steps.mask).any(0)).max(initial=0) + 2
        width = -(-used // 128) * 128
        return jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[:, :width], self))

    def chain(self, rows: Scores) -> Chain:
        """Return the chain to run for the scores of these steps."""
        chain = unfolded(rows, self.layout.edges)
        return packing.join(chain) if self.layout.gaps else chain


def pack_batch(
    model: HMM, dataset: Dataset, shape: shapes.Shape | None = None, restarts: int = 1
) -> PackedBatch:
    """Arrange the sequences that have any weight for training, in `shape` if that is given."""
    kept, cost = dataset.weights > 0, _PASSES * restarts * step_work(model)
    lengths = dataset.lengths[kept]
    lanes = pack(lengths, num_lanes=NUM_LANES * len(devices()), cost=cost, shape=shape)
    if not shape and len(lanes.rows) >= NUM_LANES and lanes.mask.mean() < 0.85:
        lanes = pack(lengths, num_lanes=len(lanes.rows) // 2, cost=cost)
    weights = np.append(dataset.weights[kept], 0)[lanes.owners].astype(jnp.result_type(float))
    if not kept.all():
        lanes = lanes._replace(rows=np.append(np.flatnonzero(dataset.row_weights), -1)[lanes.rows])
    gaps = bool(shape or np.count_nonzero(lengths) > len(lanes.rows))
    return PackedBatch(lay_out(dataset, lanes), weights, Layout.of(model, dataset, gaps=gaps))


def lay_out(dataset: Dataset, lanes: Lanes) -> Steps:
    """Arrange the rows in lanes, with the gaps between sequences masked."""
    drivers, labels = jax.tree.map(lanes.lay, (dataset.drivers, dataset.labels))
    return Steps(lanes.lay(dataset.observations.values), lanes.mask, drivers, labels)


def to_feed(model: HMM, source: Dataset | Stream, restarts: int = 1) -> Feed[PackedBatch]:
    """Pack a dataset as one block, or a stream as many."""
    if isinstance(source, Dataset):
        return Feed([pack_batch(model, source, restarts=restarts)], source, _count)
    places = int(np.clip(_SCORES / dynamics(model).num_chain_states / restarts, 2**11, 2**17))
    return Feed.streamed(
        source,
        lambda group: pack_batch(model, read_group(model, group), group.shape),
        _count,
        length_of=len,
        places=shapes.round_down(places),
    )


def merged_feed(model: HMM, source: Dataset | Stream, restarts: int) -> Feed[PackedBatch]:
    """Like `to_feed`, but run equal sequences once. A panel of symbols often has many repeats."""
    if isinstance(source, Stream) or (distinct := _distinct(source)) is None:
        return to_feed(model, source, restarts)
    live = source.weights[source.weights * source.lengths > 0]
    counts = {"sequences": len(live), "weight": float(live.sum()), "observed": source.has_data}
    return Feed([pack_batch(model, distinct, restarts=restarts)], source, lambda _: counts)


def _distinct(dataset: Dataset) -> Dataset | None:
    """Move the weight of equal sequences onto the first of them; None if that saves little."""
    if len(dataset.lengths) < NUM_LANES:
        return None
    fields = jax.tree.leaves((dataset.observations.values, dataset.drivers, dataset.labels))
    bounds, first = bounds_of(dataset.lengths), dict[bytes, int]()
    owners = [
        first.setdefault(b"".join(field[start:stop].tobytes() for field in fields), number)
        for number, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]
    weights = np.bincount(owners, dataset.weights, len(owners))
    saves_much = dataset.lengths[weights > 0].sum() < 0.7 * bounds[-1]
    return dataset._replace(weights=weights) if saves_much else None


def mean_weight(feed: Feed[PackedBatch]) -> float:
    """Return the mean weight of the sequences in all processes, or refuse to fit to nothing."""
    if not feed.counts["observed"]:
        raise ValueError(NOTHING_TO_FIT)
    return feed.counts["weight"] / feed.counts["sequences"]


def _count(block: PackedBatch) -> dict[str, float]:
    observations, mask = block.steps[:2]
    weights = block.gradient_weights[np.diff(np.asarray(mask, np.int8), prepend=0) > 0]
    observed = not np.isnan(observations[mask]).all()
    return {"sequences": len(weights), "weight": float(weights.sum()), "observed": observed}
