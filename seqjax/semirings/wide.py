"""The wider forms in which a path sum is really computed, where one float would not do.

A partial sum of probabilities may leave a float's range though the total is within it. And on a
long chain, a label that stays far behind gathers a rounding error at every step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.semirings.base import Commutative, Semiring
from seqjax.semirings.combinators import Lexicographic, Product
from seqjax.semirings.compensated import (
    Compensated,
    CompensatedLog,
    CompensatedMaxPlus,
    Pair,
    as_pair,
    below_peak,
)
from seqjax.semirings.elements import Element, Stack, stacked
from seqjax.semirings.expectation import Expectation, Histogram, Variance
from seqjax.semirings.kbest import KBest
from seqjax.semirings.logspace import exp, nan_unless, where
from seqjax.semirings.scalar import Log, MaxPlus, Probability, Tempered

LN2 = 0.693359375, math.log(2) - 0.693359375
"""log 2 in two parts. A whole number up to 2¹⁵ times the first is exact in float32."""

_FAR = 2**28  # exponents are clipped to this size, so that their sums fit in int32


class Wide(NamedTuple):
    """A semiring that stands in for another, with maps from the other's elements and back."""

    semiring: Semiring
    widen: Callable[[Element], Element] = lambda a: a
    narrow: Callable[[Element], Element] = lambda a: a


def widened(semiring: Any, *, long: bool) -> Wide:
    """Return the form to compute in. A user's semiring, even a subclass of ours, stays as it is."""
    kind = type(semiring)
    if kind in (Product, Lexicographic):
        parts = [widened(part, long=long) for part in semiring.parts]
        return Wide(
            kind(*(part.semiring for part in parts)),
            lambda a: tuple(part.widen(x) for part, x in zip(parts, a, strict=True)),
            lambda a: tuple(part.narrow(x) for part, x in zip(parts, a, strict=True)),
        )
    if kind is KBest:
        base = widened(semiring.base, long=long)
        best = _BestPairs if base.semiring == CompensatedMaxPlus() else KBest
        return Wide(best(semiring.k, base.semiring), jax.vmap(base.widen), jax.vmap(base.narrow))
    if kind is Probability:
        return Wide(_Ranged(), lambda a: _normal(a, jnp.int32(0)), lambda a: _shifted(*a))
    if long and kind in (Log, MaxPlus):
        return Wide(CompensatedLog() if kind is Log else CompensatedMaxPlus(), as_pair, _joined)
    if long and kind in (Tempered, Expectation, Variance):
        paired = Compensated(semiring)
        return Wide(paired, paired.widen, lambda a: semiring.mul(*a))
    if long and kind is Histogram:
        counts = _PairedHistogram(semiring)
        return Wide(counts, lambda a: (as_pair(a[0]), a[1]), lambda a: (_joined(a[0]), a[1]))
    return Wide(semiring)


def _joined(a: Pair) -> Array:
    return Log().mul(*a)


@dataclass(frozen=True)
class _BestPairs(KBest):
    def _keys(self, candidates: Pair) -> tuple[Array, ...]:
        return (below_peak(candidates),)  # one key is several times as quick to sort as two


@dataclass(frozen=True)
class _PairedHistogram(Commutative):
    """`Histogram` with a pair for its log weight."""

    base: Histogram

    def zero(self, dtype: DTypeLike) -> Element:
        return CompensatedLog().zero(dtype), self.base.zero(dtype)[1]

    def one(self, dtype: DTypeLike) -> Element:
        return CompensatedLog().one(dtype), self.base.one(dtype)[1]

    def lift(self, score: Float[Array, ""]) -> Element:
        return as_pair(score), self.base.lift(score)[1]

    def add(self, a: Element, b: Element) -> Element:
        return self.sum(stacked(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        probabilities = self.base.mul((a[0].high, a[1]), (b[0].high, b[1]))[1]
        return CompensatedLog().mul(a[0], b[0]), probabilities

    def sum(self, stack: Stack) -> Element:
        return CompensatedLog().sum(stack[0]), self.base.sum((below_peak(stack[0]), stack[1]))[1]

    def scale(self, message: Stack) -> Element:
        return self.lift(CompensatedLog().scale(message[0]).high)

    def divide(self, a: Element, scale: Element) -> Element:
        return CompensatedLog().divide(a[0], scale[0]), a[1]


@dataclass(frozen=True)
class _Ranged(Commutative):
    """`Probability` on `(mantissa, exponent)`. A mantissa may be 0, negative or complex."""

    def zero(self, dtype: DTypeLike) -> Element:
        return jnp.zeros((), dtype), jnp.int32(0)

    def one(self, dtype: DTypeLike) -> Element:
        return jnp.ones((), dtype), self.zero(dtype)[1]

    def lift(self, score: Float[Array, ""]) -> Element:
        safe = where(score == -jnp.inf, 0, score)
        whole = jnp.round(lax.stop_gradient(safe) * (1 / math.log(2))).clip(-_FAR, _FAR)
        rest = ((safe - whole * LN2[0]) - whole * LN2[1]).clip(-1, 1)
        return where(score == -jnp.inf, 0, nan_unless(score < jnp.inf, exp(rest))), whole.astype(
            jnp.int32
        )

    @property
    def lift_keeps_sums(self) -> bool:
        return True

    def add(self, a: Element, b: Element) -> Element:
        return self.sum(stacked(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return _normal(a[0] * b[0], a[1] + b[1])

    def sum(self, stack: Stack) -> Element:
        mantissas, exponents = stack
        top = where(mantissas == 0, -2 * _FAR, exponents).max(0)
        top = where(top < -_FAR, exponents.max(0), top)
        return _normal(_shifted(mantissas, exponents - top[None]).sum(0), top)


def _normal(mantissa: Array, exponent: Array) -> tuple[Array, Array]:
    own = jnp.frexp(lax.stop_gradient(abs(mantissa)))[1]
    return _shifted(mantissa, -own), (exponent + own).clip(-_FAR, _FAR)


def _shifted(mantissa: Array, exponent: Array) -> Array:
    """Return `mantissa × 2 ** exponent`, by two factors so that neither is 0 or inf."""
    limits = jnp.finfo(mantissa.dtype)
    whole = exponent.clip(2 * limits.minexp, -2 * limits.minexp)
    first, second = (
        power_of_two(part, mantissa.real).astype(mantissa.dtype)
        for part in (whole // 2, whole - whole // 2)
    )
    return mantissa * first * second


def power_of_two(exponent: Array, like: Array) -> Array:
    """Return `2 ** exponent` by writing its bits, and 0 where it would underflow."""
    limits = jnp.finfo(like.dtype)
    biased = lax.clamp(
        jnp.int32(0), exponent - (limits.minexp - 1), jnp.int32(2 * limits.maxexp - 2)
    )
    return lax.bitcast_convert_type(biased.astype(f"int{limits.bits}") << limits.nmant, like.dtype)
