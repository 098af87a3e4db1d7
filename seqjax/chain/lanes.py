"""Running several chains abreast, as *lanes* along the last axis of every array.

`vmap` puts a batch first, so XLA vectorises over the labels, which wastes a register on three of
them. With the batch last, an element is a row of lanes, and the recursion is unchanged. A lane may
be a sequence of a batch, a restart of a fit, a block of time or a pair to align.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.batching.padding import in_blocks
from seqjax.chain.transitions.dense import DenseTransition
from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.variants import Function, mapped, with_variants

_FEW = 12  # up to this many labels, explicit loops are used in place of matrix products


def in_lanes(
    plain: Function, abreast: Function, *, least: int = 2, alone: Function | None = None
) -> Function:
    """Return a function that gives what `plain` does, and under `vmap` runs `abreast` instead.

    Args:
        plain: A function of one sequence. Derivatives are taken from it.
        abreast: The same function on arrays with a last axis of lanes, of size 1 where shared.
        least: The fewest lanes for which `abreast` is the quicker.
        alone: What runs on fewer lanes and outside `vmap`, if not `plain`.
    """

    def batched(size: int, has_rows: Any, *arguments: Any) -> Any:
        if is_symbolic(size) or size < least:
            return mapped(alone or plain, size, has_rows, *arguments)

        def turned(x: Array, has: bool) -> Array:
            return moved(x, 0, -1) if has else x[..., None]

        def back(x: Array) -> Array:
            return jnp.moveaxis(jnp.broadcast_to(x, (*x.shape[:-1], size)), -1, 0)

        return jax.tree.map(back, abreast(*jax.tree.map(turned, arguments, tuple(has_rows))))

    return with_variants(plain, alone=alone, batched=batched)


def moved(x: Array, source: int, target: int) -> Array:
    """Move an axis in one copy. XLA might otherwise redo the move in each kernel that reads it."""
    turned = jnp.moveaxis(x, source, target)
    return lax.optimization_barrier(turned.ravel()).reshape(turned.shape)


def each_lane(function: Function, *arguments: Any) -> Any:
    """Call a function of one sequence on each lane of some arguments."""
    axes = jax.tree.map(lambda x: -1 if x.shape[-1] > 1 else None, arguments)
    own = jax.tree.map(lambda x: x if x.shape[-1] > 1 else x[..., 0], arguments)
    if not jax.tree.leaves(axes):
        return jax.tree.map(lambda x: jnp.asarray(x)[..., None], function(*own))
    return jax.vmap(function, axes, -1)(*own)


def count_lanes(*trees: Any) -> int:
    """Return how many lanes some arrays have."""
    return max(leaf.shape[-1] for leaf in jax.tree.leaves(trees))


class Abreast(Trellis):
    """Trellises whose transition does not vary, and whose arrays have a last axis of lanes."""

    @classmethod
    def of(cls, scores: Trellis) -> Self:
        """Wrap a trellis that has a dense transition and already has a last axis of lanes."""
        unary = jnp.broadcast_to(scores.unary, (*scores.unary.shape[:2], count_lanes(scores)))
        return cls(unary, Tables(scores.transition._plain()), *scores[2:])

    @property
    def lanes(self) -> tuple[int, ...]:
        return jax.tree.leaves(self.unary)[0].shape[-1:]


@dataclass(frozen=True, eq=False)
class Tables(DenseTransition):
    """A table for each lane, `[K, K, lanes]`."""

    def transposed(self) -> "Tables":
        return self._with(self.scores.swapaxes(0, 1))

    def _less(self, level: Callable[..., Array]) -> tuple[Self, Any]:
        levels = level(self.scores, (0, 1))
        return self._with(self.scores - levels), levels[0, 0]

    def _outer(
        self, past: Float[Array, "time source lanes"], future: Float[Array, "time target lanes"]
    ) -> Float[Array, "source target lanes"]:
        if past.shape[1] > _FEW:
            past, future = (in_blocks(x, 8192) for x in (past, future))
            return jnp.einsum("btil,btjl->bijl", past, future, precision="highest").sum(0)

        def add(sums: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
            return sums + rows[0][:, :, None] * rows[1][:, None], None

        # So small a product is quicker as a loop. A long chain keeps several partial sums, each of
        # at most 1,024 terms, to limit rounding.
        ways = -(-len(past) // 1024)
        spare = [(0, -len(past) % ways), (0, 0), (0, 0)]
        rows = tuple(jnp.pad(x, spare).reshape(-1, ways, *x.shape[1:]) for x in (past, future))
        zeros = jnp.zeros((ways, past.shape[1], *past.shape[1:]), past.dtype)
        return sharding.scan(add, zeros, rows)[0].sum(0)


def vecmat(vector: Float[Array, "source *lanes"], matrix: Array) -> Float[Array, "target *lanes"]:
    """Multiply each lane's plain weights by its table."""
    size = len(matrix)
    if size > _FEW and matrix.size == size**2:
        return jnp.tensordot(matrix.reshape(size, size).T, vector, 1, precision="highest")
    return functools.reduce(jnp.add, (vector[i : i + 1] * matrix[i] for i in range(size)))
