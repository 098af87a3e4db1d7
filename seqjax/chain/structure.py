"""`Structure`: any model whose outcomes are the paths of a chain, and so gets every query."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax import pytrees
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, check_labels
from seqjax.chain.types import Chain, Path
from seqjax.runtime import sharding
from seqjax.runtime.arrays import computed, is_on_host
from seqjax.semirings.base import Semiring

Query = Callable[..., Any]


class Structure(pytrees.Node, ABC):
    """A model that is run as a chain over states of its own, with one path for each outcome.

    Subclass this as a frozen dataclass, which becomes a pytree by itself, and define `to_chain`. A
    field that holds no array needs `field(metadata={"static": True})`. If several states stand
    for one label, define `state_labels` too.

    >>> from dataclasses import dataclass
    >>> import seqjax as sj
    >>> @dataclass(frozen=True)
    ... class Rising(Structure):
    ...     unary: jax.Array
    ...     def to_chain(self):
    ...         size = self.unary.shape[-1]
    ...         return Chain(self.unary, jnp.log(jnp.triu(jnp.ones((size, size)))))
    >>> sj.viterbi(Rising(jnp.array([[0.0, 1.0], [3.0, 0.0], [0.0, 1.0]]))).labels.tolist()
    [0, 0, 1]
    """

    @abstractmethod
    def to_chain(self) -> Chain:
        """Return the chain of scores over the states, with any batch axes."""

    @property
    def state_labels(self) -> Int[np.ndarray, " states"] | None:
        """The label that each state stands for, in NumPy; None if the states are the labels."""
        return None

    def from_path(self, path: Path) -> Any:
        """Return the outcome that a path of states means. By default it is a `Path` of labels."""
        if self.state_labels is None:
            return path
        owners = np.append(self.state_labels, -1).astype(np.int32)  # no state, -1, has no label
        if is_on_host(path.labels):
            return Path(computed(owners.take, path.labels), path.score)
        divided = sharding.batch_axes(path.labels, 0, path.labels.ndim)
        return Path(sharding.automatic(jnp.take, owners, path.labels, batch=divided), path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Any:
        """Return what the states' marginals mean. By default they are added up for each label."""
        if self.state_labels is None:
            return marginals
        owners = np.asarray(self.state_labels)
        if is_on_host(marginals):
            return computed(functools.partial(_totals, owners), marginals)

        def totals(marginals: Array) -> Array:
            empty = jnp.zeros((*marginals.shape[:-1], owners.max() + 1), marginals.dtype)
            return empty.at[..., owners].add(marginals)

        divided = sharding.batch_axes(marginals, 1, marginals.ndim - 1)
        return sharding.automatic(totals, marginals, batch=divided)

    def to_elements(self, semiring: Semiring) -> Chain:
        """Do as `to_chain` when the fields hold a semiring's elements, for `lifted=True`."""
        raise TypeError(
            f"{type(self).__name__} does not take lifted=True; give it a method "
            "to_elements(semiring), or lift the fields of its to_chain()"
        )

    # The rest is how the queries reach a structure.

    def _ask(
        self, question: str, *others: Any, time_axis: int | None = None, **options: Any
    ) -> Any:
        """Call one of the methods below. The library's structures map it over padded sequences."""
        try:
            return getattr(self, question)(*others, **options)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"{type(self).__name__} reads a traced value in Python; declare each field that "
                'sets a shape with field(metadata={"static": True})'
            ) from error

    def _value(self, *others: "Structure", query: Query, **options: Any) -> Any:
        return query(*(each.to_chain() for each in (self, *others)), **options)

    def _marginals(self, *key: Any, query: Query, **options: Any) -> Any:
        return self.from_marginals(query(*key, self.to_chain(), **options))

    def _outcome(self, *key: Any, query: Query, **options: Any) -> Any:
        return self.from_path(query(*key, self.to_chain(), **options))

    def _sum(self, *, query: Query, semiring: Semiring, lifted: bool, **options: Any) -> Any:
        chain = self.to_elements(semiring) if lifted else self.to_chain()
        return query(chain, semiring, lifted=lifted, **options)

    def _scaled(self, scale: Callable[[Any], Any]) -> Self:
        """Apply a function to each chain and each other array of scores."""
        raise TypeError(
            f"which fields of a {type(self).__name__} are scores is not known; scale them before "
            "you build it, or pass its to_chain()"
        )

    def _checked_labels(self, labels: Any) -> Batch:
        """Validate the labels for a loss."""
        owners = self.state_labels
        count = None if owners is None else int(np.max(owners)) + 1
        return check_labels(labels, check_chain(self.to_chain()), count)

    def _allowed(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        """Mark the states of this structure's chain that agree with the labels."""
        size = np.shape(chain.unary)[-1]
        owners = np.arange(size) if self.state_labels is None else np.asarray(self.state_labels)
        return labels[..., None] == owners.astype(np.int32).reshape(*[1] * labels.ndim, size)


def _totals(owners: np.ndarray, marginals: np.ndarray) -> np.ndarray:
    totals = np.zeros((*marginals.shape[:-1], owners.max() + 1), marginals.dtype)
    np.add.at(totals.T, owners, marginals.T)
    return totals
