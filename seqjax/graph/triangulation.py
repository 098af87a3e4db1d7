"""Planning a junction tree on the host: which variables to sum out, when, and from which tables.

networkx's heuristics count a clique's variables and not its entries, cannot stop early at a limit,
and eliminate one variable at a time, where a round of independent ones compiles as one operation.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from seqjax.graph.factors import Layout

Clique = tuple[int, ...]  # the variable that is summed out, then its neighbours
_PLAIN_ROUNDS = 12


class Cliques(NamedTuple):
    """Cliques of one shape that do not depend on each other.

    All tables lie end to end in one flat store, whose entry 0 is the semiring's one. For labels y,
    the j-th table of clique n contributes entry `offsets[n, j] + strides[n, j] · y`.
    """

    shape: tuple[int, ...]
    variables: Int[np.ndarray, "cliques arity"]
    offsets: Int[np.ndarray, "cliques tables"]
    strides: Int[np.ndarray, "cliques tables arity"]


class Plan(NamedTuple):
    """The cliques of each round, whose messages join the store in order, and its constants."""

    rounds: list[list[Cliques]]
    constants: Int[np.ndarray, " tables"]


class _Table(NamedTuple):
    scope: tuple[int, ...]
    offset: int


@functools.lru_cache(maxsize=32)
def plan(layout: Layout, shared: tuple[bool, ...], max_entries: int) -> Plan:
    """Lay out variable elimination. `shared` says which stacks of factors have one table."""
    sizes = layout.sizes.tolist()
    rounds = list(_eliminate(layout, max_entries))
    turn = {clique[0]: number for number, cliques in enumerate(rounds) for clique in cliques}
    waiting: dict[int | None, list[_Table]] = defaultdict(list)
    end = 1

    def store(scopes: list, apart: bool = True) -> None:
        """Leave each table with the first of its variables to go."""
        nonlocal end
        size = math.prod(sizes[v] for v in scopes[0])
        for row, scope in enumerate(scopes):
            owner = min(scope, key=turn.__getitem__, default=None)
            waiting[owner].append(_Table(scope, end + row * size * apart))
        end += size * (len(scopes) if apart else 1)

    for scopes, one_table in zip(layout.scopes, shared, strict=True):
        store(scopes.tolist(), apart=not one_table)
    steps = []
    for cliques in rounds:
        alike = defaultdict(list)
        for clique in cliques:  # padding the count of tables costs at most four times the work
            order = (len(waiting[clique[0]]).bit_length() + 1) // 2
            alike[tuple(sizes[v] for v in clique), order].append(clique)
        steps.append([_indexed(group, waiting, sizes) for group in alike.values()])
        for group in alike.values():
            store([clique[1:] for clique in group])
    return Plan(steps, np.array([0, *(table.offset for table in waiting[None])], np.int32))


def _indexed(cliques: list[Clique], waiting: dict, sizes: list[int]) -> Cliques:
    variables = np.array(cliques, np.int32)
    count = max(1, *(len(waiting[clique[0]]) for clique in cliques))
    offsets = np.zeros((len(cliques), count), np.int32)
    strides = np.zeros((*offsets.shape, variables.shape[1]), np.int32)
    for n, clique in enumerate(cliques):
        for j, table in enumerate(waiting.pop(clique[0])):
            offsets[n, j], stride = table.offset, 1
            for v in reversed(table.scope):
                strides[n, j, clique.index(v)] = stride
                stride *= sizes[v]
    return Cliques(tuple(sizes[v] for v in cliques[0]), variables, offsets, strides)


def _eliminate(layout: Layout, max_entries: int) -> Iterator[list[Clique]]:
    """Yield rounds of the smallest cliques left, none of which touches another's variable."""
    sizes = layout.sizes.tolist()
    neighbours: dict[int, set[int]] = {v: {v} for v in range(len(sizes))}
    for scopes in (scopes for scopes in layout.scopes if scopes.shape[1] > 1):
        for scope in scopes.tolist():
            for v in scope:
                neighbours[v].update(scope)
    entries = {v: math.prod(sizes[u] for u in near) for v, near in neighbours.items()}
    total = number = 0
    while entries:
        least, number = min(entries.values()), number + 1
        # Leaves always go. A long chain is halved each round, since every round must be compiled.
        spare = (max_entries - total) // len(entries) if number > _PLAIN_ROUNDS else 0
        ready = [
            v
            for v, size in entries.items()
            if size == least or len(neighbours[v]) <= (3 if size <= spare else 2)
        ]
        cliques: list[Clique] = []
        touched: set[int] = set()
        for v in sorted(ready, key=entries.__getitem__):
            if v in touched:
                continue
            total, near = total + entries.pop(v), neighbours.pop(v) - {v}
            cliques.append((v, *sorted(near)))
            if total > max_entries:
                raise ValueError(_too_large(cliques[-1], sizes, max_entries))
            touched |= near
            for u in near:
                neighbours[u] |= near
                neighbours[u].remove(v)
        entries.update({u: math.prod(sizes[w] for w in neighbours[u]) for u in touched})
        yield cliques


def _too_large(clique: Clique, sizes: list[int], max_entries: int) -> str:
    return (
        f"the junction tree needs more than {max_entries:,} table entries in all: its treewidth "
        f"has reached {len(clique) - 1}, with a clique of size "
        f"{math.prod(sizes[v] for v in clique):,}. Use belief_propagation, max_product, "
        "mean_field or gibbs, which are approximate, or raise max_entries"
    )
