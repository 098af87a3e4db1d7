"""The choice between the fast route and the exact one, by the tier and by the fast one's checks."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.chain import exact, extended, fast, parallel
from seqjax.chain.fallback import if_needed, redo_rows
from seqjax.chain.posterior import GradientWeights, LogPartition, Posterior
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import is_symbolic, platform
from seqjax.runtime.compiling.programs import traced_once
from seqjax.runtime.compiling.tiers import Tier, tracing
from seqjax.semirings.logspace import where

Route = Tier | Literal["parallel", "extended"]

_EXACT = {Tier.CHEAP: exact.sweep, "parallel": parallel.log_sweep}


def for_trellis(scores: Trellis) -> Tier:
    """Return the tier being traced. A graph's labels are too faint for the fast route."""
    return Tier.CHEAP if scores.is_routed else tracing.value


@traced_once("route")
def log_partition(route: Route, scores: Trellis) -> LogPartition:
    """Return log Z. Only a chain with faint labels needs a sweep backward."""
    if route in _EXACT:
        return exact.log_partition(scores, sweep=_EXACT[route])
    if route == "extended":
        found = extended.log_partition(scores)
        return _redone(~extended.is_in_range(scores), exact.log_partition, found, scores)
    ahead = fast.forward(scores)
    trusted = if_needed(~ahead.trusted, lambda: fast.both_ways(ahead).trusted, jnp.array(True))
    if route is Tier.OPTIMISTIC:
        return _or_nan(ahead.log_partition, trusted)
    return _redone(~trusted, exact.log_partition, ahead.log_partition, scores)


@traced_once("route")
def with_slope(
    route: Route, scores: Trellis, gradient_weights: GradientWeights, change: Trellis
) -> tuple[LogPartition, Float[Array, ""]]:
    """Return log Z, and its change for a change in the scores, whose fields may be None."""
    counts = change.transition is not None
    if route in _EXACT:
        found = exact.posterior(scores, gradient_weights, counts=counts, sweep=_EXACT[route])
        return found.log_partition, _slope(found, scores, change)
    if route == "extended":
        found = extended.posterior(scores, gradient_weights, counts=counts)
        again = functools.partial(exact.posterior, counts=counts)
        found = _redone(~extended.is_in_range(scores), again, found, scores, gradient_weights)
        return found.log_partition, _slope(found, scores, change)

    # For a wide chain, one matrix product for the batch is quicker than a table for each sequence.
    factored = (
        counts
        and not scores.varying
        and not is_symbolic(scores.length)
        and (
            (scores.num_labels >= 128 and scores.length <= 8192)
            or scores.transition.size > scores.unary.size
        )
    )
    found, trusted = fast.posterior(scores, gradient_weights, counts=counts, factored=factored)
    slope = jnp.zeros((), scores.unary.dtype)
    if factored:
        slope = fast.edge_term(scores, found.counts, change.transition)
        found = found._replace(counts=None)
    if route is Tier.OPTIMISTIC:
        return _or_nan((found.log_partition, slope + _slope(found, scores, change)), trusted)
    if factored:
        slope += _exact_edge_term(~trusted, scores, gradient_weights, change.transition)
    again = functools.partial(exact.posterior, counts=found.counts is not None)
    found = _redone(~trusted, again, found, scores, gradient_weights)
    return found.log_partition, slope + _slope(found, scores, change)


def log_filter(scores: Trellis) -> Float[Array, "time labels"]:
    """Return log α, less some constant at each position, ignoring `end`."""
    if for_trellis(scores) is Tier.CHEAP:
        return _exact_filter(scores)
    ahead = fast.forward(scores)
    return _redone(~ahead.trusted, _exact_filter, ahead.log_filter, scores)


def _slope(found: Posterior, scores: Trellis, change: Trellis) -> Float[Array, ""]:
    pairs = zip(found.gradient(scores)[:4], change[:4], strict=True)
    terms = (
        (share * step).sum() for share, step in pairs if share is not None and step is not None
    )
    return sum(terms, jnp.zeros((), scores.unary.dtype))


def _redone(
    needed: Array, compute: Callable[..., Any], otherwise: Any, scores: Trellis, *others: Any
) -> Any:
    # Redo as many rows at once as take about the time of one.
    edges_at_once = 2**9 if platform() == "cpu" else 2**22
    rows = max(edges_at_once // max(np.prod(scores.transition.shape[-2:]), 1), 1)
    return redo_rows(needed, compute, (scores, *others), otherwise, rows)


def _exact_edge_term(
    needed: Array, scores: Trellis, gradient_weights: GradientWeights, change: Array
) -> Array:
    # Without the checkpoint, the branch not taken would still fill its residuals with zeros.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def slope(change: Array) -> Array:
        def compute() -> Array:
            nothing = jnp.zeros_like(scores.transition)
            return (
                _redone(needed, _exact_counts, nothing, scores, gradient_weights) * change
            ).sum()

        return if_needed(needed, compute, jnp.zeros((), change.dtype))

    return slope(change)


def _exact_counts(scores: Trellis, gradient_weights: GradientWeights) -> Array:
    return exact.posterior(scores, gradient_weights, counts=True).counts


def _exact_filter(scores: Trellis) -> Float[Array, "time labels"]:
    return exact.sweep(scores).leaving.high


def _or_nan(results: Any, trusted: Array) -> Any:
    return jax.tree.map(lambda x: x * where(trusted, 1, np.nan).astype(x.dtype), results)
