"""The best path by any route: in plain floats with a check, or in pairs of them."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain.lanes import Abreast, each_lane, in_lanes
from seqjax.chain.recursion import sweep
from seqjax.chain.routes import cpu, drift, layouts, parallel
from seqjax.chain.routes.choice import Route, choose, take
from seqjax.chain.routes.exact import in_pairs
from seqjax.chain.traceback import trace_back
from seqjax.chain.trellis import Trellis, lifted
from seqjax.runtime import sharding
from seqjax.semirings import MaxPlus
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import CompensatedMaxPlus
from seqjax.semirings.logspace import where

# The most labels for which a batch runs in lanes, and for which a lone chain stores pointers.
_MOST_IN_LANES, _MOST_WITH_POINTERS = 8, 4


class Best(NamedTuple):
    """The best labels, and a weight that is `-inf` if no path is legal, or NaN if untrusted."""

    labels: Int[Array, " time"]
    weight: Float[Array, ""]


def in_order(scores: Trellis, route: Route) -> Best:
    """Sweep forward and trace back. On a short chain, plain floats need no check."""
    if route != "exact" and not drift.can_drift(scores, drift.SHORT):
        return _plain(scores, MaxPlus())[0] if choose(route) == "exact" else _tuned(scores)[0]
    # With silent steps, paths that are far apart never merge, so the fast route's check would fail.
    return take(
        choose(route, can_be_fast=not scores.transition._is_silent), _checked, _in_pairs, scores
    )


def in_parallel(scores: Trellis) -> Best:
    """Find the best path in parallel over blocks of time."""
    messages = parallel.best_sweep(scores)
    labels = parallel.trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last.high + scores.end).max())


def _plain(scores: Trellis, semiring: Semiring) -> tuple[Best, Array]:
    is_unrolled = semiring != MaxPlus() and cpu.is_long_and_narrow(scores)
    messages = sweep(semiring, lifted(semiring, scores), fused=semiring if is_unrolled else None)
    labels = trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last + scores.end).max()), messages.leaving


def _tuned(scores: Trellis) -> tuple[Best, Array]:
    plain = functools.partial(_plain, semiring=cpu.UnrolledMaxPlus())
    if not layouts.has_one_table(scores) or scores.num_labels > _MOST_IN_LANES:
        return plain(scores)
    alone = _by_pointers if scores.num_labels <= _MOST_WITH_POINTERS else None
    return in_lanes(plain, _abreast, least=layouts.FEWEST_LANES, alone=alone)(scores)


def _by_pointers(scores: Trellis) -> tuple[Best, Array]:
    """Store each label's best predecessor, so that tracing back is one load for each step."""
    start = scores.start, jnp.zeros(scores.num_labels, jnp.uint8)
    messages = sweep(cpu.Pointing(), scores._replace(start=start))
    totals = messages.last[0] + scores.end

    def step(label: Array, position: tuple[Array, Array | None]) -> tuple[Array, Array]:
        sources, live = position
        earlier = lax.dynamic_index_in_dim(sources, label, 0, False, allow_negative_indices=False)
        earlier = earlier.astype(label.dtype)
        return earlier if live is None else where(live, earlier, label), label

    steps = messages.leaving[1], scores.mask
    labels = sharding.scan(step, lax.argmax(totals, 0, jnp.int32), steps, reverse=True)[1]
    return Best(labels, totals.max()), messages.leaving[0]


def _abreast(scores: Trellis) -> tuple[Best, Array]:
    messages = sweep(cpu.UnrolledMaxPlus(), Abreast.of(scores))
    labels = each_lane(functools.partial(trace_back, ways=MaxPlus()), scores, messages.leaving)
    return Best(labels, (messages.last + scores.end).max(0)), messages.leaving


def _checked(scores: Trellis) -> tuple[Best, Bool[Array, ""]]:
    found, leaving = _tuned(scores)
    merge = drift.best_paths_merge(lifted(MaxPlus(), scores), leaving, found.labels)
    return found, merge | (found.weight == -jnp.inf)


def _in_pairs(scores: Trellis) -> Best:
    messages = sweep(CompensatedMaxPlus(), in_pairs(CompensatedMaxPlus(), scores))
    labels = trace_back(scores, messages.leaving, MaxPlus())
    return Best(labels, (messages.last.high + scores.end).max())
