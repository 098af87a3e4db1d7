"""Combinators whose element is a tuple: semirings side by side, or one breaking another's ties."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element, Stack, float_dtype, select
from seqjax.semirings.kbest import KBest
from seqjax.storage.pickles import pickled_as

Parts = tuple[Element, ...]


class _Combined(Semiring):
    """What the two combinators do alike, part by part."""

    parts: tuple[Semiring, ...]

    def zero(self, dtype: DTypeLike) -> Parts:
        return tuple(part.zero(dtype) for part in self.parts)

    def one(self, dtype: DTypeLike) -> Parts:
        return tuple(part.one(dtype) for part in self.parts)

    def mul(self, a: Parts, b: Parts) -> Parts:
        return self._each("mul", a, b)

    def lift(self, score: Float[Array, ""]) -> Parts:
        return tuple(part.lift(score) for part in self.parts)

    @property
    def commutative(self) -> bool:
        return all(part.commutative for part in self.parts)

    @property
    def lift_keeps_products(self) -> bool:
        return all(part.lift_keeps_products for part in self.parts)

    def scale(self, message: Stack) -> Parts:
        return self._each("scale", message)

    def divide(self, a: Parts, scale: Parts) -> Parts:
        return self._each("divide", a, scale)

    def _each(self, method: str, *operands: Parts) -> Parts:
        columns = zip(self.parts, *operands, strict=True)
        return tuple(getattr(part, method)(*own) for part, *own in columns)


@pickled_as("semirings.Product")
@dataclass(frozen=True, init=False, repr=False)
class Product(_Combined):
    """Any number of independent path sums in one pass. An element is a tuple, with one for each.

    >>> import seqjax as sj
    >>> from seqjax.semirings import Boolean, Count, MaxPlus
    >>> chain = sj.Chain(jnp.ones((3, 2)), jnp.zeros((2, 2)))
    >>> [part.item() for part in sj.path_sum(chain, Product(MaxPlus(), Count(), Boolean()))]
    [3.0, 8.0, True]
    """

    parts: tuple[Semiring, ...]

    def __init__(self, *parts: Semiring) -> None:
        if not parts:
            raise TypeError("Product needs a semiring or more, as in Product(MaxPlus(), Count())")
        for number, part in enumerate(parts, 1):
            require_semiring(part, f"part {number}")
        object.__setattr__(self, "parts", parts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"

    @property
    def lift_keeps_sums(self) -> bool:
        return all(part.lift_keeps_sums for part in self.parts)

    def add(self, a: Parts, b: Parts) -> Parts:
        return self._each("add", a, b)

    def sum(self, stack: Stack) -> Parts:
        return self._each("sum", stack)

    def vecmat(self, vector: Stack, matrix: Stack) -> Stack:
        return self._each("vecmat", vector, matrix)


@pickled_as("semirings.Lexicographic")
@dataclass(frozen=True)
class Lexicographic(_Combined):
    """The best paths under `first`, summed under `second`.

    `first` must rank its elements, and its `mul` must keep a strict lead, as `MaxPlus` does.
    Ties are exact, so they are reliable for scores that add without rounding, such as integers.

    >>> import seqjax as sj
    >>> from seqjax.semirings import Count, MaxPlus
    >>> chain = sj.Chain(jnp.zeros((3, 2)), jnp.eye(2))
    >>> [float(part) for part in sj.path_sum(chain, Lexicographic(MaxPlus(), Count()))]
    [2.0, 2.0]
    """

    first: Semiring
    second: Semiring

    def __post_init__(self) -> None:
        require_semiring(self.first, "first")
        require_semiring(self.second, "second")
        if isinstance(self.first, KBest):
            raise TypeError(
                f"first is {self.first!r}, whose `add` merges rather than picks; "
                "put KBest outside, as in KBest(k, Lexicographic(first, second))"
            )

    @property
    def parts(self) -> tuple[Semiring, ...]:  # type: ignore[override]
        return self.first, self.second

    def add(self, a: Parts, b: Parts) -> Parts:
        both = self.second.add(a[1], b[1])
        winner = select(self._leads(a[0], b[0]), a[1], select(self._leads(b[0], a[0]), b[1], both))
        return self.first.add(a[0], b[0]), winner

    def mul(self, a: Parts, b: Parts) -> Parts:
        # A path that `first` bans is no path, whatever `second` makes of it.
        product = super().mul(a, b)
        zero = self.zero(float_dtype(product))
        banned = jax.tree.leaves(jax.tree.map(jnp.array_equal, product[0], zero[0]))
        return select(~jnp.stack(banned).all(), product, zero)

    def rank(self, a: Parts) -> tuple[Array, ...]:
        return self.first.rank(a[0]) + self.second.rank(a[1])

    def _leads(self, a: Element, b: Element) -> Bool[Array, ""]:
        ahead = jnp.array(False)
        for x, y in reversed(list(zip(self.first.rank(a), self.first.rank(b), strict=True))):
            ahead = (x > y) | ((x == y) & ahead)
        return ahead
