"""The transition that a plain array stands for."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqjax.batching.padding import in_blocks
from seqjax.chain.transitions.base import Shape, Stacked, Step, Transition
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import Pair, below_peak, plus
from seqjax.semirings.elements import Stack
from seqjax.semirings.logspace import exp, where


@dataclass(frozen=True, eq=False)
class DenseTransition(Stacked):
    """Entry `[i, j]` of the scores leads from label i to label j."""

    scores: Any

    _is_table = _is_listed = _is_product = True
    _axes = 2

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return semiring.vecmat(message, self.scores)

    def transposed(self) -> "DenseTransition":
        return DenseTransition(jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), self.scores))

    def _shape(self, num_labels: int, given: Shape) -> Shape:
        return num_labels, num_labels

    def _plain(self) -> Any:
        return self.scores

    def _column_work(self, num_labels: int) -> int:
        return num_labels

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        return lambda message: semiring.vecmat(message, self.scores)

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Array:
        return lax.dynamic_index_in_dim(
            self.scores.T, label, 0, False, allow_negative_indices=False
        )

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        times = (lax.iota(jnp.int32, sources.size),) * self._varies(0)
        return self.scores[*times, sources, targets]

    def _table(self, semiring: Semiring, num_labels: int) -> Stack:
        return self.scores

    def _with_gap(self, gap: int) -> "DenseTransition":
        """Add a label that may come before and after any other, with a score of 0."""
        return self._with(jnp.pad(self.scores, [(0, 0)] * (self.scores.ndim - 2) + [(0, 1)] * 2))

    def _counts_apart(self, time: int) -> bool:
        # For a wide chain, one matrix product for the whole batch is quicker.
        size = self.scores.shape[-1]
        return (
            self._varies(0) or is_symbolic(time) or (size <= time and (size < 128 or time > 8192))
        )

    def _outer(
        self, past: Float[Array, "time source"], future: Float[Array, "time target"]
    ) -> Array:
        """Return the derivative of `_flow`. A long chain is summed in blocks, to limit rounding."""
        if self._varies(0):
            return jnp.pad(past[:, :, None] * future[:, None], ((1, 0), (0, 0), (0, 0)))[
                : self.scores.shape[0]
            ]
        if not is_symbolic(past.shape[0]) and past.shape[0] < 2 * 8192:
            # The barrier keeps XLA from fusing the product with a batch's sum, which is slow.
            return lax.optimization_barrier(
                lax.dot_general(past, future, (([0], [0]), ([], [])), "highest")
            )
        blocks = in_blocks(past, 8192), in_blocks(future, 8192)
        return jnp.einsum("bti,btj->bij", *blocks, precision="highest").sum(0)

    def _flow(self, real: Semiring, past: Array, future: Array) -> Array:
        if self._counts_apart(past.shape[0] + 1):
            return (self._outer(past, future) * self.scores).sum()
        # The barrier keeps XLA from fusing the gradient's transposition into a loop, which is slow.
        onward = jnp.dot(future, self.scores.T, precision="highest")
        return (lax.optimization_barrier(onward) * past).sum()

    def _pull_back(self, before: Pair, marginals: Array) -> tuple[Array, list[Array]]:
        columns = Pair(*(lax.expand_dims(part, [1]) for part in before))
        # Beside a score as low as -1e30 even a pair is rounded by many nats, and could overflow.
        weights = exp(below_peak(plus(columns, self.scores), 0).clip(max=60))
        totals = weights.sum(0)
        pairs = weights * lax.expand_dims(marginals / where(totals == 0, 1, totals), [0])
        return pairs.sum(1), [pairs]


def as_transition(field: Any) -> Transition:
    """Return a chain's transition as a `Transition`."""
    return field if isinstance(field, Transition) else DenseTransition(field)
