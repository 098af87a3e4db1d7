"""The recursion in parallel over time, for accelerators. It does K times the work.

Time is cut into blocks. The one recursion finds what each block does to every label that might
enter it, and an associative scan multiplies those matrices together.
"""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqjax.chain import exact, recursion
from seqjax.chain.batch import Batch, if_needed
from seqjax.chain.recursion import Messages, Position, positions, scan
from seqjax.chain.sparse import SparseTransition
from seqjax.chain.trellis import Trellis
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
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
from seqjax.semirings.logspace import or_zero, peak

Method = Literal["auto", "sequential", "parallel"]


def chosen(method: str, chains: Batch, *others: str) -> str:
    """Resolve "auto": parallel only on an accelerator that one step would leave mostly idle."""
    if method not in (names := ("auto", "sequential", "parallel", *others)):
        raise ValueError(f"method is {method!r}; pass one of {', '.join(map(repr, names))}")
    if method != "auto":
        return method
    unary, rank = (jax.tree.leaves(tree.unary)[0] for tree in chains[:2])
    *batch, length, size = unary.shape[: unary.ndim - rank + 2]
    narrow = np.prod(batch) * size**3 <= 2**18 and not isinstance(
        chains.value.transition, SparseTransition
    )
    return (
        "parallel" if narrow and length >= 256 and jax.default_backend() != "cpu" else "sequential"
    )


class _Span(NamedTuple):
    """What a stretch of positions makes of label i: `weights[i] ⊗ rows[i]`."""

    weights: Stack  # [K]
    rows: Stack  # [K, K], each rescaled


def total(semiring: Semiring, trellis: Trellis) -> Element:
    """Return the path sum of a trellis of elements."""
    rows, scales = _through_blocks(semiring, trellis, _blocks(trellis, positions(trellis, False)))
    weights = jax.vmap(jax.vmap(functools.partial(fold, semiring.mul)))(scales)
    # `start` replaces whatever enters, so any row will do.
    weight, last = take(fold(functools.partial(_joined, semiring), _Span(weights, rows)), 0)
    closed = semiring.mul(weight, semiring.sum(jax.vmap(semiring.mul)(last, trellis.end)))
    return select(~trellis.empty, closed, semiring.one(float_dtype(trellis.unary)))


def sweep(semiring: Semiring, trellis: Trellis, *, reverse: bool = False) -> Messages:
    """Do as `recursion.sweep`, for a semiring of log scores."""
    turned, order = (trellis.mirrored(), np.s_[::-1]) if reverse else (trellis, np.s_[:])
    blocks = _blocks(turned, take(positions(turned, reverse), order))
    entering = _entering(semiring, turned, blocks)
    found = jax.vmap(functools.partial(scan, semiring, turned))(entering, blocks)
    joined = (lax.collapse(field, 0, 2)[: trellis.length][order] for field in found[:3])

    # Beside a far better label that is out of reach, a block's matrix can lose its digits.
    sound = jnp.isclose(found.last[:-1], entering[1:], 1e-5, 1e-5, equal_nan=True).all()
    in_order = functools.partial(recursion.sweep, semiring, trellis, reverse=reverse)
    return if_needed(~sound, in_order, Messages._make([*joined, found.last[-1]]))


def both_ways(scores: Trellis) -> tuple[Messages, Float[Array, "time labels"]]:
    """Do as `exact.both_ways`."""
    ahead = sweep(Log(), scores)
    unary = jnp.where(ahead.leaving == -jnp.inf, -jnp.inf, scores.unary)
    behind = sweep(Log(), scores._replace(unary=unary), reverse=True).leaving
    # Where the past and the future disagree this much, the labels that count have lost digits.
    lagging = (or_zero((ahead.arriving + behind).max(1)) < -100).any(where=scores.live)
    return ahead, if_needed(lagging, lambda: exact.future(scores, ahead), behind)


def trace_back(scores: Trellis, messages: Float[Array, "time labels"]) -> Int[Array, " time"]:
    """Choose a label for each that might follow it, and compose those choices."""
    labels = jnp.arange(scores.num_labels, dtype=jnp.int32)

    def choose(position: tuple[Array, ...]) -> Array:
        message, onward, live, last = position
        edges = scores.transition[onward] if scores.varying else scores.transition
        into = jax.vmap(scores.wiring.into, (None, 0))(edges, labels)
        best = lax.argmax(message[None] + jnp.where(last, scores.end[None], into), 1, jnp.int32)
        return jnp.where(live, best, labels)

    if not scores.length:
        return scores.times
    steps = messages, scores.following(scores.times), scores.live, scores.last
    choices = lax.map(choose, steps, batch_size=max(2**24 // scores.num_labels**2, 1))
    compose = jax.vmap(lambda later, earlier: earlier[later])
    return lax.associative_scan(compose, choices, reverse=True)[:, 0]


def _blocks(trellis: Trellis, steps: Position) -> Position:
    """Pad with masked positions, and fold time into no more blocks than memory allows."""
    most = np.clip(2**26 // trellis.num_labels**3, 1, 4096)
    size = max(-(-trellis.length // most), min(trellis.length // 2, 32), 1)
    count = max(-(-trellis.length // size), 1)

    def cut(leaf: Array) -> Array:
        padding = [(0, count * size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(cut, steps)


def _through_blocks(semiring: Semiring, trellis: Trellis, blocks: Position) -> tuple[Stack, Stack]:
    """Send each label through each block: what leaves, `[N, K, K]`, and its scales, `[N, K, C]`."""
    size, dtype = trellis.num_labels, float_dtype(trellis.unary)
    alone = select(
        jnp.eye(size, dtype=bool), repeat(semiring.one(dtype), size, size), semiring.zero(dtype)
    )
    each_label = jax.vmap(functools.partial(scan, semiring, trellis), (0, None))
    found = jax.vmap(each_label, (None, 0))(alone, blocks)
    return found.last, found.scales


def _joined(semiring: Semiring, first: _Span, second: _Span) -> _Span:
    def rescaled(weight: Element, row: Stack) -> tuple[Element, Stack]:
        scale = semiring.scale(row)
        return semiring.mul(weight, scale), jax.vmap(semiring.divide, (0, None))(row, scale)

    def extend(weight: Element, row: Stack) -> _Span:
        weight, row = rescaled(weight, jax.vmap(semiring.mul)(row, second.weights))
        return _Span(*rescaled(weight, semiring.vecmat(row, second.rows)))

    return jax.vmap(extend)(*first)


def _entering(
    semiring: Semiring, trellis: Trellis, blocks: Position
) -> Float[Array, "blocks labels"]:
    """Return the rescaled message that enters each block."""

    def relative(span: _Span) -> _Span:  # a factor common to all rows would only cost digits
        weights = jnp.where(span.rows.max(-1) == -jnp.inf, -jnp.inf, span.weights)
        return span._replace(weights=weights - peak(weights, -1))

    blocks = blocks._replace(unary=blocks.unary - peak(blocks.unary, -1))
    rows, scales = _through_blocks(semiring, trellis, blocks)
    spans = relative(_Span((scales - or_zero(scales.max(1, keepdims=True))).sum(-1), rows))
    join = jax.vmap(functools.partial(_joined, semiring))
    leaving = lax.associative_scan(lambda a, b: relative(join(a, b)), spans).rows[:-1, 0]
    started = lax.cummax(blocks.first.any(1).astype(jnp.int32))[:-1] > 0
    return concatenate(jnp.full_like(rows[:1, 0], -jnp.inf), select(started, leaving, -jnp.inf))
