"""The transition of a structure with silent steps: moves that consume no position."""

import functools
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from jaxtyping import Array

from seqjax.chain.transitions.base import Shape, Stacked, Step, only
from seqjax.chain.transitions.vectors import Vectors
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import Stack, float_dtype, length


@dataclass(frozen=True, eq=False)
class Silent(Stacked):
    """Each way from one label to the next is an outcome of its own, so none is summed beforehand.

    A subclass may add arrays that are not scores. Each has one axis.

    Attributes:
        scores: `[..., E]` or `[..., T-1, E]`, which the subclass reads as it likes.
        backwards: Whether it has been turned round.
    """

    scores: Any
    _: KW_ONLY
    backwards: bool = False

    _is_silent = True

    @property
    @abstractmethod
    def blocks(self) -> tuple[int, ...]:
        """The number of labels of each kind, in order. Padding adds to the end of a block."""

    @property
    def num_labels(self) -> int:
        """The number of labels of all kinds, K."""
        return sum(self.blocks)

    @abstractmethod
    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        """Return `⊕ message[i] ⊗ way` over the ways from every i, for each label j."""

    @abstractmethod
    def backward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        """Do the same with every way turned round."""

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return self._stepper(semiring, length(message))(message)

    def transposed(self) -> Self:
        return replace(self, backwards=not self.backwards)

    def _shape(self, num_labels: int, given: Shape) -> Shape:
        return given[-1:]

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        if not semiring._associative:
            raise ValueError(
                "sparsemax cannot regroup its sums, as this structure would have it do"
            )
        vectors = Vectors(semiring, float_dtype(self.scores))
        across = self.backward if self.backwards else self.forward
        return functools.partial(across, vectors, vectors.full(self.scores))

    def _column(self, label: Array, num_labels: int, ways: Semiring) -> Stack:
        turned = self.transposed()._with(lift(ways, self.scores))
        return turned.step(ways, only(ways, label, num_labels, self.scores.dtype))

    def _table(self, semiring: Semiring, num_labels: int) -> Stack:
        raise TypeError(
            "this call needs a table of transitions, and that structure's chain has none"
        )
