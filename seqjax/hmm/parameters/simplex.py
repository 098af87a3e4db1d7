"""Rows of probabilities, held as logs: checking them, and estimating them from counts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax.checks import broadcasts
from seqjax.runtime.arrays import as_array, is_known
from seqjax.semirings import logspace

Rows = Float[Array, "*rows outcomes"]
Held = Bool[Array, "*rows outcomes"] | None


def to_logs(probs: Any, name: str) -> Any:
    """Return the logs of distributions, taken in float64 so that 1e-40 survives."""
    probs = as_array(probs)
    if not is_known(probs):
        return logspace.log(probs.astype(jnp.result_type(probs, float)))
    probs = np.asarray(probs, np.float64)
    check_rows(probs, name)
    with np.errstate(divide="ignore"):
        return np.log(probs / probs.sum(-1, keepdims=True))


def evenly(given: Any) -> Any:
    """Share each row equally among its entries that are True. Numbers stay as they are."""
    if isinstance(given, str) or (allowed := np.asarray(given)).dtype != bool:
        return given
    return allowed / allowed.sum(-1, keepdims=True).clip(1)


def to_probs(logs: Any) -> Any:
    """Return probabilities: in NumPy's float64 if the values are known, and otherwise traced."""
    return np.exp(np.asarray(logs, np.float64)) if is_known(logs) else jnp.exp(logs)


def exp(logs: Any) -> Any:
    """Exponentiate, keeping NumPy arrays in NumPy, since JAX might round float64 to float32."""
    return np.exp(logs) if isinstance(logs, np.ndarray) else jnp.exp(logs)


def check_rows(probs: np.ndarray, name: str) -> None:
    """Refuse rows that are not distributions, beyond rounding to three decimals."""
    if not probs.ndim or not (probs >= 0).all():
        raise ValueError(f"{name} must be an array of probabilities, each from 0 to 1")
    sums = probs.sum(-1).ravel()
    if len(faults := np.flatnonzero(abs(sums - 1) > 2e-3)):
        row = faults[0]
        which = f"row {row} of {name}" if probs.ndim > 1 else name
        raise ValueError(f"{which} sums to {sums[row]:.6g}; probabilities must sum to 1")


def normalised(logits: Rows, old: Rows, frozen: Held = None) -> Rows:
    """Apply log-softmax, within the mass that frozen entries leave. An empty row keeps `old`."""
    room: Array | float = 0.0
    if frozen is not None:
        logits = jnp.where(frozen, -jnp.inf, logits)
        room = logspace.logsumexp(jnp.where(frozen, -jnp.inf, old))[..., None]
    logits = logits - logspace.peak(logits, -1)
    total = logspace.logsumexp(logits)[..., None]
    kept = total == -jnp.inf if frozen is None else (total == -jnp.inf) | frozen
    return jnp.where(kept, old, logits - logspace.or_zero(total) + room)


def estimate(counts: Rows, concentration: Any, old: Rows, frozen: Held = None) -> Rows:
    """Return the most probable rows under a Dirichlet prior. Zeros in `old` stay zeros."""
    counts = jnp.where(old > -jnp.inf, counts + extra_counts(concentration, old), 0)
    top = counts.max(-1, keepdims=True)  # the log of a large count would have too few decimals
    return normalised(logspace.log(counts / jnp.where(top > 0, top, 1)), old, frozen)


def log_prior(concentration: Any, logs: Rows) -> Float[Array, ""]:
    """Return the Dirichlet log density, less its constant."""
    return (extra_counts(concentration, logs) * logspace.or_zero(logs)).sum()


def extra_counts(concentration: Any, like: Array) -> Array:
    """Return the counts that a concentration adds to each entry of `like`."""
    shape = jnp.shape(concentration)
    if not broadcasts(shape, like.shape) or np.broadcast_shapes(shape, like.shape) != like.shape:
        raise ValueError(
            f"a prior concentration has shape {shape}; pass a number or shape {like.shape}"
        )
    return jnp.broadcast_to(concentration - 1, like.shape)
