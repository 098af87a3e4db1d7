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
from seqjax.chain.recursion import sweep
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import (
    Element,
    Stack,
    concatenate,
    float_dtype,
    fold,
    repeat,
    select,
    take,
)


def path_sum(
    chain: Chain, semiring: Semiring, *, lifted: bool = False, method: parallel.Method = "auto"
) -> Element:
    """Return the semiring sum, over all paths, of `start ⊗ unary ⊗ edge ⊗ unary ⊗ … ⊗ end`.

    Each score is lifted on its own. With `lifted=True` the fields already hold elements: each
    leaf has the field's shape followed by the element's. An empty chain sums to `one`.

    >>> from seqjax.semirings import Count
    >>> float(path_sum(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))), Count()))
    8.0
    """
    chains = _checked(chain, semiring, lifted)
    query = parallel.total if parallel.resolve_method(method, chains) == "parallel" else total
    return _query(query, chains, semiring, lifted)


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


def _alpha(semiring: Semiring, trellis: Trellis) -> Stack:
    messages = sweep(semiring, trellis)
    scales = lax.associative_scan(jax.vmap(semiring.mul), messages.scales)
    return _unscaled(semiring, trellis, scales, messages.leaving)


def _beta(semiring: Semiring, trellis: Trellis) -> Stack:
    messages = sweep(semiring, trellis, reverse=True)
    one = repeat(semiring.one(float_dtype(trellis.unary)), 1)
    later = take(concatenate(messages.scales, one), np.s_[1:])
    scales = lax.associative_scan(jax.vmap(semiring.mul), later, reverse=True)
    return _unscaled(semiring, trellis, scales, messages.arriving)


def _unscaled(semiring: Semiring, trellis: Trellis, scales: Stack, messages: Stack) -> Stack:
    restored = jax.vmap(jax.vmap(semiring.mul, (None, 0)))(scales, messages)
    return select(trellis.live, restored, semiring.zero(float_dtype(trellis.unary)))


def _checked(chain: Chain, semiring: Semiring, lifted: bool) -> Batch:
    require_semiring(semiring, "semiring")
    return check_chain(chain, elements_of=semiring if lifted else None)


def _query(
    query: Callable[..., Any], chains: Batch, semiring: Semiring, lifted: bool, **layout: Any
) -> Any:
    return over_batch(_on_elements, chains, query=query, semiring=semiring, lifted=lifted, **layout)


def _on_elements(chain: Chain, query: Callable[..., Any], semiring: Semiring, lifted: bool) -> Any:
    one = jax.tree.map(jnp.asarray, semiring.one(float_dtype(chain.unary)))
    return query(semiring, to_trellis(chain, one) if lifted else lift_chain(semiring, chain))


def lift_chain(semiring: Semiring, chain: Chain) -> Trellis:
    """Return one sequence's trellis of elements."""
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
