"""From a sweep's stored messages back to labels.

Recomputing one column's argmax on the way back is quicker than storing pointers going forward,
unless there are very few labels.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from seqjax.chain.trellis import Trellis
from seqjax.runtime import sharding
from seqjax.semirings import KBest, MaxPlus
from seqjax.semirings.base import Semiring, lift
from seqjax.semirings.compensated import Pair, below_peak, plus
from seqjax.semirings.elements import select, take


def trace_back(scores: Trellis, messages: Array | Pair, ways: Semiring) -> Int[Array, " time"]:
    """Choose each label given the next. `ways` is as for `Transition._column`."""

    def best(time: Any, sources: Array | None, onward: Array) -> Array:
        if sources is not None:
            return sources[_totals(take(messages, (time, sources)), onward).argmax()]
        row = jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, time, 0, False, allow_negative_indices=False),
            messages,
        )
        return lax.argmax(_totals(row, onward), 0, jnp.int32)

    def step(following: tuple[Array, Array], time: Array) -> tuple[Any, Array]:
        label, then = following
        earlier = best(time, *scores.transition._at(then)._entering(label, scores.num_labels, ways))
        chosen = jnp.where(time < last, earlier, label)
        return (chosen, time) if scores.mask is None else select(
            scores.mask[time], (chosen, time), following
        ), chosen

    if not scores.length:
        return scores.times
    last = jnp.asarray(scores.span[1], jnp.int32)
    return sharding.scan(
        step, (best(last, None, scores.end), last), scores.times, like=messages, reverse=True
    )[1]


def trace_back_ranked(scores: Trellis, messages: Array | Pair, place: Array) -> Int[Array, " time"]:
    """Return the labels of the path ranked `place`, given the k best scores of each label."""
    transition, size = scores.transition, scores.num_labels
    k = jax.tree.leaves(messages)[0].shape[-1]
    ranked = KBest(k, MaxPlus())

    def onward_from(time: Array, label: Array) -> Array:
        if transition._is_silent:  # keep the k best ways into the label, not just the best
            return transition._at(time)._column(label, size, ranked)
        return transition._at(time)._column(label, size, MaxPlus())[:, None]

    def step(state: tuple[Array, Array], position: tuple[Any, Array]) -> tuple[Any, Array]:
        (onward, place), (message, time) = state, position
        totals = _totals(jax.tree.map(lambda x: x[..., None], message), onward[:, None], None)
        label, earlier = jnp.divmod(lax.top_k(totals.ravel(), k)[1][place] // onward.shape[1], k)
        return select(scores.live[time], (onward_from(time, label), earlier), state), label

    if not scores.length:  # even an empty scan traces its step, which would index an empty array
        return scores.times
    end = lift(ranked, scores.end) if transition._is_silent else scores.end[:, None]
    return sharding.scan(step, (end, place), (messages, scores.times), reverse=True)[1]


def _totals(message: Array | Pair, onward: Array, axis: Any = 0) -> Array:
    return (
        below_peak(plus(message, onward), axis) if isinstance(message, Pair) else message + onward
    )
