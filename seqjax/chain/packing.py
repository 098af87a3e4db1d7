"""Many sequences in one chain, so that ragged data needs one compilation and almost no padding.

A gap between two sequences is a position that allows only one extra label. Every path passes
through it, so the sequences on its two sides are independent.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.queries.decoding import viterbi
from seqjax.chain.queries.gradients import marginals
from seqjax.chain.routes.parallel import Method, resolve_method
from seqjax.chain.routes.partition import partition
from seqjax.chain.routes.results import LogPartition
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain


def join(lanes: Chain) -> Chain:
    """Read each masked position as a gap between sequences, and give it the extra label K.

    >>> import seqjax as sj
    >>> lanes = Chain(jnp.zeros((4, 2)), jnp.eye(2), start=jnp.arange(2.0), mask=[1, 1, 0, 1])
    >>> sj.viterbi(join(lanes)).labels.tolist()
    [1, 1, 2, 1]
    """
    checked = check_chain(lanes)
    edges: Any = as_transition(checked.value.transition)
    return Chain(
        over_batch(_unary, checked, time_axis=0),
        edges._with_gap(checked.value.unary.shape[-1])._plain(),
    )


def join_labels(labels: Int[Array, "*batch time"], lanes: Chain) -> Int[Array, "*batch time"]:
    """Return the labels as a path through `join(lanes)`."""
    return jnp.where(lanes.mask, labels, lanes.unary.shape[-1])


def weighted_partition(chain: Chain, gradient_weights: Float[Array, "*batch time"]) -> LogPartition:
    """Return log Z with each position's share of it. The weights scale only its derivatives."""
    chains, weights = check_chain(chain), Batch(gradient_weights, 1, timed=True)
    return over_batch(_weighted_partition, chains, weights, method=resolve_method("auto", chains))


def best_labels(
    lanes: Chain, gaps: bool = True
) -> tuple[Int[Array, "lanes time"], Bool[Array, " lanes"]]:
    """Return the best path of each sequence, and whether each lane has a legal one.

    Without `gaps`, each lane holds one sequence, and needs no extra label.
    """
    labels = viterbi(join(lanes) if gaps else lanes).labels
    return labels, labels[:, 0] >= 0


def posteriors(
    lanes: Chain, gaps: bool = True
) -> tuple[Float[Array, "lanes time labels"], Bool[Array, " lanes"]]:
    """Return the marginals, and whether each lane has a legal path. See `best_labels` on `gaps`."""
    found = marginals(join(lanes) if gaps else lanes)
    return found[..., : lanes.unary.shape[-1]], found[:, 0].sum(-1) > 0


def _unary(lane: Chain) -> Array:
    live = lane.mask[:, None]
    outside = jnp.pad(~live, ((1, 1), (0, 0)), constant_values=True)
    unary = lane.unary
    # `start` and `end` go into the unary. As edges of the gap, a very low one would look like
    # underflow to the fast route.
    if lane.start is not None:
        unary = unary + jnp.where(outside[:-2], lane.start, 0)
    if lane.end is not None:
        unary = unary + jnp.where(outside[2:], lane.end, 0)
    gap = jnp.where(live, -jnp.inf, 0).astype(unary.dtype)
    return jnp.concatenate([jnp.where(live, unary, -jnp.inf), gap], axis=1)


def _weighted_partition(chain: Chain, gradient_weights: Array, method: Method) -> LogPartition:
    return partition(to_trellis(chain), gradient_weights.astype(chain.unary.dtype), method=method)
