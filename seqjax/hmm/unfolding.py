"""From an HMM's scores to the chain that is run, and from that chain's results back to states.

Unfolding lists the legal edges of a sparse transition, or gives each state L labels for explicit
durations. Folding maps the chain's labels back to the K states.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain, SparseTransition
from seqjax.chain.transitions.pattern import Pattern
from seqjax.semirings import Log
from seqjax.structures import SemiMarkov

Scores = Chain | SemiMarkov


def legal_edges(log_transition: Float[np.ndarray, "source target"]) -> Pattern | None:
    """Return the edges of a transition that is sparse enough to gain from listing them."""
    ends = np.nonzero(np.asarray(log_transition) > -np.inf)
    size = len(log_transition)
    if size < 64 or 16 * len(ends[0]) > size**2:
        return None
    return Pattern(ends[0].astype(np.int32).tobytes(), ends[1].astype(np.int32).tobytes(), size)


def unfolded(scores: Scores, edges: Pattern | None = None) -> Chain:
    """Return the chain to run. Its state s is the model's state `s % K`."""
    if isinstance(scores, SemiMarkov):
        rows, longest = scores.chain, len(scores.segment)
        one_step = rows._replace(unary=jnp.zeros_like(rows.start)[None], mask=None)
        shared = SemiMarkov(one_step, scores.segment).reduce_to_chain(Log(), lifted=False)
        # With no `end`, the data may stop in the middle of a stay.
        tile: Any = np.tile if isinstance(rows.unary, np.ndarray) else jnp.tile
        return Chain(tile(rows.unary, longest), shared.transition, shared.start, mask=rows.mask)
    if edges is None:
        return scores
    listed = scores.transition[..., edges.sources, edges.targets]
    return scores._replace(transition=SparseTransition(edges.sources, edges.targets, listed))


def fold_probs(probs: Float[Array, "... unfolded"], size: int) -> Float[Array, "... states"]:
    """Add up the probabilities that belong to each of the model's states."""
    return probs.reshape(*probs.shape[:-1], probs.shape[-1] // size, size).sum(-2)


def fold_states(states: Int[Array, "*shape"], size: int) -> Int[Array, "*shape"]:
    """Return the model's own states, keeping -1."""
    return jnp.where(states < 0, -1, states % size)


def split_scores(scores: Scores) -> tuple[Chain, Float[Array, "states lengths"] | None]:
    """Split scores, or their expected counts, into those of the chain and of the durations."""
    return (scores.chain, scores.segment.T) if isinstance(scores, SemiMarkov) else (scores, None)


def score_tables(scores: Scores) -> list[Array]:
    """Return the arrays of some scores, or of their expected counts."""
    chain, stays = split_scores(scores)
    return jax.tree.leaves([chain.unary, chain.transition, chain.start, stays])
