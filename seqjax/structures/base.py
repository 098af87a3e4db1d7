"""What the structures share: each answers its queries through a chain over states of its own."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import chain as chains
from seqjax import losses, pytrees
from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_labels
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Element


class Structure(ABC):
    """A frozen dataclass, which becomes a pytree. Its queries are for one checked sequence."""

    @abstractmethod
    def _checked(self) -> Batch:
        """Validate the fields, and find their batch axes."""

    @abstractmethod
    def _checked_labels(self, labels: Any) -> Batch:
        """Validate the labels for a loss."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pytrees.register(cls)


class Reducible(Structure):
    """A structure with a label for each position, whose outcomes are the paths of one chain."""

    @abstractmethod
    def _reduced(self, semiring: Semiring) -> Chain:
        """Return that chain, holding the semiring's elements."""

    @abstractmethod
    def _owners(self) -> Int[Array, " states"]:
        """Return the label that each of its states stands for."""

    @abstractmethod
    def _outcome(self, path: Path) -> Any:
        """Say what a path of states means."""

    @property
    @abstractmethod
    def _num_labels(self) -> int: ...

    def _checked_labels(self, labels: Any) -> Batch:
        own = self._checked()
        return check_labels(labels, Batch(own.value.chain, own.ranks.chain), self._num_labels)

    def _path_sum(self, semiring: Semiring) -> Element:
        return chains.path_sum(self._reduced(semiring), semiring, lifted=True)

    def _log_partition(self) -> Float[Array, ""]:
        return chains.log_partition(self._reduced(Log()))

    def _marginals(self) -> Float[Array, "time labels"]:
        by_state = chains.marginals(self._reduced(Log())).T
        return jax.ops.segment_sum(by_state, self._owners(), self._num_labels).T

    def _viterbi(self) -> Any:
        return self._outcome(chains.viterbi(self._reduced(Log())))

    def _sample(self, key: PRNGKeyArray) -> Any:
        return self._outcome(draw(key, self._reduced(Log())))

    def _loss(self, labels: Array) -> Array:
        chain = self._reduced(Log())
        loss = losses.partial(chain, labels[:, None] == self._owners()[None])
        known = ((labels >= 0) & (labels < self._num_labels)).all(where=chain.mask)
        return jnp.where(known, loss, jnp.nan)

    def _labels(self, states: Int[Array, " time"]) -> Int[Array, " time"]:
        return jnp.where(states < 0, -1, self._owners()[states])


def draw(key: PRNGKeyArray, chain: Chain) -> Path:
    """Return an exact draw with its score, which is `-inf` if no path is legal."""
    states = chains.sample(key, chain)
    return Path(states, chains.score(chain, states.clip(0)))
