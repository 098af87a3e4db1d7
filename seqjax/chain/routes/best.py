"""The best path by any route: in plain floats with a check, or in pairs of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.recursion import sweep
from seqjax.chain.routes import cpu, drift, parallel
from seqjax.chain.routes.choice import Route, choose, take
from seqjax.chain.routes.exact import in_pairs
from seqjax.chain.traceback import trace_back
from seqjax.chain.trellis import Trellis, lifted
from seqjax.semirings import MaxPlus
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import CompensatedMaxPlus


class Best(NamedTuple):
    """The labels, and a weight that is `-inf` if no path is legal, or NaN if they are in doubt."""

    labels: Int[Array, " time"]
    weight: Float[Array, ""]


def in_order(scores: Trellis, route: Route) -> Best:
    """Sweep forward and trace back. On a short chain, plain floats need no check."""
    if route != "exact" and not drift.can_drift(scores, drift.SHORT):
        return _plain(scores, MaxPlus() if choose(route) == "exact" else cpu.UnrolledMaxPlus())[0]
    # Under silent steps, paths that are far apart never merge.
    return take(
        choose(route, can_be_fast=not scores.transition._is_silent), _checked, _in_pairs, scores
    )


def in_parallel(scores: Trellis) -> Best:
    """Do the same by blocks of time."""
    messages = parallel.best_sweep(scores)
    labels = parallel.trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last.high + scores.end).max())


def _plain(scores: Trellis, semiring: Semiring) -> tuple[Best, Array]:
    is_unrolled = semiring != MaxPlus() and cpu.is_long_and_narrow(scores)
    messages = sweep(semiring, lifted(semiring, scores), fused=semiring if is_unrolled else None)
    labels = trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last + scores.end).max()), messages.leaving


def _checked(scores: Trellis) -> tuple[Best, Bool[Array, ""]]:
    found, leaving = _plain(scores, cpu.UnrolledMaxPlus())
    merge = drift.best_paths_merge(lifted(MaxPlus(), scores), leaving, found.labels)
    return found, merge | (found.weight == -jnp.inf)


def _in_pairs(scores: Trellis) -> Best:
    messages = sweep(CompensatedMaxPlus(), in_pairs(CompensatedMaxPlus(), scores))
    labels = trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last.high + scores.end).max())
