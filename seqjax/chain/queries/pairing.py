"""Two chains over the same positions and labels, or two structures over the same states."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain
from seqjax.chain.structure import Structure
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.checks import broadcasts
from seqjax.runtime.arrays import is_known
from seqjax.semirings.elements import float_dtype, same_structure
from seqjax.semirings.logspace import nan_unless


def aligned(chain: Chain, other: Chain) -> tuple[Trellis, Trellis]:
    """Give two chains one mask, one type and one shape of transition."""
    dtype = float_dtype(chain, other)
    edges: list[Any] = [as_transition(x.transition) for x in (chain, other)]
    if edges[0]._is_stacked and edges[1]._is_stacked:
        shape = jnp.broadcast_shapes(*(x.scores.shape for x in edges))
        for own, theirs in zip(*(jax.tree.leaves(x._with(None)) for x in edges), strict=True):
            other = other._replace(unary=nan_unless((own == theirs).all(), other.unary))
        edges = [x._with(jnp.broadcast_to(x.scores, shape)) for x in edges]
    if other.mask is not None:
        other = other._replace(
            unary=nan_unless((other.mask == Trellis(*chain).live).all(), other.unary)
        )
    first, second = (
        to_trellis(one._replace(transition=own, mask=chain.mask)).map(lambda x: x.astype(dtype))
        for one, own in zip((chain, other), edges, strict=True)
    )
    return first, second


def check_pair(
    chain: Chain, other: Chain, name: str, other_name: str, any_values: bool = False
) -> tuple[Batch, Batch]:
    """Validate two chains over the same positions and labels. The second takes the first's mask."""
    first, second = check_chain(chain), check_chain(other, any_values=any_values)
    edges = [as_transition(x.value.transition) for x in (first, second)]
    varies = any(jax.tree.leaves([first.timed.transition, second.timed.transition]))
    if not same_structure(*edges) and (
        varies or all(x._is_stacked for x in edges) or any(x._is_silent for x in edges)
    ):
        first, second = (
            check_chain(chain, dense=True),
            check_chain(other, dense=True, any_values=any_values),
        )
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
    if other_mask is None and mask is not None:  # or padding would give it an all-True mask
        value, ranks = second.value._replace(mask=mask), second.ranks._replace(mask=1)
        second = second._replace(value=value, ranks=ranks)
    return first, second


def check_alike(p: Any, q: Any) -> Structure:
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
