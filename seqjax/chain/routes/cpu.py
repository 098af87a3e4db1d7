"""Forms of semirings that give the same results, and are quicker on a CPU."""

import collections
import functools
from dataclasses import dataclass

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from seqjax.chain.routes.weights import Floored
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import MaxPlus
from seqjax.semirings.base import Commutative
from seqjax.semirings.elements import Element, Stack, select
from seqjax.semirings.logspace import or_zero


def is_long_and_narrow(scores: Trellis) -> bool:
    """Whether launching the operations of each step would take most of a sweep's time."""
    is_narrow = scores.transition._is_table and 4 < scores.num_labels <= 32 and not scores.lanes
    return is_narrow and not is_symbolic(scores.length) and scores.length > 4096


@dataclass(frozen=True)
class UnrolledFloored(Floored):
    """`Floored` for one narrow chain. Rows are added as a tree, so the additions can overlap."""

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        rows = collections.deque(vector[i] * matrix[i] for i in range(len(vector)))
        while len(rows) > 1:
            rows.append(rows.popleft() + rows.popleft())
        return rows[0]


@dataclass(frozen=True)
class UnrolledMaxPlus(MaxPlus):
    """`MaxPlus` in forms that are quicker on a CPU, but may drop a NaN."""

    _scattered = MaxPlus._scattered

    def add(self, a: Array, b: Array) -> Array:
        return jnp.where(a > b, a, b)

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        size = len(vector)
        rows = 1 if size <= 32 else -(-size // 8)
        starts = [min(start, size - rows) for start in range(0, size, rows)]  # overlap is harmless
        blocks = [vector[i : i + rows, None] + matrix[i : i + rows] for i in starts]
        return functools.reduce(self.add, blocks).max(0)

    def scale(self, message: Array) -> Array:
        # XLA splits so long a max into three kernels, which slows a sparse step.
        if len(message) > 1024:
            while (size := len(message)) > 32:
                message = self.add(message[: (size + 1) // 2], message[size // 2 :])
        return or_zero(message.max(0))


@dataclass(frozen=True)
class Pointing(Commutative):
    """`MaxPlus` on `(score, previous label)`. A second factor is a plain score."""

    def zero(self, dtype: DTypeLike) -> Element:
        return jnp.full((), -jnp.inf, dtype), jnp.uint8(0)

    def one(self, dtype: DTypeLike) -> Element:
        return jnp.zeros((), dtype), jnp.uint8(0)

    def add(self, a: Element, b: Element) -> Element:
        return select(b[0] > a[0], b, a)

    def mul(self, a: Element, b: Array) -> Element:
        return a[0] + b, a[1]

    def vecmat(self, vector: Stack, matrix: Array) -> Stack:
        rows = ((vector[0][i] + row, jnp.full_like(vector[1], i)) for i, row in enumerate(matrix))
        return functools.reduce(self.add, rows)

    def scale(self, message: Stack) -> Element:
        return or_zero(message[0].max()), jnp.uint8(0)

    def divide(self, a: Array, scale: Element) -> Array:
        return a - scale[0]
