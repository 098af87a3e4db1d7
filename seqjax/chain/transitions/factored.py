"""Transitions that are products of small tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from seqjax.chain.transitions.base import Shape, Transition
from seqjax.runtime.arrays import as_array, is_symbolic
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, length
from seqjax.semirings.logspace import logsumexp


@dataclass(frozen=True, eq=False)
class KroneckerTransition(Transition):
    """Several chains that move side by side. A step costs K times the sum of the tables' sizes.

    A label is a choice of one label for each table, numbered row-major: the first table's changes
    slowest. An edge scores the sum of the tables' edges.

    Attributes:
        tables: A list of square tables of log scores.

    >>> import seqjax as sj
    >>> stay, swap = jnp.log(jnp.eye(3)), jnp.log(1 - jnp.eye(2))
    >>> chain = sj.Chain(jnp.zeros((3, 6)), KroneckerTransition([stay, swap]), jnp.arange(6.0))
    >>> sj.viterbi(chain).labels.tolist()
    [5, 4, 5]
    """

    tables: Sequence[Any]
    _: KW_ONLY
    _backwards: bool = False  # the factors then multiply in the other order

    unambiguous = _is_product = _transposes_elements = True
    _steps_at_once = 1024

    def __post_init__(self) -> None:
        if not isinstance(self.tables, list | tuple) or not self.tables:
            raise TypeError("tables must be a list of square tables; for one, pass [table]")
        tables = (as_array(x) if isinstance(x, list) else x for x in self.tables)
        object.__setattr__(self, "tables", type(self.tables)(tables))

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        # Each table acts on the slowest axis, which then becomes the fastest; or the reverse.
        axis = 0 if self._backwards else 1
        for table in self.tables[::-1] if self._backwards else self.tables:
            sizes = (-1, length(table)) if self._backwards else (length(table), -1)
            rows = jax.tree.map(lambda x, sizes=sizes: x.reshape(*sizes, *x.shape[1:]), message)
            moved = jax.vmap(semiring.vecmat, (axis, None), 1 - axis)(rows, table)
            message = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), moved)
        return message

    def transposed(self) -> "KroneckerTransition":
        return KroneckerTransition(_turned(self.tables), _backwards=not self._backwards)

    def _check(self, num_labels: int, shape_of: Callable[[Any], Shape]) -> None:
        shapes = list(map(shape_of, self.tables))
        square = all(len(shape) == 2 and shape[0] == shape[1] for shape in shapes)
        if not square or math.prod(shape[0] for shape in shapes) != num_labels:
            raise ValueError(
                f"the tables have shapes {shapes} but unary has {num_labels} labels; expected "
                f"square tables whose sizes multiply to {num_labels}. {_SHARED}"
            )

    def _size(self) -> int:
        sizes = list(map(length, self.tables))
        return max(super()._size(), math.prod(sizes))

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Array:
        column = jnp.zeros(1, self.tables[0].dtype)
        for table, own in zip(self.tables, self._digits(label), strict=True):
            column = (column[:, None] + table[None, :, own]).ravel()
        return column

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        triples = zip(self.tables, self._digits(sources), self._digits(targets), strict=True)
        return jnp.stack([table[i, j] for table, i, j in triples]).sum(0)

    def _digits(self, labels: Array) -> list[Array]:
        sizes = list(map(len, self.tables))
        return [labels // math.prod(sizes[n + 1 :]) % size for n, size in enumerate(sizes)]


@dataclass(frozen=True, eq=False)
class LowRankTransition(Transition):
    """The edge from i to j scores `logsumexp(left[i] + right[:, j])`. A step costs 2 × K × R.

    Attributes:
        left: `[K, R]` log scores, from each label to each of R hidden choices.
        right: `[R, K]`, from each of those to the next label.

    >>> import seqjax as sj
    >>> two_ways = LowRankTransition(jnp.zeros((3, 2)), jnp.zeros((2, 3)))
    >>> round(float(sj.viterbi(sj.Chain(jnp.zeros((2, 3)), two_ways)).score), 4)  # log 2
    0.6931
    """

    left: Any
    right: Any

    _is_product = _transposes_elements = True
    _steps_at_once = 1024

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return semiring.vecmat(semiring.vecmat(message, self.left), self.right)

    def transposed(self) -> "LowRankTransition":
        return LowRankTransition(*_turned([self.right, self.left]))

    def _check(self, num_labels: int, shape_of: Callable[[Any], Shape]) -> None:
        left, right = shape_of(self.left), shape_of(self.right)
        if len(left) != 2 or left[0] != num_labels or not left[1] or right != left[::-1]:
            raise ValueError(
                f"left has shape {left} and right {right} but unary has {num_labels} labels; "
                f"expected ({num_labels}, R) and (R, {num_labels}). {_SHARED}"
            )

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Array:
        return logsumexp(self.left.T + self.right[:, label, None], 0)

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        return logsumexp(self.left[sources] + self.right.T[targets])

    def _flow(self, real: Semiring, past: Array, future: Array) -> Array:
        if is_symbolic(past.shape[0]) or past.shape[0] > self._steps_at_once:
            return super()._flow(real, past, future)
        # Both gradients are then [R, K], so XLA transposes no array of time × K to find them.
        rows = lax.optimization_barrier((self.left.T, self.right))
        before, after = (
            jnp.inner(x, y, precision="highest") for x, y in zip((past, future), rows, strict=True)
        )
        return (before * after).sum()


_SHARED = "A batch shares its transition, so use vmap to give each chain its own"


def _turned(tables: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tables)
