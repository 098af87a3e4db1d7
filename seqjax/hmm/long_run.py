"""The stationary distribution, and fitting a transition when the sequences start from it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.runtime.arrays import is_known
from seqjax.semirings import logspace

_SQUARINGS = 200  # squaring reaches 2²⁰⁰ steps without subtracting, so rare transitions survive


def shares(transition: Any, initial: Any = None) -> Float[Any, " states"]:
    """Return the stationary distribution that `initial`, by default a uniform one, leads to."""
    power = transition + np.eye(len(transition), dtype=transition.dtype)  # removes any period
    if is_known(transition):
        for _ in range(_SQUARINGS):
            power = _squared(power)
    else:
        power = jax.lax.fori_loop(0, _SQUARINGS, lambda _, power: _squared(power), power)
    return power.mean(0) if initial is None else (initial[:, None] * power).sum(0)


def log_start(transition: Any) -> Float[Any, " states"]:
    """Return the log of the stationary distribution."""
    found = shares(transition)
    if not is_known(found):
        return logspace.log(found)
    with np.errstate(divide="ignore"):
        return np.log(found)


def is_stationary(initial: Any) -> bool:
    """Whether an `initial` option asks for the stationary distribution."""
    if isinstance(initial, str) and initial != "stationary":
        raise ValueError(f'initial is {initial!r}; the only name that it takes is "stationary"')
    return isinstance(initial, str)


def adjusted_pairs(
    log_transition: Array, starts: Array, pairs: Array, frozen: Array | None, length: Array
) -> Array:
    """Return pair counts that, once normalised, improve a transition with a stationary start.

    They include the gradient of the first states' log-likelihood, so a fixed point has zero
    gradient. Each change is damped by an estimate of the curvature, and scaled by `length`.
    """

    def of_starts(logits: Array) -> Array:
        return (starts * logspace.or_zero(log_start(jax.nn.softmax(logits)))).sum()

    def shares_of(rows: Array) -> Array:
        return rows / rows.sum(1, keepdims=True).clip(jnp.finfo(rows.dtype).tiny)

    old, counts = jnp.exp(log_transition), pairs + jax.grad(of_starts)(log_transition)
    free = old > 0 if frozen is None else (old > 0) & ~frozen
    before = shares_of(jnp.where(free, old, 0))
    slope = jnp.where(free, counts - counts.sum(1, keepdims=True, where=free) * before, 0)
    leaving = shares_of(jnp.where(np.eye(len(old), dtype=bool), 0, old))
    curvature = pairs.sum(1, keepdims=True, where=free) * before + starts.sum() * leaving / 2
    change = slope / jnp.maximum(curvature, abs(slope)).clip(jnp.finfo(old.dtype).tiny)
    return before * (1 + length * change.clip(-0.99))


def _squared(power: Any) -> Any:
    power = power @ power if is_known(power) else jnp.dot(power, power, precision="highest")
    return power / power.sum(1, keepdims=True)
