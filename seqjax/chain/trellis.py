"""One sequence in the form that the recursion reads, with every field filled in."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from seqjax.chain.sparse import SparseTransition, pattern
from seqjax.chain.types import Chain
from seqjax.chain.wiring import Table, Wiring
from seqjax.semirings.elements import Element, Stack, concatenate, repeat, select, take


class Trellis(NamedTuple):
    """A chain without batch axes, whose masked entries hold a harmless filler."""

    unary: Stack  # [T, K]
    transition: Stack  # [K, K] or [1, E]; with a leading T, entry t leads into position t
    start: Stack  # [K]
    end: Stack  # [K]
    mask: Bool[Array, " time"] | None
    wiring: Wiring = Table()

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

    # Without a mask these have closed forms, which spares XLA folding reductions over T constants.

    @property
    def live(self) -> Bool[Array, " time"]:
        return jnp.ones(self.length, bool) if self.mask is None else self.mask

    @property
    def empty(self) -> Bool[Array, ""]:
        return jnp.array(self.length == 0) if self.mask is None else ~self.mask.any()

    @property
    def first(self) -> Bool[Array, " time"]:
        """True at the first live position."""
        if self.mask is None:
            return self.times == 0
        return self.times == self.times.min(where=self.mask, initial=self.length)

    @property
    def last(self) -> Bool[Array, " time"]:
        """True at the last live position."""
        if self.mask is None:
            return self.times == self.length - 1
        return self.times == self.times.max(where=self.mask, initial=-1)

    @property
    def entered(self) -> Bool[Array, " time"]:
        """True where an edge leads in: at every live position but the first."""
        return self.live & ~self.first

    @property
    def times(self) -> Int[Array, " time"]:
        return jnp.arange(self.length, dtype=jnp.int32)

    def previous(self, values: Stack) -> Stack:
        """Return the value at the live position before each one; arbitrary where there is none."""
        if self.mask is not None:
            values = take(values, lax.cummax(jnp.where(self.mask, self.times, 0)))
        return jax.tree.map(lambda leaf: jnp.roll(leaf, 1, axis=0), values)

    def following(self, values: Stack) -> Stack:
        """Return the value at the live position after each one; arbitrary where there is none."""
        if self.mask is not None:
            upcoming = jnp.where(self.mask, self.times, self.length - 1)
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
        wiring, edges = self.wiring.reversed(edges, int(self.varying))
        return self._replace(transition=edges, start=self.end, end=self.start, wiring=wiring)


def to_trellis(chain: Chain, filler: Element = None) -> Trellis:
    """Put `filler`, by default a score of 0, wherever one sequence is masked or has no field."""
    if filler is None:
        filler = jnp.zeros((), chain.unary.dtype)
    raw = Trellis(*chain)
    if isinstance(chain.transition, SparseTransition):
        wiring = pattern(chain.transition, raw.num_labels)

        def as_row(leaf: Array, element: Array) -> Array:
            return jnp.expand_dims(leaf, -2 - jnp.ndim(element))

        raw = raw._replace(
            transition=jax.tree.map(as_row, chain.transition.scores, filler), wiring=wiring
        )

    def boundary(field: Stack) -> Stack:
        return (
            repeat(filler, raw.num_labels) if field is None else select(~raw.empty, field, filler)
        )

    edges = raw.transition
    if raw.varying:
        none_into_first = repeat(filler, min(raw.length, 1), *jax.tree.leaves(edges)[0].shape[1:3])
        edges = select(raw.entered, concatenate(none_into_first, edges), filler)
    unary = select(raw.live, raw.unary, filler)
    return Trellis(unary, edges, boundary(raw.start), boundary(raw.end), raw.mask, raw.wiring)
