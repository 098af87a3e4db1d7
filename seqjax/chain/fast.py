"""The recursion in probability space, where a step is a matrix product, and its check.

A state whose weight underflows is lost for good. The loss is at most `tiny / scale` for each entry
of a message, so it cannot matter if every scale, and every mass that arrives at the next position,
is far above `tiny`. A mass that the bans make exactly zero has lost nothing either.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqjax.chain.batch import if_needed
from seqjax.chain.exact import Emphasis, LogPartition, node_term
from seqjax.chain.recursion import Messages, sweep
from seqjax.chain.trellis import Trellis
from seqjax.chain.wiring import Pattern, Wiring
from seqjax.semirings import Boolean, Probability
from seqjax.semirings.logspace import peak


def _floor(like: Array, power: float = 0.39) -> float:
    """Return a power of the smallest normal float: by default 1.6e-15 in float32."""
    return float(jnp.finfo(like.dtype).tiny) ** power


@jax.custom_jvp
def _quotient(a: Array, scale: Array) -> Array:
    """Return `a / scale`. JAX's own second derivative takes `scale ** -3`, which overflows."""
    return a / scale


@_quotient.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, scale), (a_change, scale_change) = primals, tangents
    result, inverse = _quotient(a, scale), _quotient(jnp.ones_like(scale), scale)
    return result, a_change * inverse - result * (scale_change * inverse)


@dataclass(frozen=True)
class _Rescaled(Probability):
    """`Probability` for weights of at most 1, with each message scaled to sum to 1."""

    def mul(self, a: Array, b: Array) -> Array:
        return a * b

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        return jnp.dot(vector, matrix, precision="highest")

    def scale(self, message: Array) -> Array:
        # Folding first keeps a short sum inside the step's kernel. An odd middle counts twice.
        while (size := len(message)) > 32:
            message = message[: (size + 1) // 2] + message[size // 2 :]
        return jnp.maximum(message.sum(), _floor(message))

    def divide(self, a: Array, scale: Array) -> Array:
        # No weight is negative. The test stops XLA from giving 1 / scale a kernel of its own: on a
        # CPU, a step of more than eight kernels goes through a scheduler that can double its time.
        return _quotient(a, jnp.where(a < 0, 1, scale))


class Attempt(NamedTuple):
    """A forward sweep in probability space. It is finite, but right only if `trusted`."""

    weights: Trellis
    messages: Messages
    log_partition: LogPartition
    trusted: Bool[Array, ""]


def attempt(scores: Trellis) -> Attempt:
    """Sweep forward in probability space, and check that underflow lost nothing."""
    peaks = scores.map(lambda field: peak(field, -1))
    peaks = peaks._replace(transition=peak(scores.transition, (-2, -1)))
    weights = scores.map(lambda field, top: jnp.exp(field - top), peaks)
    messages = sweep(_Rescaled(), weights)

    floor = _floor(scores.unary)
    closing = jnp.where(scores.empty, 1, jnp.maximum((messages.last * weights.end).sum(), floor))
    steps = jnp.log(messages.scales) + jnp.where(scores.entered, peaks.transition[..., 0, 0], 0)
    ends = peaks.start[0] + peaks.end[0] + jnp.log(closing)
    scaled = (messages.scales > floor).all() & (closing > floor)
    trusted = scaled & ~_may_have_underflowed(scores, messages.arriving, scaled)
    return Attempt(weights, messages, LogPartition.of(peaks.unary[:, 0], steps, ends), trusted)


def _may_have_underflowed(scores: Trellis, arriving: Array, matters: Array) -> Bool[Array, ""]:
    def faint_but_reachable() -> Array:
        reachable = sweep(Boolean(), scores.map(Boolean().lift)).leaving
        return ((arriving < _floor(arriving)) & reachable & scores.entered[:, None]).any()

    suspect = ((arriving.min(-1) < _floor(arriving)) & scores.entered).any()
    return if_needed(suspect & matters, faint_but_reachable, jnp.array(False))


def tangent(
    forward: Attempt, change: Trellis, emphasis: Emphasis
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """Return the change in log Z for a change in the scores and True, or else 0 and False."""
    weights, ahead = forward.weights, forward.messages
    behind = sweep(_Rescaled(), weights, reverse=True)
    overlap = (ahead.arriving * behind.leaving).sum(-1)
    # What the backward sweep loses matters in proportion to tiny / (scale × overlap).
    sound = jnp.minimum(behind.scales, overlap) > _floor(overlap, 0.31)
    trusted = forward.trusted & (sound | ~weights.live).all()

    counted = trusted & weights.live
    share = jnp.where(counted, emphasis / jnp.where(counted, overlap, 1), 0)
    future = behind.leaving * share[:, None]
    slope = node_term(ahead.arriving * future, weights, change)
    if change.transition is None:
        return slope, trusted
    # Rebuilding what leaves each position is cheaper than having the scan store it.
    past = _quotient(ahead.arriving * weights.unary, ahead.scales[:, None])[:-1]
    edge_term = _edge_term(weights.wiring, past, weights.transition * change.transition, future[1:])
    return slope + edge_term, trusted


def _edge_term(wiring: Wiring, past: Array, edges: Array, future: Array) -> Float[Array, ""]:
    """Return `Σₜ pastₜ · edges · futureₜ`, in the order whose gradient is quickest."""
    across = functools.partial(wiring.step, _Rescaled())
    if edges.ndim == 3:
        return (jax.vmap(lambda a, edge: across(edge)(a))(past, edges[1:]) * future).sum()
    if isinstance(wiring, Pattern):
        return (jax.vmap(across(edges))(past) * future).sum()
    if len(past) >= 1.5 * len(edges):  # a K×K table for each sequence is small beside its messages
        return (_outer_sum(past, future) * edges).sum()
    # Here the gradient for a whole batch is one large matrix product.
    return (_Rescaled().vecmat(future, edges.T) * past).sum()


def _outer_sum(past: Array, future: Array) -> Float[Array, "source target"]:
    """Return `pastᵀ · future`, by blocks of time: one product over millions loses three digits."""
    if (count := len(past) // 8192) < 2:
        return _Rescaled().vecmat(past.T, future)
    padding = (0, -len(past) % count), (0, 0)
    past, future = (jnp.pad(x, padding).reshape(count, -1, x.shape[1]) for x in (past, future))
    return jnp.einsum("bti,btj->bij", past, future, precision="highest").sum(0)
