"""Expectations, entropy and divergence, each a directional derivative of log Z."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.fallback import if_needed
from seqjax.chain.partition import partition
from seqjax.chain.routing import map_scores
from seqjax.chain.scoring import not_negative
from seqjax.chain.structure import Structure
from seqjax.chain.sums import total
from seqjax.chain.trellis import Trellis, centred, to_trellis
from seqjax.chain.types import Chain
from seqjax.checks import broadcasts
from seqjax.runtime.arrays import is_known
from seqjax.semirings import MaxPlus
from seqjax.semirings.elements import float_dtype, same_structure
from seqjax.semirings.logspace import or_zero


def expectation(chain: Chain, values: Chain) -> Float[Array, "*batch"]:
    """Return E[score(values, y)] for y drawn from `chain`: the mean of a sum along the path.

    `values` holds the terms. It takes the mask of `chain`, and its terms on banned paths do not
    count, even infinite ones.

    >>> uniform = Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2)))
    >>> float(expectation(uniform, Chain(jnp.zeros((5, 2)), 1 - jnp.eye(2))))  # label changes
    2.0
    """
    return over_batch(_expectation, *check_pair(chain, values, "chain", "values"))


def entropy(chain: Chain | Structure) -> Float[Array, "*batch"]:
    """Return H = log Z - E[score], in nats; 0 if no path is legal.

    >>> round(float(entropy(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 4)  # log 8
    2.0794
    """
    if isinstance(chain, Structure):
        return chain._ask("_value", query=entropy)
    return over_batch(_entropy, check_chain(chain))


def kl_divergence(p: Chain | Structure, q: Chain | Structure) -> Float[Array, "*batch"]:
    """Return KL(p ‖ q) = Eₚ[log p(y) - log q(y)], over the live positions of `p`.

    It is `+inf` where `q` bans a path that `p` allows, and 0 where `p` allows none.

    >>> certain = Chain([[0.0, -jnp.inf]], jnp.zeros((2, 2)))
    >>> uniform = Chain([[0.0, 0.0]], jnp.zeros((2, 2)))
    >>> round(float(kl_divergence(certain, uniform)), 4), float(kl_divergence(uniform, certain))
    (0.6931, inf)
    """
    if isinstance(p, Structure) or isinstance(q, Structure):
        first: Any = p
        other = _like(first, q)
        return first._ask("_value", other, query=kl_divergence)
    return over_batch(_kl_divergence, *check_pair(p, q, "p", "q"))


def _expectation(chain: Chain, values: Chain) -> Array:
    scores, terms = aligned(chain, values)
    mean = _mean(scores, terms.map(lambda term: jnp.where(jnp.isinf(term), 0, term)))
    signs = jnp.array([jnp.inf, -jnp.inf], mean.dtype)
    reached = jax.vmap(lambda sign: _reaches(scores, terms.map(lambda term: term == sign)))(signs)
    return jnp.where(reached.any() & ~jnp.isnan(mean), jnp.where(reached, signs, 0).sum(), mean)


def _entropy(chain: Chain) -> Array:
    scores = to_trellis(chain)
    shifted, rest = _shifted(scores)
    return not_negative(rest - _mean(scores, shifted))


def _kl_divergence(p_chain: Chain, q_chain: Chain) -> Array:
    p, q = aligned(p_chain, q_chain)
    (p_shifted, p_rest), (q_shifted, q_rest) = _shifted(p), _shifted(q)
    divergence = _mean(p, p_shifted.map(jnp.subtract, q_shifted)) - p_rest + q_rest
    valid = ~jnp.isnan(divergence)
    divergence = jnp.where(valid & (partition(p).value == -jnp.inf), 0, not_negative(divergence))
    return jnp.where(valid & _reaches(p, q.map(jnp.isneginf)), jnp.inf, divergence)


def _mean(scores: Trellis, terms: Trellis) -> Array:
    """Return the mean sum of finite terms, which is the slope of log Z in their direction."""

    def log_z(*fields: Array) -> Array:
        return partition(Trellis._make([*fields, *scores[4:]])).value

    return jax.jvp(log_z, scores[:4], terms[:4])[1]


def _shifted(scores: Trellis) -> tuple[Trellis, Array]:
    """Return scores and their log Z, both made small by the same shifts, with 0 for `-inf`."""
    scores = centred(scores)
    log_z = partition(scores)
    shifted = scores._replace(unary=scores.unary - log_z.shifts[:, None])
    return shifted.map(or_zero), or_zero(log_z.rest)


def _reaches(scores: Trellis, marked: Trellis) -> Bool[Array, ""]:
    """Whether some legal path, however unlikely, passes through a marked entry."""
    hits = scores.map(lambda s, mark: jnp.where(s == -jnp.inf, s, mark.astype(s.dtype)), marked)
    possible = jnp.stack([(field > 0).any() for field in hits[:4]]).any()
    return if_needed(possible, lambda: total(MaxPlus(), hits) > 0, jnp.array(False))


def aligned(chain: Chain, other: Chain) -> tuple[Trellis, Trellis]:
    """Give two chains one mask, one type and one shape of transition."""
    dtype = float_dtype(chain, other)
    (edges, *graph), (others, *other_graph) = (
        jax.tree.leaves(x.transition) for x in (chain, other)
    )
    shape = jnp.broadcast_shapes(edges.shape, others.shape)
    for own, theirs in zip(graph, other_graph, strict=True):
        other = other._replace(unary=jnp.where((own == theirs).all(), other.unary, jnp.nan))
    if other.mask is not None:
        agree = (other.mask == Trellis(*chain).live).all()
        other = other._replace(unary=jnp.where(agree, other.unary, jnp.nan))

    def align(one: Chain) -> Trellis:
        edges = map_scores(lambda leaf: jnp.broadcast_to(leaf, shape), one.transition)
        one = one._replace(transition=edges, mask=chain.mask)
        return to_trellis(one).map(lambda field: field.astype(dtype))

    return align(chain), align(other)


def check_pair(chain: Chain, other: Chain, name: str, other_name: str) -> tuple[Batch, Batch]:
    """Validate two chains over the same positions and labels. The second takes the first's mask."""
    first, second = check_chain(chain), check_chain(other)
    if not same_structure(first.value.transition, second.value.transition):
        first, second = check_chain(chain, dense=True), check_chain(other, dense=True)
    shape, other_shape = first.value.unary.shape, second.value.unary.shape
    if shape[-2:] != other_shape[-2:] or not broadcasts(shape, other_shape):
        raise ValueError(
            f"{other_name}.unary has shape {other_shape} but {name}.unary has shape {shape}; "
            "give both the same positions and labels"
        )
    mask, other_mask = first.value.mask, second.value.mask
    if other_mask is not None and is_known(mask, other_mask):
        differ = np.asarray(other_mask) != (True if mask is None else np.asarray(mask))
        if differ.any():
            raise ValueError(
                f"{other_name}.mask differs from {name}.mask at {np.argwhere(differ)[0].tolist()}; "
                f"give both the same mask, or leave {other_name}.mask as None"
            )
    if other_mask is None and mask is not None:  # or padding would give it a mask of its own
        value, ranks = second.value._replace(mask=mask), second.ranks._replace(mask=1)
        second = second._replace(value=value, ranks=ranks)
    return first, second


def _like(p: Any, q: Any) -> Structure:
    """Check that two structures have the same states, and give `q` the masks of `p`."""
    if type(p) is not type(q) or not np.array_equal(p.state_labels, q.state_labels):
        raise ValueError(
            f"p is a {type(p).__name__} and q a {type(q).__name__}, with different states; make "
            "them one kind and size, with tables of zeros or banned lengths where one needs fewer"
        )

    def is_chain(node: Any) -> bool:
        return isinstance(node, Chain)

    chains = filter(is_chain, jax.tree.leaves(p, is_chain))

    def masked(node: Any) -> Any:
        own = next(chains, None) if is_chain(node) else None
        if own is None or (own.mask is None and node.mask is None):
            return node
        table = np.zeros((np.shape(own.unary)[-1],) * 2)  # a structure's chain may have none
        first, second = (
            x._replace(transition=table) if x.transition is None else x for x in (own, node)
        )
        return node._replace(mask=check_pair(first, second, "p", "q")[1].value.mask)

    return jax.tree.map(masked, q, is_leaf=is_chain)
