"""Semirings as a user would write them, with no optional hooks."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from seqjax.semirings import Semiring


@dataclass(frozen=True)
class Bottleneck(Semiring):
    """The best path's weakest link. Its `one` is not `lift(0)`."""

    def zero(self, dtype):
        return jnp.array(-jnp.inf, dtype)

    def one(self, dtype):
        return jnp.array(jnp.inf, dtype)

    def add(self, a, b):
        return jnp.maximum(a, b)

    def mul(self, a, b):
        return jnp.minimum(a, b)


@dataclass(frozen=True)
class Matrices(Semiring):
    """2×2 matrices, whose product shows the order of its factors."""

    def zero(self, dtype):
        return jnp.zeros((2, 2), dtype)

    def one(self, dtype):
        return jnp.eye(2, dtype=dtype)

    def add(self, a, b):
        return a + b

    def mul(self, a, b):
        return jnp.dot(a, b, precision="highest")

    def lift(self, score):
        p = jax.nn.sigmoid(score)
        return jnp.array([[p, p * p], [p * (1 - p), p / 2]])
