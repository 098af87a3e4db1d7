"""The one recursion. Every query is this scan under some semiring.

A *message* is the weight of each label after a step. A *sweep* is one scan over the positions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool

from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.runtime.compiling.arguments import Argument
from seqjax.runtime.compiling.loops import as_one_function
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings.base import Semiring, opposite
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, fold, repeat, select
from seqjax.semirings.logspace import where


class Position(NamedTuple):
    """What the recursion reads at one position."""

    unary: Stack  # [K]
    edge: Stack | None  # the transition into it, unless all positions share one
    live: Bool[Array, ""] | None  # None if no position is masked
    first: Bool[Array, ""]


class Messages(NamedTuple):
    """What a sweep finds, with the scales of the positions passed so far divided out."""

    arriving: Stack  # [T, K], before each position's unary
    leaving: Stack  # [T, K], after the unary; a masked position repeats the message before it
    scales: Stack  # [T]
    last: Stack  # [K], what leaves the last live position


def scan(
    semiring: Semiring,
    trellis: Trellis,
    message: Stack,
    steps: Any,
    reverse: bool = False,
    read: Callable[[Any], Position] = Position._make,
) -> Messages:
    """Run αₜ = (αₜ₋₁ · transition) ⊗ unaryₜ over some positions, from the message before them.

    `steps` holds the positions, or whatever `read` makes each one from as it is reached.
    """
    times, divide = jax.vmap(semiring.mul), jax.vmap(semiring.divide, (0, None))
    one = semiring.one(float_dtype(trellis.unary))
    transition, size = trellis.transition, trellis.num_labels
    shared = None if trellis.varying else transition._stepper(semiring, size)

    @jax.checkpoint  # a gradient then stores K numbers for each step, not K×K
    def step(message: Stack, position: Any) -> tuple[Stack, tuple[Stack, ...]]:
        unary, edge, live, first = read(position)
        across = shared or transition._map(lambda _: edge)._stepper(semiring, size)
        arriving = _either(first, trellis.start, across(message))  # message · transition
        scale = semiring.scale(times(arriving, unary))
        # Dividing the unary, not the product, keeps a large score from swamping the message.
        found = arriving, times(arriving, divide(unary, scale)), scale
        found = found if live is None else _either(live, found, (message, message, one))
        return found[1], found

    last, (arriving, leaving, scales) = sharding.scan(step, message, steps, reverse=reverse)
    return Messages(arriving, leaving, scales, last)


def sweep(
    semiring: Semiring, trellis: Trellis, *, reverse: bool = False, fused: Semiring | None = None
) -> Messages:
    """Scan a whole sequence, from its start or from its far end.

    If `fused` is given, the loop is compiled as one function where possible. `fused` is the same
    semiring in a form that allows this; see `as_one_function`.
    """
    return _sweep(Argument(semiring), trellis, reverse, fused)


@traced_once("reverse", "fused")
def _sweep(argument: Argument, trellis: Trellis, reverse: bool, fused: Semiring | None) -> Messages:
    semiring = argument.value
    if reverse:
        semiring, fused, trellis = opposite(semiring), fused and opposite(fused), trellis.mirrored()
    # `start` replaces the first message. It holds ones, since a user's step may have no finite
    # gradient at zeros.
    unused = repeat(semiring.one(float_dtype(trellis.unary)), trellis.num_labels, *trellis.lanes)
    loop: Callable[..., Messages] = partial(scan, semiring, reverse=reverse)
    if fused:
        loop = as_one_function(partial(scan, fused, reverse=reverse), otherwise=loop)
    return loop(trellis, unused, positions(trellis, reverse))


def positions(trellis: Trellis, reverse: bool) -> Position:
    """Stack what the recursion reads. In reverse, the last live position comes first."""
    edges = trellis.transition._scores()[0] if trellis.varying else None
    return Position(trellis.unary, edges, trellis.mask, trellis.last if reverse else trellis.first)


def total(semiring: Semiring, trellis: Trellis) -> Element:
    """Return the path sum of one trellis of elements."""
    messages = sweep(semiring, trellis)
    closed = semiring.sum(jax.vmap(semiring.mul)(messages.last, trellis.end))
    weight = fold(semiring.mul, concatenate(messages.scales, repeat(closed, 1)))
    return select(~trellis.empty, weight, semiring.one(float_dtype(trellis.unary)))


def _either(condition: Bool[Array, "*lanes"], a: Stack, b: Stack) -> Stack:
    return jax.tree.map(partial(where, condition), a, b)
