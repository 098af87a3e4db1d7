"""An HMM's training data as a feed of packed blocks."""

from typing import Any

import numpy as np

from seqjax.batching import shapes
from seqjax.batching.feed import Feed
from seqjax.batching.streams import Group, Stream
from seqjax.data.ragged import Ragged
from seqjax.hmm import reading
from seqjax.hmm.corpus import NOTHING_TO_FIT, Corpus, Packed
from seqjax.hmm.model import HMM, num_chain_states

_SCORES = 2**20  # for each device, in a streamed block


def to_feed(model: HMM, source: Corpus | Stream, restarts: int = 1) -> Feed[Packed]:
    """Pack a corpus as one block, or a stream as many."""
    if isinstance(source, Corpus):
        return Feed([source.packed(model, restarts=restarts)], source, _count)
    places = int(np.clip(_SCORES / num_chain_states(model) / restarts, 2**11, 2**17))
    return Feed.streamed(
        source,
        lambda group: read_group(model, group).packed(model, group.shape),
        _count,
        length_of=len,
        places=shapes.round_down(places),
    )


def mean_weight(feed: Feed[Packed]) -> float:
    """Return that of the sequences that count, in all processes; refuse to fit to nothing."""
    if not feed.counts["observed"]:
        raise ValueError(NOTHING_TO_FIT)
    return feed.counts["weight"] / feed.counts["sequences"]


def read_group(model: HMM, group: Group) -> Corpus:
    """Check some of a stream's sequences against a model."""
    extras = dict(group.columns)
    with group.located():
        return Corpus.of(model, joined(extras.pop("sequences"), model), False, **extras)


def joined(sequences: list[Any], model: HMM | None) -> Ragged:
    """Join items that are each one sequence, though a list of them might pass for just one."""
    raw, _ = reading.gather([*sequences, []], model and model.emission)
    return raw._replace(lengths=raw.lengths[:-1])


def _count(block: Packed) -> dict[str, float]:
    observations, mask = block.steps[:2]
    weights = block.gradient_weights[np.diff(np.asarray(mask, np.int8), prepend=0) > 0]
    observed = not np.isnan(observations[mask]).all()
    return {"sequences": len(weights), "weight": float(weights.sum()), "observed": observed}
