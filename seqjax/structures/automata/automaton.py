"""Weighted automata, held as arrays so that those of one size share a compiled program."""

import copy
import graphlib
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from seqjax import pytrees
from seqjax.batching.padding import pad_to
from seqjax.data import patterns
from seqjax.runtime.arrays import as_array, is_known
from seqjax.storage.pickles import pickled_as

# The labels of an arc that reads nothing, and of an arc that only pads.
SILENT, UNUSED = -1, -2
_MAX_ROUNDS = 64  # the limit on `Automaton._rounds`, each of which is a pass at every step


@pickled_as("structures.Automaton")
@pytrees.register
@dataclass(frozen=True, eq=False, init=False)
class Automaton:
    """Arcs between states. Each reads one label, or is silent and reads none.

    It may have 20,000 states and 200,000 arcs. Several arcs may join the same two states.

    Args:
        sources: The state that each arc leaves.
        targets: The state that each enters.
        labels: The label that each reads; None or -1 for a silent one.
        scores: A log score for each arc, if it is weighted. They may be traced.
        final: The states in which a path may end.
        start: The state in which it begins.

    >>> skipping = Automaton([0, 0, 1], [1, 1, 2], [0, None, 1], final=[2])
    >>> skipping.num_states, skipping.num_arcs
    (3, 3)
    """

    scores: Any
    sources: Any
    targets: Any
    labels: Any
    _initial: Any  # for each state, whether it is the start
    _accepting: Any
    # The silent arcs are covered by disjoint paths. `_places` renumbers the states so that those
    # along each path are consecutive.
    _places: Any
    _links: Any  # for each place, the arc from the place before it, or -1
    # An upper bound on how many of those paths one run of silent arcs can use.
    _rounds: int = field(metadata={"static": True})

    def __init__(
        self,
        sources: Int[ArrayLike, " arcs"],
        targets: Int[ArrayLike, " arcs"],
        labels: Iterable[int | None],
        scores: Float[ArrayLike, " arcs"] | None = None,
        *,
        final: Int[ArrayLike, "..."] | Set[int],
        start: int = 0,
    ) -> None:
        if not is_known(sources, targets, labels, final, start):
            raise TypeError(
                "only the scores may be traced; build the automaton outside jit, and pass it in"
            )
        _require_size(0, np.size(sources))
        read = [SILENT if label is None else label for label in labels]
        ends, accepting = (
            _whole("sources and targets", [*np.ravel(sources), *np.ravel(targets)], 0),
            _whole("final", sorted(final) if isinstance(final, Set) else final, 0),
        )
        if not np.shape(sources) == np.shape(targets) == (len(read),):
            raise ValueError("sources, targets and labels must be lists with an entry for each arc")
        size = int(np.r_[ends, accepting, _whole("start", start, 0)].max()) + 1
        _require_size(size, len(read))
        arcs = *ends.reshape(2, -1), _whole("labels", read, SILENT)
        marks = np.arange(size) == start, np.isin(np.arange(size), accepting)
        values = _checked_scores(scores, (len(read),)), *arcs, *marks, *_covered(size, *arcs)
        vars(self).update(zip(self.__dataclass_fields__, values, strict=True))

    @classmethod
    def from_regex(cls, pattern: str, labels: Sequence[str]) -> Self:
        """Accept, in one way each, the sequences of `labels` that match a whole pattern.

        The operators are `| ( ) * + ? {m,n}`; `.` is any label, `[a b]` either of two, and `[^a b]`
        any other. Quote a name that holds one of these. The limit is 2,000 states.

        >>> Automaton.from_regex("a+ (b | c c)* a?", ["a", "b", "c"]).num_states
        5
        """
        *arcs, final = patterns.from_regex(pattern, labels)
        return cls(*arcs, final=final)

    @classmethod
    def from_sequences(cls, sequences: Iterable[Sequence[str]], labels: Sequence[str]) -> Self:
        """Accept just these sequences of names, each in one way."""
        *arcs, final = patterns.from_sequences(sequences, labels)
        return cls(*arcs, final=final)

    @classmethod
    def stack(
        cls, automata: Sequence[Self], *, num_states: int | None = None, num_arcs: int | None = None
    ) -> Self:
        """Pad automata to one size, by default the largest's, and give them a batch axis."""
        if not automata or any(
            not isinstance(x, cls) or np.ndim(x.labels) > 1 or np.ndim(x.scores) > 1
            for x in automata
        ):
            raise TypeError("pass a list of automata, none of which has a batch axis")
        needed = max(x.num_states for x in automata), max(x.num_arcs for x in automata)
        states, arcs = (
            needed[0] if num_states is None else num_states,
            needed[1] if num_arcs is None else num_arcs,
        )
        if states < needed[0] or arcs < needed[1]:
            raise ValueError(
                f"the automata need num_states={needed[0]} and num_arcs={needed[1]}, or more"
            )
        _require_size(states, arcs)
        weighted = any(x.scores is not None for x in automata)

        def tables(x: Automaton) -> list[Any]:
            if weighted and x.scores is None:
                x = x.with_scores(np.zeros(x.num_arcs, np.float32))
            return [leaf for _, leaf in pytrees.flatten(cls, x._padded(states, arcs))[0]]

        stacked = jax.tree.map(
            lambda *rows: (np if is_known(rows) else jnp).stack(rows), *map(tables, automata)
        )
        return pytrees.build(cls, [max(x._rounds for x in automata)], stacked)

    def with_scores(self, scores: Float[ArrayLike, "*batch arcs"]) -> Self:
        """Return the same arcs with other scores, which may be traced."""
        new = copy.copy(self)
        vars(new)["scores"] = _checked_scores(scores, (*np.shape(scores)[:-1], self.num_arcs))
        return new

    @property
    def num_states(self) -> int:
        """The number of states, S."""
        return np.shape(self._initial)[-1]

    @property
    def num_arcs(self) -> int:
        """The number of arcs, E."""
        return np.shape(self.labels)[-1]

    def _padded(self, num_states: int, num_arcs: int) -> Self:
        """Add states that no arc reaches, and arcs that are never taken."""
        scores, places = self.scores, pad_to(self._places, -1, num_states)
        if scores is not None:
            more = [(0, 0)] * (scores.ndim - 1) + [(0, num_arcs - self.num_arcs)]
            scores = (np if is_known(scores) else jnp).pad(scores, more)
        if num_states > self.num_states:
            places[..., self.num_states :] = np.arange(self.num_states, num_states)
        tables = [
            scores,
            *(pad_to(ends, -1, num_arcs) for ends in (self.sources, self.targets)),
            pad_to(self.labels, -1, num_arcs, UNUSED),
            *(pad_to(marks, -1, num_states) for marks in (self._initial, self._accepting)),
            places,
            pad_to(self._links, -1, num_states, -1),
        ]
        return pytrees.build(type(self), [self._rounds], tables)


def _whole(name: str, values: Any, least: int) -> Int[np.ndarray, " values"]:
    numbers = np.ravel(values)
    if numbers.size and (
        numbers.dtype.kind not in "iu" or numbers.min() < least or numbers.max() >= 2**31
    ):
        raise ValueError(f"{name} must be whole numbers from 0; for labels by name, use from_regex")
    return numbers.astype(np.int32)


def _require_size(num_states: int, num_arcs: int) -> None:
    if num_states > patterns.MAX_STATES or num_arcs > patterns.MAX_ARCS:
        raise ValueError(
            f"an automaton may have at most {patterns.MAX_STATES:,} states and "
            f"{patterns.MAX_ARCS:,} arcs; number the states from 0, or split the problem"
        )


def _checked_scores(scores: Any, shape: tuple[int, ...]) -> Any:
    if scores is None:
        return None
    if (scores := as_array(scores)).shape != shape:
        raise ValueError(f"scores has shape {scores.shape}; expected {shape}, one for each arc")
    return scores * 1.0


def _covered(
    size: int, sources: np.ndarray, targets: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Cover the silent arcs with paths, the longest first. Return the places, links and rounds."""
    silent = [(int(sources[n]), int(targets[n]), int(n)) for n in np.flatnonzero(labels == SILENT)]
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for source, target, _ in silent:
        sorter.add(target, source)
    try:
        ranks = {state: rank for rank, state in enumerate(sorter.static_order())}
    except graphlib.CycleError as error:
        cycle = " → ".join(map(str, error.args[1]))
        raise ValueError(
            f"the silent arcs make a cycle, {cycle}; give one of them a label"
        ) from None
    silent.sort(key=lambda arc: ranks[arc[0]])

    def longest(arcs: Iterable[tuple[int, int, bool]]) -> list[int]:
        lengths = [0] * size
        for source, target, counts in arcs:
            lengths[target] = max(lengths[target], lengths[source] + counts)
        return lengths

    before, after = (
        longest((s, t, True) for s, t, _ in silent),
        longest((t, s, True) for s, t, _ in silent[::-1]),
    )
    following, entering = dict[int, int](), dict[int, int]()
    for source, target, number in sorted(silent, key=lambda arc: -before[arc[0]] - after[arc[1]]):
        if source not in following and target not in entering:
            following[source], entering[target] = target, number
    order = []
    for first in (state for state in range(size) if state not in entering):
        order.append(first)
        while order[-1] in following:
            order.append(following[order[-1]])
    rounds = bool(silent) + int(max(longest((s, t, entering.get(t) != n) for s, t, n in silent)))
    if rounds > _MAX_ROUNDS:
        raise ValueError(
            f"a run of silent arcs branches off over {_MAX_ROUNDS} times; merge some states"
        )
    links = np.array([entering.get(state, -1) for state in order], np.int32)
    return (
        np.argsort(order).astype(np.int32),
        links,
        rounds and 1 << max(rounds - 1, 1).bit_length(),
    )
