"""Whether rounding may have added up in probability space, on a long chain that forgets slowly.

A step's rounding moves the odds between two labels by up to about 6e-8, and the marginals feel all
the steps that the chain remembers.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from seqjax.chain.edges import DenseEdges
from seqjax.chain.fallback import if_needed
from seqjax.chain.recursion import Messages
from seqjax.chain.trellis import Trellis
from seqjax.runtime.arrays import is_symbolic

Joint = Float[Array, "time labels"]
"""The marginals, times any factor at each position."""

HARMLESS = 2048  # steps of memory, which can move a marginal by 3e-5
_STRIDE = 8
_CERTAIN = 1 - 5e-4  # a million steps cannot then move the rest by 1e-4
_BITS = 17  # of a nudged weight's mantissa: 64 times float32's rounding


def may_have_drifted(
    weights: Trellis,
    behind: Messages,
    joint: Joint,
    again: Callable[[Trellis], Joint],
    *,
    matters: Bool[Array, ""],
) -> Bool[Array, ""]:
    """Unless the chain plainly forgets, see what coarser rounding does; `again` sweeps anew."""
    symbolic = is_symbolic(weights.length)
    if joint.dtype != jnp.float32 or (not symbolic and weights.length <= HARMLESS):
        return jnp.array(False)

    def moved() -> Array:
        change = _normalised(again(_nudged(weights))) - _normalised(joint)
        return ((abs(change) > 1e-3) & weights.live[:, None]).any()

    doubtful = (
        jnp.array(weights.length) > HARMLESS if symbolic else ~forgets(weights, behind, joint)
    )
    return if_needed(matters & doubtful, moved, jnp.array(False))


def forgets(weights: Trellis, behind: Messages, joint: Joint) -> Bool[Array, ""]:
    """Whether every stretch has a label that is all but certain, or chances to start afresh.

    The chance at one step is Doeblin's coefficient: the share of the posterior's transition that
    is common to all sources. A few positions are enough to show either.
    """
    at = np.s_[_STRIDE - 1 :: _STRIDE]
    chances = (joint[at].max(1) > _CERTAIN * joint[at].sum(1)).astype(joint.dtype)
    if isinstance(weights.edge_layout, DenseEdges) and not weights.varying:
        common = (behind.leaving[at] * weights.transition.min(0)[None]).sum(1)
        sources = behind.arriving[_STRIDE - 2 : weights.length - 1 : _STRIDE].max(1)
        follows = weights.live[_STRIDE - 2 : weights.length - 1 : _STRIDE] & (sources > 0)
        chances += jnp.where(follows, common / sources, 0)
    size = min(HARMLESS // 2, weights.length)
    count = weights.length // size

    def by_stretch(values: Array, size: int) -> Array:
        return values[: count * size].reshape(count, size).sum(1, joint.dtype)

    lives = size if weights.mask is None else by_stretch(weights.mask, size)
    found = by_stretch(jnp.where(weights.live[at], chances, 0), size // _STRIDE)
    return (found >= 0.5 * lives / size).all()


def always_forgets(scores: Trellis) -> Bool[Array, ""]:
    """Whether the edges are all so alike that no unary can give the chain a long memory."""
    return isinstance(scores.edge_layout, DenseEdges) & (
        jnp.ptp(scores.transition) < np.log(HARMLESS).item()
    )


def _nudged(weights: Trellis) -> Trellis:
    """Round the weights coarsely, and bias each label's, as rounding that never varies would."""
    labels = np.arange(weights.num_labels)
    bias = 1 + 2.0**-_BITS * (labels * 0.618 % 1 + labels / len(labels)) / 2
    coarse = weights.map(lambda field: lax.reduce_precision(field, 8, _BITS))
    return coarse._replace(unary=coarse.unary * bias.astype(np.float32)[None])


def _normalised(joint: Joint) -> Joint:
    return joint / joint.sum(1, keepdims=True)
