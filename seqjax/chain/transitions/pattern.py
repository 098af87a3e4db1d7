"""The edges of a sparse transition without their scores, and a step over them by dense blocks."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from seqjax.chain.transitions.base import Step
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, take


class _Rows(NamedTuple):
    """The edges sorted by target: those into label j lie from `bounds[j]` to `bounds[j + 1]`."""

    bounds: Int[np.ndarray, " labels+1"]
    sources: Int[np.ndarray, " edges"]
    numbers: Int[np.ndarray, " edges"]


class _Blocks(NamedTuple):
    """Dense tables of one shape. Each holds the edges into targets that have the same sources."""

    sources: Int[np.ndarray, "blocks source"]  # padded with K
    edges: Int[np.ndarray, "blocks source target"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Pattern:
    """Edge e joins `sources[e]` to `targets[e]`."""

    packed_sources: bytes  # unlike an array, bytes hash by value, and cache the hash
    packed_targets: bytes
    num_labels: int

    @property
    def sources(self) -> Int[np.ndarray, " edges"]:
        return np.frombuffer(self.packed_sources, np.int32)

    @property
    def targets(self) -> Int[np.ndarray, " edges"]:
        return np.frombuffer(self.packed_targets, np.int32)

    def stepper(self, semiring: Semiring, edges: Stack) -> Step:
        """Return the step over these edges, with their elements gathered into blocks once."""
        groups, places = _arranged(self)
        tables = [take(edges, group.edges) for group in groups]

        def advance(message: Stack) -> Stack:
            nothing = repeat(semiring.zero(float_dtype(message)), 1)
            padded = concatenate(message, nothing)
            sums = [_through(semiring, padded, *pair) for pair in zip(groups, tables, strict=True)]
            arrived = concatenate(*sums, nothing)
            # Gather in two halves. With one gather, XLA would fuse the groups into it and branch on
            # every label.
            halves = np.array_split(places, min(len(groups), 2))
            return concatenate(*(_gather(arrived, half) for half in halves))

        return advance

    def entering(self, label: Array) -> tuple[Array, Array]:
        """Return the sources of the edges into a label, padded with K, and the edges' numbers."""
        table = _by_target(self)
        first, last = lax.dynamic_slice(table.bounds, [label], [2])
        places = first + jnp.arange(np.diff(table.bounds).max())
        sources, numbers = (
            jnp.take(x, places, mode="clip") for x in (table.sources, table.numbers)
        )
        return jnp.where(places < last, sources, self.num_labels), numbers


def _through(semiring: Semiring, message: Stack, blocks: _Blocks, tables: Stack) -> Stack:
    """Return what arrives at each target of each block, end to end."""
    _, depth, width = blocks.edges.shape
    if depth > 8 or width > 8 or not semiring._associative:
        sums = jax.vmap(semiring.vecmat)(take(message, blocks.sources), tables)
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), sums)

    def term(n: int) -> Stack:  # small products are quicker one source at a time
        edges = jax.tree.map(lambda leaf: lax.collapse(leaf[:, n], 0, 2), tables)
        return jax.vmap(semiring.mul)(_gather(message, blocks.sources[:, n].repeat(width)), edges)

    return functools.reduce(jax.vmap(semiring.add), map(term, range(depth)))


def _gather(stack: Stack, indices: np.ndarray) -> Stack:
    """Do as `take`, but by slices if the indices are a few runs, as in a band."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > 4:
        return take(stack, indices)
    return concatenate(*(take(stack, np.s_[run[0] : run[-1] + 1]) for run in runs))


@functools.lru_cache(maxsize=32)
def _by_target(pattern: Pattern) -> _Rows:
    order = np.lexsort((pattern.sources, pattern.targets)).astype(np.int32)
    bounds = np.searchsorted(pattern.targets[order], np.arange(pattern.num_labels + 1))
    return _Rows(bounds.astype(np.int32), pattern.sources[order], order)


@functools.lru_cache(maxsize=32)
def _arranged(pattern: Pattern) -> tuple[list[_Blocks], Int[np.ndarray, " labels"]]:
    """Cover the edges with blocks, and find each label's place among their targets."""
    table, size = _by_target(pattern), pattern.num_labels
    rows = [slice(a, b) for a, b in zip(table.bounds, table.bounds[1:], strict=False)]
    sharing, alike = defaultdict(list), defaultdict(list)
    for target, row in enumerate(rows):
        if row.start < row.stop:
            # With few sources, sharing a block would gain nothing and put the labels out of order.
            shared = row.stop - row.start > 4
            sharing[table.sources[row].tobytes() if shared else target].append(target)
    for targets in sharing.values():  # padding less than doubles each side of a block
        depth = len(table.sources[rows[targets[0]]])
        alike[max(depth - 1, 3).bit_length(), (len(targets) - 1).bit_length()].append(targets)

    groups, places, end = [], np.full(size, -1), 0
    for members in alike.values():
        depth = max(len(table.sources[rows[targets[0]]]) for targets in members)
        sources = np.full((len(members), depth), size, np.int32)
        edges = np.zeros((*sources.shape, max(map(len, members))), np.int32)
        for block, targets in enumerate(members):
            own = table.sources[rows[targets[0]]]
            sources[block, : len(own)] = own
            edges[block, : len(own), : len(targets)] = np.transpose(
                [table.numbers[rows[j]] for j in targets]
            )
            places[targets] = end + np.arange(len(targets))
            end += edges.shape[2]
        groups.append(_Blocks(sources, edges))
    # Use int32: JAX caches one converted copy of an array, and an int64 array converts differently
    # once float64 is enabled.
    return groups, np.where(places < 0, end, places).astype(np.int32)
