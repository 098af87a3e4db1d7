"""Sums over paths under any semiring."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.queries.information import one_entropy
from seqjax.chain.queries.partition import one_log_partition
from seqjax.chain.queries.tempering import at_temperature, with_entropy_as_slope
from seqjax.chain.recursion import sweep, total
from seqjax.chain.routes import drift, parallel
from seqjax.chain.routes.choice import Route, check_route, or_nan
from seqjax.chain.structure import Structure, ask, chain_under
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import Trellis, lift_chain, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.arguments import Argument
from seqjax.semirings import Tempered
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import (
    Element,
    Stack,
    concatenate,
    each,
    float_dtype,
    length,
    repeat,
    running,
    select,
    take,
)
from seqjax.semirings.logspace import positive, times
from seqjax.semirings.regrouping import require_associative
from seqjax.semirings.wide import widened


def path_sum(
    chain: Chain | Structure,
    semiring: Semiring,
    *,
    lifted: bool = False,
    method: parallel.Method = "auto",
    route: Route = "auto",
) -> Element:
    """Return the semiring sum, over all paths, of `start ⊗ unary ⊗ edge ⊗ unary ⊗ … ⊗ end`.

    Each score is lifted on its own. With `lifted=True` the fields already hold elements: each
    leaf has the field's shape followed by the element's. An empty chain sums to `one`.

    >>> from seqjax.semirings import Count
    >>> float(path_sum(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()))
    8.0
    """
    if isinstance(chain, Structure):
        require_semiring(semiring, "semiring")
        return ask(
            chain,
            path_sum,
            by=_by_sum,
            semiring=semiring,
            lifted=lifted,
            method=method,
            route=route,
        )
    chains = _checked(chain, semiring, lifted)
    resolved = parallel.resolve_method(method, chains)
    if type(semiring) is Tempered:
        return over_batch(
            _by_log_partition, chains, semiring=semiring, method=resolved, route=check_route(route)
        )
    if resolved == "parallel":
        require_associative(semiring, "the parallel method")
    return _query(
        parallel.total if resolved == "parallel" else total,
        chains,
        semiring,
        lifted,
        check_route(route),
    )


def forward(chain: Chain, semiring: Semiring, *, lifted: bool = False) -> Stack:
    """Return α, `[..., T, K]` elements: the sum over the prefixes that end in each label.

    α includes `start` and the position's own unary. It is `zero` at masked positions.

    >>> from seqjax.semirings import Count
    >>> forward(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()).tolist()
    [[1.0, 1.0], [2.0, 2.0], [4.0, 4.0]]
    """
    return _query(_alpha, _checked(chain, semiring, lifted), semiring, lifted, "auto", time_axis=0)


def backward(chain: Chain, semiring: Semiring, *, lifted: bool = False) -> Stack:
    """Return β, `[..., T, K]` elements: the sum over the suffixes that follow each label.

    β includes `end` but not the position's own unary, so that `⊕ₖ α[t, k] ⊗ β[t, k]` is the path
    sum at every live t. It is `zero` at masked positions.

    >>> from seqjax.semirings import Count
    >>> backward(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()).tolist()
    [[4.0, 4.0], [2.0, 2.0], [1.0, 1.0]]
    """
    chains = _checked(chain, semiring, lifted)
    if lifted and not as_transition(chains.value.transition)._transposes_elements:
        chains = check_chain(chain, elements_of=semiring, dense=True)
    return _query(_beta, chains, semiring, lifted, "auto", time_axis=0)


def _by_sum(
    structure: Structure, query: Any, semiring: Semiring, lifted: bool, **options: Any
) -> Element:
    # A structure lifts its own scores, so give it the wide semiring, where no weight overflows.
    wide = widened(None if lifted else semiring, long=False)
    under = semiring if lifted else wide.semiring
    chain, lifted = chain_under(structure, under, lifted)
    return wide.narrow(path_sum(chain, under, lifted=lifted, **options))


def _by_log_partition(chain: Chain, semiring: Tempered, method: str, route: Route) -> jax.Array:
    """Compute a tempered sum from log Z, which is quicker and keeps more digits than `Tempered`."""

    def value(chain: Chain, temperature: jax.Array) -> jax.Array:
        divided, temperature, shift = at_temperature(chain, temperature)
        return times(one_log_partition(divided, method, route), temperature) + shift

    def entropy(chain: Chain, temperature: jax.Array) -> jax.Array:
        return one_entropy(at_temperature(chain, temperature)[0], route)

    return with_entropy_as_slope(value, entropy, chain, positive(semiring.temperature, chain.unary))


def _alpha(semiring: Semiring, trellis: Trellis) -> Stack:
    messages = sweep(semiring, trellis)
    scales = _products(semiring, messages.scales)
    return _unscaled(semiring, trellis, scales, messages.leaving)


def _beta(semiring: Semiring, trellis: Trellis) -> Stack:
    messages = sweep(semiring, trellis, reverse=True)
    one = repeat(semiring.one(float_dtype(trellis.unary)), 1)
    later = take(concatenate(messages.scales, one), np.s_[1:])
    scales = take(_products(semiring, take(later, np.s_[::-1])), np.s_[::-1])
    return _unscaled(semiring, trellis, scales, messages.arriving)


def _products(semiring: Semiring, scales: Stack) -> Stack:
    if is_symbolic(length(scales)):
        return running(semiring.mul, scales)
    return lax.associative_scan(jax.vmap(semiring.mul), scales)


def _unscaled(semiring: Semiring, trellis: Trellis, scales: Stack, messages: Stack) -> Stack:
    restored = jax.vmap(jax.vmap(semiring.mul, (None, 0)))(scales, messages)
    return select(trellis.live, restored, semiring.zero(float_dtype(trellis.unary)))


def _checked(chain: Chain, semiring: Semiring, lifted: bool) -> Batch:
    require_semiring(semiring, "semiring")
    is_users = not Argument(semiring).is_built_in  # a user's semiring may accept +inf
    chains = check_chain(chain, elements_of=semiring if lifted else None, any_values=is_users)
    transition = as_transition(chains.value.transition)
    if not transition._is_table and (lifted or transition._steps_under(semiring)):
        require_associative(semiring, "a structure or a transition that is no table")
    return chains


def _query(
    query: Callable[..., Any],
    chains: Batch,
    semiring: Semiring,
    lifted: bool,
    route: Route,
    time_axis: int | None = None,
) -> Any:
    options: dict[str, Any] = {
        "query": query,
        "semiring": semiring,
        "lifted": lifted,
        "route": route,
    }
    return over_batch(
        _on_elements, chains, time_axis=time_axis, axes=0 if time_axis is None else 2, **options
    )


def _on_elements(
    chain: Chain,
    query: Callable[..., Any],
    semiring: Semiring,
    lifted: bool,
    route: Route,
    axes: int,
) -> Any:
    """Run a query in the semiring's wide form. The result has `axes` axes before an element's."""
    wide = widened(semiring, long=route == "exact" or drift.can_drift(Trellis(*chain), drift.SHORT))
    if lifted:
        rank = jax.tree.leaves(chain.unary)[0].ndim - 2

        def widen(field: Stack) -> Stack:
            return each(wide.widen, jax.tree.leaves(field)[0].ndim - rank)(field)

        trellis = lift_chain(semiring, chain, True).map(widen)
    else:
        trellis = lift_chain(wide.semiring, chain)
    found = each(wide.narrow, axes)(query(wide.semiring, trellis))
    if lifted or not Argument(semiring).is_built_in:
        return found
    scores = to_trellis(chain)
    return or_nan(jnp.stack([(x != jnp.inf).all() for x in scores.arrays]).all(), found)
