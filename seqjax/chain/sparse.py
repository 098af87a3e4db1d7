"""`SparseTransition`: a transition that lists its legal edges."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Int

from seqjax.chain.edges import SparseEdges
from seqjax.pytrees import exportable


@exportable
@jax.tree_util.register_pytree_node_class
class SparseTransition:
    """A transition that bans every pair but `sources[e] → targets[e]`. It costs E, not K², a step.

    `scores` is `[E]`, `[..., E]`, or `[..., T-1, E]` to vary by position. It is the only leaf of
    the pytree: the edges are static, and each new set of them compiles again.

    >>> import seqjax as sj
    >>> ring = SparseTransition([0, 1, 2], [1, 2, 0], jnp.zeros(3))
    >>> sj.viterbi(sj.Chain(jnp.zeros((4, 3)), ring, start=jnp.arange(3.0))).labels.tolist()
    [2, 0, 1, 2]
    """

    scores: Any
    _ends: tuple[bytes, bytes]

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
        for source, target in ordered[:, 1:].T[~np.diff(ordered).any(0)][:1]:
            raise ValueError(
                f"the edge from {source} to {target} is listed twice; give it one score"
            )
        self.scores = scores
        self._ends = first.astype(np.int32).tobytes(), second.astype(np.int32).tobytes()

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

    def tree_flatten(self) -> tuple[tuple[Any], tuple[bytes, bytes]]:
        return (self.scores,), self._ends

    @classmethod
    def tree_unflatten(cls, ends: tuple[bytes, bytes], children: tuple[Any]) -> Self:
        transition = object.__new__(cls)
        transition._ends, (transition.scores,) = ends, children
        return transition


def with_scores(transition: SparseTransition, scores: Any) -> SparseTransition:
    """Return the same edges with other scores."""
    return SparseTransition.tree_unflatten(transition._ends, (scores,))


def pattern(transition: SparseTransition, num_labels: int) -> SparseEdges:
    """Return the edges alone, as the recursion reads them."""
    highest = max(transition.sources.max(), transition.targets.max())
    if highest >= num_labels:
        raise ValueError(
            f"transition has an edge at label {highest} but unary has {num_labels} labels; "
            f"use 0 to {num_labels - 1}"
        )
    return SparseEdges(*transition._ends, num_labels)


def to_table(transition: SparseTransition, num_labels: int, zero: Any) -> Any:
    """Return the dense transition, with the element `zero` for each absent edge."""
    edges = pattern(transition, num_labels)

    def spread(leaf: jax.Array, absent: Any) -> jax.Array:
        lead = leaf.shape[: leaf.ndim - jnp.ndim(absent) - 1]
        table = jnp.full((*lead, num_labels, num_labels, *jnp.shape(absent)), absent, leaf.dtype)
        return table.at[*[slice(None)] * len(lead), edges.sources, edges.targets].set(leaf)

    return jax.tree.map(spread, transition.scores, zero)
