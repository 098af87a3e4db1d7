"""`FactorGraph`: variables, and tables of log scores over some of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from seqjax.runtime.arrays import as_array, as_indices, cast, is_known
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.elements import float_dtype

Scopes = Int[np.ndarray, "factors arity"]
Tables = Float[Array, "#factors *labels"]


@dataclass(frozen=True, eq=False)
class Layout:
    """A graph without its scores. It hashes by value, so results that depend on it are cached."""

    sizes: Int[np.ndarray, " variables"]
    scopes: tuple[Scopes, ...]

    @cached_property
    def _key(self) -> tuple:
        return tuple((array.shape, array.tobytes()) for array in (self.sizes, *self.scopes))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    @property
    def width(self) -> int:
        """The most labels that a variable has."""
        return int(self.sizes.max(initial=1))


@jax.tree_util.register_pytree_node_class
class FactorGraph:
    """score(y) = Σ table[y[scope]], over the factors `(scope, table)`. `-inf` bans an entry.

    Variable v has `sizes[v]` labels, and a scope lists variables in the order of its table's axes.
    One entry can hold N factors: `[N, n]` scopes, with N stacked tables or one that they share.
    The graph is a pytree of its tables; sizes and scopes are static.

    >>> graph = FactorGraph([2, 3], [((0,), [0.0, 1.0]), ((1, 0), jnp.ones((3, 2)))])
    >>> float(score(graph, [1, 2]))
    2.0
    """

    _layout: Layout
    _tables: tuple[Tables, ...]

    def __init__(self, sizes: Sequence[int] | ArrayLike, factors: Iterable[tuple[Any, Any]]):
        counts = _check_sizes(sizes)
        blocks, singles = [], defaultdict(list)
        for number, factor in enumerate(factors):
            scopes, tables = _check_factor(f"factor {number}", factor, counts)
            if len(scopes) == 1:
                singles[tables.shape].append((scopes, tables))
            elif len(scopes):
                blocks.append((scopes, tables))
        for alike in singles.values():  # stacked, so compile time does not grow with the graph
            all_scopes, all_tables = zip(*alike, strict=True)
            join: Any = np.concatenate if is_known(all_tables) else jnp.concatenate
            blocks.append((np.concatenate(all_scopes), join(all_tables)))
        dtype = float_dtype([tables for _, tables in blocks])
        self._layout = Layout(counts, tuple(scopes for scopes, _ in blocks))
        self._tables = tuple(jax.device_put(cast(tables, dtype)) for _, tables in blocks)

    @property
    def sizes(self) -> Int[np.ndarray, " variables"]:
        """The number of labels of each variable."""
        return self._layout.sizes

    @property
    def factors(self) -> list[tuple[Scopes, Tables]]:
        """The factors, stacked by shape. The constructor takes this list, with any additions."""
        return list(zip(self._layout.scopes, self._tables, strict=True))

    def __repr__(self) -> str:
        count = sum(map(len, self._layout.scopes))
        return f"<FactorGraph of {len(self.sizes)} variables and {count} factors>"

    def tree_flatten(self) -> tuple[tuple[Tables, ...], Layout]:
        return self._tables, self._layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, tables: Iterable[Tables]) -> Self:
        graph = object.__new__(cls)
        graph._layout, graph._tables = layout, tuple(tables)
        return graph


def parts(graph: FactorGraph) -> tuple[Layout, tuple[Tables, ...]]:
    """Return the layout and the tables of one graph."""
    if not isinstance(graph, FactorGraph):
        raise TypeError(f"got a {type(graph).__name__}; pass a FactorGraph(sizes, factors)")
    if any(tables.ndim != scopes.shape[1] + 1 for scopes, tables in graph.factors):
        raise ValueError("the graph's tables have batch axes; map over them with jax.vmap")
    return graph._layout, graph._tables


def work_of(graph: FactorGraph) -> int:
    """Return the work of one pass over every factor's table."""
    layout, tables = parts(graph)
    sizes = (table.size // len(table) + 12 for table in tables)
    return sum(len(scopes) * size for scopes, size in zip(layout.scopes, sizes, strict=True))


def with_unary(graph: FactorGraph, unary: Float[ArrayLike, "variables labels"]) -> FactorGraph:
    """Add a factor on each variable v, whose table is `unary[v, :sizes[v]]`."""
    layout, tables = parts(graph)
    unary = jnp.asarray(unary, float_dtype(tables))
    alike = {size: np.flatnonzero(layout.sizes == size) for size in np.unique(layout.sizes)}
    scopes = tuple(variables[:, None].astype(np.int32) for variables in alike.values())
    added = tuple(unary[variables, :size] for size, variables in alike.items())
    return FactorGraph.tree_unflatten(Layout(layout.sizes, layout.scopes + scopes), tables + added)


def clamp(graph: FactorGraph, evidence: Mapping[int, int] | ArrayLike) -> FactorGraph:
    """Fix some variables' labels, given as `{variable: label}` or as an array with -1 if free.

    Marginals are then conditional, and log Z sums over the labellings that agree. It adds a factor
    of zeros and `-inf` to each variable, which `path_sum` lifts like any other.

    >>> graph = clamp(FactorGraph([2, 2], [((0, 1), jnp.eye(2))]), {0: 1})
    >>> float(score(graph, [1, 1])), float(score(graph, [0, 0]))
    (1.0, -inf)
    """
    layout, _ = parts(graph)
    if isinstance(evidence, Mapping):
        if strays := [v for v in evidence if v not in range(len(layout.sizes))]:
            raise ValueError(
                f"the evidence names variable {strays[0]!r}; use 0 to {len(layout.sizes) - 1}"
            )
        evidence = as_array([evidence.get(v, -1) for v in range(len(layout.sizes))])
    labels = check_labels(evidence, layout, lowest=-1)[:, None]
    agrees = (labels == -1) | (labels == jnp.arange(layout.width)[None])
    out_of_range = labels >= layout.sizes[:, None]
    return with_unary(graph, jnp.where(out_of_range, jnp.nan, jnp.where(agrees, 0, -jnp.inf)))


def score(graph: FactorGraph, labels: Int[ArrayLike, "..."]) -> Float[Array, ""]:
    """Return a labelling's unnormalised score: `-inf`, with zero gradient, if it is illegal.

    A label out of range is an error where the values are known, and gives NaN under `jit`.
    """
    layout, tables = parts(graph)
    labels = check_labels(labels, layout)
    return _score(layout.sizes, layout.scopes, tables, labels)


@program()
def _score(
    sizes: Array, scopes: tuple[Scopes, ...], tables: tuple[Tables, ...], labels: Array
) -> Array:
    total = jnp.zeros((), float_dtype(tables))
    for scope, table in zip(scopes, tables, strict=True):
        rows = jnp.arange(len(scope)) % len(table)
        total += table[rows, *labels[scope].T].sum()
    total = jnp.where(total == -jnp.inf, -jnp.inf, total)
    return jnp.where(((labels >= 0) & (labels < sizes)).all(), total, jnp.nan)


def check_labels(labels: Any, layout: Layout, lowest: int = 0) -> Int[Array, " variables"]:
    """Return one label for each variable. An image's labels may keep their shape."""
    labels, sizes = as_array(labels).ravel(), layout.sizes
    if labels.size and not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(f"labels have type {labels.dtype}; pass integers")
    if labels.shape != sizes.shape:
        raise ValueError(f"got {labels.size} labels for {sizes.size} variables; pass one for each")
    if is_known(labels):
        labels = np.asarray(labels)
        if len(faults := np.flatnonzero((labels < lowest) | (labels >= sizes))):
            v = faults[0]
            raise ValueError(
                f"label {labels[v]} of variable {v} is out of range; use 0 to {sizes[v] - 1}"
            )
    return jax.device_put(as_indices(labels, layout.width))


def _check_sizes(sizes: Any) -> Int[np.ndarray, " variables"]:
    counts = np.asarray(sizes)
    if counts.ndim != 1 or (counts.size and counts.dtype.kind not in "iu"):
        raise TypeError(f"sizes is {sizes!r}; pass a whole number of labels for each variable")
    if len(faults := np.flatnonzero(counts < 1)):
        v = faults[0]
        raise ValueError(f"variable {v} has {counts[v]} labels; give it at least one")
    return counts.astype(np.int32)


def _check_factor(name: str, factor: Any, sizes: np.ndarray) -> tuple[Scopes, Any]:
    """Return an entry's scopes and tables, each with a leading axis of factors."""
    if not isinstance(factor, Sequence) or len(factor) != 2:
        raise TypeError(f"{name} is not a pair; pass (scope, table)")
    if not is_known(factor[0]):
        raise TypeError(f"{name} has a traced scope; scopes are static, so pass NumPy arrays")
    given, tables = np.asarray(factor[0]), as_array(factor[1])
    if given.ndim not in (1, 2) or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(f"{name} has scope {factor[0]!r}; pass a tuple of variables, such as (0,)")
    scopes = np.atleast_2d(given)

    def refuse(rows: np.ndarray, problem: str) -> None:
        if len(faults := np.flatnonzero(rows.any(1))):
            row = faults[0]
            place = f"{name}, row {row}," if given.ndim == 2 else name
            raise ValueError(f"{place} has scope {tuple(scopes[row].tolist())}, {problem}")

    refuse((scopes < 0) | (scopes >= len(sizes)), f"but the variables are 0 to {len(sizes) - 1}")
    refuse(np.diff(np.sort(scopes)) == 0, "which repeats a variable; use the table's diagonal")
    scopes = scopes.astype(np.int32)
    if not len(scopes):
        return scopes, tables
    shape = tuple(sizes[scopes[0]].tolist())
    refuse(sizes[scopes] != shape, f"whose sizes are not {shape}; give it an entry of its own")
    forms = [shape] if given.ndim == 1 else [shape, (len(scopes), *shape), (1, *shape)]
    if tables.shape not in forms:
        raise ValueError(
            f"{name} has a table of shape {tables.shape} for scope {tuple(scopes[0].tolist())}; "
            f"expected {' or '.join(map(str, forms[:2]))}"
        )
    return scopes, tables.reshape(-1, *shape)
