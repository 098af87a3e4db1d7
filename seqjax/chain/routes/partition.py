"""log Z of one trellis by any route, with its derivative."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from seqjax.chain.routes import drift, exact, extended, fast, layouts, parallel
from seqjax.chain.routes.choice import (
    Chosen,
    Route,
    choose,
    or_nan,
    route_for,
    settle,
    spoilt,
    take,
)
from seqjax.chain.routes.fallback import if_needed
from seqjax.chain.routes.parallel import Method
from seqjax.chain.routes.results import Change, Gradient, GradientWeights, LogPartition
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis
from seqjax.runtime.compiling.programs import traced_once


class Plan(NamedTuple):
    """A route and a method."""

    route: Chosen
    method: Method

    @classmethod
    def of(cls, scores: Trellis, route: Route, method: Method) -> Self:
        """Resolve the route. Only a chain with one table has a fast one in parallel."""
        can_be_fast = method != "parallel" or layouts.has_one_table(scores)
        return cls(route_for(scores, route) if can_be_fast else "exact", method)

    @property
    def sweep(self) -> exact.Sweep:
        """How the exact route sweeps."""
        return parallel.log_sweep if self.method == "parallel" else exact.sweep


def partition(
    scores: Trellis,
    gradient_weights: GradientWeights | None = None,
    route: Route = "auto",
    method: Method = "auto",
) -> LogPartition:
    """Return log Z and its parts. `gradient_weights` scale only its derivatives."""
    if gradient_weights is None:
        gradient_weights = jnp.ones(1, scores.unary.dtype)
    return _partition(Plan.of(scores, route, method), scores, gradient_weights)


def value(scores: Trellis, route: Route, method: Method) -> Float[Array, ""]:
    """Return log Z as one number. A short chain with silent steps can then use `extended`."""
    is_short = not drift.is_long(scores, drift.HARMLESS)
    if scores.transition._is_silent and is_short and method != "parallel":
        return _partition(
            Plan(choose(route), method), scores, jnp.ones(1, scores.unary.dtype)
        ).value
    return partition(scores, None, route, method).value


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _partition(plan: Plan, scores: Trellis, gradient_weights: GradientWeights) -> LogPartition:
    return _log_partition(plan, scores)


@functools.partial(_partition.defjvp, symbolic_zeros=True)
def _(
    plan: Plan, primals: tuple[Trellis, Array], tangents: tuple[Trellis, Array]
) -> tuple[LogPartition, LogPartition]:
    (scores, gradient_weights), (unary, transition, start, end, _) = primals, tangents[0]
    pairs = zip(*map(jax.tree.leaves, (scores.transition, transition)), strict=True)
    edges = [(x, step) for x, step in pairs if jnp.issubdtype(x.dtype, jnp.inexact)]
    change = Change(*(None if _stays(x) else x for x in (unary, None, start, end)))
    if not all(_stays(step) for _, step in edges):
        change = change._replace(
            edges=[jnp.zeros_like(x) if _stays(step) else step for x, step in edges]
        )
    result, slope = _with_slope(plan, scores, gradient_weights, change)
    constant = jnp.zeros_like(result.shifts)
    return result, LogPartition(slope, constant, slope, constant)


def _stays(tangent: Any) -> bool:
    return type(tangent) is SymbolicZero


@traced_once("plan")
def _log_partition(plan: Plan, scores: Trellis) -> LogPartition:
    quick: Any = functools.partial(layouts.log_partition, method=plan.method)
    slow = functools.partial(exact.log_partition, sweep=plan.sweep)
    return take(
        plan.route, extended.log_partition if scores.transition._is_silent else quick, slow, scores
    )


@traced_once("plan", "counts")
def _gradient(plan: Plan, scores: Trellis, gradient_weights: Array, counts: bool) -> Gradient:
    quick = functools.partial(layouts.gradient, counts=counts, method=plan.method)
    if scores.transition._is_silent:
        quick = functools.partial(extended.gradient, counts=counts)
    slow = functools.partial(exact.gradient, counts=counts, sweep=plan.sweep)
    return take(plan.route, quick, slow, scores, gradient_weights)


def _with_slope(
    plan: Plan, scores: Trellis, gradient_weights: Array, change: Change
) -> tuple[LogPartition, Array]:
    transition, counts = scores.transition, change.edges is not None
    if (
        counts
        and plan.route != "exact"
        and plan.method != "parallel"
        and not transition._is_silent
        and not transition._counts_apart(scores.length)
    ):
        return _with_shared_counts(plan.route, scores, gradient_weights, change)
    found = _gradient(plan, scores, gradient_weights, counts)
    return found.log_partition, found.slope(scores, change)


@traced_once("route")
def _with_shared_counts(
    route: Chosen, scores: Trellis, gradient_weights: Array, change: Change
) -> tuple[LogPartition, Array]:
    """Find log Z and its slope. Counts stay in factors, to be summed over a batch as they form."""
    found, trusted = fast.gradient(scores, gradient_weights, counts=True, factored=True)
    slope = fast.edge_term(scores, found.counts, change.edges)
    found = found._replace(counts=None)
    if route == "fast":
        found = spoilt(trusted, found, scores)
        return found.log_partition, or_nan(trusted, slope) + found.slope(scores, change)

    zeros = list(map(jnp.zeros_like, differentiable(scores.transition)[0]))
    if drift.is_long(scores, scores.transition._size() // scores.num_labels - 1):
        found = found._replace(counts=zeros)
    else:  # counts for each sequence would outweigh the unary, so they exist only when needed
        slope += _exact_edge_term(trusted, zeros, scores, gradient_weights, change.edges)
    again = functools.partial(exact.gradient, counts=found.counts is not None)
    found = settle(route, found, trusted, again, scores, gradient_weights)
    return found.log_partition, slope + found.slope(scores, change)


def _exact_edge_term(
    trusted: Array,
    zeros: list[Array],
    scores: Trellis,
    gradient_weights: Array,
    change: list[Array],
) -> Array:
    def counts(scores: Trellis, gradient_weights: Array) -> list[Array]:
        return exact.gradient(scores, gradient_weights, counts=True).counts

    # Without the checkpoint, the branch not taken would still fill its residuals with zeros.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def slope(change: list[Array]) -> Array:
        def compute() -> Array:
            found = settle("both", zeros, trusted, counts, scores, gradient_weights)
            return jnp.stack(
                [(x * step).sum() for x, step in zip(found, change, strict=True)]
            ).sum()

        return if_needed(~trusted, compute, jnp.zeros((), scores.unary.dtype))

    return slope(change)
