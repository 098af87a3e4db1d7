"""Hidden-state CRFs: sub-states under each position's label."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, unary_shape
from seqjax.pytrees import exportable
from seqjax.semirings.base import Semiring
from seqjax.storage.pickles import pickled_as
from seqjax.structures.base import OverChain


@pickled_as("structures.HiddenPath")
@exportable
class HiddenPath(NamedTuple):
    """The labels, the hidden state at each position, and the unnormalised score of the two."""

    labels: Int[Array, "..."]
    states: Int[Array, "*batch time"]
    score: Float[Array, "*batch"]


@pickled_as("structures.HiddenStates")
@dataclass(frozen=True, eq=False)
class HiddenStates(OverChain):
    """A chain over K×S hidden states, in which state s belongs to label `s // S`.

    `viterbi` finds the best labels and states together. To find the best labels with the states
    summed out is NP-hard; the largest `marginals` are the usual stand-in.

    >>> from seqjax import structures
    >>> chain = Chain(np.log([[1.0, 2.0, 3.0, 2.0]]), np.zeros((4, 4)))
    >>> structures.marginals(HiddenStates(chain, 2)).round(4).tolist()
    [[0.375, 0.625]]
    """

    chain: Chain
    num_labels: int = field(metadata={"static": True})

    @property
    def state_labels(self) -> Int[np.ndarray, " states"]:
        size = np.shape(self.chain.unary)[-1]
        return np.arange(size) // (size // self.num_labels)

    def from_path(self, path: Path) -> HiddenPath:
        return HiddenPath(super().from_path(path).labels, *path)

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        chains = check_chain(self.chain, elements_of=elements_of)
        count, size = self.num_labels, unary_shape(chains)[-1]
        if not isinstance(count, int | np.integer) or count < 1 or size % count:
            raise ValueError(
                f"num_labels is {count!r} but unary has {size} states; pass a number that divides "
                "it, and ban the states that a label does not need"
            )
        value, ranks, timed = (HiddenStates(each, count) for each in chains[:3])
        return Batch(value, ranks, timed, chains.cost)

    def to_chain(self) -> Chain:
        return self.to_batch().value.chain

    def to_elements(self, semiring: Semiring) -> Chain:
        return self.to_batch(semiring).value.chain
