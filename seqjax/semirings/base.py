"""The interface of a semiring."""

import contextvars
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.semirings.elements import Element, Stack, each, float_dtype, fold

# Each optional member, and the methods that it depends on. Overriding one of those makes it stale.
_SHORTCUTS = {
    "sum": ("add",),
    "vecmat": ("add", "mul", "sum"),
    "scale": ("mul",),
    "divide": ("mul",),
    "commutative": ("mul",),
    "lift_keeps_products": ("mul", "lift"),
    "lift_keeps_sums": ("add", "lift"),
}


class UnrankedError(TypeError):
    """A semiring without `rank` was asked to order its elements."""


class Semiring(pytrees.Node, ABC):
    """What to do with one element, which is any fixed-shape pytree.

    Subclass this as a frozen dataclass, so that it hashes by value, and define `zero`, `one`,
    `add` and `mul`. The kernel supplies every other axis and multiplies in path order, so `mul`
    need not commute. The other methods are optional; `seqjax.testing.check_laws` checks them all.
    It is a pytree, so `jit`, `grad` and `vmap` reach its arrays; a field that sets a shape needs
    `field(metadata={"static": True})`.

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

    _associative: ClassVar[bool] = True  # if False, a step's terms must be summed all at once

    def __init_subclass__(cls, **options: Any) -> None:
        """Drop any inherited shortcut for an operation that the subclass has changed."""
        super().__init_subclass__(**options)

        def depth(name: str) -> int:
            return next(n for n, base in enumerate(cls.__mro__) if name in vars(base))

        if cls.__module__.startswith("seqjax."):
            return
        stale = {name for name, uses in _SHORTCUTS.items() if min(map(depth, uses)) < depth(name)}
        if not stale >= {"scale", "divide"}:  # whoever wrote one of the two relies on the other
            stale -= {"scale", "divide"}
        inherited = cls.sum
        for name in stale:
            if cls.__mro__[depth(name)] is not Semiring:
                setattr(cls, name, vars(Semiring)[name])
        if cls.sum is not inherited:
            cls.add, cls.sum = _kept_apart(cls.add, inherited)  # type: ignore[method-assign]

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

    @property
    def lift_keeps_products(self) -> bool:
        """Whether `lift(a + b)` is `lift(a) ⊗ lift(b)`, so that an edge may be left in factors."""
        return False

    @property
    def lift_keeps_sums(self) -> bool:
        """Whether `lift(logaddexp(a, b))` is `lift(a) ⊕ lift(b)`, so an edge may stay a sum."""
        return False

    def sum(self, stack: Stack) -> Element:
        """Add up a non-empty stack of elements."""
        return fold(self.add, stack, commutes=True)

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


class Commutative(Semiring):
    """A semiring whose `mul` commutes, and in which `lift(a + b)` is `lift(a) ⊗ lift(b)`."""

    @property
    def commutative(self) -> bool:
        return True

    @property
    def lift_keeps_products(self) -> bool:
        return True


_adding = contextvars.ContextVar("adding", default=False)


def _kept_apart(add: Callable[..., Element], inherited: Callable[..., Element]) -> tuple[Any, Any]:
    """Return a subclass's `add`, and a `sum` that folds it.

    Inside that `add`, `sum` is still the inherited one, or the two could call each other forever.
    """

    @functools.wraps(add)
    def marked(self: Semiring, a: Element, b: Element) -> Element:
        context = contextvars.copy_context()
        context.run(_adding.set, True)
        return context.run(add, self, a, b)

    def total(self: Semiring, stack: Stack) -> Element:
        return (inherited if _adding.get() else Semiring.sum)(self, stack)

    return marked, total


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

    def lift(self, score: Float[Array, ""]) -> Element:
        return self.base.lift(score)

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
    """Refuse anything but an instance of a semiring."""
    if not isinstance(value, Semiring):
        raise TypeError(f"{name} is {value!r}; pass an instance of a Semiring, such as Log()")


def lift(semiring: Semiring, scores: Array) -> Stack:
    """Lift each score of an array."""
    one = semiring.one(scores.dtype)

    def lifted(score: Array) -> Element:
        element = semiring.lift(score)
        return jax.tree.map(lambda x, like: jnp.asarray(x, jnp.result_type(like)), element, one)

    return each(lifted, scores.ndim)(scores)
