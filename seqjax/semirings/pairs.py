"""Combinators whose element is a pair: two semirings side by side, or one behind the other."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element, Stack, float_dtype, select
from seqjax.semirings.kbest import KBest

Pair = tuple[Element, Element]


@dataclass(frozen=True)
class _Paired(Semiring):
    """What the two combinators do alike, part by part."""

    first: Semiring
    second: Semiring

    def __post_init__(self) -> None:
        require_semiring(self.first, "first")
        require_semiring(self.second, "second")

    def zero(self, dtype: DTypeLike) -> Pair:
        return self.first.zero(dtype), self.second.zero(dtype)

    def one(self, dtype: DTypeLike) -> Pair:
        return self.first.one(dtype), self.second.one(dtype)

    def mul(self, a: Pair, b: Pair) -> Pair:
        return self.first.mul(a[0], b[0]), self.second.mul(a[1], b[1])

    def lift(self, score: Float[Array, ""]) -> Pair:
        return self.first.lift(score), self.second.lift(score)

    @property
    def commutative(self) -> bool:
        return self.first.commutative and self.second.commutative

    def scale(self, message: Stack) -> Pair:
        return self.first.scale(message[0]), self.second.scale(message[1])

    def divide(self, a: Pair, scale: Pair) -> Pair:
        return self.first.divide(a[0], scale[0]), self.second.divide(a[1], scale[1])


@dataclass(frozen=True)
class Product(_Paired):
    """Two independent path sums in one pass.

    >>> import seqjax as sj
    >>> from seqjax.semirings import Count, MaxPlus
    >>> chain = sj.Chain(jnp.ones((3, 2)), jnp.zeros((2, 2)))
    >>> [float(part) for part in sj.path_sum(chain, Product(MaxPlus(), Count()))]
    [3.0, 8.0]
    """

    def add(self, a: Pair, b: Pair) -> Pair:
        return self.first.add(a[0], b[0]), self.second.add(a[1], b[1])

    def sum(self, stack: Stack) -> Pair:
        return self.first.sum(stack[0]), self.second.sum(stack[1])

    def vecmat(self, vector: Stack, matrix: Stack) -> Stack:
        return self.first.vecmat(vector[0], matrix[0]), self.second.vecmat(vector[1], matrix[1])


@dataclass(frozen=True)
class Lexicographic(_Paired):
    """The best paths under `first`, summed under `second`.

    `first` must rank its elements, and its `mul` must keep a strict lead, as `MaxPlus` does.
    Ties are exact, so they are reliable for scores that add without rounding, such as integers.

    >>> import seqjax as sj
    >>> from seqjax.semirings import Count, MaxPlus
    >>> chain = sj.Chain(jnp.zeros((3, 2)), jnp.eye(2))
    >>> [float(part) for part in sj.path_sum(chain, Lexicographic(MaxPlus(), Count()))]
    [2.0, 2.0]
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.first, KBest):
            raise TypeError(
                f"first is {self.first!r}, whose `add` merges rather than picks; "
                "put KBest outside, as in KBest(k, Lexicographic(first, second))"
            )

    def add(self, a: Pair, b: Pair) -> Pair:
        both = self.second.add(a[1], b[1])
        winner = select(self._leads(a[0], b[0]), a[1], select(self._leads(b[0], a[0]), b[1], both))
        return self.first.add(a[0], b[0]), winner

    def mul(self, a: Pair, b: Pair) -> Pair:
        # A path that `first` bans is no path, whatever `second` makes of it.
        product = super().mul(a, b)
        zero = self.zero(float_dtype(product))
        banned = jax.tree.leaves(jax.tree.map(jnp.array_equal, product[0], zero[0]))
        return select(~jnp.stack(banned).all(), product, zero)

    def rank(self, a: Pair) -> tuple[Array, ...]:
        return self.first.rank(a[0]) + self.second.rank(a[1])

    def _leads(self, a: Element, b: Element) -> Bool[Array, ""]:
        ahead = jnp.array(False)
        for x, y in reversed(list(zip(self.first.rank(a), self.first.rank(b), strict=True))):
            ahead = (x > y) | ((x == y) & ahead)
        return ahead
