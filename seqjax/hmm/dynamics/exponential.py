"""The log of a generator's exponential, accurate in every entry, however small.

Adding a multiple of the identity makes every entry non-negative, and only scales the exponential,
so no sum cancels. A Taylor series over a short time is then squared repeatedly to reach the whole
gap: first as probabilities, and then as logs, which cannot underflow. Steps are the last axis.
"""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax.batching.padding import in_blocks
from seqjax.chain.routes.fallback import if_needed
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_symbolic
from seqjax.semirings import logspace
from seqjax.semirings.logspace import where

Tables = Float[Array, "source target steps"]

# The terms of the series, the squarings as probabilities, and the most squarings as logs.
_TERMS, _PLAIN, _IN_LOGS = 8, 8, 64
_JUMPS = 16  # a gap with at most this many expected jumps needs no squaring as logs
_AT_ONCE = 2**14  # matrix entries in one block of steps, which bounds a gradient's memory


def log_exponential(
    log_rates: Float[Array, "*steps source target"], gaps: Float[Array, "*steps"]
) -> Float[Array, "*steps source target"]:
    """Return log exp(Q × gap), given the logs of Q's entries, with `-inf` on the diagonal."""
    size, count = log_rates.shape[-1], gaps.size
    amounts = (logspace.exp(log_rates) * gaps[..., None, None]).reshape(count, size, size)
    if is_symbolic(count) or count * size**2 < 2 * _AT_ONCE:
        return _of_amounts(amounts).reshape(log_rates.shape)
    found = lax.map(jax.checkpoint(_of_amounts), in_blocks(amounts, max(_AT_ONCE // size**2, 1)))
    return found.reshape(-1, size, size)[:count].reshape(log_rates.shape)


def _of_amounts(amounts: Float[Array, "steps source target"]) -> Array:
    amounts = jnp.moveaxis(amounts, 0, -1)
    identity, leaving = np.eye(len(amounts), dtype=amounts.dtype)[..., None], amounts.sum(1)
    top = lax.stop_gradient(leaving.max(0))
    levels = jnp.ceil(jnp.log2(jnp.maximum(top / _JUMPS, 1)))
    shifted = amounts + identity * (top[None] - leaving)[:, None]
    short = shifted * jnp.exp2(-levels - _PLAIN)[None, None]

    def series(total: Tables, n: Array) -> tuple[Tables, None]:
        return identity + _product(short, total) * (1 / n), None

    terms = jnp.arange(_TERMS - 1, 0, -1, dtype=short.dtype)
    probs = sharding.scan(series, identity + short / _TERMS, terms)[0]
    probs = sharding.scan(lambda x, _: (_squared(x), None), probs, None, length=_PLAIN)[0]

    def deeper(logs: Tables, level: Array) -> tuple[Tables, None]:
        return _where_needed(levels > level, _squared_logs, logs), None

    def in_logs(logs: Tables) -> Tables:
        found = sharding.scan(deeper, logs, jnp.arange(_IN_LOGS, dtype=levels.dtype))[0]
        return logspace.nan_unless(levels <= _IN_LOGS, found)

    return jnp.moveaxis(_where_needed(levels > 0, in_logs, logspace.log(probs)), -1, 0)


def _where_needed(needed: Array, function: Callable[[Tables], Tables], tables: Tables) -> Tables:
    """Apply `function` where `needed`. The checkpoint saves the gradient's cost if nowhere is."""
    changed = jax.checkpoint(lambda tables: where(needed, function(tables), tables))
    return if_needed(needed.any(), lambda: changed(tables), tables)


def _product(a: Tables, b: Tables) -> Tables:
    return jnp.einsum("ijt,jkt->ikt", a, b, precision="highest") if len(a) > 8 else _small(a, b)


@jax.custom_jvp
def _small(a: Tables, b: Tables) -> Tables:
    return _total(a[:, j : j + 1] * b[j : j + 1] for j in range(len(a)))


@_small.defjvp
def _(primals: tuple[Tables, Tables], tangents: tuple[Tables, Tables]) -> tuple[Tables, Tables]:
    """Copy rather than broadcast: a broadcast's gradient is a reduction, which is slow on a CPU."""
    (a, b), size = primals, len(primals[0])
    columns, rows = jnp.split(tangents[0], size, 1), jnp.split(tangents[1], size, 0)
    return _small(a, b), _total(
        lax.concatenate([columns[j]] * size, 1) * b[j : j + 1]
        + a[:, j : j + 1] * lax.concatenate([rows[j]] * size, 0)
        for j in range(size)
    )


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _squared(probs: Tables) -> Tables:
    """Square and renormalise the rows, which removes the scale and stops errors from doubling.

    A row's sum does not depend on the generator, so it needs no gradient.
    """
    square = _product(probs, probs)
    return square * (1 / _total(jnp.split(lax.stop_gradient(square), len(square), 1)))


def _squared_logs(logs: Tables) -> Tables:
    square = logspace.logsumexp(logs[:, :, None] + logs[None], 1)
    return square - logspace.logsumexp(square, 1)[:, None]
