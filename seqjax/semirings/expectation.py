"""The expectation semiring, in a normalised form that survives long chains."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.semirings import logspace
from seqjax.semirings.elements import select
from seqjax.semirings.scalar import Commutative

Weighted = tuple[Float[Array, "..."], Float[Array, "..."]]


@dataclass(frozen=True)
class Expectation(Commutative):
    """Elements are `(log_weight, mean)`: the path sum is log Z and the mean of a sum of terms.

    The mean has the given `shape`, and is 0 where the weight is `-inf`. `lift(s)` is `(s, s)`, so
    by default the terms are the scores; pass others with `lifted=True`.

    >>> import seqjax as sj
    >>> chain = sj.Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2)))
    >>> log_z, mean_score = sj.path_sum(chain, Expectation())
    >>> round(float((log_z - mean_score) / jnp.log(2)), 4)  # the entropy in bits
    3.0
    """

    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", jnp.broadcast_shapes(self.shape))  # a hashable tuple

    def zero(self, dtype: DTypeLike) -> Weighted:
        return jnp.array(-jnp.inf, dtype), jnp.zeros(self.shape, dtype)

    def one(self, dtype: DTypeLike) -> Weighted:
        return jnp.zeros((), dtype), jnp.zeros(self.shape, dtype)

    def add(self, a: Weighted, b: Weighted) -> Weighted:
        return self.sum((jnp.stack([a[0], b[0]]), jnp.stack([a[1], b[1]])))

    def mul(self, a: Weighted, b: Weighted) -> Weighted:
        return self._canonical(a[0] + b[0], a[1] + b[1])

    def lift(self, score: Float[Array, ""]) -> Weighted:
        return self._canonical(score, jnp.broadcast_to(score, self.shape))

    def sum(self, stack: Weighted) -> Weighted:
        log_weights, means = jax.vmap(self._canonical)(*stack)
        shares = jax.vmap(jnp.multiply)(logspace.softmax(log_weights), means)
        return logspace.logsumexp(log_weights), shares.sum(axis=0)

    def scale(self, message: Weighted) -> Weighted:
        log_weight, mean = self.sum(message)
        return logspace.or_zero(log_weight), jnp.where(jnp.isfinite(mean), mean, 0)

    def divide(self, a: Weighted, scale: Weighted) -> Weighted:
        return self.mul(a, (-scale[0], -scale[1]))

    def _canonical(self, log_weight: Array, mean: Array) -> Weighted:
        zero = self.zero(jnp.result_type(log_weight))
        return select(log_weight == -jnp.inf, zero, (log_weight, mean))
