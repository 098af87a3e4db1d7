"""Any semiring in parallel over time, for accelerators. It does K times the work.

Time is cut into blocks. The one recursion finds what each block does to every label that might
enter it, and an associative scan multiplies those matrices together. `blocks.py` has the
fast route's form.
"""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from seqjax.chain.batch import Batch
from seqjax.chain.checks import unary_shape
from seqjax.chain.recursion import Messages, Position, positions, scan
from seqjax.chain.routes.exact import in_pairs
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import is_symbolic, platform
from seqjax.semirings.base import Semiring
from seqjax.semirings.compensated import CompensatedLog, CompensatedMaxPlus, Pair, below_peak, plus
from seqjax.semirings.elements import (
    Element,
    Stack,
    concatenate,
    float_dtype,
    fold,
    repeat,
    running,
    select,
    take,
)
from seqjax.semirings.logspace import or_zero, where

Method = Literal["auto", "sequential", "parallel"]


def resolve_method(method: str, chains: Batch, *others: str) -> Any:
    """Make "auto" parallel on an accelerator that one step would leave mostly idle.

    Where it stays "auto", only the fast route may cut time into blocks.
    """
    if method not in (names := ("auto", "sequential", "parallel", *others)):
        raise ValueError(f"method is {method!r}; pass one of {', '.join(map(repr, names))}")
    *batch, length, size = unary_shape(chains)
    if is_symbolic(length) and method not in ("auto", "sequential"):
        raise ValueError(
            f"method {method!r} cuts time into blocks, but the length is the symbol {length}; "
            "export for a fixed length, or leave the method as 'auto'"
        )
    if method != "auto":
        return method
    if is_symbolic(*batch, length) or not as_transition(chains.value.transition)._is_table:
        return "auto"
    idle = np.prod(batch) * size**3 <= 2**18 and length >= 256
    return "parallel" if idle and platform(chains.value) != "cpu" else "auto"


class _Span(NamedTuple):
    """What a stretch of positions makes of label i: `weights[i] ⊗ rows[i]`."""

    weights: Stack  # [K]
    rows: Stack  # [K, K], each rescaled


def total(semiring: Semiring, trellis: Trellis) -> Element:
    """Return the path sum of a trellis of elements."""
    spans = _spans(semiring, trellis, _blocks(trellis, positions(trellis, False)))
    # `start` replaces whatever enters, so any row will do.
    weight, last = take(fold(functools.partial(_joined, semiring), spans), 0)
    closed = semiring.mul(weight, semiring.sum(jax.vmap(semiring.mul)(last, trellis.end)))
    return select(~trellis.empty, closed, semiring.one(float_dtype(trellis.unary)))


def sweep(semiring: Semiring, trellis: Trellis, *, reverse: bool = False) -> Messages:
    """Do as `recursion.sweep`, for a commutative semiring whose scales are exact."""
    turned, order = (trellis.mirrored(), np.s_[::-1]) if reverse else (trellis, np.s_[:])
    blocks = _blocks(turned, take(positions(turned, reverse), order))
    found = jax.vmap(functools.partial(scan, semiring, turned))(
        _entering(semiring, turned, blocks), blocks
    )
    joined = jax.tree.map(lambda x: lax.collapse(x, 0, 2)[: trellis.length][order], found[:3])
    return Messages._make([*joined, take(found.last, -1)])


@dataclass(frozen=True)
class _Log(CompensatedLog):
    """Scales by both parts of the largest pair, so a block's last message is the next's first."""

    def scale(self, message: Pair) -> Pair:
        top = message.high.max()
        return Pair(or_zero(top), or_zero(where(message.high == top, message.low, -jnp.inf).max()))


@dataclass(frozen=True)
class _MaxPlus(_Log, CompensatedMaxPlus):
    """The same scale, under max-plus."""


def log_sweep(scores: Trellis, *, reverse: bool = False) -> Messages:
    """Do as `exact.sweep`."""
    return sweep(_Log(), in_pairs(_Log(), scores), reverse=reverse)


def best_sweep(scores: Trellis) -> Messages:
    """Sweep under max-plus, in pairs, which keep their digits beside a far higher label."""
    return sweep(_MaxPlus(), in_pairs(_MaxPlus(), scores))


def trace_back(scores: Trellis, messages: Pair, ways: Semiring) -> Int[Array, " time"]:
    """Find each position's best label for every possible next label, and compose those maps."""
    labels = jnp.arange(scores.num_labels, dtype=jnp.int32)

    def choose(position: tuple[Any, ...]) -> Array:
        message, onward, live, last = position
        edges = scores.transition._at(onward)
        into = jax.vmap(lambda label: edges._column(label, len(labels), ways))(labels)
        totals = plus(repeat(message, 1), jnp.where(last, scores.end[None], into))
        best = lax.argmax(below_peak(totals), 1, jnp.int32)
        return jnp.where(live, best, labels)

    if not scores.length:
        return scores.times
    steps = messages, scores.following(scores.times), scores.live, scores.last
    choices = lax.map(
        choose,
        steps,
        batch_size=max(2**24 // (len(labels) * scores.transition._column_work(len(labels))), 1),
    )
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

    return jax.tree.map(cut, steps._replace(live=trellis.live) if steps.live is None else steps)


def _spans(semiring: Semiring, trellis: Trellis, blocks: Position) -> _Span:
    """Send each label through each block."""
    size, dtype = trellis.num_labels, float_dtype(trellis.unary)
    alone = select(
        jnp.eye(size, dtype=bool), repeat(semiring.one(dtype), size, size), semiring.zero(dtype)
    )
    each_label = jax.vmap(functools.partial(scan, semiring, trellis), (0, None))
    found = jax.vmap(each_label, (None, 0))(alone, blocks)
    weights = jax.vmap(jax.vmap(functools.partial(fold, semiring.mul)))(found.scales)
    return _Span(weights, found.last)


def _joined(semiring: Semiring, first: _Span, second: _Span) -> _Span:
    def rescaled(weight: Element, row: Stack) -> tuple[Element, Stack]:
        scale = semiring.scale(row)
        return semiring.mul(weight, scale), jax.vmap(semiring.divide, (0, None))(row, scale)

    def extend(weight: Element, row: Stack) -> _Span:
        weight, row = rescaled(weight, jax.vmap(semiring.mul)(row, second.weights))
        return _Span(*rescaled(weight, semiring.vecmat(row, second.rows)))

    return jax.vmap(extend)(*first)


def _entering(semiring: Semiring, trellis: Trellis, blocks: Position) -> Stack:
    """Return the rescaled message that enters each block."""

    def relative(span: _Span) -> _Span:  # a factor common to all rows would only cost digits
        common = semiring.scale(
            jax.vmap(semiring.mul)(span.weights, jax.vmap(semiring.sum)(span.rows))
        )
        return span._replace(weights=jax.vmap(semiring.divide, (0, None))(span.weights, common))

    spans = _spans(semiring, trellis, blocks)
    prefixes = running(lambda a, b: relative(_joined(semiring, a, b)), spans)
    leaving = take(prefixes.rows, np.s_[:-1, 0])
    started = lax.cummax(blocks.first.any(1).astype(jnp.int32))[:-1] > 0
    zero = semiring.zero(float_dtype(trellis.unary))
    return concatenate(repeat(zero, 1, trellis.num_labels), select(started, leaving, zero))
