"""`Structure`: any model whose outcomes are the paths of a chain, and so gets every query."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax import pytrees
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain, check_keys, check_labels
from seqjax.chain.types import Chain, Path
from seqjax.runtime import sharding
from seqjax.runtime.arrays import computed, is_known, is_on_host
from seqjax.runtime.compiling.arguments import Argument
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.logspace import nan_unless

Query = Callable[..., Any]


class Structure(pytrees.Node):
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

    marginals_have_time: ClassVar[bool] = True
    """Whether one sequence's marginals begin with an axis of time, from which to cut padding."""

    def to_chain(self) -> Chain:
        """Return the chain of scores over the states, with any batch axes."""
        if (chain := _reduced(self, Log(), False)) is None:
            raise TypeError(f"{type(self).__name__} has no chain; give it a method to_chain()")
        return chain

    @property
    def state_labels(self) -> Int[np.ndarray, " states"] | None:
        """The label that each state stands for, in NumPy; None if the states are the labels."""
        return None

    def from_path(self, path: Path) -> Any:
        """Return the outcome that a path of states means. By default it is a `Path` of labels."""
        if self.state_labels is None:
            return path
        owners = np.append(self.state_labels, -1).astype(np.int32)  # so that state -1 gets label -1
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
        if (chain := _reduced(self, semiring, True)) is None:
            raise TypeError(
                f"{type(self).__name__} does not take lifted=True; give it a method "
                "to_elements(semiring), or lift the fields of its to_chain()"
            )
        return chain

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain | None:
        """Return the chain of elements, in place of `to_chain` and `to_elements`.

        Unless they are `lifted`, the fields hold scores, and this lifts each on its own.
        """
        return None

    def to_batch(self, elements_of: Semiring | None = None) -> Batch | None:
        """Validate the fields, and say which of their axes are batch axes and which is time.

        The other methods then see one sequence at a time. Every array of floats must hold scores,
        or elements if a semiring is given. Calls on the host pad time with zeros, so one of the
        arrays must be a mask.
        """
        return None

    def check_labels(self, labels: Any) -> Batch:
        """Validate the labels for `crf_loss`."""
        owners = self.state_labels
        count = None if owners is None else int(np.max(owners)) + 1
        return check_labels(labels, check_chain(self.to_chain()), count)

    def agreeing_states(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        """Mark the states of this structure's chain that agree with the labels."""
        size = np.shape(chain.unary)[-1]
        owners = np.arange(size) if self.state_labels is None else np.asarray(self.state_labels)
        return labels[..., None] == owners.astype(np.int32).reshape(*[1] * labels.ndim, size)

    def answer_directly(self, query: Query, *arguments: Any, **options: Any) -> Any:
        """Answer a query, such as `seqjax.viterbi`, more quickly than the chain would; or None."""
        return None

    def _meaning(self) -> dict[str, Any]:
        """Return the fields, besides `state_labels`, that say which outcome a path stands for.

        Two structures can be compared path by path only if these are equal. It is called on the
        value of `to_batch`.
        """
        return {}


def ask(
    structure: Structure,
    query: Query,
    *arguments: Any,
    by: Callable[..., Any] | None = None,
    time_axis: int | None = None,
    padded: bool = True,
    **options: Any,
) -> Any:
    """Answer a query on a structure, mapped over its batch if it defines `to_batch`.

    `by(structure, query, *arguments, **options)` answers it from the chain. The arguments are a
    key, another structure, or a `Batch`.
    """
    by = by or by_value
    own = structure.to_batch(options["semiring"] if options.get("lifted") else None)
    if own is None:
        plain = (x.value if isinstance(x, Batch) else x for x in arguments)
        try:
            return _answer(structure, *plain, query=query, by=by, **options)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                f"{type(structure).__name__} reads a traced value in Python; declare each field "
                'that sets a shape with field(metadata={"static": True})'
            ) from error

    shape = own.shape

    def batch(argument: Any) -> Any:
        if isinstance(argument, Structure):
            return _comparable(own, argument.to_batch())
        return argument if isinstance(argument, Batch) else check_keys(argument, shape)

    is_drawn = any(not isinstance(x, Structure | Batch) for x in arguments)
    is_users = not Argument(options.get("semiring")).is_built_in
    if own.widths and own.widths.by_bans and (is_drawn or is_users):
        own = own._replace(widths=None)
    if by is by_marginals:
        time_axis = 0 if structure.marginals_have_time else None
        options["width_axis"] = own.widths and own.widths.in_marginals
    elif own.widths and own.widths.along_paths:
        options["width_axis"], time_axis = time_axis, None
    others = map(batch, arguments)
    return over_batch(
        _answer, own, *others, time_axis=time_axis, padded=padded, query=query, by=by, **options
    )


def _comparable(own: Any, other: Any) -> Batch:
    """Return the second of two structures, unless their paths stand for different outcomes."""
    sizes = [[size for size, _ in x.widths.sizes] for x in (own, other) if x and x.widths]
    if len(sizes) == 2 and sizes[0] != sizes[1]:
        raise ValueError(
            f"p and q have different states: besides their length, their sizes are {sizes[0]} and "
            f"{sizes[1]}; make them one size, with bans where one needs less"
        )
    for name, same in _agreement(own.value, other.value).items():
        if is_known(same) and not same:
            raise ValueError(f"p and q have different {name}; they may differ only in their scores")
    return other


def _agreement(first: Structure, second: Structure) -> dict[str, Any]:
    """Say for each part of two structures' `_meaning` whether it is the same in both."""

    def same(a: Any, b: Any) -> Any:
        xp = np if is_known(a, b) else jnp
        return xp.equal(*xp.broadcast_arrays(a, b)).all()

    ours, theirs = first._meaning(), second._meaning()
    pairs = {name: map(same, *map(jax.tree.leaves, (ours[name], theirs[name]))) for name in ours}
    return {name: functools.reduce(operator.and_, each) for name, each in pairs.items()}


def by_value(structure: Structure, query: Query, *others: Structure, **options: Any) -> Any:
    """Run the query on the chain, and return its result unchanged."""
    found = query(*(each.to_chain() for each in (structure, *others)), **options)
    for other in others:  # under jit we cannot raise, so one that is not comparable gives NaN
        for same in _agreement(structure, other).values():
            found = nan_unless(same, found)
    return found


def by_marginals(structure: Structure, query: Query, *key: Any, **options: Any) -> Any:
    """Run the query on the chain, and convert its result with `from_marginals`."""
    return structure.from_marginals(query(*key, structure.to_chain(), **options))


def by_path(structure: Structure, query: Query, **options: Any) -> Any:
    """Run the query on the chain, and convert its result with `from_path`."""
    return structure.from_path(query(structure.to_chain(), **options))


def chain_under(structure: Structure, semiring: Semiring, lifted: bool) -> tuple[Chain, bool]:
    """Return the chain for a path sum, and whether it holds elements."""
    if (chain := _reduced(structure, semiring, lifted)) is not None:
        return chain, True
    return (structure.to_elements(semiring) if lifted else structure.to_chain()), lifted


def _reduced(structure: Structure, semiring: Semiring, lifted: bool) -> Chain | None:
    if type(structure).reduce_to_chain is Structure.reduce_to_chain:
        return None
    return ask(
        structure,
        Structure.reduce_to_chain,
        by=_reduce,
        padded=False,
        semiring=semiring,
        lifted=lifted,
    )


def _reduce(structure: Structure, query: Query, **options: Any) -> Chain | None:
    return structure.reduce_to_chain(**options)


def _answer(
    structure: Structure, *arguments: Any, query: Query, by: Callable[..., Any], **options: Any
) -> Any:
    found = structure.answer_directly(query, *arguments, **options)
    return by(structure, query, *arguments, **options) if found is None else found


def _totals(owners: np.ndarray, marginals: np.ndarray) -> np.ndarray:
    totals = np.zeros((*marginals.shape[:-1], owners.max() + 1), marginals.dtype)
    np.add.at(totals.T, owners, marginals.T)
    return totals
