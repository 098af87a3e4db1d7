"""log Z whose gradient stores only the messages between √T blocks, and runs each block again."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqjax.chain.routes import drift, exact, fast
from seqjax.chain.routes.choice import Chosen, take
from seqjax.chain.routes.filters import Boundary, cross
from seqjax.chain.routes.results import Gradient
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime import sharding
from seqjax.semirings.compensated import CompensatedLog, Pair, below_peak, plus
from seqjax.semirings.elements import select
from seqjax.semirings.logspace import log, or_zero, softmax


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def in_blocks(route: Chosen, chain: Chain) -> Float[Array, ""]:
    """Return log Z, one block at a time."""
    return _forward(route, chain)[0]


def _forward(route: Chosen, chain: Chain) -> tuple[Array, Any]:
    def advance(before: Boundary, times: Array) -> tuple[Boundary, tuple[Array, Boundary]]:
        block = _block(chain, times, before)
        last, term, _ = cross(to_trellis(block), route)
        return Boundary(last, block.mask.any()), (term, before)

    first = Boundary.opening(chain.unary.shape[1], chain.unary.dtype)
    (last, started), (terms, boundaries) = sharding.scan(advance, first, _times(chain), like=chain)
    closing = last if chain.end is None else plus(last, chain.end)
    value = terms.sum() + jnp.where(started, CompensatedLog().sum(closing).high, 0)
    return value, (chain, boundaries, last, select(started, softmax(below_peak(closing)), 0))


def _backward(route: Chosen, saved: Any, weight: Array) -> tuple[Chain]:
    chain, boundaries, last, closing = saved
    arrays, rebuilt = differentiable(chain.transition)

    def add(whole: Array, part: Array, times: Array) -> Array:
        if _varying(chain):  # the edge into position 0 has no count to add
            return whole.at[times - 1].add(weight * part[1:], mode="drop")
        return whole + weight * part

    def uncross(state: tuple, step: tuple[Array, Boundary]) -> tuple[tuple, None]:
        (unary, edges, start, after, marginals), (times, before) = state, step
        scores = to_trellis(_block(chain, times, before))
        # β at a block's end is the marginals there, divided by α.
        end = plus(Pair(-or_zero(after.high), -after.low), log(marginals))
        found = _gradient(route, scores._replace(end=end), len(chain.unary))
        unary = unary.at[times].add(weight * found.marginals[1:], mode="drop")
        edges = [add(*pair, times) for pair in zip(edges, found.counts, strict=True)]
        start += jnp.where(before.started, 0, weight * found.at_ends(scores)[0])
        return (unary, edges, start, before.message, found.marginals[0]), None

    zeros = jax.tree.map(jnp.zeros_like, (chain.unary, arrays, closing))
    steps = _times(chain), boundaries
    unary, edges, start, *_ = sharding.scan(uncross, (*zeros, last, closing), steps, reverse=True)[
        0
    ]
    # An array of indices has no gradient.
    transition = jax.tree.map(lambda x: x if x.dtype.kind == "f" else None, rebuilt(edges))
    start, end = (
        None if x is None else slope
        for x, slope in zip(chain[2:4], (start, weight * closing), strict=True)
    )
    return (Chain(unary, transition, start, end),)


in_blocks.defvjp(_forward, _backward)


def _gradient(route: Chosen, block: Trellis, whole_length: int) -> Gradient:
    """Return a block's gradient.

    In a long chain, the fast route passes only if the block forgets, so errors cannot cross many.
    """
    is_long = whole_length > drift.HARMLESS

    def quick(block: Trellis, ones: Array) -> tuple[Gradient, Array]:
        return fast.gradient(
            block._replace(end=block.end.high), ones, counts=True, must_forget=is_long
        )

    slow = functools.partial(exact.gradient, counts=True)
    return take(route, quick, slow, block, jnp.ones(1, block.unary.dtype))


def _times(chain: Chain) -> Int[Array, "blocks size"]:
    size = math.isqrt(len(chain.unary)) + 1
    return jnp.arange(size**2, dtype=jnp.int32).reshape(size, size)


def _varying(chain: Chain) -> bool:
    return as_transition(chain.transition)._varies(0)


def _block(chain: Chain, times: Int[Array, " size"], before: Boundary) -> Chain:
    chain, live = jax.tree.map(jnp.asarray, chain), times < len(chain.unary)
    if chain.mask is not None:
        live &= chain.mask[times]
    edges = as_transition(chain.transition)._at(times - 1)
    return before.before(Chain(chain.unary[times], edges, chain.start, mask=live))
