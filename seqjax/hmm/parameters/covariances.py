"""Covariance matrices: checking them, moving them, and their Cholesky factors.

On a CPU we factor one matrix at a time. jaxlib 0.10 spreads a batch over XLA's threads and waits
on one of those same threads, so it deadlocks when there are as many such calls as cores.
"""

import jax
import jax.numpy as jnp
import numpy as np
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
    if covariances.shape[-1] <= 3:  # too small for jaxlib to spread over threads
        return at_once(covariances)
    return jax.lax.platform_dependent(covariances, cpu=in_turn, default=at_once)


@factored.defjvp
def _(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[tuple, tuple]:
    factors, whiteners = factored(*primals)
    change = (tangents[0] + tangents[0].mT) / 2
    white = _dot(_dot(whiteners, change), whiteners.mT)
    lower = (jnp.tril(white) + jnp.tril(white, -1)) / 2  # L⁻¹ dL
    return (factors, whiteners), (_dot(factors, lower), -_dot(lower, whiteners))


def check(covariances: np.ndarray, name: str) -> None:
    """Refuse matrices that are not symmetric and positive definite."""
    matrices = np.asarray(covariances, np.float64).reshape(-1, *covariances.shape[-2:])
    with np.errstate(all="ignore"):
        root = np.sqrt(matrices.diagonal(0, 1, 2))
        correlations = matrices / (root[:, :, None] * root[:, None])
        symmetric = (abs(correlations - correlations.mT) < 1e-4).all((1, 2))
    positive = np.linalg.eigvalsh(np.where(symmetric[:, None, None], correlations, 0))[:, 0] > 0
    if len(faults := np.flatnonzero(~positive)):
        number = faults[0]
        which = f"{name}[{number}]" if covariances.ndim == 3 else name
        raise ValueError(f"{which} is not symmetric and positive definite")


def moved(covariances: Array, step: Array) -> Array:
    """Multiply each Cholesky factor by a triangular matrix with a positive diagonal."""
    diagonal = jnp.broadcast_to(jnp.eye(step.shape[-1], dtype=bool), step.shape)
    change = jnp.where(diagonal, stretch(step), jnp.tril(step))
    factors = _dot(factored(covariances)[0], change)
    return _dot(factors, factors.mT)


def stretch(step: Array) -> Array:
    """Return the factor by which a gradient step changes a standard deviation: 1e-5 to 1e5."""
    return jnp.exp(step.clip(-np.log(1e5).item(), np.log(1e5).item()))


def _factored(covariance: Float[Array, "dims dims"]) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(covariance)
    return factor, solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


def _dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
