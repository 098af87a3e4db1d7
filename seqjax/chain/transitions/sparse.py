"""`SparseTransition`: a transition that lists its legal edges."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from seqjax.chain.transitions.base import Shape, Stacked, Step
from seqjax.chain.transitions.pattern import Pattern
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, length
from seqjax.storage.pickles import pickled_as


@pickled_as("chain.SparseTransition")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class SparseTransition(Stacked):
    """A transition that bans every pair but `sources[e] → targets[e]`. It costs E, not K², a step.

    `scores` is `[E]`, `[..., E]`, or `[..., T-1, E]` to vary by position. It is the only leaf of
    the pytree: the edges are static, and each new set of them compiles again.

    >>> import seqjax as sj
    >>> ring = SparseTransition([0, 1, 2], [1, 2, 0], jnp.zeros(3))
    >>> sj.viterbi(sj.Chain(jnp.zeros((4, 3)), ring, start=jnp.arange(3.0))).labels.tolist()
    [2, 0, 1, 2]
    """

    scores: Any
    _ends: tuple[bytes, bytes] = field(metadata={"static": True})

    _is_listed = _is_product = True

    def __init__(
        self, sources: Int[ArrayLike, " edges"], targets: Int[ArrayLike, " edges"], scores: Any
    ):
        first, second = np.asarray(sources), np.asarray(targets)
        if first.ndim != 1 or first.shape != second.shape or not len(first):
            raise ValueError(
                f"sources has shape {first.shape} and targets {second.shape}; "
                "expected (E,) for both, with at least one edge"
            )
        pairs = np.stack([first, second])
        if pairs.dtype.kind not in "iu" or pairs.min() < 0 or pairs.max() >= 2**31:
            raise ValueError("sources and targets must be labels: whole numbers, 0 or more")
        ordered = pairs[:, np.lexsort(pairs)]
        if len(twice := ordered[:, 1:].T[~np.diff(ordered).any(0)]):
            source, target = twice[0]
            raise ValueError(
                f"the edge from {source} to {target} is listed twice; give it one score"
            )
        ends = first.astype(np.int32).tobytes(), second.astype(np.int32).tobytes()
        vars(self).update(scores=scores, _ends=ends)

    @classmethod
    def banded(cls, scores: Any, offsets: Int[ArrayLike, " diagonals"]) -> Self:
        """Let `scores[..., i, d]` score label i followed by `i + offsets[d]`, where that exists.

        >>> SparseTransition.banded(jnp.zeros((3, 2)), [0, 1]).targets.tolist()
        [0, 1, 1, 2, 2]
        """
        scores, steps = jnp.asarray(scores), np.asarray(offsets)
        if scores.ndim < 2 or scores.shape[-1:] != steps.shape:
            raise ValueError(f"scores has shape {scores.shape}; expected (..., K, {steps.size})")
        targets = np.arange(scores.shape[-2])[:, None] + steps
        rows, columns = np.nonzero((targets >= 0) & (targets < len(targets)))
        return cls(rows, targets[rows, columns], scores[..., rows, columns])

    @property
    def sources(self) -> Int[np.ndarray, " edges"]:
        """The label that each edge leaves."""
        return np.frombuffer(self._ends[0], np.int32)

    @property
    def targets(self) -> Int[np.ndarray, " edges"]:
        """The label that each edge enters."""
        return np.frombuffer(self._ends[1], np.int32)

    def __repr__(self) -> str:
        return f"SparseTransition({self.sources!r}, {self.targets!r}, {self.scores!r})"

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return Pattern(*self._ends, length(message)).stepper(semiring, self.scores)(message)

    def transposed(self) -> Self:
        turned = self._with(self.scores)
        vars(turned).update(_ends=self._ends[::-1])
        return turned

    def _check(self, num_labels: int, shape_of: Callable[[Any], Shape]) -> None:
        if (highest := max(self.sources.max(), self.targets.max())) >= num_labels:
            raise ValueError(
                f"transition has an edge at label {highest} but unary has {num_labels} labels; "
                f"use 0 to {num_labels - 1}"
            )

    def _shape(self, num_labels: int, given: Shape) -> Shape:
        return self.sources.shape

    def _column_work(self, num_labels: int) -> int:
        return num_labels

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        return Pattern(*self._ends, num_labels).stepper(semiring, self.scores)

    def _entering(self, label: Array, num_labels: int, ways: Semiring) -> tuple[Array, Array]:
        sources, numbers = Pattern(*self._ends, num_labels).entering(label)
        scores = jnp.where(sources < num_labels, self.scores[numbers], -jnp.inf)
        return jnp.minimum(sources, num_labels - 1), scores

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Array:
        sources, numbers = Pattern(*self._ends, num_labels).entering(label)
        absent = jnp.full(num_labels, -jnp.inf, self.scores.dtype)
        return absent.at[sources].set(self.scores[numbers], mode="drop")

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        candidates, numbers = jax.vmap(Pattern(*self._ends, num_labels).entering)(targets)
        matches, times = (
            candidates == sources[:, None],
            (jnp.arange(sources.size),) * self._varies(0),
        )
        found = self.scores[*times, jnp.where(matches, numbers, 0).sum(1)]
        return jnp.where(matches.any(1), found, -jnp.inf)

    def _table(self, semiring: Semiring, num_labels: int) -> Stack:
        def spread(leaf: Array, absent: Any) -> Array:
            lead = leaf.shape[: leaf.ndim - jnp.ndim(absent) - 1]
            table = jnp.full(
                (*lead, num_labels, num_labels, *jnp.shape(absent)), absent, leaf.dtype
            )
            return table.at[*[slice(None)] * len(lead), self.sources, self.targets].set(leaf)

        return jax.tree.map(spread, self.scores, semiring.zero(float_dtype(self.scores)))

    def _with_gap(self, gap: int) -> "SparseTransition":
        """Add a label that may come before and after any other, with a score of 0."""
        labels, gaps = np.arange(gap + 1), np.full(gap + 1, gap)
        return SparseTransition(
            np.concatenate([self.sources, labels, gaps[1:]]),
            np.concatenate([self.targets, gaps, labels[:-1]]),
            jnp.pad(self.scores, [(0, 0)] * (self.scores.ndim - 1) + [(0, 2 * gap + 1)]),
        )
