"""One sequence in the form that the recursion reads, with every field filled in."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from seqjax.chain.edges import DenseEdges, EdgeLayout
from seqjax.chain.routing import RoutedEdges, RoutedTransition
from seqjax.chain.sparse import SparseTransition, pattern
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.elements import Element, Stack, concatenate, repeat, select, take
from seqjax.semirings.logspace import or_zero, where


class Trellis(NamedTuple):
    """A chain without batch axes, whose masked entries hold a harmless filler."""

    unary: Stack  # [T, K]
    transition: Stack  # [K, K] or [1, E]; with a leading T, entry t leads into position t
    start: Stack  # [K]
    end: Stack  # [K]
    mask: Bool[Array, " time"] | None
    edge_layout: EdgeLayout | RoutedEdges = DenseEdges()

    @property
    def length(self) -> int:
        return jax.tree.leaves(self.unary)[0].shape[0]

    @property
    def num_labels(self) -> int:
        return jax.tree.leaves(self.unary)[0].shape[1]

    @property
    def varying(self) -> bool:
        """Whether each position has its own transition."""
        return jax.tree.leaves(self.transition)[0].ndim > jax.tree.leaves(self.unary)[0].ndim

    @property
    def is_routed(self) -> bool:
        """Whether a step may take any number of edges."""
        return isinstance(self.edge_layout, RoutedEdges)

    def by_best_routes(self) -> Self:
        """Let a pair of labels score as the best route between them, where there are several."""
        layout = self.edge_layout
        if not isinstance(layout, RoutedEdges):
            return self
        return self._replace(edge_layout=replace(layout, by_best=True))

    @property
    def is_long_and_narrow(self) -> bool:
        """Whether launching the operations of each step would take most of a sweep's time."""
        return (
            isinstance(self.edge_layout, DenseEdges)
            and 4 < self.num_labels <= 32
            and not is_symbolic(self.length)
            and self.length > 4096
        )

    # Without a mask these have closed forms, which spares XLA folding reductions over T constants.

    @property
    def live(self) -> Bool[Array, " time"]:
        return jnp.ones(self.length, bool) if self.mask is None else self.mask

    @property
    def empty(self) -> Bool[Array, ""]:
        return jnp.array(self.length == 0) if self.mask is None else ~self.mask.any()

    @property
    def span(self) -> tuple[Int[Array, ""] | int, Int[Array, ""] | int]:
        """The first and the last live position; arbitrary if there is none."""
        if is_symbolic(self.length) or (self.mask is not None and self.length):
            return _span(self.live)
        return 0, self.length - 1

    @property
    def first(self) -> Bool[Array, " time"]:
        """True at the first live position."""
        return self.live & (self.times == self.span[0])

    @property
    def last(self) -> Bool[Array, " time"]:
        """True at the last live position."""
        return self.live & (self.times == self.span[1])

    @property
    def entered(self) -> Bool[Array, " time"]:
        """True where an edge leads in: at every live position but the first."""
        return self.live & ~self.first

    @property
    def times(self) -> Int[Array, " time"]:
        return lax.iota(jnp.int32, self.length)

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
        """Apply a function to the unary, transition, start and end, of several trellises alike."""
        fields = zip(self[:4], *(other[:4] for other in others), strict=True)
        unary, transition, start, end = (function(*field) for field in fields)
        return self._replace(unary=unary, transition=transition, start=start, end=end)

    def mirrored(self) -> Self:
        """Turn every edge round and swap the two ends. Positions keep their order."""
        edges = self.following(self.transition) if self.varying else self.transition
        edge_layout, edges = self.edge_layout.reversed(edges, int(self.varying))
        return self._replace(
            transition=edges, start=self.end, end=self.start, edge_layout=edge_layout
        )


def to_trellis(chain: Chain, filler: Element = None) -> Trellis:
    """Put `filler`, by default a score of 0, wherever one sequence is masked or has no field."""
    if filler is None:
        filler = jnp.zeros((), chain.unary.dtype)
    raw = Trellis(*chain)
    if isinstance(chain.transition, SparseTransition | RoutedTransition):
        edge_layout = (
            RoutedEdges(chain.transition.graph)
            if isinstance(chain.transition, RoutedTransition)
            else pattern(chain.transition, raw.num_labels)
        )

        def as_row(leaf: Array, element: Array) -> Array:
            return jnp.expand_dims(leaf, -2 - jnp.ndim(element))

        raw = raw._replace(
            transition=jax.tree.map(as_row, chain.transition.scores, filler),
            edge_layout=edge_layout,
        )

    def boundary(field: Stack) -> Stack:
        return (
            repeat(filler, raw.num_labels) if field is None else select(~raw.empty, field, filler)
        )

    edges = raw.transition
    if raw.varying:
        none_into_first = repeat(
            filler, int(raw.length != 0), *jax.tree.leaves(edges)[0].shape[1:3]
        )
        edges = select(raw.entered, concatenate(none_into_first, edges), filler)
    unary = select(raw.live, raw.unary, filler)
    return Trellis(unary, edges, boundary(raw.start), boundary(raw.end), raw.mask, raw.edge_layout)


def offset(scores: Array, axes: tuple[int, ...] = (-1,)) -> Array:
    """Return the point of the scores' range nearest to 0. Less it, none grows or loses digits."""
    fixed = lax.stop_gradient(scores)
    low = where(fixed > -jnp.inf, fixed, jnp.inf).min(axes, keepdims=True, initial=jnp.inf)
    return or_zero(jnp.minimum(jnp.maximum(low, 0), fixed.max(axes, keepdims=True)))


@traced_once()
def centred(scores: Trellis) -> Trellis:
    """Move the transition, start and end towards 0. No path's probability changes."""
    return scores._replace(
        transition=scores.transition
        - (0 if scores.is_routed else offset(scores.transition, (-2, -1))),
        start=scores.start - offset(scores.start),
        end=scores.end - offset(scores.end),
    )


@traced_once()
def _span(mask: Bool[Array, " time"]) -> tuple[Int[Array, ""], Int[Array, ""]]:
    times = lax.iota(jnp.int32, mask.size)
    return where(mask, times, times[-1]).min(), where(mask, times, 0).max()
