"""Forward-backward in probability space, where a step is a matrix product, and its checks.

No weight may underflow: any that is not a true zero is raised to a floor. Each message is then an
upper bound, and the checks bound what the floors added. `docs/numerics.md` gives the argument.
"""

import collections
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqjax.batching.padding import in_blocks
from seqjax.chain import drift
from seqjax.chain.edges import SparseEdges
from seqjax.chain.posterior import GradientWeights, LogPartition, Posterior
from seqjax.chain.recursion import Messages, sweep
from seqjax.chain.trellis import Trellis
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings import Probability
from seqjax.semirings.logspace import log, peak, quotient, where


class _Range(NamedTuple):
    """How a floating type's exponents are spent. The figures are for float32."""

    floor: float  # 2⁻¹⁰⁰, the least weight, and a label's least share of a message
    unit: float  # 2⁷⁶, the sum of a message, so that the least share times the floor is normal
    overlap: float  # 2⁻⁵², the least that is accepted


def _range(like: Array) -> _Range:
    return _Range(*(2.0 ** (n * jnp.finfo(like.dtype).maxexp // 32) for n in (-25, 19, -13)))


def _unscaled(message: Array) -> Array:
    """Divide by the unit. The test keeps XLA from merging two such factors, which would give 0."""
    return where(message < 0, 0, message * (1 / _range(message).unit))


@dataclass(frozen=True)
class _Floored(Probability):
    """`Probability` for a message times a weight, in which only a ban gives zero."""

    def mul(self, a: Array, b: Array) -> Array:
        # A banned weight is -0. Telling it by the product's sign reads `b` once, saving a kernel.
        (floor, unit, _), product = _range(a), a * b
        return where((a == 0) | jnp.signbit(product), 0, jnp.maximum(product, floor * unit))

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        return _dot(vector, matrix)

    def scale(self, message: Array) -> Array:
        # Folding first keeps a short sum inside the step's kernel. An odd middle counts twice.
        while (size := len(message)) > 32:
            message = message[: (size + 1) // 2] + message[size // 2 :]
        _, unit, least = _range(message)
        return jnp.maximum(message.sum() * (1 / unit), least)

    def divide(self, a: Array, scale: Array) -> Array:
        # No weight is negative. The test stops XLA from giving 1 / scale a kernel of its own: on a
        # CPU, a step of more than eight kernels goes through a scheduler that can double its time.
        return quotient(a, where(a < 0, 1, scale))


@dataclass(frozen=True)
class _Unrolled(_Floored):
    """`_Floored` for one narrow chain: the rows are added in pairs, so few wait for others."""

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        rows = collections.deque(vector[i] * matrix[i] for i in range(len(vector)))
        while len(rows) > 1:
            rows.append(rows.popleft() + rows.popleft())
        return rows[0]


class Forward(NamedTuple):
    """A forward sweep. It is finite; and if `trusted`, it is right whatever the future holds."""

    weights: Trellis
    messages: Messages
    log_partition: LogPartition
    trusted: Bool[Array, ""]

    @property
    def log_filter(self) -> Float[Array, "time labels"]:
        """The log of each position's α, less some constant."""
        floor = _range(self.messages.scales).floor
        shares, scales = _unscaled(self.messages.leaving), self.messages.scales[:, None]
        return log(where(shares * scales <= self.weights.num_labels * floor, 0, shares))


class Factors(NamedTuple):
    """The edges' counts as `Σₜ pastₜ ⊗ futureₜ`, times the edges' weights."""

    past: Float[Array, "edges source"]
    future: Float[Array, "edges target"]


@traced_once()
def forward(scores: Trellis) -> Forward:
    """Sweep forward, and check that no label that can be reached is faint."""
    floor, unit, least = _range(scores.unary)
    peaks = scores.map(lambda field: peak(field, -1))
    peaks = peaks._replace(transition=peak(scores.transition, (-2, -1)))
    weights = scores.map(lambda x, top: _weights(x, top, floor), peaks)
    weights = weights._replace(start=weights.start * unit, end=weights.end * unit)
    messages = _sweep(weights)

    closing = (_unscaled(messages.last) * _unscaled(weights.end)).sum()
    closing = where(scores.empty, 1, jnp.maximum(closing, least))
    steps = jnp.log(messages.scales) + where(scores.entered, peaks.transition[..., 0, 0], 0)
    ends = peaks.start[0] + peaks.end[0] + jnp.log(closing)
    faintest = _unscaled(where(messages.arriving == 0, unit, messages.arriving).min(1))
    faintest = where(scores.live, faintest, 1).min(initial=1)
    trusted = jnp.minimum(faintest, closing) * messages.scales.min(initial=1) > least
    return Forward(weights, messages, LogPartition.of(peaks.unary[:, 0], steps, ends), trusted)


class _Both(NamedTuple):
    behind: Messages
    joint: Float[Array, "time labels"]  # the marginals, times their position's `total`
    totals: Float[Array, " time"]
    trusted: Bool[Array, ""]


@traced_once()
def both_ways(ahead: Forward) -> _Both:
    """Sweep backward, and check that the past and the future overlap at every position."""
    least, weights = _range(ahead.weights.unary).overlap, ahead.weights
    behind = _sweep(weights, reverse=True)
    joint = _unscaled(ahead.messages.arriving) * _unscaled(behind.leaving)
    totals = joint.sum(1)
    trusted = ((totals * behind.scales > 2 * least) | ~weights.live).all()
    return _Both(behind, joint, totals, trusted)


@traced_once("counts", "factored", "must_forget")
def posterior(
    scores: Trellis,
    gradient_weights: GradientWeights,
    *,
    counts: bool,
    factored: bool = False,
    must_forget: bool = False,
) -> tuple[Posterior, Bool[Array, ""]]:
    """Do as `exact.posterior`, and say whether the result is right. If not, the gradient is 0.

    With `factored`, the counts are left as `Factors`. With `must_forget`, the chain is part of
    a long one, and is refused unless it plainly forgets its past.
    """
    floor, ahead = _range(scores.unary).floor, forward(scores)
    weights, (behind, joint, totals, trusted) = ahead.weights, both_ways(ahead)

    def again(nudged: Trellis) -> Array:
        return _unscaled(_sweep(nudged).arriving) * _unscaled(behind.leaving)

    if must_forget:
        trusted &= drift.forgets(weights, behind, joint)
    else:
        trusted &= ~drift.may_have_drifted(weights, behind, joint, again, matters=trusted)
    counted = trusted & weights.live
    shares = where(counted, quotient(gradient_weights, where(counted, totals, 1)), 0)[:, None]
    # What is within the floors' reach is dropped, so that a score of -1e30 has no marginal.
    kept = joint * behind.scales[:, None] > 2 * scores.num_labels * floor
    edges = None
    if counts:
        # Rebuilding what leaves each position is cheaper than having the scan store it.
        arriving, scales = _unscaled(ahead.messages.arriving), ahead.messages.scales[:, None]
        past = quotient(abs(arriving * weights.unary), scales)[:-1]
        factors = Factors(past, where(kept, _unscaled(behind.leaving) * shares, 0)[1:])
        edges = factors if factored else _counts(weights, factors)
    return Posterior(ahead.log_partition, where(kept, joint * shares, 0), edges), trusted


def edge_term(scores: Trellis, factors: Factors, change: Array) -> Float[Array, ""]:
    """Return `Σ counts × change`. Its gradient for a whole batch is one large matrix product."""
    edges = _above_floor(jnp.exp(scores.transition - peak(scores.transition))) * change
    if isinstance(scores.edge_layout, SparseEdges):
        return (_pairs(scores, factors).sum(0) * edges).sum()
    # The barrier keeps XLA from fusing the gradient's transposition into a loop, which is slow.
    return (jax.lax.optimization_barrier(_dot(factors.future, edges.T)) * factors.past).sum()


def _weights(scores: Array, top: Array, floor: float) -> Array:
    return where(scores == -jnp.inf, -0.0, jnp.maximum(jnp.exp(scores - top), floor))


def _above_floor(weights: Array) -> Array:
    return where(weights > _range(weights).floor, weights, 0)


def _counts(weights: Trellis, factors: Factors) -> Array:
    edges = _above_floor(weights.transition)
    if weights.varying:
        return jnp.concatenate([jnp.zeros_like(edges[:1]), _pairs(weights, factors) * edges[1:]])
    if isinstance(weights.edge_layout, SparseEdges):
        return _pairs(weights, factors).sum(0) * edges
    return _outer_sum(*factors) * edges


def _pairs(trellis: Trellis, factors: Factors) -> Float[Array, "edges source target"]:
    layout: Any = trellis.edge_layout  # no graph comes this way
    return jnp.multiply(*layout.at_ends(*factors))


def _outer_sum(past: Array, future: Array) -> Float[Array, "source target"]:
    """Return `pastᵀ · future`, by blocks of time: one product over millions loses three digits."""
    pasts, futures = in_blocks(past, 8192), in_blocks(future, 8192)
    if pasts.shape[0] == 1:
        return _dot(past.T, future)
    return jnp.einsum("bti,btj->bij", pasts, futures, precision="highest").sum(0)


_sweep = functools.partial(sweep, _Floored(), fused=_Unrolled())
_dot = functools.partial(jnp.dot, precision="highest")
