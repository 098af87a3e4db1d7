"""What the library's structures share: each builds one sequence's chain, under any semiring."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax import losses
from seqjax.chain import Chain
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain, check_keys, check_labels
from seqjax.chain.structure import Query, Structure
from seqjax.chain.sums import lift
from seqjax.runtime.compiling.arguments import Argument
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, repeat


class Sequential(Structure):
    """A structure that knows its batch axes, so that a query on it is one padded program."""

    _marginals_width_axis: ClassVar[int | None] = None

    @abstractmethod
    def _checked(self, elements_of: Semiring | None = None) -> Batch:
        """Validate the fields, which hold scores or elements, and find their batch axes."""

    @abstractmethod
    def _reduced(self, semiring: Semiring, lifted: bool) -> Chain:
        """Return one checked sequence's chain of elements. Each score is lifted on its own."""

    def to_chain(self) -> Chain:
        return self._as_elements(Log(), lifted=False)

    def to_elements(self, semiring: Semiring) -> Chain:
        return self._as_elements(semiring, lifted=True)

    def _as_elements(self, semiring: Semiring, lifted: bool) -> Chain:
        return self._ask("_reduced", padded=False, semiring=semiring, lifted=lifted)

    def _ask(self, question: str, *others: Any, **options: Any) -> Any:
        own = self._checked(options["semiring"] if options.get("lifted") else None)

        def batch(other: Any) -> Batch:
            if isinstance(other, Sequential):
                return other._checked()
            return other if isinstance(other, Batch) else check_keys(other, own.shape)

        is_drawn = any(not isinstance(other, Sequential | Batch) for other in others)
        is_users = not Argument(options.get("semiring")).is_built_in
        if own.widths and own.widths.by_bans and (is_drawn or is_users):
            own = own._replace(widths=None)
        if question == "_marginals":
            options["width_axis"] = self._marginals_width_axis
        return over_batch(_call, own, *map(batch, others), question=question, **options)

    def _sum(self, *, query: Query, semiring: Semiring, lifted: bool, **options: Any) -> Any:
        return query(self._reduced(semiring, lifted), semiring, lifted=True, **options)

    def _scaled(self, scale: Callable[[Any], Any]) -> Self:
        return scale(self._checked().value)

    def _checked_labels(self, labels: Any) -> Batch:
        own = self._checked()
        count = int(np.max(own.value.state_labels)) + 1
        return check_labels(labels, Batch(own.value.chain, own.ranks.chain), count)

    def _loss(self, labels: Array) -> Array:
        return summed_out(self, labels)


def summed_out(structure: Structure, labels: Array) -> Array:
    """Return -log P(labels), over all the paths of states that give them."""
    chain = check_chain(structure.to_chain()).value
    allowed = structure._allowed(labels, chain)
    known = (
        allowed.any(-1)
        if chain.mask is None
        else jnp.logical_or(*jnp.broadcast_arrays(allowed.any(-1), ~chain.mask))
    )
    return jnp.where(known.all(-1), losses.partial(chain, allowed), jnp.nan)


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


def _call(structure: Structure, *others: Any, question: str, **options: Any) -> Any:
    return getattr(structure, question)(*others, **options)
