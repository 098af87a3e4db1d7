"""Edges that are routes through a graph, whose silent steps consume no position.

A graph gives one step of the recursion in each direction. All else follows from those two: the
routes into a label are a step backward from it, and the edges' counts are a step's derivative.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.chain.edges import Step, TracedByRows
from seqjax.runtime import sharding
from seqjax.semirings import Log, MaxPlus
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, take
from seqjax.semirings.vectors import Vectors


class Graph(pytrees.Node, ABC):
    """The routes from each label to the next. Each of its arrays, if it has any, has one axis."""

    @property
    @abstractmethod
    def blocks(self) -> tuple[int, ...]:
        """The number of labels of each kind, in order. Padding adds to the end of a block."""

    @property
    def num_labels(self) -> int:
        """K."""
        return sum(self.blocks)

    @abstractmethod
    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        """Return `⊕ message[i] ⊗ route` over the routes from every i, for each label j."""

    @abstractmethod
    def backward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        """Do the same with every route turned round."""


@pytrees.register
@dataclass(frozen=True, eq=False)
class RoutedTransition:
    """A chain's transition: a graph, and `[..., E]` or `[..., T-1, E]` scores that it reads."""

    scores: Any
    graph: Any


@pytrees.register
@dataclass(frozen=True, eq=False)
class RoutedEdges(TracedByRows):
    """The layout of a `RoutedTransition`. See `DenseEdges`.

    Attributes:
        graph: The graph.
        backwards: Whether it has been turned round.
        by_best: Whether a pair of labels scores as its best route, and not as the sum of all.
    """

    graph: Graph
    backwards: bool = field(default=False, metadata={"static": True})
    by_best: bool = field(default=False, metadata={"static": True})

    def step(self, semiring: Semiring, edges: Stack) -> Step:
        if not semiring._associative:
            raise ValueError(
                "sparsemax cannot regroup its sums, as this structure would have it do"
            )
        vectors = Vectors(semiring, float_dtype(edges))
        across = self.graph.backward if self.backwards else self.graph.forward
        return functools.partial(across, vectors, vectors.full(take(edges, 0)))

    def reversed(self, edges: Stack, axis: int) -> tuple[Self, Stack]:
        return replace(self, backwards=not self.backwards), edges

    def routes_into(self, semiring: Semiring, edges: Stack, label: Array) -> Stack:
        """Return the sum of the routes from each label into this one. `mul` must commute."""
        only = Vectors(semiring, float_dtype(edges)).marking(
            jnp.arange(self.graph.num_labels) == label
        )
        return self.reversed(edges, 0)[0].step(semiring, edges)(only)

    def into(self, edges: Array, label: Array) -> Float[Array, " source"]:
        return self.routes_into(MaxPlus() if self.by_best else Log(), edges, label)

    def between(self, edges: Array, when: tuple, sources: Array, targets: Array) -> Array:
        @jax.checkpoint
        def pair(_: None, step: tuple) -> tuple[None, Array]:
            when, source, target = step
            return None, self.into(edges[when], target)[source]

        return sharding.scan(pair, None, (when, sources, targets), like=edges)[1]


def map_scores(function: Any, transition: Any) -> Any:
    """Apply a function to each array of a transition's scores, and to none of its graph."""
    if isinstance(transition, RoutedTransition):
        return replace(transition, scores=jax.tree.map(function, transition.scores))
    return jax.tree.map(function, transition)
