"""Semirings that hold each number as a *pair*, a sum of two floats, so rounding does not add up."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.semirings.base import Commutative, Semiring
from seqjax.semirings.elements import Element, Stack, stacked
from seqjax.semirings.logspace import exp, log1p, or_zero, peak, where


class Pair(NamedTuple):
    """The number `high + low`. `low` is what rounding took from `high`, and has no derivative."""

    high: Any
    low: Any


def two_sum(a: Array, b: Array) -> Pair:
    """Add with no error, by Knuth's method.

    >>> [float(part) for part in two_sum(jnp.float32(2**30), jnp.float32(1))]
    [1073741824.0, 1.0]
    """
    high = a + b
    least = np.asarray(jnp.finfo(high.dtype).min / 4, high.dtype)  # a ban would give inf - inf
    a, b = (lax.max(x, least) for x in lax.stop_gradient((a, b)))
    total = a + b
    taken = total - a
    return Pair(high, where(high > least, (a - (total - taken)) + (b - taken), 0))


def plus(a: Pair, b: Pair | Array) -> Pair:
    """Add to a pair, without moving any of the resulting `low` into `high`."""
    high, low = two_sum(a.high, b.high if isinstance(b, Pair) else b)
    return Pair(high, low + (a.low + b.low if isinstance(b, Pair) else a.low))


def as_pair(x: Pair | Array) -> Pair:
    """Give a plain float a low part of 0."""
    return x if isinstance(x, Pair) else Pair(jnp.asarray(x), jnp.zeros_like(x))


def below_peak(x: Pair, axis: int = -1) -> Array:
    """Return plain floats, less a constant that brings the largest near 0 and keeps its digits."""
    return (x.high - peak(x.high, axis)) + x.low


@dataclass(frozen=True)
class CompensatedLog(Commutative):
    """`Log` on pairs. A second operand may be a plain float."""

    def zero(self, dtype: DTypeLike) -> Pair:
        return Pair(jnp.full((), -jnp.inf, dtype), jnp.zeros((), dtype))

    def one(self, dtype: DTypeLike) -> Pair:
        return Pair(jnp.zeros((), dtype), jnp.zeros((), dtype))

    def lift(self, score: Float[Array, "*shape"]) -> Pair:
        return as_pair(score)

    @property
    def lift_keeps_sums(self) -> bool:
        return True

    def add(self, a: Pair, b: Pair) -> Pair:
        lead = (a.high - where(jnp.maximum(a.high, b.high) == -jnp.inf, 0, b.high)) + (
            a.low - b.low
        )
        high, low, behind = (
            where(lead > 0, *pair) for pair in (*zip(a, b, strict=True), (-lead, lead))
        )
        return two_sum(high, low + log1p(exp(behind)))

    def mul(self, a: Pair, b: Pair | Array) -> Pair:
        return two_sum(*plus(a, b))

    def sum(self, stack: Pair) -> Pair:
        top = peak(stack.high, 0)
        below = (stack.high - top) + stack.low
        lead = peak(below, 0)
        # The leading 1 is left out of the sum, where it would swallow any term below 1e-7.
        leading = (below == lead).astype(below.dtype)
        others, count = (exp(below - lead) - leading).sum(0), leading.sum(0)
        rest = lax.squeeze(lead, [0]) + log1p(others + jnp.maximum(count - 1, 0))
        return two_sum(lax.squeeze(top, [0]), where(others + count == 0, -jnp.inf, rest))

    def vecmat(self, vector: Pair, matrix: Pair | Array) -> Pair:
        return self.sum(plus(Pair(*(lax.expand_dims(part, [1]) for part in vector)), matrix))

    def scale(self, message: Pair) -> Pair:
        return Pair(or_zero(message.high.max()), jnp.zeros((), message.low.dtype))

    def divide(self, a: Pair | Array, scale: Pair) -> Pair:
        return plus(Pair(-scale.high, -scale.low), a)


@dataclass(frozen=True)
class CompensatedMaxPlus(CompensatedLog):
    """`MaxPlus` on pairs."""

    @property
    def lift_keeps_sums(self) -> bool:
        return False

    def add(self, a: Pair, b: Pair) -> Pair:
        leads = (a.high > b.high) | ((a.high == b.high) & (a.low > b.low)) | (a.high != a.high)
        return Pair(where(leads, a.high, b.high), where(leads, a.low, b.low))

    def sum(self, stack: Pair) -> Pair:
        top = peak(stack.high, 0)
        return two_sum(lax.squeeze(top, [0]), ((stack.high - top) + stack.low).max(0))

    def rank(self, a: Pair) -> tuple[Array, ...]:
        return tuple(a)


@dataclass(frozen=True)
class Compensated(Commutative):
    """Any semiring whose `mul` adds two elements part by part, on pairs of its elements."""

    base: Semiring

    def zero(self, dtype: DTypeLike) -> Pair:
        return Pair(self.base.zero(dtype), self.base.one(dtype))

    def one(self, dtype: DTypeLike) -> Pair:
        return Pair(self.base.one(dtype), self.base.one(dtype))

    def lift(self, score: Float[Array, ""]) -> Pair:
        return self.widen(self.base.lift(score))

    def widen(self, a: Element) -> Pair:
        """Return the pair that stands for an element of the base."""
        return Pair(a, jax.tree.map(jnp.zeros_like, a))

    def add(self, a: Pair, b: Pair) -> Pair:
        return self.sum(stacked(a, b))

    def mul(self, a: Pair, b: Pair) -> Pair:
        high, low = _two_sums(a.high, b.high)
        return _two_sums(high, jax.tree.map(lambda x, y, z: x + (y + z), low, a.low, b.low))

    def sum(self, stack: Pair) -> Pair:
        lead = self.base.scale(lax.stop_gradient(stack.high))
        near = jax.tree.map(
            lambda high, top, low: (high - top[None]) + low, stack.high, lead, stack.low
        )
        return _two_sums(lead, self.base.sum(near))

    def scale(self, message: Stack) -> Pair:
        return self.widen(self.base.scale(message.high))

    def divide(self, a: Pair, scale: Pair) -> Pair:
        return self.mul(a, jax.tree.map(jnp.negative, scale))


def _two_sums(a: Element, b: Element) -> Pair:
    pairs = jax.tree.map(two_sum, a, b)
    return Pair(*(jax.tree.map(lambda _, pair, n=n: pair[n], a, pairs) for n in (0, 1)))
