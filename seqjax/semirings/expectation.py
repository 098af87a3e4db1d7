"""Semirings for the distribution of a sum along the path: its mean, variance or histogram.

An element is a log weight, followed by statistics of the paths that it covers. Those are already
divided by the weight, so they survive long chains.
"""

import operator
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.checks import require_counts
from seqjax.semirings import logspace
from seqjax.semirings.base import Commutative
from seqjax.semirings.elements import select, stacked

Weighted = tuple[Float[Array, "..."], ...]


class _Conditional(Commutative):
    """A log weight with statistics of its paths, which are 0 where the weight is `-inf`."""

    def zero(self, dtype: DTypeLike) -> Weighted:
        return jnp.array(-jnp.inf, dtype), *map(jnp.zeros_like, self.one(dtype)[1:])

    def add(self, a: Weighted, b: Weighted) -> Weighted:
        return self.sum(stacked(a, b))

    def _canonical(self, log_weight: Array, *statistics: Array) -> Weighted:
        zeros = map(jnp.zeros_like, statistics)
        return select(log_weight == -jnp.inf, (-jnp.inf, *zeros), (log_weight, *statistics))

    def _mixed(self, stack: Weighted) -> Weighted:
        """Add up the weights, and average each statistic under them."""
        log_weights, *statistics = jax.vmap(self._canonical)(*stack)
        shares = logspace.softmax(log_weights)
        means = (jax.vmap(jnp.multiply)(shares, each).sum(axis=0) for each in statistics)
        return logspace.logsumexp(log_weights), *means


@dataclass(frozen=True)
class _Moments(_Conditional):
    """The statistics add along a path."""

    shape: tuple[int, ...] = field(default=(), metadata={"static": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", jnp.broadcast_shapes(self.shape))  # a hashable tuple

    def mul(self, a: Weighted, b: Weighted) -> Weighted:
        return self._canonical(*map(operator.add, a, b))

    def lift(self, score: Float[Array, ""]) -> Weighted:
        higher = self.one(jnp.result_type(score))[2:]
        return self._canonical(score, jnp.broadcast_to(score, self.shape), *higher)

    def scale(self, message: Weighted) -> Weighted:
        log_weight, *moments = self.sum(message)
        return logspace.or_zero(log_weight), *(jnp.where(jnp.isfinite(x), x, 0) for x in moments)

    def divide(self, a: Weighted, scale: Weighted) -> Weighted:
        return self.mul(a, tuple(map(operator.neg, scale)))


@dataclass(frozen=True)
class Expectation(_Moments):
    """Elements are `(log_weight, mean)`: the path sum is log Z and the mean of a sum of terms.

    The mean has the given `shape`, and is 0 where the weight is `-inf`. `lift(s)` is `(s, s)`, so
    by default the terms are the scores; pass others with `lifted=True`.

    >>> import seqjax as sj
    >>> chain = sj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2)))
    >>> log_z, mean_score = sj.path_sum(chain, Expectation())
    >>> round(float((log_z - mean_score) / jnp.log(2)), 4)  # the entropy in bits
    3.0
    """

    def one(self, dtype: DTypeLike) -> Weighted:
        return jnp.zeros((), dtype), jnp.zeros(self.shape, dtype)

    def sum(self, stack: Weighted) -> Weighted:
        return self._mixed(stack)


@dataclass(frozen=True)
class Variance(_Moments):
    """Elements are `(log_weight, mean, variance)`: as `Expectation`, with the sum's variance.

    `lift(s)` is `(s, s, 0)`. With a `shape`, each entry has its own variance.

    >>> import seqjax as sj
    >>> coins, heads = jnp.zeros((8, 2)), jnp.tile(jnp.arange(2.0), (8, 1))
    >>> chain = sj.Chain((coins, heads, 0 * heads), (jnp.zeros((2, 2)),) * 3)
    >>> [round(float(part), 4) for part in sj.path_sum(chain, Variance(), lifted=True)[1:]]
    [4.0, 2.0]
    """

    def one(self, dtype: DTypeLike) -> Weighted:
        return jnp.zeros((), dtype), jnp.zeros(self.shape, dtype), jnp.zeros(self.shape, dtype)

    def sum(self, stack: Weighted) -> Weighted:
        log_weights, means, variances = jax.vmap(self._canonical)(*stack)
        mean = self._mixed((log_weights, means))[1]
        # A far mean with no share of the weight must not overflow when it is squared.
        apart = select(logspace.softmax(log_weights) > 0, means - mean[None], 0)
        return self._mixed((log_weights, means, variances + apart**2))


@dataclass(frozen=True)
class Histogram(_Conditional):
    """Elements are `(log_weight, probabilities)`: log Z and the distribution of a count.

    Entry c of the `size` probabilities is for a count of c, and the last takes all larger ones too.
    `lift(s)` counts nothing. With `lifted=True`, pair each score with its count as a one-hot
    vector; `seqjax.count_distribution` does that for you, and is `size` times as quick.

    >>> coin = (jnp.array(0.0), jnp.array([0.5, 0.5, 0.0]))
    >>> Histogram(3).mul(coin, coin)[1].tolist()
    [0.25, 0.5, 0.25]
    """

    size: int = field(metadata={"static": True})

    def __post_init__(self) -> None:
        require_counts(1, size=self.size)

    def one(self, dtype: DTypeLike) -> Weighted:
        return jnp.zeros((), dtype), jnp.eye(1, self.size, dtype=dtype)[0]

    def mul(self, a: Weighted, b: Weighted) -> Weighted:
        # In its short form, `b` holds one count in place of its probabilities.
        if jnp.ndim(b[1]) == 0:
            return self._canonical(a[0] + b[0], self._raised(a[1], b[1]))
        raised = jax.vmap(self._raised, (None, 0))(a[1], jnp.arange(self.size, dtype=jnp.int32))
        return self._canonical(a[0] + b[0], jnp.dot(b[1], raised, precision="highest"))

    def lift(self, score: Float[Array, ""]) -> Weighted:
        return self._canonical(score, self.one(jnp.result_type(score))[1])

    def sum(self, stack: Weighted) -> Weighted:
        log_weight, probabilities = self._mixed(stack)
        total = probabilities.sum()  # 1, but for rounding that would add up
        return log_weight, probabilities / jnp.where(total == 0, 1, total)

    def scale(self, message: Weighted) -> Weighted:
        return self.lift(logspace.or_zero(message[0].max()))

    def divide(self, a: Weighted, scale: Weighted) -> Weighted:
        return a[0] - scale[0], a[1]

    def _raised(self, probabilities: Float[Array, " size"], by: Array) -> Float[Array, " size"]:
        top, counts = self.size - 1, jnp.arange(self.size, dtype=jnp.int32)
        moved = lax.dynamic_slice(jnp.pad(probabilities, (top, 0)), [top - by], [self.size])
        return jnp.where(counts == top, probabilities.sum(where=counts + by >= top), moved)
