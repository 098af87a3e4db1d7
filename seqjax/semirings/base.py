"""The interface of a semiring."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.semirings.elements import Element, Stack, float_dtype, fold, stacked
from seqjax.semirings.parameters import combinator, is_hashable, is_pytree

# Each optional member, and those whose meaning it rests on.
_SHORTCUTS = {
    "sum": ("add",),
    "vecmat": ("add", "mul", "sum"),
    "scale": ("mul",),
    "divide": ("mul",),
    "commutative": ("mul",),
}


class UnrankedError(TypeError):
    """A semiring without `rank` was asked to order its elements."""


class Semiring(ABC):
    """What to do with one element, which is any fixed-shape pytree.

    Subclass this as a frozen dataclass, so that it hashes by value, and define `zero`, `one`,
    `add` and `mul`. The kernel supplies every other axis and multiplies in path order, so `mul`
    need not commute. The other methods are optional; `seqjax.testing.check_laws` checks them all.
    If it holds arrays, register it as a pytree: `jit`, `grad` and `vmap` then reach them.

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

    _adds_by_sum: ClassVar[bool] = False  # so a subclass that changes `sum` changes `add`
    _associative: ClassVar[bool] = True  # or the kernel must sum all of a step's terms at once

    def __init_subclass__(cls, **options: Any) -> None:
        """Drop any inherited shortcut for an operation that the subclass has changed."""
        super().__init_subclass__(**options)

        def depth(name: str) -> int:
            return next(n for n, base in enumerate(cls.__mro__) if name in vars(base))

        if cls.__module__.startswith("seqjax."):
            return
        if depth("sum") < depth("add") and vars(cls.__mro__[depth("add")]).get("_adds_by_sum"):
            cls.add, cls.sum = add_by_sum, cls.sum  # type: ignore[method-assign,assignment]
        stale = {name for name, uses in _SHORTCUTS.items() if min(map(depth, uses)) < depth(name)}
        if not stale >= {"scale", "divide"}:  # whoever wrote one of the two relies on the other
            stale -= {"scale", "divide"}
        for name in stale:
            if cls.__mro__[depth(name)] is not Semiring:
                setattr(cls, name, vars(Semiring)[name])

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


def add_by_sum(semiring: Semiring, a: Element, b: Element) -> Element:
    """Add two elements as a stack."""
    return semiring.sum(stacked(a, b))


@combinator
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
    """Refuse anything but an instance of a semiring that hashes or is a pytree."""
    if not isinstance(value, Semiring):
        raise TypeError(f"{name} is {value!r}; pass an instance of a Semiring, such as Log()")
    if not is_pytree(value) and not is_hashable(value):
        raise TypeError(
            f"{name} is {value!r}, which does not hash; declare it with @dataclass(frozen=True) "
            "and hold tuples rather than lists, or if it holds arrays, put "
            "@jax.tree_util.register_dataclass on its class"
        )
