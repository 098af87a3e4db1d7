"""Forward-backward in probabilities that carry their own exponents, for silent steps.

In an alignment or an automaton, most labels' weights are too small to share the fast route's one
scale. Here nothing underflows, and a step needs no logarithm. It rounds as the fast route does, so
it is for short chains.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.recursion import Messages, sweep
from seqjax.chain.routes import exact
from seqjax.chain.routes.results import Gradient, GradientWeights, LogPartition
from seqjax.chain.trellis import Trellis
from seqjax.semirings.base import Commutative
from seqjax.semirings.logspace import exp, log, quotient, where
from seqjax.semirings.wide import LN2, power_of_two

_BANNED = -(2**29)  # the exponent that marks a weight of 0
_LARGEST = 2**14  # the largest score, in size, whose exponent times `LN2[0]` is still exact


class Weight(NamedTuple):
    """The number `mantissa × 2 ** exponent`."""

    mantissa: Float[Array, "*shape"]
    exponent: Int[Array, "*shape"]


@dataclass(frozen=True)
class Extended(Commutative):
    """Sums and products of `Weight`s. Each operation works on whole arrays too."""

    def zero(self, dtype: DTypeLike) -> Weight:
        return Weight(jnp.zeros((), dtype), jnp.int32(_BANNED))

    def one(self, dtype: DTypeLike) -> Weight:
        return Weight(jnp.ones((), dtype), jnp.int32(0))

    def add(self, a: Weight, b: Weight) -> Weight:
        top = jnp.maximum(a.exponent, b.exponent)
        return Weight(beside(a, top) + beside(b, top), top)

    def sum(self, stack: Weight) -> Weight:
        top = stack.exponent.max(0)
        return Weight(beside(stack, top).sum(0), top)

    def _scattered(self, stack: Weight, keys: Array, count: int) -> Weight:
        top = jnp.maximum(jax.ops.segment_max(stack.exponent, keys, count), _BANNED)
        return Weight(jax.ops.segment_sum(beside(stack, top[keys]), keys, count), top)

    def mul(self, a: Weight, b: Weight) -> Weight:
        product = a.mantissa * b.mantissa
        own = exponent_of(product)
        # Both parts read this sum, so XLA gives it a kernel, where fusing it would be slow.
        banned = (total := a.exponent + b.exponent) < _BANNED // 2
        return Weight(
            where(banned, 0, product * power_of_two(-own, product)),
            where(banned, _BANNED, total + own),
        )


def _is_in_range(scores: Trellis) -> Bool[Array, ""]:
    """Whether every score is a ban or is small, so that no path's exponent can overflow."""
    ways = (scores.length + 2) * (scores.num_labels + 1)
    limits = _LARGEST, min(_LARGEST, -_BANNED / 8 / ways), _LARGEST, _LARGEST
    return jnp.stack(list(map(is_in_range, scores.arrays, limits))).all()


def is_in_range(scores: Array, most: float = _LARGEST) -> Bool[Array, ""]:
    """Whether every score is a ban, or is small enough to be lifted."""
    return ((abs(scores) <= most) | (scores == -jnp.inf)).all()


def log_partition(scores: Trellis) -> tuple[LogPartition, Bool[Array, ""]]:
    """Return log Z, as one term, and whether it is trusted."""
    weights = scores.map(lifted)
    return _as_logs(scores, _closed(weights, sweep(Extended(), weights))), _is_in_range(scores)


def gradient(
    scores: Trellis, gradient_weights: GradientWeights, *, counts: bool
) -> tuple[Gradient, Bool[Array, ""]]:
    """Do as `fast.gradient`."""
    weights = scores.map(lifted)
    ahead, behind = (sweep(Extended(), weights, reverse=way) for way in (False, True))
    total, before, after = _closed(weights, ahead), ahead.arriving, behind.leaving
    marginals = share(before, after, total) * where(scores.live, gradient_weights, 0)[:, None]

    def pull_back(time: Array, message: Weight, shares: Array) -> list[Array]:
        transition: Any = scores.transition._at(time)

        def arriving(edges: Array) -> Array:
            return log(transition._with(lifted(edges)).step(Extended(), message).mantissa)

        return list(jax.vjp(arriving, transition.scores)[1](shares))

    edges = exact.edge_counts(scores, pull_back, ahead.leaving, marginals) if counts else None
    return Gradient(_as_logs(scores, total), marginals, edges), _is_in_range(scores)


def exponent_of(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Return the whole part of log₂ of a positive number."""
    limits = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), f"int{limits.bits}")
    return (bits >> limits.nmant).astype(jnp.int32) + (limits.minexp - 1)


def split(x: Array) -> Weight:
    """Return plain weights as `Weight`s."""
    own = exponent_of(abs(x))
    return Weight(abs(x) * power_of_two(-own, x), where(x == 0, _BANNED, own))


def lifted(scores: Array) -> Weight:
    """Return the weights of scores. One that is out of range counts as a ban."""
    usable = abs(scores) <= _LARGEST
    safe = where(usable, scores, 0)
    whole = jnp.round(lax.stop_gradient(safe) * (1 / math.log(2)))
    mantissa = exp((safe - whole * LN2[0]) - whole * LN2[1])
    return Weight(where(usable, mantissa, 0), where(usable, whole.astype(jnp.int32), _BANNED))


def _closed(weights: Trellis, ahead: Messages) -> Weight:
    return Extended().sum(Extended().mul(ahead.last, weights.end))


def _as_logs(scores: Trellis, total: Weight) -> LogPartition:
    zeros = jnp.zeros_like(scores.unary[:, 0])
    return LogPartition.of(zeros, zeros, where(scores.empty, 0, logarithm(total)))


def logarithm(weight: Weight) -> Array:
    """Return a weight's score."""
    whole = weight.exponent.astype(weight.mantissa.dtype)
    return (log(weight.mantissa) + whole * LN2[1]) + whole * LN2[0]


def share(a: Weight, b: Weight, total: Weight) -> Array:
    """Return `a × b / total`, or 0 if the total is 0."""
    inverse = quotient(jnp.ones_like(total.mantissa), where(total.mantissa == 0, 1, total.mantissa))
    return (
        beside(Weight(a.mantissa * b.mantissa, a.exponent + b.exponent), total.exponent) * inverse
    )


def beside(weight: Weight, exponent: Array) -> Array:
    """Return the weight divided by `2 ** exponent`."""
    return weight.mantissa * power_of_two(weight.exponent - exponent, weight.mantissa)
