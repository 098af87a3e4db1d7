"""A graph as the approximate methods read it, and what each variable hears from its factors."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy import sparse

from seqjax.graph.factors import FactorGraph, Layout, Scopes, Tables, parts
from seqjax.semirings.elements import float_dtype

Field = Float[Array, "variables labels"]
Rows = Float[Array, "factors labels"]


class Block(NamedTuple):
    """Factors of one shape on two or more variables."""

    scopes: Int[Array, "factors arity"]
    tables: Tables

    def rows(self, field: Field) -> list[Rows]:
        """Return the rows of `field` for each place in the scopes."""
        return [field[v, :k] for v, k in zip(self.scopes.T, self.tables.shape[1:], strict=True)]


class Local(NamedTuple):
    """Factors on no variable, on one, and on several. A variable's spare labels are banned."""

    constant: Float[Array, ""]
    unary: Field
    blocks: tuple[Block, ...]

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to every table."""
        blocks = tuple(block._replace(tables=function(block.tables)) for block in self.blocks)
        return type(self)(function(self.constant), function(self.unary), blocks)

    def field(self, messages: Sequence[Sequence[Rows]]) -> Field:
        """Add to the unary a message from each block's factors to each place in their scopes."""
        total = self.unary
        for block, sent in zip(self.blocks, messages, strict=True):
            for variables, message in zip(block.scopes.T, sent, strict=True):
                total = total.at[variables, : message.shape[1]].add(message)
        return total

    def given(self, labels: Int[Array, " variables"]) -> Field:
        """Return the score of each variable's labels, with all other variables as in `labels`."""

        def slices(block: Block) -> list[Rows]:
            fixed = list(labels[block.scopes].T)
            rows = jnp.arange(len(block.scopes)) % len(block.tables)
            return [
                jnp.moveaxis(block.tables, place + 1, -1)[rows, *others(fixed, place)]
                for place in range(len(fixed))
            ]

        return self.field([slices(block) for block in self.blocks])


def others(items: Sequence[Array], place: int) -> list[Array]:
    """Return all the items but one."""
    return [*items[:place], *items[place + 1 :]]


def contract(tables: Tables, weights: Sequence[Rows], place: int) -> Rows:
    """Return Σ table × the weights of the other places, for each label at `place`."""
    axes = list(range(1, tables.ndim))
    operands = [tables[0], axes] if len(tables) == 1 else [tables, [0, *axes]]
    for axis, rows in zip(axes, weights, strict=True):
        operands += [rows, [0, axis]] if axis != place + 1 else []
    return jnp.einsum(*operands, [0, place + 1], precision="highest")


def to_local(graph: FactorGraph) -> Local:
    """Fold the factors on single variables together, and those on the same variables too."""
    layout, tables = parts(graph)
    spare = np.arange(layout.width) >= layout.sizes[:, None]
    constant = jnp.zeros((), float_dtype(tables))
    unary = jnp.where(spare, -jnp.inf, constant)
    factors = []
    for scopes, table in graph.factors:
        if scopes.shape[1] == 0:
            constant += table.sum() * (len(scopes) // len(table))
        elif scopes.shape[1] == 1:
            unary = unary.at[scopes[:, 0], : table.shape[1]].add(table)
        else:
            factors.append((scopes, table))
    if _repeats_a_scope(layout):  # two factors on the same variables would make a needless loop
        factors = _merged(factors)
    # Under a caller's `jit` the scopes are constants, which XLA would be slow to fold.
    blocks = (Block(lax.optimization_barrier(scopes), table) for scopes, table in factors)
    return Local(constant, unary, tuple(blocks))


@functools.lru_cache(maxsize=32)
def is_forest(layout: Layout) -> bool:
    """Whether the graph has no loop, once factors on the same variables are merged."""
    links = _links(layout)
    joined = sparse.block_array([[None, links], [links.T, None]])
    count = sparse.csgraph.connected_components(joined, directed=False, return_labels=False)
    return links.nnz == sum(links.shape) - count


@functools.lru_cache(maxsize=32)
def colouring(layout: Layout) -> Int[np.ndarray, " variables"]:
    """Colour the variables greedily so that no two of one colour share a factor."""
    links = _links(layout)
    earlier = sparse.tril(links.T @ links, -1, format="csr")
    bounds, neighbours = earlier.indptr.tolist(), earlier.indices.tolist()
    colours: list[int] = []
    for v in range(len(layout.sizes)):
        taken = {colours[u] for u in neighbours[bounds[v] : bounds[v + 1]]}
        colours.append(min(set(range(len(taken) + 1)) - taken))
    return np.array(colours, np.int32)


def _distinct(layout: Layout) -> list[Scopes]:
    """Return the sets of several variables that have a factor, by their number."""
    by_arity = defaultdict(list)
    for scopes in layout.scopes:
        by_arity[scopes.shape[1]].append(np.sort(scopes))
    distinct = []
    for scopes in (np.concatenate(alike) for arity, alike in by_arity.items() if arity > 1):
        ordered = scopes[np.lexsort(scopes.T)]  # far quicker than `np.unique` on rows
        distinct.append(ordered[np.diff(ordered, axis=0, prepend=-1).any(1)])
    return distinct


@functools.lru_cache(maxsize=32)
def _repeats_a_scope(layout: Layout) -> bool:
    given = sum(len(scopes) for scopes in layout.scopes if scopes.shape[1] > 1)
    return sum(map(len, _distinct(layout))) < given


def _links(layout: Layout) -> sparse.csr_array:
    """Return which variables, in columns, each distinct scope holds."""
    distinct = _distinct(layout)
    arities = np.repeat([s.shape[1] for s in distinct], [len(s) for s in distinct]).astype(int)
    variables = np.concatenate([np.zeros(0, int), *(scopes.ravel() for scopes in distinct)])
    held = np.ones(len(variables), bool), variables, np.cumsum(np.append(0, arities))
    return sparse.csr_array(held, (len(arities), len(layout.sizes)))


def _merged(factors: list[tuple[Scopes, Tables]]) -> list[tuple[Scopes, Tables]]:
    by_shape = defaultdict(list)
    for scopes, tables in factors:
        orders, kinds = np.unique(np.argsort(scopes), axis=0, return_inverse=True)
        for kind, order in enumerate(orders):
            rows = np.flatnonzero(kinds.ravel() == kind)
            turned = tables[rows % len(tables)].transpose(0, *(order + 1))
            by_shape[turned.shape[1:]].append((scopes[rows][:, order], turned))
    merged = []
    for alike in by_shape.values():
        all_scopes, all_tables = zip(*alike, strict=True)
        scopes, owners = np.unique(np.concatenate(all_scopes), axis=0, return_inverse=True)
        total = jax.ops.segment_sum(jnp.concatenate(all_tables), owners.ravel(), len(scopes))
        merged.append((scopes, total))
    return merged
