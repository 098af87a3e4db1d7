"""Log-space arithmetic whose derivatives of every order stay finite at a true `-inf`."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Axis = int | tuple[int, ...] | None


def or_zero(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Replace `-inf` by 0 and keep everything else, NaN included."""
    return jnp.where(x == -jnp.inf, 0, x)


def peak(x: Float[Array, "..."], axis: Axis = None) -> Float[Array, "..."]:
    """Return the maximum, with its axes kept, as a constant that is safe to subtract."""
    return or_zero(jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=-jnp.inf))


def log(p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `log p`, with zero gradient at 0."""
    safe = jnp.where(p == 0, 1, p)  # log(0) would poison the gradient even when masked later
    return jnp.where(p == 0, -jnp.inf, jnp.log(safe))


def logsumexp(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return `log Σ exp x`."""
    top = peak(x, axis)
    return log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def softmax(x: Float[Array, "*shape"], axis: int = -1) -> Float[Array, "*shape"]:
    """Return `exp x / Σ exp x`, or zeros where all of `x` is `-inf`."""
    weights = jnp.exp(x - peak(x, axis))
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)
