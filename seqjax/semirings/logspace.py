"""Log-space arithmetic whose derivatives of every order stay finite at a true `-inf`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Axis = int | tuple[int, ...] | None


def where(condition: Array, a: Any, b: Any) -> Array:
    """Do as `jnp.where`, which is a nested `jit`, and so several times as slow to transform."""
    dtype, shape = jnp.result_type(a, b), lax.broadcast_shapes(*map(np.shape, (condition, a, b)))
    pairs = (condition, jnp.bool_), (a, dtype), (b, dtype)
    return lax.select(*(jnp.broadcast_to(lax.convert_element_type(*x), shape) for x in pairs))


def or_zero(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Replace `-inf` by 0 and keep everything else, NaN included."""
    return where(x == -jnp.inf, 0, x)


def times(x: Float[Array, "*shape"], factor: Any) -> Float[Array, "*shape"]:
    """Multiply the finite scores, so that no ban or masked NaN meets the factor's gradient."""
    finite = jnp.isfinite(x)
    return jnp.where(finite, jnp.where(finite, x, 0) * factor, x)


def positive(temperature: Any, like: Array) -> Float[Array, ""]:
    """Return a temperature in the scores' type; NaN if it was traced, and is not above 0."""
    value = jnp.asarray(temperature, like.dtype)
    if value.ndim:
        raise ValueError(f"temperature has shape {value.shape}; pass one, and use vmap for several")
    return where(value > 0, value, np.nan)


def peak(x: Float[Array, "..."], axis: Axis = None) -> Float[Array, "..."]:
    """Return the maximum, with its axes kept, as a constant that is safe to subtract."""
    return or_zero(jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=-jnp.inf))


def log(p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `log p`, with zero gradient at 0."""
    safe = where(p == 0, 1, p)  # log(0) would poison the gradient even when masked later
    return where(p == 0, -jnp.inf, jnp.log(safe))


def logsumexp(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return `log Σ exp x`."""
    top = peak(x, axis)
    return log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def softmax(x: Float[Array, "*shape"], axis: int = -1) -> Float[Array, "*shape"]:
    """Return `exp x / Σ exp x`, or zeros where all of `x` is `-inf`."""
    weights = jnp.exp(x - peak(x, axis))
    total = weights.sum(axis, keepdims=True)
    return weights / where(total == 0, 1, total)


@jax.custom_jvp
def quotient(a: Array, scale: Array) -> Array:
    """Return `a / scale`. JAX's own second derivative takes `scale ** -3`, which overflows."""
    return a / scale


@quotient.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, scale), (a_change, scale_change) = primals, tangents
    result, inverse = quotient(a, scale), quotient(jnp.ones_like(scale), scale)
    return result, a_change * inverse - result * (scale_change * inverse)
