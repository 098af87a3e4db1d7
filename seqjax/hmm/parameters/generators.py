"""A generator of continuous time, held as the logs of its intensities."""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.ranges import REACH, Estimate, Mask, Range
from seqjax.runtime.arrays import as_array, is_known
from seqjax.semirings import logspace

Table = Float[Any, "source target"]


def to_logs(intensities: Any) -> Table:
    """Return the logs of a generator's entries, with `-inf` on the diagonal."""
    table = as_array(intensities) * 1.0
    if table.ndim != 2 or table.shape[0] != table.shape[1]:
        raise ValueError(f"intensities has shape {table.shape}; expected (K, K)")
    diagonal = np.eye(len(table), dtype=bool)
    if not is_known(table):
        return logspace.log(jnp.where(diagonal, 0, table))
    table = np.asarray(table, np.float64)
    rates = np.where(diagonal, 0, table)
    if not (np.isfinite(table) & (rates >= 0)).all():
        raise ValueError("intensities must be finite, and 0 or more off the diagonal")
    if (wrong := np.flatnonzero(abs(table.sum(1)) > 0.01 * rates.sum(1))).size:
        raise ValueError(
            f"row {wrong[0]} of intensities sums to {table[wrong[0]].sum():.6g}; each entry on the "
            "diagonal must be minus the sum of the rest of its row"
        )
    with np.errstate(divide="ignore"):
        return np.log(rates)


def from_logs(logs: Table) -> Table:
    """Return the generator."""
    rates = simplex.exp(logs)
    return rates - np.eye(logs.shape[-1], dtype=rates.dtype) * rates.sum(-1, keepdims=True)


def flags(exact: Iterable[int] | int, size: int) -> Float[np.ndarray, " states"] | None:
    """Return 1 for each state that is listed, or None if none is."""
    states = np.array(list(exact) if isinstance(exact, Iterable) else [exact])
    if not states.size:
        return None
    if states.dtype.kind not in "iu" or not np.isin(states, range(size)).all():
        raise ValueError(f"exact is {exact!r}; list states by their numbers, from 0 to {size - 1}")
    return np.isin(range(size), states).astype(float)


class _Generator(Range):
    reach = REACH

    def check(self, values: np.ndarray, name: str) -> None:
        if not (values < math.inf).all() or not np.isneginf(np.diag(values)).all():
            raise ValueError(f"{name} must be below inf, and -inf on the diagonal")

    def reported(self, name: str, values: Any) -> dict[str, Estimate]:
        diagonal = np.eye(len(values), dtype=bool)
        bounds = np.where(diagonal, -math.inf, 0), np.where(diagonal, 0, math.inf)
        return {name.removeprefix("log_"): Estimate(from_logs(values), *bounds)}

    def moved(self, values: Array, step: Array, frozen: Array | None = None) -> Array:
        return values + step

    def pinned(self, values: Any) -> Mask:
        return values == -math.inf

    def coordinates(self, free: Mask, values: np.ndarray) -> Mask:
        return free & ~self.pinned(values)


GENERATOR = _Generator(state_axes=(0, 1), axes=())
