"""Scores as the fast route reads them: plain weights, kept within a float's range.

No mass may be lost to underflow. A table's weights are raised to a floor, so that no product of one
with a message underflows. Any other transition multiplies several weights together, so there we
bound what a step can lose, and add that much to every label. Either way, a message is an upper
bound.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.chain import lanes
from seqjax.chain.transitions.base import Step, Transition, TwoWay
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.variants import with_variants
from seqjax.semirings import Probability, Product
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import Stack, length, repeat
from seqjax.semirings.logspace import exp, peak, positive_log, quotient, where

# A score this far below its peak counts as a ban: no path that passes the check could lose to it.
HOPELESS = -1e10


class Range(NamedTuple):
    """The limits on the fast route's numbers in one float type. The figures are for float32."""

    floor: float  # 2⁻¹⁰⁰, the least weight, and a label's least share of a message
    unit: float  # 2⁷⁶, the sum of a message, so that the least share times the floor is normal
    overlap: float  # 2⁻⁵², the least overlap of α and β that passes the check
    gain: float  # 2⁴⁰, the most by which a step may multiply or divide a message


def range_of(like: Array) -> Range:
    """Return the range of an array's type."""
    return Range(*(2.0 ** (n * jnp.finfo(like.dtype).maxexp // 32) for n in (-25, 19, -13, 10)))


def unscaled(message: Array) -> Array:
    """Divide by the unit. The `where` stops XLA from merging two such factors into 0."""
    return where(message < 0, 0, message * (1 / range_of(message).unit))


def floored(below_peak: Array) -> Array:
    """Return the weights of scores that are at most 0. A ban's is -0."""
    weights = jnp.maximum(exp(below_peak), range_of(below_peak).floor)
    return where(below_peak < HOPELESS, -0.0, weights)


@dataclass(frozen=True)
class Real(Probability):
    """Plain sums and products."""

    def mul(self, a: Array, b: Array) -> Array:
        return a * b

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        return lax.dot(vector, matrix, precision="highest")


@dataclass(frozen=True)
class Floored(Real):
    """`Real` for a message times a weight, in which only a ban gives zero."""

    def mul(self, a: Array, b: Array) -> Array:
        # A banned weight is -0. Finding it by the product's sign reads `b` once, saving a kernel.
        (floor, unit, *_), product = range_of(a), a * b
        return where((a == 0) | jnp.signbit(product), 0, jnp.maximum(product, floor * unit))

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        if matrix.ndim > 2:
            return lanes.vecmat(vector, matrix)
        if matrix.shape[1] == 1:  # sparse edges make many of these, and a dot for each is slow
            return (vector * matrix[:, 0]).sum(keepdims=True)
        if is_symbolic(size := matrix.shape[0]) or size <= 64 or jax.__version_info__ < (0, 11):
            return super().vecmat(vector, matrix)
        # Newer versions of XLA take up to five times as long over one vector's dot as over this.
        summed = with_variants(super().vecmat, alone=lambda a, b: (a[:, None] * b).sum(0))
        return summed(vector, matrix)

    def scale(self, message: Array) -> Array:
        # Adding halves first keeps the sum short enough to stay in the step's kernel. At an odd
        # size the middle entry counts twice, which is harmless in a scale.
        while 32 < (size := len(message)) <= 512:
            message = message[: (size + 1) // 2] + message[size // 2 :]
        _, unit, least, _ = range_of(message)
        return jnp.maximum(message.sum(0) * (1 / unit), least)

    def divide(self, a: Array, scale: Array) -> Array:
        # `a` is never negative. The `where` stops XLA from giving 1 / scale its own kernel: on a
        # CPU, a step of more than eight kernels goes through a scheduler that can double its time.
        return quotient(a, where(a < 0, 1, scale))


class Edges(NamedTuple):
    """A transition's weights.

    Attributes:
        transition: The weights, for both directions.
        shift: The log of what each edge was divided by.
        slack: The share of a message that a step adds to every label, or None for a table.
        factor: What a forward step multiplies by, besides its fields' weights.
        usable: Whether the fields' weights are in range. If not, they were clipped and are wrong.
    """

    transition: Transition
    shift: Any
    slack: Any = None
    factor: Any = None
    usable: Any = None


def weigh(transition: Transition, num_labels: int, dtype: Any) -> Edges:
    """Return the weights of a transition of scores."""
    if transition._is_listed:
        below, shift = transition._less(peak)
        return Edges(below._map(floored), shift)
    ahead = _one_way(transition, num_labels, dtype)
    if transition._transposes_elements:  # both directions then share their exponentials
        behind = _one_way(transition, num_labels, dtype, turn=lambda x: x.transposed())
    else:
        behind = _one_way(transition.transposed(), num_labels, dtype)
    both = TwoWay(ahead.transition, behind.transition)
    return ahead._replace(transition=both, slack=jnp.maximum(ahead.slack, behind.slack))


def counted(transition: Transition, usable: Any) -> Transition:
    """Return the transition's weights with no floor, as counting its edges needs them."""
    below = transition._less(peak)[0]
    if transition._is_product:  # no score is above 0
        return below._map(exp)
    return below._map(lambda x: exp(where(usable | (x < 0), x, 0)))


def _one_way(transition: Transition, num_labels: int, dtype: Any, turn: Any = lambda x: x) -> Edges:
    # Three sums over the ways into a label: of their weights, of how far a part of the product can
    # rise above 1, and of how far it can fall below.
    gauge, limits = Product(Real(), _Rise(), _Fall()), range_of(jnp.zeros((), dtype))
    below, shift = lax.stop_gradient(transition)._less(peak)
    step = turn(below._map(partial(lift, gauge)))._stepper(gauge, num_labels)
    gain, rise, fall = map(jnp.max, step(repeat(gauge.one(dtype), num_labels)))
    usable = (rise < limits.gain) & (gain > 1 / limits.gain)
    gain = where(usable, gain, 1)
    lost = jnp.maximum(float(jnp.finfo(dtype).tiny) * where(usable, rise, 1) / gain, limits.floor)
    can_underflow = ~(fall * jnp.maximum(gain, 1) < 1 / limits.floor)
    slack = where(usable, where(can_underflow, lost, 0), 1)
    rescaled = _Rescaled(turn(counted(transition, usable)), 1 / gain, slack * limits.unit)
    return Edges(rescaled, shift + positive_log(gain), slack, 1 / gain, usable)


@dataclass(frozen=True)
class _Rise(Real):
    def lift(self, score: Float[Array, ""]) -> Array:
        return where(score == -jnp.inf, 0, exp(jnp.clip(score, 0, _most(score))))


@dataclass(frozen=True)
class _Fall(Real):
    def lift(self, score: Float[Array, ""]) -> Array:
        return where(score < HOPELESS, 0, exp(jnp.clip(-score, 0, _most(score))))


def _most(score: Array) -> float:
    """Return a score whose weight is finite, but beyond every limit of the range."""
    return 0.625 * jnp.finfo(jnp.result_type(score)).maxexp


@dataclass(frozen=True, eq=False)
class _Rescaled(Transition):
    inner: Transition
    factor: Array = field(metadata={"scores": False})
    slack: Array = field(metadata={"scores": False})

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return self._stepper(semiring, length(message))(message)

    def transposed(self) -> Transition:
        raise NotImplementedError("it is one direction of a TwoWay")

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        step = self.inner._stepper(Real(), num_labels)
        return lambda message: step(message) * self.factor + self.slack
