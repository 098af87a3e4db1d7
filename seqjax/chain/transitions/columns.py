"""Stepping through a table a few columns at a time, for K² time but no K² memory.

This is for a semiring that would misread a transition's fields. Under `MaxPlus`, a low-rank product
would give the best way between two labels, where the edge is the sum of all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from seqjax.chain.transitions.base import Shape, Transition, at_once, by_label
from seqjax.chain.transitions.dense import DenseTransition
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import Stack, length
from seqjax.semirings.logspace import times


@dataclass(frozen=True, eq=False)
class ByColumns(Transition):
    """Steps by the columns of `parts`, which `element(semiring, *scores)` lifts when needed."""

    parts: tuple[Transition, ...] = field(metadata={"scores": False})
    element: Callable[..., Stack] = field(metadata={"static": True})

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        size = length(message)
        width = at_once(size, sum(part._column_work(size) for part in self.parts))

        @jax.checkpoint
        def block(_: None, labels: Array) -> tuple[None, Stack]:
            tables = (jax.vmap(_column_of(part, size), out_axes=1)(labels) for part in self.parts)
            return None, semiring.vecmat(message, self.element(semiring, *tables))

        labels = lax.iota(jnp.int32, -(-size // width) * width).clip(max=size - 1)
        found = sharding.scan(block, None, labels.reshape(-1, width), like=(message, self))[1]
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], found)

    def transposed(self) -> "ByColumns":
        return ByColumns(tuple(part.transposed() for part in self.parts), self.element)


@dataclass(frozen=True, eq=False)
class Scaled(Transition):
    """Another transition's edges times a factor, which applies after the ways are summed."""

    inner: Transition = field(metadata={"scores": False})
    factor: Any = field(metadata={"scores": False})

    _has_fast_route = False

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return ByColumns((self,), lift).step(semiring, message)

    def transposed(self) -> "Scaled":
        return Scaled(self.inner.transposed(), self.factor)

    def _check(self, num_labels: int, shape_of: Callable[[Any], Shape]) -> None:
        self.inner._check(num_labels, jnp.shape)

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Array:
        return self._times(self.inner._column(label, num_labels, ways))

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        return self._times(self.inner._between(sources, targets, num_labels, ways))

    def _times(self, scores: Array) -> Array:
        return times(scores, jnp.asarray(self.factor, scores.dtype))


def table_is_small(transition: Transition, time: int, num_labels: int) -> bool:
    """Whether the table would take no more room than the unary, or the fields, already do."""
    unary = 0 if is_symbolic(time) else time * num_labels
    return num_labels**2 <= max(unary, transition._size(), 2**12)


def tabulated(transition: Transition, num_labels: int) -> DenseTransition:
    """Write out the scores of a transition that has no batch axes."""
    work = transition._column_work(num_labels)
    return DenseTransition(by_label(_column_of(transition, num_labels), num_labels, work).T)


def _column_of(transition: Transition, num_labels: int) -> Callable[[Array], Array]:
    return lambda label: transition._column(label, num_labels, Log())
