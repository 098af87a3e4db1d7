"""log Z whose gradient stores only the messages between √T blocks, and runs each block again."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.chain.exact import centred
from seqjax.chain.recursion import sweep
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain
from seqjax.semirings import Log
from seqjax.semirings.elements import concatenate, select, take
from seqjax.semirings.logspace import log, logsumexp, or_zero, softmax

Boundary = tuple[Float[Array, " labels"], Array]  # log α, normalised, and whether there is any yet


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def in_blocks(log_z: Callable[[Chain], Array], chain: Chain) -> Float[Array, ""]:
    """Return `log_z(chain)`, by calling it on one block at a time."""
    return _forward(log_z, chain)[0]


def _forward(log_z: Callable[[Chain], Array], chain: Chain) -> tuple[Array, Any]:
    def cross(before: Boundary, times: Array) -> tuple[Boundary, tuple[Array, Boundary]]:
        block = _block(chain, times, before)
        last = sweep(Log(), centred(to_trellis(block))[0]).last
        return (last - or_zero(logsumexp(last)), block.mask.any()), (log_z(block), before)

    nothing = jnp.full(chain.unary.shape[1], -jnp.inf, chain.unary.dtype), jnp.array(False)
    (last, started), (terms, boundaries) = lax.scan(cross, nothing, _times(chain))
    closing = last if chain.end is None else last + chain.end
    value = terms.sum() + jnp.where(started, logsumexp(closing), 0)
    return value, (chain, boundaries, last, select(started, softmax(closing), 0))


def _backward(log_z: Callable[[Chain], Array], saved: Any, weight: Array) -> tuple[Chain]:
    chain, boundaries, last, closing = saved

    def uncross(state: tuple, step: tuple[Array, Boundary]) -> tuple[tuple, None]:
        (total, after, posterior), (times, before) = state, step
        # The marginals at a block's end, over α there, are all that it needs of the future.
        block = _block(chain, times, before)._replace(end=log(posterior) - or_zero(after))
        found = jax.grad(log_z, allow_int=True)(block)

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
    total = lax.scan(uncross, (zeros, last, closing), steps, reverse=True)[0][0]
    return (total._replace(end=None if chain.end is None else weight * closing),)


in_blocks.defvjp(_forward, _backward)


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
    start = None if chain.start is None else jnp.where(started, 0, chain.start)
    return Chain(
        concatenate(message[None], chain.unary[times]), edges, start, mask=jnp.append(started, live)
    )
