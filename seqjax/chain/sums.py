"""Sums over paths under any semiring."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from seqjax.chain import parallel
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.partition import one_log_partition
from seqjax.chain.recursion import sweep
from seqjax.chain.routing import RoutedTransition
from seqjax.chain.sparse import SparseTransition
from seqjax.chain.structure import Structure
from seqjax.chain.tempering import at_temperature
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import Tempered
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import (
    Element,
    Stack,
    concatenate,
    float_dtype,
    fold,
    length,
    repeat,
    running,
    select,
    take,
)
from seqjax.semirings.logspace import times
from seqjax.semirings.regrouping import require_associative


def path_sum(
    chain: Chain | Structure,
    semiring: Semiring,
    *,
    lifted: bool = False,
    method: parallel.Method = "auto",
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
        return chain._ask("_sum", query=path_sum, semiring=semiring, lifted=lifted, method=method)
    chains = _checked(chain, semiring, lifted)
    resolved = parallel.resolve_method(method, chains)
    if type(semiring) is Tempered:
        return over_batch(_tempered, chains, semiring=semiring, method=resolved)
    if resolved == "parallel":
        require_associative(semiring, "the parallel method")
    return _query(parallel.total if resolved == "parallel" else total, chains, semiring, lifted)


def forward(chain: Chain, semiring: Semiring, *, lifted: bool = False) -> Stack:
    """Return α, `[..., T, K]` elements: the sum over the prefixes that end in each label.

    α includes `start` and the position's own unary. It is `zero` at masked positions.

    >>> from seqjax.semirings import Count
    >>> forward(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()).tolist()
    [[1.0, 1.0], [2.0, 2.0], [4.0, 4.0]]
    """
    return _query(_alpha, _checked(chain, semiring, lifted), semiring, lifted, time_axis=0)


def backward(chain: Chain, semiring: Semiring, *, lifted: bool = False) -> Stack:
    """Return β, `[..., T, K]` elements: the sum over the suffixes that follow each label.

    β includes `end` but not the position's own unary, so that `⊕ₖ α[t, k] ⊗ β[t, k]` is the path
    sum at every live t. It is `zero` at masked positions.

    >>> from seqjax.semirings import Count
    >>> backward(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()).tolist()
    [[4.0, 4.0], [2.0, 2.0], [1.0, 1.0]]
    """
    return _query(_beta, _checked(chain, semiring, lifted), semiring, lifted, time_axis=0)


def total(semiring: Semiring, trellis: Trellis) -> Element:
    """Return the path sum of one trellis of elements."""
    messages = sweep(semiring, trellis)
    closed = semiring.sum(jax.vmap(semiring.mul)(messages.last, trellis.end))
    weight = fold(semiring.mul, concatenate(messages.scales, repeat(closed, 1)))
    return select(~trellis.empty, weight, semiring.one(float_dtype(trellis.unary)))


def _tempered(chain: Chain, semiring: Tempered, method: str) -> jax.Array:
    """Go by way of log Z, which is several times as quick as log space, and keeps more digits."""
    divided, temperature, shift = at_temperature(chain, semiring.temperature)
    return times(one_log_partition(divided, method), temperature) + shift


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
    chains = check_chain(chain, elements_of=semiring if lifted else None)
    if isinstance(chain.transition, SparseTransition | RoutedTransition):
        require_associative(semiring, "a structure or a SparseTransition")
    return chains


def _query(
    query: Callable[..., Any], chains: Batch, semiring: Semiring, lifted: bool, **layout: Any
) -> Any:
    return over_batch(_on_elements, chains, query=query, semiring=semiring, lifted=lifted, **layout)


def _on_elements(chain: Chain, query: Callable[..., Any], semiring: Semiring, lifted: bool) -> Any:
    return query(semiring, lift_chain(semiring, chain, lifted))


def lift_chain(semiring: Semiring, chain: Chain, lifted: bool = False) -> Trellis:
    """Return one sequence's trellis of elements."""
    if lifted:
        return to_trellis(chain, jax.tree.map(jnp.asarray, semiring.one(float_dtype(chain.unary))))
    # Padding is cleaned before it is lifted: a NaN there would reach the gradient of `lift`.
    trellis = to_trellis(chain).map(functools.partial(lift, semiring))
    ones = repeat(semiring.one(chain.unary.dtype), trellis.num_labels)
    return trellis._replace(
        start=ones if chain.start is None else trellis.start,
        end=ones if chain.end is None else trellis.end,
    )


def lift(semiring: Semiring, scores: jax.Array) -> Stack:
    """Lift each score of an array."""
    if scores.ndim:
        return jax.vmap(functools.partial(lift, semiring))(scores)
    one = semiring.one(scores.dtype)
    return jax.tree.map(
        lambda x, like: jnp.asarray(x, jnp.result_type(like)), semiring.lift(scores), one
    )
