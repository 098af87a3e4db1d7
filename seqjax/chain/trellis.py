"""One sequence in the form that the recursion reads, with every field filled in."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from seqjax.chain.transitions.base import Transition
from seqjax.chain.transitions.columns import ByColumns, table_is_small, tabulated
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import (
    Element,
    Stack,
    concatenate,
    float_dtype,
    repeat,
    same_structure,
    select,
    take,
)
from seqjax.semirings.logspace import or_zero, where


class Trellis(NamedTuple):
    """A chain without batch axes, whose masked entries hold a harmless filler."""

    unary: Stack  # [T, K]
    transition: Transition  # if its scores have a leading T, entry t leads into position t
    start: Stack  # [K]
    end: Stack  # [K]
    mask: Bool[Array, " time"] | None

    @property
    def length(self) -> int:
        return jax.tree.leaves(self.unary)[0].shape[0]

    @property
    def num_labels(self) -> int:
        return jax.tree.leaves(self.unary)[0].shape[1]

    @property
    def lanes(self) -> tuple[int, ...]:
        """The shape of the last axis of lanes; empty unless several trellises run abreast."""
        return ()

    @property
    def varying(self) -> bool:
        """Whether each position has its own transition."""
        return self.transition._varies(jax.tree.leaves(self.unary)[0].ndim - 2)

    @property
    def arrays(self) -> list[Array]:
        """The arrays of scores."""
        return [self.unary, *self.transition._scores(), self.start, self.end]

    # Without a mask these have closed forms, which spares XLA folding reductions over T constants.

    @property
    def live(self) -> Bool[Array, " time"]:
        return jnp.ones_like(self.times, bool) if self.mask is None else self.mask

    @property
    def empty(self) -> Bool[Array, ""]:
        return jnp.array(self.length == 0) if self.mask is None else ~self.mask.any(0)

    @property
    def span(self) -> tuple[Int[Array, ""] | int, Int[Array, ""] | int]:
        """The first and the last live position; arbitrary if there is none."""
        if is_symbolic(self.length) or (self.mask is not None and self.length):
            return _span(self.live, self.times)
        return 0, self.length - 1

    @property
    def first(self) -> Bool[Array, " time"]:
        """True at the first live position."""
        return self._only(self.span[0])

    @property
    def last(self) -> Bool[Array, " time"]:
        """True at the last live position."""
        return self._only(self.span[1])

    @property
    def entered(self) -> Bool[Array, " time"]:
        """True where an edge leads in: at every live position but the first."""
        return self.live & ~self.first

    @property
    def times(self) -> Int[Array, " time"]:
        return lax.broadcasted_iota(jnp.int32, (self.length, *[1] * len(self.lanes)), 0)

    def _only(self, time: Any) -> Bool[Array, " time"]:
        return self.live & (self.times == (time[None] if jnp.ndim(time) else time))

    def previous(self, values: Stack) -> Stack:
        """Return the value at the live position before each one; arbitrary where there is none."""
        if self.mask is not None:
            values = take(values, lax.cummax(jnp.where(self.mask, self.times, 0)))
        return jax.tree.map(lambda leaf: jnp.roll(leaf, 1, axis=0), values)

    def following(self, values: Stack) -> Stack:
        """Return the value at the live position after each one; arbitrary where there is none."""
        if self.mask is not None:
            upcoming = jnp.where(self.mask, self.times, jnp.int32(self.length - 1))
            values = take(values, lax.cummin(upcoming, reverse=True))
        return jax.tree.map(lambda leaf: jnp.roll(leaf, -1, axis=0), values)

    def map(self, function: Callable[..., Stack], *others: Self) -> Self:
        """Apply a function to each field's scores or elements, with the same field of `others`."""
        edges = (other.transition for other in others)
        transition = self.transition._map(
            function, *edges, is_leaf=partial(same_structure, self.unary)
        )
        return self.map_nodes(function, *others)._replace(transition=transition)

    def map_nodes(self, function: Callable[..., Stack], *others: Self) -> Self:
        """Do the same to the unary, start and end alone."""
        unary, start, end = (function(*(x[n] for x in (self, *others))) for n in (0, 2, 3))
        return self._replace(unary=unary, start=start, end=end)

    def mirrored(self) -> Self:
        """Turn every edge round and swap the two ends. Positions keep their order."""
        turned = self.transition.transposed()
        if self.varying:
            edges: Any = self.transition
            each = jax.vmap(lambda scores: edges._with(scores).transposed().scores)
            turned = turned._map(lambda _: each(self.following(edges.scores)))
        return self._replace(transition=turned, start=self.end, end=self.start)

    def suited_to(self, semiring: Semiring) -> Self:
        """Write out the table, if it is small and the semiring would otherwise need its columns."""
        transition, size = self.transition, self.num_labels
        if transition._steps_under(semiring) or not table_is_small(transition, self.length, size):
            return self
        return self._replace(transition=tabulated(transition, size))


def to_trellis(chain: Chain, filler: Element = None) -> Trellis:
    """Put `filler`, by default a score of 0, wherever one sequence is masked or has no field."""
    if filler is None:
        filler = jnp.zeros((), chain.unary.dtype)
    raw = Trellis(chain.unary, as_transition(chain.transition), *chain[2:])
    is_whole = chain.mask is None and not is_symbolic(raw.length) and raw.length

    def boundary(field: Stack) -> Stack:
        if field is None:
            return repeat(filler, raw.num_labels)
        return field if is_whole else select(~raw.empty, field, filler)

    def from_first(edges: Stack) -> Stack:
        shape = jax.tree.leaves(edges)[0].shape[1 : 1 + raw.transition._axes]  # type: ignore[attr-defined]
        none_into_first = repeat(filler, int(raw.length != 0), *shape)
        return select(raw.entered, concatenate(none_into_first, edges), filler)

    transition = raw.transition._map(from_first) if raw.varying else raw.transition
    unary = raw.unary if is_whole else select(raw.live, raw.unary, filler)
    return Trellis(unary, transition, boundary(raw.start), boundary(raw.end), raw.mask)


def lifted(semiring: Semiring, *scores: Trellis, element: Callable[..., Stack] = lift) -> Trellis:
    """Return the trellis of `element(semiring, score, …)`, as if each edge were lifted whole.

    `element` may return a *short form*: a cheaper stand-in for an element, which the semiring's
    `mul` accepts only as its second factor.
    """
    if not (are_alike(*scores) and scores[0].transition._steps_under(semiring)):
        size, parts = scores[0].num_labels, [each.transition for each in scores]
        if not any(table_is_small(part, scores[0].length, size) for part in parts):
            nodes = scores[0].map_nodes(partial(element, semiring), *scores[1:])
            return nodes._replace(transition=ByColumns(tuple(parts), element))
        scores = tuple(
            each._replace(transition=tabulated(each.transition, size)) for each in scores
        )
    function, (first, *others) = partial(element, semiring), scores
    transition = first.transition._lifted(semiring, function, *(x.transition for x in others))
    return first.map_nodes(function, *others)._replace(transition=transition)


def are_alike(first: Trellis, *others: Trellis) -> bool:
    """Whether the transitions' fields match entry for entry, with one way for each edge."""
    own = first.transition
    has_only_scores = own._is_stacked or len(own._scores()) == len(jax.tree.leaves(own))
    return all(
        own.unambiguous
        and has_only_scores
        and same_structure(own, other.transition)
        and [x.shape for x in first.arrays] == [x.shape for x in other.arrays]
        for other in others
    )


def lift_chain(semiring: Semiring, chain: Chain, is_lifted: bool = False) -> Trellis:
    """Return one sequence's trellis of elements."""
    if is_lifted:
        return to_trellis(chain, jax.tree.map(jnp.asarray, semiring.one(float_dtype(chain.unary))))
    # Padding is cleaned before it is lifted: a NaN there would reach the gradient of `lift`.
    trellis = lifted(semiring, to_trellis(chain))
    ones = repeat(semiring.one(chain.unary.dtype), trellis.num_labels)
    return trellis._replace(
        start=ones if chain.start is None else trellis.start,
        end=ones if chain.end is None else trellis.end,
    )


def offset(scores: Array, axes: tuple[int, ...] | None = (-1,)) -> Array:
    """Return the point of the scores' range nearest to 0. Subtracting it moves each towards 0."""
    fixed = lax.stop_gradient(scores)
    low = where(fixed > -jnp.inf, fixed, jnp.inf).min(axes, keepdims=True, initial=jnp.inf)
    return or_zero(jnp.minimum(jnp.maximum(low, 0), fixed.max(axes, keepdims=True)))


@traced_once()
def centred(scores: Trellis) -> Trellis:
    """Move the transition, start and end towards 0. No path's probability changes."""
    return scores._replace(
        transition=scores.transition._less(offset)[0],
        start=scores.start - offset(scores.start),
        end=scores.end - offset(scores.end),
    )


def is_valid(scores: Trellis) -> Bool[Array, ""]:
    """Whether no score that counts is NaN or `+inf`."""
    nodes = [(x < jnp.inf).all() for x in (scores.unary, scores.start, scores.end)]
    edges = [(x < jnp.inf).all() for x in jax.tree.leaves(scores.transition) if x.dtype.kind == "f"]
    has_edges = jnp.array(scores.length) > 1 if scores.mask is None else scores.entered.any()
    return jnp.stack(nodes).all() & (jnp.array(edges, bool).all() | ~has_edges)


@traced_once()
def _span(mask: Bool[Array, " time"], times: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
    return where(mask, times, times[-1]).min(0), where(mask, times, 0).max(0)
