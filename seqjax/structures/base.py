"""What the library's structures share."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax import losses
from seqjax.chain import Chain
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, check_labels
from seqjax.chain.structure import Structure
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import Stack, concatenate, repeat
from seqjax.semirings.logspace import nan_unless


class OverChain(Structure):
    """A structure with a label for each position of its `chain`."""

    chain: Chain

    def check_labels(self, labels: Any) -> Batch:
        own: Any = self.to_batch()
        owners = own.value.state_labels
        count = None if owners is None else int(np.max(owners)) + 1
        return check_labels(labels, Batch(own.value.chain, own.ranks.chain), count)


def summed_out(structure: Structure, labels: Array) -> Array:
    """Return -log P(labels), over all the paths of states that give them."""
    chain = check_chain(structure.to_chain()).value
    allowed = structure.agreeing_states(labels, chain)
    known = (
        allowed.any(-1)
        if chain.mask is None
        else jnp.logical_or(*jnp.broadcast_arrays(allowed.any(-1), ~chain.mask))
    )
    return nan_unless(known.all(-1), losses.partial(chain, allowed))


def lifter(semiring: Semiring, lifted: bool) -> Callable[[Any], Stack]:
    """Return the function from a field to its elements."""
    return (lambda field: field) if lifted else functools.partial(lift, semiring)


def between_ends(
    unary: Stack, mask: Any, first: Stack, last: Stack | None = None
) -> tuple[Stack, Any]:
    """Add a live position before a sequence, and perhaps one after."""
    ends = [] if last is None else [repeat(last, 1)]
    longer = None if mask is None else jnp.pad(mask, (1, len(ends)), constant_values=True)
    return concatenate(repeat(first, 1), unary, *ends), longer


def with_rank(field: Any, shape: tuple[int, ...], axes: int) -> Any:
    """Return each leaf's rank, for a field of this `shape` whose last `axes` are one sequence's."""
    return jax.tree.map(lambda leaf: leaf.ndim - len(shape) + axes, field)
