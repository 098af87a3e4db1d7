"""`Log` with each weight held as the sum of two floats, so that rounding does not add up."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.chain.trellis import Trellis
from seqjax.semirings.logspace import or_zero, peak, where
from seqjax.semirings.scalar import Commutative


class Pair(NamedTuple):
    """The number `high + low`. `low` is what rounding took from `high`, and has no derivative."""

    high: Float[Array, "*shape"]
    low: Float[Array, "*shape"]


def two_sum(a: Array, b: Array) -> Pair:
    """Add with no error, by Knuth's method.

    >>> [float(part) for part in two_sum(jnp.float32(2**30), jnp.float32(1))]
    [1073741824.0, 1.0]
    """
    high = a + b
    total, a, b = lax.stop_gradient((high, a, b))
    taken = total - a
    return Pair(high, where(lax.is_finite(total), (a - (total - taken)) + (b - taken), 0))


def plus(a: Pair, b: Pair | Array) -> Pair:
    """Add, and leave the low parts as they come."""
    high, low = two_sum(a.high, b.high if isinstance(b, Pair) else b)
    return Pair(high, low + (a.low + b.low if isinstance(b, Pair) else a.low))


def lifted(scores: Trellis) -> Trellis:
    """Make pairs of the two ends. The other fields only ever multiply a message, and stay plain."""
    start, end = (x if isinstance(x, Pair) else Pair(x, jnp.zeros_like(x)) for x in scores[2:4])
    return scores._replace(start=start, end=end)


@dataclass(frozen=True)
class CompensatedLog(Commutative):
    """`Log` on pairs. A second operand may be a plain float."""

    def zero(self, dtype: DTypeLike) -> Pair:
        return Pair(jnp.full((), -jnp.inf, dtype), jnp.zeros((), dtype))

    def one(self, dtype: DTypeLike) -> Pair:
        return Pair(jnp.zeros((), dtype), jnp.zeros((), dtype))

    def add(self, a: Pair, b: Pair) -> Pair:
        lead = (a.high - where(jnp.maximum(a.high, b.high) == -jnp.inf, 0, b.high)) + (
            a.low - b.low
        )
        high, low, behind = (
            where(lead > 0, *pair) for pair in (*zip(a, b, strict=True), (-lead, lead))
        )
        return two_sum(high, low + jnp.log1p(jnp.exp(behind)))

    def mul(self, a: Pair, b: Pair | Array) -> Pair:
        return two_sum(*plus(a, b))

    def sum(self, stack: Pair) -> Pair:
        top = peak(stack.high, 0)
        below = (stack.high - top) + stack.low
        lead = peak(below, 0)
        # The leading 1 is left out of the sum, where it would swallow any term below 1e-7.
        leading = (below == lead).astype(below.dtype)
        others, count = (jnp.exp(below - lead) - leading).sum(0), leading.sum(0)
        rest = lax.squeeze(lead, [0]) + jnp.log1p(others + jnp.maximum(count - 1, 0))
        return two_sum(lax.squeeze(top, [0]), where(others + count == 0, -jnp.inf, rest))

    def vecmat(self, vector: Pair, matrix: Pair | Array) -> Pair:
        return self.sum(plus(Pair(*(lax.expand_dims(part, [1]) for part in vector)), matrix))

    def scale(self, message: Pair) -> Pair:
        return Pair(or_zero(message.high.max()), jnp.zeros((), message.low.dtype))

    def divide(self, a: Pair | Array, scale: Pair) -> Pair:
        return plus(Pair(-scale.high, -scale.low), a)
