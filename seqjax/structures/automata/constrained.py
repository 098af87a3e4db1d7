"""A chain times an automaton. A state of its chain is the arc that reads the position.

Each of the automaton's states also gets a closing arc, back to the start. Those fill a position at
each end of the sequence, so the first and last silent steps go through the recursion like the rest.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, unary_shape
from seqjax.chain.transitions.silent import Silent
from seqjax.chain.transitions.vectors import Groups, Vectors
from seqjax.chain.trellis import lift_chain
from seqjax.checks import broadcasts
from seqjax.runtime import sharding
from seqjax.runtime.arrays import cast, is_known
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.elements import Stack, concatenate, float_dtype, length, repeat, take
from seqjax.storage.pickles import pickled_as
from seqjax.structures.automata.automaton import SILENT, Automaton
from seqjax.structures.base import OverChain, between_ends
from seqjax.structures.reductions.hidden import HiddenPath
from seqjax.structures.reductions.stacks import edges_of, flat

_MAX_WORK = 2**26  # the most operations that one position may take


@pickled_as("structures.Constrained")
@dataclass(frozen=True, eq=False)
class Constrained(OverChain):
    """A chain's paths that an automaton accepts, once for each way, with its arcs' scores added.

    A path's `states` are those that it enters as it reads each label. The chain's `transition` may
    be None, and a step then costs E log E for E arcs; otherwise it adds S×K².

    >>> import seqjax as sj
    >>> one_b = Automaton.from_regex("a* b a*", ["a", "b"])
    >>> chain = Chain(jnp.array([[0.0, 1.0], [0.0, 3.0], [0.0, 2.0]]), jnp.zeros((2, 2)))
    >>> sj.viterbi(Constrained(chain, one_b)).labels.tolist()
    [0, 1, 0]
    """

    chain: Chain
    automaton: Automaton

    def from_path(self, path: Path) -> HiddenPath:
        arcs = path.labels[..., 1:-1]
        tables = (jnp.append(x, -1) for x in (self.automaton.labels, self.automaton.targets))
        labels, states = (table[arcs] for table in tables)
        return HiddenPath(labels, states, path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        own, size = marginals[..., 1:-1, : self.automaton.num_arcs], np.shape(self.chain.unary)[-1]
        empty = jnp.zeros((*own.shape[:-1], size), own.dtype)
        return empty.at[..., jnp.maximum(self.automaton.labels, 0)].add(own)

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        automaton, edges = self.automaton, getattr(self.chain, "transition", None) is not None
        if not isinstance(automaton, Automaton):
            raise TypeError(
                f"got a {type(automaton).__name__}; pass an Automaton, as from Automaton.from_regex"
            )
        chains = check_chain(self.chain, elements_of=elements_of, dense=True, edges=edges)
        if not edges and (self.chain.start is not None or self.chain.end is not None):
            raise ValueError("a chain with a start or an end needs a transition; pass zeros")
        *batch, _, size = unary_shape(chains)
        if is_known(automaton.labels) and (top := np.max(automaton.labels, initial=0)) >= size:
            raise ValueError(f"the automaton reads label {top} but unary has {size} labels")
        if automaton.scores is not None:
            automaton = automaton.with_scores(cast(automaton.scores, float_dtype(chains.value)))
        own = Batch(automaton, jax.tree.map(lambda _: 1, automaton))
        if not broadcasts(own.shape, tuple(batch)):
            raise ValueError(
                f"the automata have the batch shape {own.shape} but the chain has {tuple(batch)}"
            )
        work = automaton.num_states * (size + 1) ** 2 * edges + 100 * (
            automaton.num_arcs + automaton.num_states
        )
        if work > _MAX_WORK:
            raise ValueError(
                f"{automaton.num_states:,} states and {size:,} labels need over {_MAX_WORK:,} "
                "operations at each position; use fewer, or a chain whose transition is None"
            )
        return Batch(
            Constrained(chains.value, automaton),
            Constrained(chains.ranks, own.ranks),
            Constrained(chains.timed, jax.tree.map(lambda _: False, automaton)),
            work,
            Widths(((automaton.num_states, 16), (automaton.num_arcs, 64)), Constrained._widened),
        )

    def _meaning(self) -> dict[str, Any]:
        return {"arcs": (self.automaton.sources, self.automaton.targets, self.automaton.labels)}

    def _widened(self, num_states: int, num_arcs: int) -> "Constrained":
        return Constrained(self.chain, self.automaton._padded(num_states, num_arcs))

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        automaton, chain = self.automaton, self.chain
        v, paired = Vectors(semiring, float_dtype(chain.unary)), chain.transition is not None
        if not paired:  # any table will do
            nothing = repeat(semiring.one(v.dtype), 1, 1) if lifted else jnp.zeros((1, 1), v.dtype)
            chain = chain._replace(transition=nothing)
        own, reads = lift_chain(semiring, chain, lifted), automaton.labels >= 0
        arcs = (
            v.ones(automaton.num_arcs)
            if automaton.scores is None
            else lift(semiring, automaton.scores)
        )
        scores = concatenate(arcs, v.marking(automaton._accepting))

        def with_ends(table: Stack) -> Stack:
            wider = jax.vmap(concatenate)(table, jax.tree.map(lambda x: x[:, None], own.end))
            return concatenate(scores, flat(wider, 0, 1), own.start, v.ones(1))

        if paired and own.varying:
            tables = edges_of(own)
            edges = jax.vmap(with_ends)(
                concatenate(tables, repeat(semiring.one(v.dtype), 1, *(own.num_labels,) * 2))
            )
        else:
            edges = with_ends(own.transition._plain()) if paired else scores

        def by_arc(row: Stack) -> Stack:
            known = jax.tree.map(lambda x: jnp.take(x, jnp.maximum(automaton.labels, 0), 0), row)
            return concatenate(v.only(reads, known), v.zeros(automaton.num_states))

        states = np.arange(automaton.num_arcs + automaton.num_states)
        ends = v.marking(states == automaton.num_arcs), v.marking(states >= automaton.num_arcs)
        unary, mask = between_ends(jax.vmap(by_arc)(own.unary), chain.mask, *ends)
        steps = ArcSteps.of(edges, automaton, own.num_labels + 1 if paired else 1)
        return Chain(unary, steps, mask=mask)

    def agreeing_states(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        read = jnp.broadcast_to(
            self.automaton.labels, (*labels.shape[:-1], self.automaton.num_arcs)
        )
        spare = [(0, 0)] * (labels.ndim - 1) + [(1, 1), (0, self.automaton.num_states)]
        return jnp.pad(labels[..., None] == read[..., None, :], spare, constant_values=True)


@dataclass(frozen=True, eq=False)
class ArcSteps(Silent):
    """The ways from one arc that reads a label to the next, through any silent arcs.

    Between the two arcs, a weight is held for each *place* (a state, as `Automaton._places` numbers
    it) and each *kind* of label. There is one kind, or if the chain has a transition, one for each
    label and one for the closing arcs. The edges hold a score for each arc, and then the
    transition.
    """

    leaves: Int[Array, " arcs"]  # place × kinds + kind
    enters: Int[Array, " arcs"]
    by_source: Groups
    by_target: Groups
    links: Int[Array, " places"]
    branches_by_source: Groups | None  # the silent arcs that are not in `links`
    branches_by_target: Groups | None
    kinds: int = field(metadata={"static": True})
    rounds: int = field(metadata={"static": True})

    @classmethod
    def of(cls, edges: Stack, automaton: Automaton, kinds: int) -> "ArcSteps":
        """Lay out one automaton."""
        places, size = jnp.asarray(automaton._places), automaton.num_states
        sources = jnp.concatenate([places[automaton.sources], places])
        targets = jnp.pad(
            places[automaton.targets],
            (0, size),
            constant_values=places[automaton._initial.argmax()],
        )
        labels = jnp.pad(automaton.labels, (0, size), constant_values=kinds - 1)
        cells = [ends * kinds + labels.clip(0, kinds - 1) for ends in (sources, targets)]
        groups = [Groups.of(jnp.where(labels >= 0, x, size * kinds), size * kinds) for x in cells]
        branches = (labels == SILENT) & (
            jnp.asarray(automaton._links)[targets] != jnp.arange(len(labels))
        )
        others = [
            Groups.of(jnp.where(branches, x, size), size) if automaton._rounds else None
            for x in (sources, targets)
        ]
        return cls(edges, *cells, *groups, automaton._links, *others, kinds, automaton._rounds)  # type: ignore[call-arg, arg-type]

    @property
    def blocks(self) -> tuple[int, ...]:
        return len(self.leaves) - len(self.links), len(self.links)

    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        held = self._silent(v, edges, self._rows(v.by_group(message, self.by_target)), 1)
        arriving = take(flat(self._paired(v, edges, held, 1), 0, 1), self.leaves)
        return v.times(arriving, take(edges, np.s_[: self.num_labels]))

    def backward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        leaving = v.by_group(
            v.times(message, take(edges, np.s_[: self.num_labels])), self.by_source
        )
        held = self._silent(v, edges, self._paired(v, edges, self._rows(leaving), -1), -1)
        return take(flat(held, 0, 1), self.enters)

    def _rows(self, cells: Stack) -> Stack:
        return jax.tree.map(lambda x: x.reshape(-1, self.kinds, *x.shape[1:]), cells)

    def _paired(self, v: Vectors, edges: Stack, held: Stack, by: int) -> Stack:
        if self.kinds == 1:
            return held
        table = self._rows(take(edges, np.s_[self.num_labels :]))
        table = table if by > 0 else jax.tree.map(lambda x: x.swapaxes(0, 1), table)
        return jax.vmap(v.semiring.vecmat, (0, None))(held, table)

    def _silent(self, v: Vectors, edges: Stack, held: Stack, by: int) -> Stack:
        """Follow all runs of silent arcs. Each round takes one more branch, and then the links."""
        if not self.rounds:
            return held
        links, arcs = (
            v.only(self.links >= 0, take(edges, self.links)),
            take(edges, np.s_[: self.num_labels]),
        )
        links = links if by > 0 else v.shifted(links, -1)
        tails = (self.leaves if by > 0 else self.enters) // self.kinds
        heads: Any = self.branches_by_target if by > 0 else self.branches_by_source

        def closed(inflow: Stack) -> Stack:
            def again(reached: Stack, _: None) -> tuple[Stack, None]:
                branched = v.by_group(v.times(take(reached, tails), arcs), heads)
                return v.closure(v.plus(inflow, branched), links, by), None

            return sharding.scan(
                again, v.zeros(length(inflow)), jnp.arange(self.rounds), like=(inflow, edges)
            )[0]

        return jax.vmap(closed, 1, 1)(held)
