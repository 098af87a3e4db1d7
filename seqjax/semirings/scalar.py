"""The semirings whose element is one scalar."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from seqjax.checks import check_positive
from seqjax.semirings import logspace
from seqjax.semirings.base import Commutative

Scalar = Float[Array, ""]
Vector = Float[Array, " source"]
Matrix = Float[Array, "source target"]


class _LogScores(Commutative):
    """Elements are log scores, which add along a path."""

    def zero(self, dtype: DTypeLike) -> Scalar:
        return jnp.array(-jnp.inf, dtype)

    def one(self, dtype: DTypeLike) -> Scalar:
        return jnp.zeros((), dtype)

    def mul(self, a: Scalar, b: Scalar) -> Scalar:
        total = a + b
        return jnp.where(total == -jnp.inf, -jnp.inf, total)  # a banned path has no gradient

    def scale(self, message: Vector) -> Scalar:
        # Left differentiable: its gradient cancels the drift that rounding gives long chains.
        return logspace.or_zero(message.max())

    def divide(self, a: Scalar, scale: Scalar) -> Scalar:
        return a - scale


@dataclass(frozen=True)
class Log(_LogScores):
    """Total weight in log space, `(logaddexp, +)`: the path sum is log Z.

    >>> round(float(Log().add(jnp.log(2.0), jnp.log(3.0))), 4)  # log 5
    1.6094
    """

    @property
    def lift_keeps_sums(self) -> bool:
        return True

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        return self.sum(jnp.stack([a, b]))

    def sum(self, stack: Vector) -> Scalar:
        return logspace.logsumexp(stack, axis=0)

    def vecmat(self, vector: Vector, matrix: Matrix) -> Float[Array, " target"]:
        return self.sum(vector[:, None] + matrix)


@dataclass(frozen=True)
class Tempered(_LogScores):
    """The path sum is τ·log Σ exp(score / τ): `Log` at a `temperature` of 1, `MaxPlus` near 0.

    Its derivative by the temperature is the entropy at that temperature.

    >>> import jax, seqjax as sj
    >>> chain = sj.Chain(jnp.zeros((1, 2)), jnp.zeros((2, 2)))
    >>> round(float(jax.grad(lambda t: sj.path_sum(chain, Tempered(t)))(0.5)), 4)  # log 2
    0.6931
    """

    temperature: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "temperature", check_positive("temperature", self.temperature))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.temperature})"

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        return self.sum(jnp.stack([a, b]))

    def sum(self, stack: Vector) -> Scalar:
        temperature, top = logspace.positive(self.temperature, stack), logspace.peak(stack, 0)
        below = logspace.logsumexp(logspace.times(stack - top, 1 / temperature), axis=0)
        return logspace.times(below, temperature) + top[0]

    def vecmat(self, vector: Vector, matrix: Matrix) -> Float[Array, " target"]:
        return self.sum(vector[:, None] + matrix)


@dataclass(frozen=True)
class MaxPlus(_LogScores):
    """The best path's score, `(max, +)`.

    >>> float(MaxPlus().add(2.0, 3.0))
    3.0
    """

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        return jnp.maximum(a, b)

    def sum(self, stack: Vector) -> Scalar:
        return stack.max(axis=0)

    def vecmat(self, vector: Vector, matrix: Matrix) -> Float[Array, " target"]:
        return self.sum(vector[:, None] + matrix)

    def rank(self, a: Scalar) -> tuple[Array, ...]:
        return (a,)

    def _scattered(self, stack: Vector, keys: Array, count: int) -> Array:
        return jax.ops.segment_max(stack, keys, count)


@dataclass(frozen=True)
class Probability(Commutative):
    """Total weight, `(+, ×)`: the path sum is Z.

    In float32 a Z beyond about ±87 nats becomes 0 or inf. Use `Log` for chains that may go so far.

    >>> float(Probability().lift(jnp.array(0.0)))
    1.0
    """

    @property
    def lift_keeps_sums(self) -> bool:
        return True

    def zero(self, dtype: DTypeLike) -> Scalar:
        return jnp.zeros((), dtype)

    def one(self, dtype: DTypeLike) -> Scalar:
        return jnp.ones((), dtype)

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        return a + b

    def mul(self, a: Scalar, b: Scalar) -> Scalar:
        # A weight that overflowed still vanishes at a ban, where inf × 0 would be NaN.
        return jnp.where(jnp.isinf(a) & (b == 0), 0, a) * jnp.where(jnp.isinf(b) & (a == 0), 0, b)

    def lift(self, score: Scalar) -> Scalar:
        return logspace.exp(jnp.asarray(score, jnp.result_type(score, float)))

    def sum(self, stack: Vector) -> Scalar:
        return stack.sum(axis=0)


@dataclass(frozen=True)
class Count(Probability):
    """The number of legal paths, as a float.

    It is exact up to 2²⁴ in float32 and 2⁵³ in float64, rounded beyond, and inf past 3.4e38 and
    1.8e308. For larger counts take `log_partition` of a chain whose legal scores are all 0.

    >>> import seqjax as sj
    >>> no_repeats = jnp.where(jnp.eye(3), -jnp.inf, 0.0)
    >>> float(sj.path_sum(sj.Chain(jnp.zeros((4, 3)), no_repeats), Count()))
    24.0
    """

    @property
    def lift_keeps_sums(self) -> bool:
        return False

    def lift(self, score: Scalar) -> Scalar:
        legal = lax.convert_element_type(score > -jnp.inf, jnp.result_type(score, float))
        return logspace.nan_unless(score < jnp.inf, legal)


@dataclass(frozen=True)
class Boolean(Commutative):
    """Whether any legal path exists, `(or, and)`.

    >>> bool(Boolean().lift(jnp.array(-jnp.inf)))
    False
    """

    @property
    def lift_keeps_sums(self) -> bool:
        return True

    def zero(self, dtype: DTypeLike) -> Bool[Array, ""]:
        return jnp.array(False)

    def one(self, dtype: DTypeLike) -> Bool[Array, ""]:
        return jnp.array(True)

    def add(self, a: Bool[Array, ""], b: Bool[Array, ""]) -> Bool[Array, ""]:
        return a | b

    def mul(self, a: Bool[Array, ""], b: Bool[Array, ""]) -> Bool[Array, ""]:
        return a & b

    def lift(self, score: Scalar) -> Bool[Array, ""]:
        return score != -jnp.inf

    def sum(self, stack: Bool[Array, " source"]) -> Bool[Array, ""]:
        return stack.any(axis=0)

    def vecmat(
        self, vector: Bool[Array, " source"], matrix: Bool[Array, "source target"]
    ) -> Bool[Array, " target"]:
        ways = jnp.dot(vector.astype(jnp.float32), matrix.astype(jnp.float32), precision="highest")
        return ways > 0

    def rank(self, a: Bool[Array, ""]) -> tuple[Array, ...]:
        return (a,)
