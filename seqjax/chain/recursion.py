"""The one recursion. Every query is this scan under some semiring."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
from jaxtyping import Array, Bool

from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.runtime.compiling.arguments import Argument
from seqjax.runtime.compiling.loops import as_one_function
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.base import Semiring, opposite
from seqjax.semirings.elements import Stack, float_dtype, repeat, select


class Position(NamedTuple):
    """What the recursion reads at one position."""

    unary: Stack  # [K]
    edge: Stack | None  # the transition into it, unless all positions share one
    live: Bool[Array, ""]
    first: Bool[Array, ""]


class Messages(NamedTuple):
    """What a sweep finds, with the scales of the positions passed so far divided out."""

    arriving: Stack  # [T, K], before each position's unary
    leaving: Stack  # [T, K], after it; a masked position hands on what it received
    scales: Stack  # [T]
    last: Stack  # [K], what leaves the last live position


def scan(
    semiring: Semiring, trellis: Trellis, message: Stack, steps: Position, reverse: bool = False
) -> Messages:
    """Run αₜ = (αₜ₋₁ · transition) ⊗ unaryₜ over some positions, from the message before them."""
    times, divide = jax.vmap(semiring.mul), jax.vmap(semiring.divide, (0, None))
    one = semiring.one(float_dtype(trellis.unary))
    across = partial(trellis.edge_layout.step, semiring)
    shared = None if trellis.varying else across(trellis.transition)

    @jax.checkpoint  # a gradient then stores K numbers for each step, not K×K
    def step(message: Stack, position: Position) -> tuple[Stack, tuple[Stack, ...]]:
        unary, edge, live, first = position
        predicted = (shared or across(edge))(message)  # message · transition
        arriving = select(first, trellis.start, predicted)
        scale = semiring.scale(times(arriving, unary))
        # Dividing the unary, not the product, keeps a large score from swamping the message.
        leaving = select(live, times(arriving, divide(unary, scale)), message)
        return leaving, (select(live, arriving, message), leaving, select(live, scale, one))

    last, (arriving, leaving, scales) = sharding.scan(step, message, steps, reverse=reverse)
    return Messages(arriving, leaving, scales, last)


def sweep(
    semiring: Semiring, trellis: Trellis, *, reverse: bool = False, fused: Semiring | None = None
) -> Messages:
    """Scan a whole sequence, from its start or from its far end.

    With `fused`, the semiring in a form that suits it, a narrow loop is compiled as one function.
    """
    return _sweep(Argument(semiring), trellis, reverse, fused)


@traced_once("reverse", "fused")
def _sweep(argument: Argument, trellis: Trellis, reverse: bool, fused: Semiring | None) -> Messages:
    semiring = argument.value
    if reverse:
        semiring, fused, trellis = opposite(semiring), fused and opposite(fused), trellis.mirrored()
    nothing = repeat(semiring.zero(float_dtype(trellis.unary)), trellis.num_labels)
    loop: Callable[..., Messages] = partial(scan, semiring, reverse=reverse)
    if fused and trellis.is_long_and_narrow:
        loop = as_one_function(partial(scan, fused, reverse=reverse), otherwise=loop)
    return loop(trellis, nothing, positions(trellis, reverse))


def positions(trellis: Trellis, reverse: bool) -> Position:
    """Stack what the recursion reads. In reverse, the last live position comes first."""
    edges = trellis.transition if trellis.varying else None
    return Position(trellis.unary, edges, trellis.live, trellis.last if reverse else trellis.first)
