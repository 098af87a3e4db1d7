"""A structure that is a lattice, and the queries that it answers without writing out its chain."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from seqjax import chain as chains
from seqjax.chain import Chain, Path
from seqjax.chain.lanes import in_lanes
from seqjax.chain.queries.information import one_entropy
from seqjax.chain.queries.tempering import with_entropy_as_slope
from seqjax.chain.routes import drift, extended
from seqjax.chain.routes.choice import Chosen, Route, check_route, choose, or_nan, spoilt
from seqjax.chain.routes.fallback import if_needed, redo_rows
from seqjax.chain.structure import Query, Structure
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings import Log, MaxPlus, Tempered
from seqjax.semirings.base import Semiring
from seqjax.semirings.logspace import nan_unless, positive, times, where
from seqjax.structures.lattices import sweeps
from seqjax.structures.lattices.lattice import Lattice

_PLAIN_STEPS = 1024  # over this many steps, one float loses at most 3e-5 of a best score
_REDONE_TOGETHER = 8  # how many lattices of a batch the fallback redoes at once


class OnLattice(Structure):
    """A structure that is a lattice. Its `marginals` are laid out like the lattice's tables."""

    # False where log Z is quicker on the chain
    _sums_directly: ClassVar[bool] = True

    def _lattice(self) -> Lattice:
        """Return one sequence's lattice, whose tables are the checked fields."""
        raise NotImplementedError

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        return self._lattice().to_chain(semiring, lifted)

    def answer_directly(self, query: Query, *arguments: Any, **options: Any) -> Any:
        if options.get("method") not in ("auto", "sequential") or options.get("lifted"):
            return None
        lattice, route = self._lattice(), check_route(options["route"])
        if lattice.live.shape[0] == 0:
            return None
        semiring = options.get("semiring", Log())
        kind = type(semiring)
        if query is chains.viterbi:
            return self.from_path(_best_path(lattice))
        if query is chains.marginals and kind is MaxPlus:
            labels, score = _best_path(lattice)
            marks = jax.nn.one_hot(labels, lattice.moves.num_labels, dtype=score.dtype)
            return self.from_marginals(nan_unless(~jnp.isnan(score), marks))
        if query is chains.path_sum and kind is MaxPlus:
            return _best_score(route, lattice)
        if not self._sums_directly:
            return None
        if query is chains.marginals and kind in (Log, Tempered):
            lattice = lattice if kind is Log else _cooled(lattice, semiring.temperature)
            return _gradient(_chosen(lattice, route), False, lattice)[1]
        if query is chains.log_partition or (query is chains.path_sum and kind is Log):
            return _log_partition(_chosen(lattice, route), lattice)
        if query is chains.path_sum and kind is Tempered:
            return _tempered(route, lattice, semiring.temperature)
        return None


def _for_one(abreast: Callable[..., Any]) -> Callable[[Lattice], Any]:
    """Turn a function of lattices in lanes into one of a lattice."""

    def alone(lattice: Lattice) -> Any:
        found = abreast(jax.tree.map(lambda x: jnp.asarray(x)[..., None], lattice))
        return jax.tree.map(lambda x: x[..., 0], found)

    return in_lanes(alone, abreast)


def _is_longer(lattice: Lattice, limit: int) -> bool:
    return is_symbolic(length := lattice.live.shape[0]) or length > limit


def _is_valid(lattice: Lattice, total: Array) -> Array:
    """Whether the input was valid. A NaN or `+inf` score shows in the total, so needs no search."""
    return lattice.valid & (total < jnp.inf)


# Best paths.


@traced_once()
def _best_path(lattice: Lattice) -> Path:
    labels, weight = _for_one(sweeps.best_path)(lax.stop_gradient(lattice))
    moves, live = lattice.moves, lattice.live

    def cell(time: Array, label: Array) -> Array:
        kind, slot = jnp.divmod(label, moves.width)
        each = enumerate(lattice.scores(time, slot[None]))
        return jnp.stack([where(kind == n, x[0], 0) for n, x in each]).sum()

    edges = moves._between(labels[:-1], labels[1:], moves.num_labels, MaxPlus())
    score = where(live, jax.vmap(cell)(lattice.times, labels[1:]) + edges, 0).sum()
    valid = _is_valid(lattice, weight)
    found = valid & (weight > -jnp.inf)
    labels = where(found & jnp.append(True, live), labels, -1)
    return Path(labels, nan_unless(valid, where(found, score, -jnp.inf)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _best_score(route: Route, lattice: Lattice) -> Float[Array, ""]:
    is_plain = route != "exact" and not _is_longer(lattice, _PLAIN_STEPS)
    numbers = sweeps.BEST if is_plain else sweeps.BEST_IN_PAIRS
    score = _for_one(functools.partial(sweeps.total, numbers))(lattice)
    return nan_unless(_is_valid(lattice, score), score)


@_best_score.defjvp
def _(route: Route, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jax.jvp(lambda lattice: _best_path(lattice).score, primals, tangents)


# log Z and its derivatives.


def _chosen(lattice: Lattice, route: Route) -> Chosen:
    return choose(route, can_be_fast=not _is_longer(lattice, drift.HARMLESS))


def _by_route(route: Chosen, sweep: Callable[..., Any], lattice: Lattice) -> Any:
    """Compute with an exponent for each weight or, where a score is out of its range, in pairs."""
    quick, exact = (_for_one(functools.partial(sweep, x)) for x in (sweeps.EXTENDED, sweeps.PAIRS))
    if route == "exact":
        return exact(lattice)

    def are_in_range(scores: Any) -> Array:
        arrays = *jax.tree.leaves(scores), lattice.moves.scores
        return jnp.stack(list(map(extended.is_in_range, arrays))).all()

    def without_padding() -> Array:
        return are_in_range(jax.vmap(lattice.scores)(lattice.times))

    trusted = if_needed(~are_in_range(lattice.tables), without_padding, jnp.array(True))
    if route == "fast":
        return spoilt(trusted, quick(lattice), lattice)
    return redo_rows(~trusted, exact, (lattice,), quick(lattice), _REDONE_TOGETHER)


@traced_once("route", "counts")
def _gradient(route: Chosen, counts: bool, lattice: Lattice) -> tuple[Array, Any, Any]:
    found = _by_route(route, lambda numbers, x: sweeps.gradient(numbers, counts, x), lattice)
    return or_nan(_is_valid(lattice, found[0]), found)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_partition(route: Chosen, lattice: Lattice) -> Float[Array, ""]:
    value = _by_route(route, sweeps.total, lattice)
    return nan_unless(_is_valid(lattice, value), value)


@functools.partial(_log_partition.defjvp, symbolic_zeros=True)
def _(route: Chosen, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    changes = *jax.tree.leaves(tangents[0].tables), tangents[0].moves.scores
    value, tables, uses = _gradient(route, type(changes[-1]) is not SymbolicZero, *primals)
    pairs = zip((*jax.tree.leaves(tables), uses), changes, strict=True)
    terms = [(share * x).sum() for share, x in pairs if type(x) is not SymbolicZero]
    return value, sum(terms, jnp.zeros_like(value))


def _cooled(lattice: Lattice, temperature: Any) -> Lattice:
    factor = 1 / positive(temperature, jax.tree.leaves(lattice.tables)[0])
    tables, moves = jax.tree.map(lambda x: times(x, factor), (lattice.tables, lattice.moves.scores))
    return replace(lattice, tables=tables, moves=lattice.moves._with(moves))


def _tempered(route: Route, lattice: Lattice, temperature: Any) -> Float[Array, ""]:
    def value(lattice: Lattice, temperature: Array) -> Array:
        cooled = _cooled(lattice, temperature)
        return times(_log_partition(_chosen(lattice, route), cooled), temperature)

    def entropy(lattice: Lattice, temperature: Array) -> Array:
        return one_entropy(_cooled(lattice, temperature).to_chain(Log(), False), route)

    temperature = positive(temperature, jax.tree.leaves(lattice.tables)[0])
    return with_entropy_as_slope(value, entropy, lattice, temperature)
