"""α alone by any route: over a whole chain, or one block after another."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqjax.chain.routes import drift, exact, fast
from seqjax.chain.routes.choice import Chosen, Route, route_for, take
from seqjax.chain.trellis import Trellis
from seqjax.chain.types import Chain
from seqjax.semirings.compensated import Pair, as_pair
from seqjax.semirings.elements import concatenate
from seqjax.semirings.logspace import logsumexp, or_zero, peak, where


def log_filter(scores: Trellis, route: Route = "auto") -> Float[Array, "time labels"]:
    """Return log α, less some constant at each position, ignoring `end`."""
    return take(route_for(scores, route), fast.log_filter, exact.log_filter, scores)


class Boundary(NamedTuple):
    """The rescaled log α before a block, and whether any earlier position was live."""

    message: Pair
    started: Bool[Array, ""]

    @classmethod
    def opening(cls, num_labels: int, dtype: jnp.dtype) -> Self:
        """Return the boundary before the first position."""
        return cls(as_pair(jnp.zeros(num_labels, dtype)), jnp.array(False))

    def before(self, block: Chain) -> Chain:
        """Put one position before a block to stand for all the earlier ones, and drop its `end`.

        A transition that varies must already have an edge into each of the block's positions.
        """
        live = jnp.ones(block.unary.shape[0], bool) if block.mask is None else block.mask
        start = jnp.where(self.started, self.message.low, 0 if block.start is None else block.start)
        unary = concatenate(self.message.high[None], block.unary)
        return Chain(
            unary, block.transition, start, jnp.zeros_like(start), jnp.append(self.started, live)
        )


class Crossing(NamedTuple):
    """A sweep over a block: its last message less its peak, what was taken out, and the filter."""

    last: Pair
    log_scale: Float[Array, ""]
    log_filter: Float[Array, "time labels"]


def cross(block: Trellis, route: Chosen) -> Crossing:
    """Sweep over a block. The fast route passes only if no error could last through many blocks."""
    return take(route if block.transition._is_table else "exact", _fast, _exact, block)


def _fast(block: Trellis) -> tuple[Crossing, Bool[Array, ""]]:
    ahead = fast.forward(block)
    filtered = ahead.log_filter
    last = filtered[-1] - peak(filtered[-1])
    trusted = (
        ahead.is_bright() & drift.always_forgets(block) & (last.min() > -30)
    )  # no label of the last message may be near the floor
    log_scale = where(block.empty, 0, ahead.log_partition.value - or_zero(logsumexp(last)))
    return Crossing(as_pair(last), log_scale, filtered), trusted


def _exact(block: Trellis) -> Crossing:
    ahead = exact.sweep(block)
    return Crossing(ahead.last, ahead.scales.high.sum(), ahead.leaving.high)
