"""Where a transition keeps its edges: in a K×K table, or along one row, `[1, E]`, by a pattern."""

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, take

Step = Callable[[Stack], Stack]


class TracedByRows(ABC):
    """A traceback carries `choices`. Here they are the score of what follows each label."""

    @abstractmethod
    def into(self, edges: Array, label: Array) -> Float[Array, " source"]:
        """Return the score of the edge from each label into this one."""

    def last_choices(self, messages: Array, end: Array) -> Any:
        """Return the choices at the last position."""
        return end

    def choices(self, edges: Array, when: tuple, label: Array) -> Any:
        """Return the choices at the position before this label."""
        return self.into(edges[when], label)

    def best(self, choices: Any, messages: Float[Array, "time labels"], t: Array) -> Array:
        """Return the best of the choices at position t."""
        row = lax.dynamic_index_in_dim(messages, t, keepdims=False, allow_negative_indices=False)
        return lax.argmax(row + choices, 0, jnp.int32)


@jax.tree_util.register_static
@dataclass(frozen=True)
class DenseEdges(TracedByRows):
    """Entry `[i, j]` of the edges leads from label i to label j."""

    def step(self, semiring: Semiring, edges: Stack) -> Step:
        """Return the function from a message to `⊕ᵢ message[i] ⊗ edge(i, j)`, for each j."""
        return lambda message: semiring.vecmat(message, edges)

    def reversed(self, edges: Stack, axis: int) -> tuple["EdgeLayout", Stack]:
        """Turn every edge round. `axis` is the first of the table's two."""
        return self, jax.tree.map(lambda leaf: leaf.swapaxes(axis, axis + 1), edges)

    def at_ends(self, sources: Array, targets: Array) -> tuple[Array, Array]:
        """Lay out like the edges a value for each source, `[..., K]`, and one for each target."""
        return sources[..., None], targets[..., None, :]

    def into(self, edges: Array, label: Array) -> Float[Array, " source"]:
        return edges.T[label]

    def between(self, edges: Array, when: tuple, sources: Array, targets: Array) -> Array:
        """Return the score of each pair of labels. `when` indexes any leading axes."""
        return edges[*when, sources, targets]


class _Rows(NamedTuple):
    """The edges sorted by target: those into label j lie from `bounds[j]` to `bounds[j + 1]`."""

    bounds: Int[np.ndarray, " labels+1"]
    sources: Int[np.ndarray, " edges"]
    numbers: Int[np.ndarray, " edges"]


class _Blocks(NamedTuple):
    """Dense tables of one shape, each from some labels to all that share those sources."""

    sources: Int[np.ndarray, "blocks source"]  # padded with K
    edges: Int[np.ndarray, "blocks source target"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class SparseEdges:
    """Entry `[0, e]` of the edges joins `sources[e]` to `targets[e]`. See `DenseEdges`."""

    packed_sources: bytes  # bytes hash by value, and only once
    packed_targets: bytes
    num_labels: int

    @property
    def sources(self) -> Int[np.ndarray, " edges"]:
        return np.frombuffer(self.packed_sources, np.int32)

    @property
    def targets(self) -> Int[np.ndarray, " edges"]:
        return np.frombuffer(self.packed_targets, np.int32)

    def step(self, semiring: Semiring, edges: Stack) -> Step:
        groups, places = _arranged(self)
        tables = [take(take(edges, 0), group.edges) for group in groups]

        def advance(message: Stack) -> Stack:
            nothing = repeat(semiring.zero(float_dtype(message)), 1)
            padded = concatenate(message, nothing)
            sums = [_through(semiring, padded, *pair) for pair in zip(groups, tables, strict=True)]
            arrived = concatenate(*sums, nothing)
            # With one reader, XLA would fuse the groups into it and branch on every label.
            halves = np.array_split(places, min(len(groups), 2))
            return concatenate(*(_gather(arrived, half) for half in halves))

        return advance

    def reversed(self, edges: Stack, axis: int) -> tuple["EdgeLayout", Stack]:
        return SparseEdges(self.packed_targets, self.packed_sources, self.num_labels), edges

    def at_ends(self, sources: Array, targets: Array) -> tuple[Array, Array]:
        return sources[..., self.sources[None]], targets[..., self.targets[None]]

    def into(self, edges: Array, label: Array) -> Float[Array, " source"]:
        sources, numbers = self._entering(label)
        absent = jnp.full(self.num_labels, -jnp.inf, edges.dtype)
        return absent.at[sources].set(edges[0, numbers], mode="drop")

    def between(self, edges: Array, when: tuple, sources: Array, targets: Array) -> Array:
        candidates, numbers = jax.vmap(self._entering)(targets)
        matches = candidates == sources[:, None]
        found = edges[*when, 0, jnp.where(matches, numbers, 0).sum(1)]
        return jnp.where(matches.any(1), found, -jnp.inf)

    def last_choices(self, messages: Array, end: Array) -> Any:
        last = lax.argmax(messages[-1] + end, 0, jnp.int32)
        only = jnp.full_like(self._entering(last)[0], last)
        return only, jnp.zeros(only.shape, messages.dtype)

    def choices(self, edges: Array, when: tuple, label: Array) -> Any:
        sources, numbers = self._entering(label)
        return sources, edges[*when, 0, numbers]

    def best(self, choices: Any, messages: Float[Array, "time labels"], t: Array) -> Array:
        sources, onward = choices
        totals = messages.at[t, sources].get(mode="fill", fill_value=-np.inf) + onward
        return jnp.minimum(sources[totals.argmax()], self.num_labels - 1)

    def _entering(self, label: Array) -> tuple[Array, Array]:
        """Return the sources of the edges into a label, padded with K, and the edges' numbers."""
        table = _by_target(self)
        first, last = lax.dynamic_slice(table.bounds, [label], [2])
        places = first + jnp.arange(np.diff(table.bounds).max())
        sources, numbers = (
            jnp.take(x, places, mode="clip") for x in (table.sources, table.numbers)
        )
        return jnp.where(places < last, sources, self.num_labels), numbers


EdgeLayout = DenseEdges | SparseEdges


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
def _by_target(pattern: SparseEdges) -> _Rows:
    order = np.lexsort((pattern.sources, pattern.targets)).astype(np.int32)
    bounds = np.searchsorted(pattern.targets[order], np.arange(pattern.num_labels + 1))
    return _Rows(bounds.astype(np.int32), pattern.sources[order], order)


@functools.lru_cache(maxsize=32)
def _arranged(pattern: SparseEdges) -> tuple[list[_Blocks], Int[np.ndarray, " labels"]]:
    """Cover the edges with blocks, and find each label's place among their targets."""
    table, size = _by_target(pattern), pattern.num_labels
    rows = [slice(a, b) for a, b in zip(table.bounds, table.bounds[1:], strict=False)]
    sharing, alike = defaultdict(list), defaultdict(list)
    for target, row in enumerate(rows):
        if row.start < row.stop:
            shared = row.stop - row.start > 4  # a shallow block would only put labels out of order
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
    # JAX keeps one converted form of a cached array, so an int64 one would break under float64.
    return groups, np.where(places < 0, end, places).astype(np.int32)
