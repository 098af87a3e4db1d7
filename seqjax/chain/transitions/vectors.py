"""Arithmetic on vectors of elements, with the linear recurrence that closes over silent steps."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, length, repeat, running, select, take


class Groups(NamedTuple):
    """Which entries to add up for each place of a result."""

    keys: Int[Array, " entries"]
    order: Int[Array, " entries"]  # the permutation that sorts the entries by key
    opens: Bool[Array, " entries"]  # in that order, whether an entry is its group's first
    lasts: Int[Array, " groups"]  # in that order, each group's last entry; -1 if it has none

    @classmethod
    def of(cls, keys: Int[Array, " entries"], count: int) -> Self:
        """Group entries by keys from 0 to `count - 1`. An entry with a larger key is left out."""
        order = jnp.argsort(keys).astype(jnp.int32)
        places = jnp.arange(len(keys), dtype=jnp.int32)
        lasts = jnp.full(count, -1, jnp.int32).at[keys[order]].max(places, mode="drop")
        return cls(keys, order, jnp.diff(keys[order], prepend=-1) != 0, lasts)


class Vectors(NamedTuple):
    """A semiring's operations, entry by entry. A vector of one entry is repeated as needed."""

    semiring: Semiring
    dtype: Any

    def zeros(self, size: int) -> Stack:
        """Return a vector of `zero`."""
        return repeat(self.semiring.zero(self.dtype), size)

    def ones(self, size: int) -> Stack:
        """Return a vector of `one`."""
        return repeat(self.semiring.one(self.dtype), size)

    def marking(self, marks: Bool[Any, " size"]) -> Stack:
        """Return `one` at the marks, and `zero` elsewhere."""
        return self.only(marks, self.ones(len(marks)))

    def only(self, marks: Any, vector: Stack) -> Stack:
        """Put `zero` wherever there is no mark."""
        return select(marks, vector, self.semiring.zero(self.dtype))

    def full(self, vector: Stack) -> Stack:
        """Turn any short form, which a semiring takes as a second factor, into whole elements."""
        return self.times(self.ones(length(vector)), vector)

    def plus(self, *vectors: Stack) -> Stack:
        """Add."""
        return functools.reduce(lambda a, b: jax.vmap(self.semiring.add)(*_alike(a, b)), vectors)

    def times(self, a: Stack, b: Stack) -> Stack:
        """Multiply."""
        return jax.vmap(self.semiring.mul)(*_alike(a, b))

    def total(self, vector: Stack) -> Stack:
        """Return the sum, as a vector of one entry."""
        return repeat(self.semiring.sum(vector), 1)

    def shifted(self, vector: Stack, by: int) -> Stack:
        """Move each entry one place later, for 1, or earlier, for -1."""

        def moved(leaf: Array, zero: Array) -> Array:
            kept = leaf[:-1] if by > 0 else leaf[1:]
            end = jnp.broadcast_to(zero, (1, *leaf.shape[1:])).astype(leaf.dtype)
            return jnp.concatenate([end, kept] if by > 0 else [kept, end])

        return jax.tree.map(moved, vector, self.semiring.zero(self.dtype))

    def closure(self, inflow: Stack, weights: Stack, by: int = 1) -> Stack:
        """Solve `x[k] = inflow[k] ⊕ x[k - by] ⊗ weights[k]`, in S log S work for S entries."""
        add, mul = self.semiring.add, self.semiring.mul

        def compose(first: tuple, second: tuple) -> tuple:
            return add(mul(first[0], second[1]), second[0]), mul(first[1], second[1])

        order = np.s_[::by]
        return take(running(compose, take(_alike(inflow, weights), order))[0], order)

    def by_group(self, vector: Stack, groups: Groups) -> Stack:
        """Add up each group of entries. A few of the library's semirings do it by one scatter."""
        if scatter := vars(type(self.semiring)).get("_scattered"):
            return scatter(self.semiring, vector, groups.keys, len(groups.lasts))

        def compose(first: tuple, second: tuple) -> tuple:
            return select(second[1], second[0], self.semiring.add(first[0], second[0])), first[
                1
            ] | second[1]

        sums, _ = running(compose, (take(vector, groups.order), groups.opens))
        return self.only(groups.lasts >= 0, take(sums, groups.lasts))


def _alike(*vectors: Stack) -> tuple[Stack, ...]:
    size = max(map(length, vectors))
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape[1:])), vectors)
