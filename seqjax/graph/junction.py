"""Exact inference: one pass up a junction tree, under any commutative semiring."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.chain import Path
from seqjax.graph.factors import FactorGraph, parts, score, with_unary
from seqjax.graph.triangulation import Cliques, Plan, plan
from seqjax.runtime.compiling.programs import program
from seqjax.semirings import Log, MaxPlus
from seqjax.semirings.base import Semiring, lift, require_semiring
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, fold, repeat, take

MAX_ENTRIES = 2**26


class Exact(NamedTuple):
    """`marginals[v, :sizes[v]]` are variable v's probabilities, and the rest of the row is 0."""

    marginals: Float[Array, "variables labels"]
    log_partition: Float[Array, ""]


def junction_tree(graph: FactorGraph, *, max_entries: int = MAX_ENTRIES) -> Exact:
    """Return the exact marginals and log Z: zeros and `-inf` if no labelling is legal.

    A graph whose cliques hold more than `max_entries` numbers is refused before they are built.

    >>> graph = FactorGraph([2, 2], [((0, 1), [[0.0, 0.0], [-jnp.inf, -jnp.inf]])])
    >>> junction_tree(graph).marginals.tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """
    return _junction_tree(max_entries, graph, work=_work(graph, max_entries))


def viterbi(graph: FactorGraph, *, max_entries: int = MAX_ENTRIES) -> Path:
    """Return the exact best labelling and its score, or labels of -1 if none is legal.

    >>> labels, best = viterbi(FactorGraph([2, 2], [((0, 1), 1 - jnp.eye(2))]))
    >>> sorted(labels.tolist()), float(best)
    ([0, 1], 1.0)
    """
    return _viterbi(max_entries, graph, work=_work(graph, max_entries))


def path_sum(graph: FactorGraph, semiring: Semiring, *, max_entries: int = MAX_ENTRIES) -> Element:
    """Return the sum over labellings of the product of the factors' entries, each lifted.

    The factors have no order, so the semiring's `mul` must commute.

    >>> from seqjax.semirings import Count
    >>> differ = jnp.where(jnp.eye(3), -jnp.inf, 0.0)
    >>> float(path_sum(FactorGraph([3] * 3, [([[0, 1], [1, 2], [2, 0]], differ)]), Count()))
    6.0
    """
    require_semiring(semiring, "semiring")
    return _path_sum(semiring, max_entries, graph, work=_work(graph, max_entries))


@program(static=2)
def _path_sum(semiring: Semiring, max_entries: int, graph: FactorGraph) -> Element:
    return _collect(graph, semiring, _plan(graph, max_entries))[0]


@program(static=1)
def _junction_tree(max_entries: int, graph: FactorGraph) -> Exact:
    layout, tables = parts(graph)
    probe = jnp.zeros((len(layout.sizes), layout.width), float_dtype(tables))
    log_z, marginals = jax.value_and_grad(
        lambda unary: _path_sum(Log(), max_entries, with_unary(graph, unary))
    )(probe)
    return Exact(marginals, log_z)


@program(static=1)
def _viterbi(max_entries: int, graph: FactorGraph) -> Path:
    steps = _plan(graph, max_entries)
    best, store = _collect(lax.stop_gradient(graph), MaxPlus(), steps)
    labels = jnp.zeros(len(graph.sizes), jnp.int32)
    for cliques in (cliques for group in reversed(steps.rounds) for cliques in group):
        own, decided = cliques.variables[:, 0], labels[cliques.variables[:, 1:]]
        offsets = cliques.offsets + (cliques.strides[..., 1:] * decided[:, None]).sum(-1)
        rows = _entries(offsets, cliques.strides[..., :1], cliques.shape[:1])
        labels = labels.at[own].set(lax.argmax(store[rows].sum(1), 1, jnp.int32))
    found = best > -jnp.inf
    return Path(jnp.where(found, labels, -1), jnp.where(found, score(graph, labels), best))


def _work(graph: FactorGraph, max_entries: int) -> int:
    rounds = _plan(graph, max_entries).rounds
    return sum(each.offsets.size * math.prod(each.shape) for group in rounds for each in group)


def _plan(graph: FactorGraph, max_entries: int) -> Plan:
    layout, tables = parts(graph)
    if not 0 < max_entries <= 2**30:
        raise ValueError(f"max_entries is {max_entries}; pass 1 to 2**30, as indices are 32-bit")
    return plan(layout, tuple(len(table) == 1 for table in tables), max_entries)


def _collect(graph: FactorGraph, semiring: Semiring, steps: Plan) -> tuple[Element, Stack]:
    """Return the path sum, and one flat stack of all factors' entries and rescaled messages."""
    tables = parts(graph)[1]
    one = repeat(semiring.one(float_dtype(tables)), 1)
    store = concatenate(one, *(lift(semiring, table.ravel()) for table in tables))
    scales: list[Stack] = []
    for group in steps.rounds:
        messages, taken = zip(*(_send(semiring, store, cliques) for cliques in group), strict=True)
        store = concatenate(store, *messages)
        scales += taken
    return fold(semiring.mul, concatenate(take(store, steps.constants), *scales)), store


def _send(semiring: Semiring, store: Stack, cliques: Cliques) -> tuple[Stack, Stack]:
    """Sum out each clique's first variable. Return the messages end to end, and their scales."""

    def total(entries: Int[Array, "tables labels"]) -> Element:
        products = jax.vmap(functools.partial(fold, semiring.mul), 1)(take(store, entries))
        return semiring.sum(products)

    def send(entries: Int[Array, "tables labels rest"]) -> tuple[Stack, Element]:
        message = jax.vmap(total, 2)(entries)
        scale = semiring.scale(message)
        return jax.vmap(semiring.divide, (0, None))(message, scale), scale

    entries = _entries(cliques.offsets, cliques.strides, cliques.shape)
    split = cliques.shape[0], math.prod(cliques.shape[1:])
    messages, scales = jax.vmap(send)(entries.reshape(*cliques.offsets.shape, *split))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), messages), scales


def _entries(
    offsets: Array | np.ndarray, strides: Array | np.ndarray, shape: tuple[int, ...]
) -> Int[Array, "cliques tables labellings"]:
    """Return where each table keeps its entry for each labelling of a clique."""
    # The barrier stops XLA from computing the large table of indices at compile time.
    offsets, strides = lax.optimization_barrier((offsets, strides))
    entries = offsets[..., None]
    for axis, size in enumerate(shape):
        steps = strides[..., axis, None, None] * jnp.arange(size, dtype=jnp.int32)[None, None, None]
        entries = lax.collapse(entries[..., None] + steps, 2)
    return jnp.asarray(entries)
