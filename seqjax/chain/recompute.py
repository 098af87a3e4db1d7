"""log Z whose gradient stores only the messages between √T blocks, and runs each block again."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqjax.chain import drift, exact, fast
from seqjax.chain.compensated import CompensatedLog, Pair, plus
from seqjax.chain.fallback import if_needed
from seqjax.chain.posterior import Posterior
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime import sharding
from seqjax.runtime.compiling.tiers import Tier, tracing
from seqjax.semirings.elements import concatenate, repeat, select, take
from seqjax.semirings.logspace import log, logsumexp, or_zero, peak, softmax

Boundary = tuple[Pair, Array]  # log α, rescaled, and whether there is any yet


@jax.custom_vjp
def in_blocks(chain: Chain) -> Float[Array, ""]:
    """Return log Z, one block at a time."""
    return _forward(chain)[0]


def _forward(chain: Chain) -> tuple[Array, Any]:
    def cross(before: Boundary, times: Array) -> tuple[Boundary, tuple[Array, Boundary]]:
        block = _block(chain, times, before)
        last, term = _crossed(to_trellis(block))
        return (last, block.mask.any()), (term, before)

    nothing = repeat(CompensatedLog().zero(chain.unary.dtype), chain.unary.shape[1])
    first = nothing, jnp.array(False)
    (last, started), (terms, boundaries) = sharding.scan(cross, first, _times(chain), like=chain)
    closing = last if chain.end is None else plus(last, chain.end)
    value = terms.sum() + jnp.where(started, CompensatedLog().sum(closing).high, 0)
    marginals = softmax((closing.high - peak(closing.high)) + closing.low)
    return value, (chain, boundaries, last, select(started, marginals, 0))


def _backward(saved: Any, weight: Array) -> tuple[Chain]:
    chain, boundaries, last, closing = saved

    def uncross(state: tuple, step: tuple[Array, Boundary]) -> tuple[tuple, None]:
        (total, after, marginals), (times, before) = state, step
        block = _block(chain, times, before)
        scores, pull_back = jax.vjp(
            lambda free: to_trellis(free._replace(mask=block.mask))._replace(mask=None),
            block._replace(mask=None),
        )
        # β at a block's end is the marginals there, divided by α.
        end = plus(Pair(-or_zero(after.high), -after.low), log(marginals))
        posterior = _posterior(scores._replace(end=end, mask=block.mask), len(chain.unary))
        [found] = pull_back(
            posterior.gradient(scores._replace(mask=block.mask))._replace(mask=None)
        )

        def add(whole: Array, part: Array) -> Array:
            if _varying(chain):  # the edge into position 0 has no count to add
                return whole.at[times - 1].add(weight * part, mode="drop")
            return whole + weight * part

        total = total._replace(
            unary=total.unary.at[times].add(weight * found.unary[1:], mode="drop"),
            transition=jax.tree.map(add, total.transition, found.transition),
            start=jax.tree.map(
                lambda x: x + jnp.where(before[1], 0, weight * found.start), total.start
            ),
        )
        return (total, before[0], found.unary[0]), None

    zeros = jax.tree.map(jnp.zeros_like, chain._replace(mask=None))
    steps = _times(chain), boundaries
    total = sharding.scan(uncross, (zeros, last, closing), steps, reverse=True)[0][0]
    return (total._replace(end=None if chain.end is None else weight * closing),)


in_blocks.defvjp(_forward, _backward)


def _crossed(block: Trellis) -> tuple[Pair, Array]:
    """Return the message that leaves a block, and the log of the scale taken out of it."""

    def in_log_space() -> tuple[Pair, Array]:
        ahead = exact.sweep(block)
        return ahead.last, ahead.scales.high.sum()

    if tracing.value is Tier.CHEAP:
        return in_log_space()
    ahead = fast.forward(block)
    last = ahead.log_filter[-1] - logsumexp(ahead.log_filter[-1])
    trusted = ahead.trusted & drift.always_forgets(block) & (last.min() > -30)  # far from a floor
    found = Pair(last, jnp.zeros_like(last)), ahead.log_partition.value
    return if_needed(~trusted, in_log_space, found)


def _posterior(block: Trellis, whole_length: int) -> Posterior:
    """Take the fast route only where the block forgets, so that no error passes through many."""
    gradient_weights = jnp.ones(1, block.unary.dtype)

    def in_log_space() -> Posterior:
        return exact.posterior(block, gradient_weights, counts=True)

    if tracing.value is Tier.CHEAP:
        return in_log_space()
    rounded, strict = block._replace(end=block.end.high), whole_length > drift.HARMLESS
    found, trusted = fast.posterior(rounded, gradient_weights, counts=True, must_forget=strict)
    return if_needed(~trusted, in_log_space, found)


def _times(chain: Chain) -> Int[Array, "blocks size"]:
    size = math.isqrt(len(chain.unary)) + 1
    return jnp.arange(size**2, dtype=jnp.int32).reshape(size, size)


def _varying(chain: Chain) -> bool:
    return jax.eval_shape(to_trellis, chain).varying


def _block(chain: Chain, times: Int[Array, " size"], before: Boundary) -> Chain:
    """Return some positions, after one that stands for all the earlier ones."""
    (message, started), live = before, times < len(chain.unary)
    if chain.mask is not None:
        live &= chain.mask[times]
    edges = take(chain.transition, times - 1) if _varying(chain) else chain.transition
    start = jnp.where(started, message.low, 0 if chain.start is None else chain.start)
    unary = concatenate(message.high[None], chain.unary[times])
    return Chain(unary, edges, start, jnp.zeros_like(start), jnp.append(started, live))
