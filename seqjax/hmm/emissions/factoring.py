"""Cholesky factors and their inverses, found one matrix at a time on a CPU.

There, jaxlib 0.10 spreads a batch of matrices over XLA's threads, and waits for them on one of
those same threads. As many such calls at once as there are cores wait for ever.
"""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

Matrices = Float[Array, "*states dims dims"]


@jax.custom_jvp
def factored(covariances: Matrices) -> tuple[Matrices, Matrices]:
    """Return each lower Cholesky factor L, and the whitener L⁻¹."""
    at_once, in_turn = (
        jnp.vectorize(one, signature="(d,d)->(d,d),(d,d)")
        for one in (_factored, sequential_vmap(_factored))
    )
    if covariances.shape[-1] <= 3:  # too little work to be spread
        return at_once(covariances)
    return jax.lax.platform_dependent(covariances, cpu=in_turn, default=at_once)


@factored.defjvp
def _(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[tuple, tuple]:
    factors, whiteners = factored(*primals)
    change = (tangents[0] + tangents[0].mT) / 2
    white = _dot(_dot(whiteners, change), whiteners.mT)
    lower = (jnp.tril(white) + jnp.tril(white, -1)) / 2  # L⁻¹ dL
    return (factors, whiteners), (_dot(factors, lower), -_dot(lower, whiteners))


def _factored(covariance: Float[Array, "dims dims"]) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(covariance)
    return factor, solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


def _dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
