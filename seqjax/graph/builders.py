"""Graphs of common shapes, made straight from arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from seqjax.chain import Chain
from seqjax.chain.checks import check_chain
from seqjax.graph.factors import FactorGraph, parts
from seqjax.graph.local import is_forest
from seqjax.runtime.arrays import as_array, is_known


def grid(
    unary: Float[ArrayLike, "*shape labels"], pairwise: ArrayLike | Sequence[ArrayLike]
) -> FactorGraph:
    """Join each pixel or voxel to the next along every axis. Variables are in row-major order.

    `pairwise` is one `[K, K]` table, or a list with an entry for each axis: `[K, K]`, or a table
    for each edge, `[*shape, K, K]` with that axis shorter by one.

    >>> grid(np.zeros((4, 5, 3)), np.eye(3))
    <FactorGraph of 20 variables and 51 factors>
    """
    scores = as_array(unary)
    if scores.ndim < 2:
        raise ValueError(f"unary has shape {scores.shape}; expected (*shape, K)")
    *shape, size = scores.shape
    by_axis = isinstance(pairwise, Sequence) and as_array(pairwise[0]).ndim >= 2
    tables: Any = pairwise if by_axis else [pairwise] * len(shape)
    if len(tables) != len(shape):
        raise ValueError(f"pairwise has {len(tables)} entries but the grid has {len(shape)} axes")
    variables = np.arange(np.prod(shape)).reshape(shape)
    factors = [(variables.reshape(-1, 1), scores.reshape(-1, size))]
    for axis, table in enumerate(tables):
        pairs = np.stack([np.delete(variables, end, axis) for end in (-1, 0)], -1)
        name = f"pairwise[{axis}]" if by_axis else "pairwise"
        factors.append((pairs.reshape(-1, 2), _tables(name, table, pairs.shape[:-1], size)))
    return FactorGraph(np.full(variables.size, size), factors)


def tree(
    unary: Float[ArrayLike, "variables labels"],
    parents: Int[ArrayLike, " variables"],
    transition: Float[ArrayLike, "*variables parent child"],
) -> FactorGraph:
    """Join each variable to its parent, which is -1 at a root. Several roots make a forest.

    `transition[i, j]` scores a parent with label i and its child with j; `[V, K, K]` gives each
    child its own table.

    >>> tree(np.zeros((3, 2)), [-1, 0, 0], np.eye(2))
    <FactorGraph of 3 variables and 5 factors>
    """
    scores, heads = as_array(unary), np.asarray(parents)
    if scores.ndim != 2 or heads.shape != scores.shape[:1]:
        raise ValueError(
            f"unary has shape {scores.shape} and parents {heads.shape}; expected (V, K) and (V,)"
        )
    if heads.size and heads.dtype.kind not in "iu":
        raise TypeError(f"parents has type {heads.dtype}; pass integers")
    count, size = scores.shape
    variables = np.arange(count)
    if len(faults := np.flatnonzero((heads < -1) | (heads >= count) | (heads == variables))):
        v = faults[0]
        raise ValueError(f"variable {v} has parent {heads[v]}; use another variable, or -1")
    children = np.flatnonzero(heads >= 0)
    edges = _tables("transition", transition, (count,), size)
    graph = FactorGraph(
        np.full(count, size),
        [
            (variables[:, None], scores),
            (
                np.stack([heads[children], children], 1),
                edges[children] if edges.ndim > 2 else edges,
            ),
        ],
    )
    if (heads[heads[children]] == children).any() or not is_forest(parts(graph)[0]):
        raise ValueError("parents has a cycle; every variable must lead to a root, marked -1")
    return graph


def skip_chain(
    chain: Chain, links: Int[ArrayLike, "links 2"], skip: Float[ArrayLike, "*links labels labels"]
) -> FactorGraph:
    """Add to one chain a factor `skip`, `[K, K]` or `[N, K, K]`, on each of N pairs of positions.

    Variable t is position t. A masked position has one label and no factor.

    >>> skip_chain(Chain(np.zeros((4, 2)), np.eye(2)), [(0, 3)], np.eye(2))
    <FactorGraph of 4 variables and 8 factors>
    """
    checked = check_chain(chain, dense=True)
    unary, transition, start, end, mask = checked.value
    if checked.shape:
        raise ValueError(f"unary has shape {unary.shape}; pass one sequence, (T, K)")
    if not is_known(mask):
        raise TypeError("the mask is traced but sets the graph's shape; pass a NumPy array")
    length, size = unary.shape
    alive = np.ones(length, bool) if mask is None else np.asarray(mask)
    if np.size(links) and np.shape(links)[1:] != (2,):
        raise ValueError(f"links has shape {np.shape(links)}; expected (N, 2), a row for each pair")
    live, pairs = np.flatnonzero(alive), np.asarray(links).reshape(-1, 2)
    if len(faults := pairs[~np.isin(pairs, live).all(1) | (pairs[:, 0] == pairs[:, 1])]):
        pair = faults[0]
        raise ValueError(f"link {tuple(pair.tolist())} must join two live positions of {length}")
    edges = transition[live[1:] - 1] if transition.ndim == 3 else transition
    factors = [
        (live[:, None], unary[live]),
        (np.stack([live[:-1], live[1:]], 1), edges),
        (pairs, _tables("skip", skip, pairs.shape[:1], size)),
        *((at[:, None], x) for at, x in ((live[:1], start), (live[-1:], end)) if x is not None),
    ]
    return FactorGraph(np.where(alive, size, 1), factors)


def _tables(name: str, value: Any, edges: tuple[int, ...], size: int) -> Any:
    """Return one shared table, or one for each edge along a single axis."""
    tables, square = as_array(value), (size, size)
    if tables.shape not in (square, edges + square):
        raise ValueError(f"{name} has shape {tables.shape}; expected {square} or {edges + square}")
    return tables if tables.ndim == 2 else tables.reshape(-1, *square)
