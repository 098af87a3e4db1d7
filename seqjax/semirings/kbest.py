"""The combinator that keeps the k best elements of a ranked semiring."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from seqjax.checks import require_counts
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, length, repeat, take


@dataclass(frozen=True)
class KBest(Semiring):
    """The `k` best elements of a ranked `base`, stacked best first and filled up with its zero.

    >>> import seqjax as sj
    >>> from seqjax.semirings import MaxPlus
    >>> chain = sj.Chain([[0.0, 1.0], [0.0, 2.0]], jnp.zeros((2, 2)))
    >>> sj.path_sum(chain, KBest(5, MaxPlus())).tolist()
    [3.0, 2.0, 1.0, 0.0, -inf]
    """

    k: int = field(metadata={"static": True})
    base: Semiring

    def __post_init__(self) -> None:
        require_counts(1, k=self.k)
        require_semiring(self.base, "base")

    def zero(self, dtype: DTypeLike) -> Stack:
        return repeat(self.base.zero(dtype), self.k)

    def one(self, dtype: DTypeLike) -> Stack:
        return self._alone(self.base.one(dtype))

    def add(self, a: Stack, b: Stack) -> Stack:
        return self._best(concatenate(a, b))

    def mul(self, a: Stack, b: Stack) -> Stack:
        # `b` may be a short form, with only its best entry. That keeps the order of `a`.
        if length(b) == 1:
            return jax.vmap(self.base.mul, (0, None))(a, take(b, 0))
        # The pair of the m-th and n-th best has mn - 1 pairs at least as good ahead of it.
        places = np.arange(1, self.k + 1)
        i, j = np.nonzero(np.outer(places, places) <= self.k)
        return self._best(jax.vmap(self.base.mul)(take(a, i), take(b, j)))

    def lift(self, score: Float[Array, ""]) -> Stack:
        return self._alone(self.base.lift(score))

    @property
    def commutative(self) -> bool:
        return self.base.commutative

    @property
    def lift_keeps_products(self) -> bool:
        return self.base.lift_keeps_products

    def sum(self, stack: Stack) -> Stack:
        return self._best(jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), stack))

    def scale(self, message: Stack) -> Stack:
        return self._alone(self.base.scale(take(message, np.s_[:, 0])))

    def divide(self, a: Stack, scale: Stack) -> Stack:
        return jax.vmap(self.base.divide, (0, None))(a, take(scale, 0))

    def rank(self, a: Stack) -> tuple[Array, ...]:
        return tuple(key for place in range(self.k) for key in self.base.rank(take(a, place)))

    def _alone(self, element: Element) -> Stack:
        zeros = repeat(self.base.zero(float_dtype(element)), self.k - 1)
        return concatenate(repeat(element, 1), zeros)

    def _keys(self, candidates: Stack) -> tuple[Array, ...]:
        return jax.vmap(self.base.rank)(candidates)

    def _best(self, candidates: Stack) -> Stack:
        keys = self._keys(lax.stop_gradient(candidates))
        if len(keys) == 1 and jnp.issubdtype(keys[0].dtype, jnp.floating):
            # NaN goes first whatever its sign bit, so that it is never dropped.
            order = lax.top_k(jnp.where(jnp.isnan(keys[0]), jnp.inf, keys[0]), self.k)[1]
        else:
            order = jnp.lexsort(keys[::-1])[::-1][: self.k]
        return take(candidates, order)
