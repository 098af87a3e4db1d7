"""The interface of a semiring."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.semirings.elements import Element, Stack, float_dtype, fold


class UnrankedError(TypeError):
    """A semiring without `rank` was asked to order its elements."""


class Semiring(ABC):
    """What to do with one element, which is any fixed-shape pytree.

    Subclass this as a frozen dataclass, so that it hashes by value, and define `zero`, `one`,
    `add` and `mul`. The kernel supplies every other axis and multiplies in path order, so `mul`
    need not commute. The other methods are optional; `seqjax.testing.check_laws` checks them all.

    >>> import jax.numpy as jnp, seqjax as sj
    >>> @dataclass(frozen=True)
    ... class Bottleneck(Semiring):
    ...     def zero(self, dtype): return jnp.array(-jnp.inf, dtype)
    ...     def one(self, dtype): return jnp.array(jnp.inf, dtype)
    ...     def add(self, a, b): return jnp.maximum(a, b)
    ...     def mul(self, a, b): return jnp.minimum(a, b)
    >>> chain = sj.Chain([[1.0, 4.0], [3.0, 2.0]], [[9.0, 9.0], [0.0, 9.0]])
    >>> float(sj.path_sum(chain, Bottleneck()))
    2.0
    """

    @abstractmethod
    def zero(self, dtype: DTypeLike) -> Element:
        """Return the identity of `add`: the weight of no path. `dtype` is the chain's float."""

    @abstractmethod
    def one(self, dtype: DTypeLike) -> Element:
        """Return the identity of `mul`: the weight of the empty path."""

    @abstractmethod
    def add(self, a: Element, b: Element) -> Element:
        """Combine alternatives."""

    @abstractmethod
    def mul(self, a: Element, b: Element) -> Element:
        """Follow `a` by `b` along a path."""

    def lift(self, score: Float[Array, ""]) -> Element:
        """Turn a log score into an element."""
        return score

    @property
    def commutative(self) -> bool:
        """Whether `mul` is known to commute, which lets `backward` use `vecmat` too."""
        return False

    def sum(self, stack: Stack) -> Element:
        """Add up a non-empty stack of elements."""
        return fold(self.add, stack)

    def vecmat(self, vector: Stack, matrix: Stack) -> Stack:
        """Return `⊕ᵢ vector[i] ⊗ matrix[i, j]` for each j."""

        def dot(column: Stack) -> Element:
            return self.sum(jax.vmap(self.mul)(vector, column))

        return jax.vmap(dot, in_axes=1)(matrix)

    def scale(self, message: Stack) -> Element:
        """Choose a factor that `divide` can take out of a message to keep it in range.

        The factor must commute with every element, and be usable even if the message is all zero.
        """
        return self.one(float_dtype(message))

    def divide(self, a: Element, scale: Element) -> Element:
        """Return the `b` with `scale ⊗ b = a`, for a factor chosen by `scale`."""
        return a

    def rank(self, a: Element) -> tuple[Array, ...]:
        """Return scalar sort keys, most significant first; the larger is the better element."""
        raise UnrankedError(
            f"{self!r} does not rank its elements; use a semiring whose `add` picks the better "
            "one, such as MaxPlus(), or define `rank` on your own"
        )


@dataclass(frozen=True)
class _Opposite(Semiring):
    base: Semiring

    def zero(self, dtype: DTypeLike) -> Element:
        return self.base.zero(dtype)

    def one(self, dtype: DTypeLike) -> Element:
        return self.base.one(dtype)

    def add(self, a: Element, b: Element) -> Element:
        return self.base.add(a, b)

    def mul(self, a: Element, b: Element) -> Element:
        return self.base.mul(b, a)

    def sum(self, stack: Stack) -> Element:
        return self.base.sum(stack)

    def scale(self, message: Stack) -> Element:
        return self.base.scale(message)

    def divide(self, a: Element, scale: Element) -> Element:
        return self.base.divide(a, scale)


def opposite(semiring: Semiring) -> Semiring:
    """Return the semiring that multiplies in the other order, for reading a path backwards."""
    return semiring if semiring.commutative else _Opposite(semiring)


def require_semiring(value: object, name: str) -> None:
    """Refuse anything but a semiring instance that can be a static argument."""
    if not isinstance(value, Semiring):
        raise TypeError(f"{name} is {value!r}; pass an instance of a Semiring, such as Log()")
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"{name} is {value!r}, which does not hash; declare it with @dataclass(frozen=True), "
            "and hold tuples rather than lists or arrays. Its fields are static: apply a traced "
            "parameter to the chain's scores, or to its elements with lifted=True"
        ) from None
