"""Log-space arithmetic whose derivatives of every order stay finite at a true `-inf`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Axis = int | tuple[int, ...] | None

_ACCURATE = lax.AccuracyMode.HIGHEST


def where(condition: Array, a: Any, b: Any) -> Array:
    """Do as `jnp.where`, without its nested `jit`, which is several times as slow to transform."""
    dtype, shape = jnp.result_type(a, b), lax.broadcast_shapes(*map(np.shape, (condition, a, b)))

    def full(x: Any, dtype: Any) -> Array:
        x = np.asarray(x, dtype) if isinstance(x, int | float) else x
        x = x if x.dtype == dtype else lax.convert_element_type(x, dtype)
        return (
            x
            if x.shape == shape
            else lax.broadcast_in_dim(x, shape, range(-x.ndim + len(shape), len(shape)))
        )

    return lax.select(full(condition, np.bool_), full(a, dtype), full(b, dtype))


def exp(x: Any) -> Array:
    """Return eˣ to the last digit or two. By default a TPU's is off by 64 ulp or more."""
    return lax.exp(x, accuracy=_ACCURATE)


def positive_log(x: Any) -> Array:
    """Return the log of a number above 0, as accurately as `exp`."""
    return lax.log(x, accuracy=_ACCURATE)


def log1p(x: Any) -> Array:
    """Return `log(1 + x)`, as accurately as `exp`."""
    return lax.log1p(x, accuracy=_ACCURATE)


def nan_unless(valid: Any, x: Any) -> Array:
    """Return `x` where `valid`, and elsewhere NaN with a NaN gradient.

    If all is valid, no NaN is ever computed, so `debug_nans` stays quiet.
    """
    dtype = jnp.result_type(x)
    one = lax.sqrt(2 * lax.convert_element_type(valid, jnp.finfo(dtype).dtype) - 1)
    return x * lax.broadcast_to_rank(one.astype(dtype), jnp.ndim(x))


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
    return nan_unless(value > 0, value)


def peak(x: Float[Array, "..."], axis: Axis = None) -> Float[Array, "..."]:
    """Return the maximum, with its axes kept, as a constant that is safe to subtract."""
    return or_zero(
        jnp.max(lax.stop_gradient(x), axis, keepdims=True, initial=None if x.size else -jnp.inf)
    )


def log(p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `log p`, with zero gradient at 0."""
    safe = where(p == 0, 1, p)  # log(0) would poison the gradient even when masked later
    return where(p == 0, -jnp.inf, positive_log(safe))


def logsumexp(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return `log Σ exp x`."""
    top = peak(x, axis)
    return log(exp(x - top).sum(axis)) + top.squeeze(axis)


def softmax(x: Float[Array, "*shape"], axis: int = -1) -> Float[Array, "*shape"]:
    """Return `exp x / Σ exp x`, or zeros where all of `x` is `-inf`."""
    weights = exp(x - peak(x, axis))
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
