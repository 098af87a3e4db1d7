"""The fully connected CRF of Krähenbühl and Koltun (2011), for images and volumes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from seqjax.checks import require_counts
from seqjax.graph.lattice import GaussianKernel, apply
from seqjax.runtime.arrays import as_array, cast
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.elements import float_dtype
from seqjax.semirings.logspace import softmax


def dense_crf(
    unary: Float[ArrayLike, "*shape labels"],
    kernels: Sequence[GaussianKernel],
    weights: Float[ArrayLike, " kernels"] | Sequence[float],
    *,
    compatibility: Float[ArrayLike, "labels labels"] | None = None,
    num_iter: int = 5,
) -> Float[Array, "*shape labels"]:
    """Return each pixel's label probabilities after `num_iter` parallel mean-field updates.

    qᵢ ← softmax(unaryᵢ + Σₘ weights[m] Σⱼ kₘ(i, j) compatibility · qⱼ)

    `compatibility[a, b]` is what a similar pixel with label b adds to the score of a; the default
    is the identity. The result is differentiable in `unary`, `weights` and `compatibility`.

    >>> from seqjax.graph import gaussian_kernel
    >>> unary = jnp.zeros((5, 5, 2)).at[..., 0].set(1).at[2, 2, 1].set(2)  # one stray pixel
    >>> smooth = gaussian_kernel(jnp.zeros((5, 5, 1)), position=2)
    >>> int(dense_crf(unary, [smooth], [3.0])[2, 2].argmax())
    0
    """
    unary, weights = as_array(unary), as_array(weights)
    if not all(isinstance(kernel, GaussianKernel) for kernel in kernels):
        raise TypeError("kernels must be a list of the results of gaussian_kernel")
    for kernel in kernels:
        if (shape := kernel.corners.shape[1:]) != unary.shape[:-1]:
            raise ValueError(
                f"unary has shape {unary.shape} but a kernel's image has {shape} before its "
                "channels; both need a last axis, of labels and of channels"
            )
    if weights.shape != (len(kernels),):
        raise ValueError(f"weights has shape {weights.shape}; expected ({len(kernels)},)")
    square = (unary.shape[-1],) * 2
    table = np.eye(square[0]) if compatibility is None else as_array(compatibility)
    if table.shape != square:
        raise ValueError(f"compatibility has shape {table.shape}; expected {square}")
    require_counts(0, num_iter=num_iter)
    unary, weights, table = (cast(x, float_dtype(unary)) for x in (unary, weights, table))
    # Always compile at the thorough tier, since the cheap one would compile this no faster.
    work = np.inf
    return _dense_crf(num_iter, unary, tuple(kernels), weights, table, work=work)


@program(static=1)
def _dense_crf(
    num_iter: int, unary: Array, kernels: tuple[GaussianKernel, ...], weights: Array, table: Array
) -> Array:
    @jax.checkpoint
    def update(q: Array, _: None) -> tuple[Array, None]:
        heard = jnp.zeros_like(q)
        for weight, kernel in zip(weights, kernels, strict=True):
            heard += weight * apply(kernel, q)
        return softmax(unary + jnp.dot(heard, table.T, precision="highest")), None

    return lax.scan(update, softmax(unary), length=num_iter)[0]
