"""`Transition`: what takes a message from one position to the next.

Between two labels there may be several *ways* through a transition's fields, as there are R through
a product of rank R. The edge from one label to the other is their sum.
"""

import dataclasses
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax import pytrees
from seqjax.batching.padding import in_blocks
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import CompensatedLog, Pair, as_pair
from seqjax.semirings.elements import Element, Stack, each, float_dtype, length, repeat, select

Step = Callable[[Stack], Stack]
Shape = tuple[int, ...]

_HINT = (
    "In {}.step, the message and the fields hold a semiring's elements, which may be any pytree. "
    "Work on scores before you build the transition, rearrange elements with jax.tree.map, and "
    'declare an array of indices with field(metadata={{"scores": False}}).'
)


class Transition(pytrees.Node, ABC):
    """The scores of all pairs of labels, given as what they do to a message, and never as a table.

    Subclass this as a frozen dataclass, which becomes a pytree by itself. Its array fields are log
    scores, and the kernel lifts them into the semiring before it calls `step`. An array of indices
    needs `field(metadata={"scores": False})`. A field annotated `int`, `bool`, `str` or a tuple of
    those is static, as is one with `field(metadata={"static": True})`.
    `seqjax.testing.check_transition` compares a transition with its table.

    Attributes:
        unambiguous: Set it to True on the class if `step` joins two labels in at most one way.
            Viterbi and the like then run through `step`, and not through the table's columns.

    >>> import seqjax as sj
    >>> @dataclass(frozen=True)
    ... class Mine(Transition):
    ...     table: jax.Array
    ...     def step(self, semiring, message): return semiring.vecmat(message, self.table)
    ...     def transposed(self): return Mine(self.table.T)
    >>> sj.viterbi(sj.Chain([[1.0, 0.0], [0.0, 0.5]], Mine(jnp.eye(2)))).labels.tolist()
    [0, 0]
    """

    unambiguous: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """If a user's subclass overrides `step`, reset the shortcuts that assume the old `step`."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("seqjax.") or "step" not in vars(cls):
            return
        for name, default in vars(Transition).items():
            owner = next(base for base in cls.__mro__ if name in vars(base))
            is_ours = owner.__module__.startswith("seqjax.") and not name.startswith(("__", "_abc"))
            if owner not in (cls, Transition) and (is_ours or name == "unambiguous"):
                setattr(cls, name, default)

    @abstractmethod
    def step(self, semiring: Semiring, message: Stack) -> Stack:
        """Return `⊕ᵢ message[i] ⊗ edge(i, j)` for each label j. An element may be any pytree."""

    @abstractmethod
    def transposed(self) -> "Transition":
        """Return the transition with every edge turned round. The fields still hold scores."""

    # The rest is how the kernel reads a transition. All of it follows from those two methods, and
    # the library's own classes override a part where they have a quicker form.

    _static_types = re.compile(r"(<class ')?(tuple\[)?((int|bool|str|None|\.\.\.)[ ,|]*)+(\]|'>)?")

    _is_table: ClassVar[bool] = False  # `scores` is the whole table
    _is_listed: ClassVar[bool] = False  # each edge is one entry of `scores`
    _is_product: ClassVar[bool] = False  # each way takes one entry of each array of scores
    _is_stacked: ClassVar[bool] = False  # its scores may have axes of batch and of time
    _is_silent: ClassVar[bool] = False  # its ways are a structure's moves between two positions
    _transposes_elements: ClassVar[bool] = False  # `transposed` also works on lifted fields
    _has_fast_route: ClassVar[bool] = True
    # The fewest steps in a block of `_flow`. It can be more if no array in a step outgrows the
    # message.
    _steps_at_once: ClassVar[int] = 16

    def _map(self, function: Callable[..., Any], *others: Any, is_leaf: Any = None) -> Self:
        """Apply a function to each array of scores, with the matching arrays of `others`."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        kept = {each.name for each in fields if not each.metadata.get("scores", True)}

        def one(node: Any, *rest: Any) -> Any:
            if isinstance(node, Transition):
                return node._map(function, *rest, is_leaf=is_leaf)
            return function(node, *rest)

        def whole(node: Any) -> bool:
            return isinstance(node, Transition) or bool(is_leaf and is_leaf(node))

        def field(path: Any, *nodes: Any) -> Any:
            if kept and not isinstance(path[0], jax.tree_util.GetAttrKey):
                raise TypeError(
                    f"{type(self).__name__} is registered as a pytree whose fields have no names, "
                    "so its indices cannot be told from its scores; leave the registration out"
                )
            is_kept = jax.tree_util.keystr(path, simple=True) in kept
            return nodes[0] if is_kept else jax.tree.map(one, *nodes, is_leaf=whole)

        return jax.tree.map_with_path(field, self, *others, is_leaf=lambda node: node is not self)

    def _scores(self) -> list[Any]:
        """Return the arrays of scores."""
        found: list[Any] = []
        self._map(found.append)
        return found

    def _size(self) -> int:
        """Return how many numbers one step reads."""
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def _column_work(self, num_labels: int) -> int:
        """Return about how many numbers it takes to find one column."""
        return max(self._size(), num_labels)

    def _check(self, num_labels: int, shape_of: Callable[[Any], Shape]) -> None:
        """Refuse fields that do not suit this number of labels."""

    def _plain(self) -> Any:
        """Return the form in which a `Chain` holds it."""
        return self

    def _varies(self, element_rank: int) -> bool:
        """Whether one sequence's scores have an axis of time."""
        return False

    def _less(self, level: Callable[..., Array]) -> tuple[Self, Any]:
        """Subtract `level(scores, axes)` from each factor; also return the total for an edge."""
        if not self._is_product:
            return self, 0.0
        levels = self._map(lambda x: level(x, None))
        return self._map(jnp.subtract, levels), sum(x.reshape(()) for x in levels._scores())

    def _steps_under(self, semiring: Semiring) -> bool:
        """Whether lifting the fields gives the step that lifting the table would."""
        return semiring.lift_keeps_products and (self.unambiguous or semiring.lift_keeps_sums)

    def _lifted(
        self, semiring: Semiring, element: Callable[..., Stack], *others: Any
    ) -> "Transition":
        """Turn the scores into elements, for both directions. `element` may give a short form."""

        def whole(*scores: Array) -> Stack:
            ones = repeat(semiring.one(scores[0].dtype), *scores[0].shape)
            return each(semiring.mul, scores[0].ndim)(ones, element(*scores))

        turned = [transition.transposed() for transition in (self, *others)]
        return TwoWay(self._map(whole, *others), turned[0]._map(whole, *turned[1:]))

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        """Return `step` as a function of the message, with what all steps share done once."""

        def step(message: Stack) -> Stack:
            try:
                arrived = self.step(semiring, message)
            except (TypeError, ValueError, IndexError, AttributeError) as error:
                error.add_note(_HINT.format(type(self).__name__))
                raise
            given, found = (jax.tree.map(jnp.shape, x) for x in (message, arrived))
            if given != found:
                raise ValueError(
                    f"{type(self).__name__}.step took a message of shape {given} and gave {found}; "
                    f"return {num_labels} elements. A batch shares its transition, so use vmap to "
                    "give each chain its own"
                )
            return arrived

        return step

    def _column(self, label: Int[Array, ""], num_labels: int, ways: Semiring) -> Stack:
        """Return the score of the edge from each label into this one.

        `ways` is the semiring that combines a structure's silent moves between two labels, each of
        which is a separate outcome. Other transitions ignore it.
        """
        dtype = float_dtype(self)
        return self.transposed()._stepper(Log(), num_labels)(only(Log(), label, num_labels, dtype))

    def _entering(
        self, label: Int[Array, ""], num_labels: int, ways: Semiring
    ) -> tuple[Any, Array]:
        """Return the labels that may come before this one, as an index, and their edges' scores."""
        return None, self._column(label, num_labels, ways)

    def _between(self, sources: Array, targets: Array, num_labels: int, ways: Semiring) -> Array:
        """Return the score of each position's pair of labels."""

        @jax.checkpoint
        def pair(_: None, step: tuple[Array, ...]) -> tuple[None, Array]:
            t, source, target = step
            return None, self._at(t)._column(target, num_labels, ways)[source]

        steps = lax.iota(jnp.int32, sources.size), sources, targets
        return sharding.scan(pair, None, steps, like=self)[1]

    def _at(self, time: Any) -> Self:
        """Return the transition of scores that leads into a position."""
        return self

    def _table(self, semiring: Semiring, num_labels: int) -> Stack:
        """Return the table of elements, with any leading axes that the fields have."""
        step, dtype = self._stepper(semiring, num_labels), float_dtype(self)
        work = self._column_work(num_labels)
        return by_label(lambda i: step(only(semiring, i, num_labels, dtype)), num_labels, work)

    def _flow(
        self, real: Semiring, past: Float[Array, "time source"], future: Float[Array, "time target"]
    ) -> Array:
        """Return `Σₜ step(pastₜ) · futureₜ` for plain weights. Its derivatives count the edges."""
        num_labels, time = past.shape[1], past.shape[0]
        if self._varies(0):
            steps = lax.iota(jnp.int32, time) + 1, past
            return (jax.vmap(lambda t, row: self._at(t).step(real, row))(*steps) * future).sum()
        step = jax.vmap(self._stepper(real, num_labels))
        if not is_symbolic(time) and time <= max(
            2**16 // max(self._size(), 1), self._steps_at_once
        ):
            return (step(past) * future).sum()

        @jax.checkpoint  # a block of steps at a time, so that no array is time × edges
        def block(_: None, rows: tuple[Array, Array]) -> tuple[None, Array]:
            return None, (step(rows[0]) * rows[1]).sum()

        size = 512 if is_symbolic(time) else max(self._steps_at_once, math.isqrt(time))
        blocks = in_blocks(past, size), in_blocks(future, size)
        return sharding.scan(block, None, blocks, like=self)[1].sum()

    def _counts_apart(self, time: int) -> bool:
        """Whether `_outer` is the quicker way to count edges, with a table for each sequence."""
        return False

    def _pull_back(self, before: Pair, marginals: Array) -> tuple[Array, list[Array]]:
        """From log α before a step and marginals after it, return earlier marginals and counts."""
        arrays, rebuilt = differentiable(self)

        def arriving(high: Array, arrays: list[Array]) -> Array:
            step = rebuilt(arrays)._map(as_pair)._stepper(CompensatedLog(), high.size)
            return step(Pair(high, before.low)).high

        return jax.vjp(arriving, before.high, arrays)[1](marginals)


@dataclass(frozen=True, eq=False)
class TwoWay(Transition):
    """A transition and its transpose, both lifted, since `transposed` needs scores."""

    ahead: Transition
    behind: Transition

    def step(self, semiring: Semiring, message: Stack) -> Stack:
        return self._stepper(semiring, length(message))(message)

    def transposed(self) -> "TwoWay":
        return TwoWay(self.behind, self.ahead)

    def _stepper(self, semiring: Semiring, num_labels: int) -> Step:
        return self.ahead._stepper(semiring, num_labels)


class Stacked(Transition):
    """A transition with one array, `scores`, which may have leading axes of batch and of time."""

    scores: Any

    unambiguous = _is_stacked = _transposes_elements = True
    _axes: ClassVar[int] = 1  # how many axes one step's scores have

    @abstractmethod
    def _shape(self, num_labels: int, given: Shape) -> Shape:
        """Return the shape that one step's scores must have."""

    def _with(self, scores: Any) -> Self:
        """Return the same edges with other scores."""
        return self._map(lambda _: scores)

    def _map(self, function: Callable[..., Any], *others: Any, is_leaf: Any = None) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), scores=function(self.scores, *(x.scores for x in others)))
        return changed

    def _size(self) -> int:
        return math.prod(jax.tree.leaves(self.scores)[0].shape[-self._axes :])

    def _varies(self, element_rank: int) -> bool:
        return jax.tree.leaves(self.scores)[0].ndim > self._axes + element_rank

    def _less(self, level: Callable[..., Array]) -> tuple[Self, Any]:
        if not self._is_product:
            return self, 0.0
        levels = level(self.scores, tuple(range(-self._axes, 0)))
        return self._with(self.scores - levels), levels.reshape(levels.shape[: -self._axes])

    def _steps_under(self, semiring: Semiring) -> bool:
        return True

    def _lifted(
        self, semiring: Semiring, element: Callable[..., Stack], *others: Any
    ) -> Transition:
        return self._map(element, *others)

    def _at(self, time: Any) -> Self:
        return self._with(self.scores[time]) if self._varies(0) else self


def only(semiring: Semiring, label: Array, num_labels: int, dtype: Any) -> Stack:
    """Return the message that has `one` at a label, and `zero` elsewhere."""
    marks = lax.iota(jnp.int32, num_labels) == label
    return select(marks, repeat(semiring.one(dtype), num_labels), semiring.zero(dtype))


def by_label(function: Callable[[Array], Element], num_labels: int, work: int) -> Stack:
    """Stack a function of each label, taking as many at once as cost little memory."""
    labels = lax.iota(jnp.int32, num_labels)
    return lax.map(jax.checkpoint(function), labels, batch_size=at_once(num_labels, work))


def at_once(num_labels: int, work: int) -> int:
    """Return how many columns to find together, so as to stay well below the table's size."""
    return min(max(min(max(num_labels**2 // 8, 2**12), 2**20) // work, 1), num_labels)


def differentiable(tree: Any) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """Return the arrays of floats in a pytree, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    places = [n for n, x in enumerate(leaves) if jnp.issubdtype(jnp.result_type(x), jnp.inexact)]

    def rebuilt(arrays: list[Array]) -> Any:
        changed = dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, [changed.get(*pair) for pair in enumerate(leaves)])

    return [leaves[n] for n in places], rebuilt
