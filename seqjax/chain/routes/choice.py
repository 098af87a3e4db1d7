"""The choice of route: the fast one, the exact one, or the fast one with the exact as fallback."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from seqjax.chain.routes.fallback import redo_rows
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import platform
from seqjax.runtime.compiling.tiers import Tier, tracing
from seqjax.semirings.logspace import nan_unless

Route = Literal["auto", "fast", "exact"]
Chosen = Literal["both", "fast", "exact"]

_AUTO: dict[Tier, Chosen] = {Tier.CHEAP: "exact", Tier.TUNED: "both", Tier.OPTIMISTIC: "fast"}


def check_route(route: Any) -> Route:
    """Return `route`, or raise if it is not one of the three names."""
    if route not in get_args(Route):
        raise ValueError(f"route is {route!r}; pass 'auto', 'fast' or 'exact'")
    return route


def choose(route: Route, *, can_be_fast: bool = True) -> Chosen:
    """Resolve "auto" by the tier being traced. "both" is the fast route with its fallback."""
    if not can_be_fast:
        return "exact"
    return _AUTO[tracing.value] if route == "auto" else route


def take(
    route: Chosen,
    fast: Callable[..., Any],
    exact: Callable[..., Any],
    scores: Trellis,
    *others: Any,
) -> Any:
    """Compute by a route. `fast` returns what `exact` would, and whether it passed its check."""
    if route == "exact":
        return exact(scores, *others)
    return settle(route, *fast(scores, *others), exact, scores, *others)


def settle(
    route: Chosen,
    found: Any,
    trusted: Bool[Array, ""],
    exact: Callable[..., Any],
    scores: Trellis,
    *others: Any,
) -> Any:
    """Return the fast route's result if trusted; else NaN under "fast", or the exact result."""
    if route == "fast":
        return spoilt(trusted, found, (scores, others))
    # Redo as many sequences at once as take about the time of one.
    edges_at_once = 2**9 if platform() == "cpu" else 2**22
    rows = max(edges_at_once // max(scores.transition._size(), scores.num_labels), 1)
    return redo_rows(~trusted, exact, (scores, *others), found, rows)


def spoilt(trusted: Bool[Array, ""], found: Any, scores: Any) -> Any:
    """Unless `trusted`, make a result NaN, and all its derivatives by the scores too."""
    zero = _nothing(trusted, differentiable(scores)[0])
    return jax.tree.map(lambda x: x + zero if x.dtype.kind == "f" else x, or_nan(trusted, found))


@jax.custom_jvp
def _nothing(trusted: Bool[Array, ""], scores: list[Array]) -> Array:
    return jnp.zeros((), scores[0].dtype)


@_nothing.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    zero = _nothing(*primals)
    return zero, jnp.stack([x.sum() for x in tangents[1]]).sum() * nan_unless(primals[0], zero)


def or_nan(trusted: Bool[Array, ""], found: Any) -> Any:
    """Turn every float in `found` into NaN, unless `trusted`."""
    return jax.tree.map(
        lambda x: nan_unless(trusted, x) if jnp.issubdtype(x.dtype, jnp.inexact) else x, found
    )


def route_for(scores: Trellis, route: Route) -> Chosen:
    """Resolve the route. With silent steps, most labels' weights are too small for the fast one."""
    transition = scores.transition
    return choose(route, can_be_fast=transition._has_fast_route and not transition._is_silent)
