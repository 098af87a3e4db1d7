"""Estimating variances and covariances: the prior, and the floor that keeps them usable."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.emissions.base import PerState, as_numbers
from seqjax.hmm.parameters.prior import Prior
from seqjax.semirings.logspace import where

Vector = Float[Array, "*states dims"]
Matrix = Float[Array, "*states dims dims"]

# The variance floor as a share of the data's variance, by float width. A float32 fit that comes
# near its floor is redone in float64.
_LEAST = {32: 1e-10, 64: 1e-24}


class Scale(NamedTuple):
    """The size of the data, for the variance floor: each state's moments, and the log sizes."""

    moments: Float[Array, "3 states dims"]
    logs: Float[Array, "2 dims"]  # over nonzero values: the weight, and the weighted sum of log |x|

    @classmethod
    def of(cls, values: Float[Array, "time dims"], weights: PerState) -> Self:
        """Collect the sums over the values that are present."""
        present = ~jnp.isnan(values)
        values, dot = where(present, values, 0), functools.partial(jnp.dot, precision="highest")
        logs, total = jnp.log(where(values == 0, 1, abs(values))), weights.sum(1)
        powers = jnp.hstack([present.astype(values.dtype), values, values**2])
        moments = jnp.split(dot(weights.T, powers), 3, 1)
        sums = [dot(total, x) for x in ((values != 0).astype(values.dtype), logs)]
        return cls(jnp.stack(moments), jnp.stack(sums))

    @property
    def floor(self) -> Float[Array, "states dims"]:
        """The least variance allowed: a tiny share of the data's, plus their rounding error."""
        limits = jnp.finfo(self.logs.dtype)
        count, first, second = self.moments.sum(1, keepdims=True)
        count = jnp.maximum(count, limits.tiny)
        variance = jnp.maximum(second / count - (first / count) ** 2, 0)
        # One outlier can swell the variance, but hardly moves a geometric mean.
        typical = jnp.exp(2 * self.logs[1:] / jnp.maximum(self.logs[:1], limits.tiny))
        own = jnp.maximum(self.moments[2] / jnp.maximum(self.moments[0], limits.tiny), typical)
        floor = _LEAST[limits.bits] * jnp.minimum(variance, typical) + (4 * limits.eps) ** 2 * own
        return jnp.where(second > 0, jnp.maximum(floor, limits.tiny), 1e-10)


def floor(least: Vector, before: Vector) -> Vector:
    """Raise the variance floor `least` to cover rounding, given mean squared residuals `before`.

    A covariance is found by subtracting from `before`, so its error is proportional to that.
    """
    return jnp.maximum(least, max(100, 8 * before.shape[-1]) * jnp.finfo(before.dtype).eps * before)


def covariance(
    scatter: Matrix, count: Array, before: Vector, least: Vector, prior: Prior, old: Matrix
) -> Matrix:
    """Return one state's most probable covariance among those that respect the floor."""
    total = count + prior.covariance_weight
    safe = jnp.where(total > 0, total, 1)
    estimate = (scatter + prior.covariance_weight * target(prior, len(old))) / safe
    root = jnp.sqrt(floor(least, jnp.maximum(before / safe, estimate.diagonal())))
    unit = jnp.outer(root, root)
    values, vectors = jnp.linalg.eigh(estimate / unit)
    lift = jnp.dot(vectors * jnp.maximum(1 - values, 0)[None], vectors.T, precision="highest")
    estimate = estimate + lift * unit
    return jnp.where(total > negligible(total), (estimate + estimate.T) / 2, old)


def negligible(like: Array) -> float:
    """Return a count so small that sums weighted by it would underflow."""
    return float(jnp.finfo(like.dtype).tiny) ** 0.5


def target(prior: Prior, size: int) -> Float[Array, "dims dims"]:
    """Return the prior's covariance as a matrix."""
    shape = jnp.shape(prior.covariance)
    if shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"prior.covariance has shape {shape}; expected a number, ({size},) or ({size}, {size})"
        )
    return (
        prior.covariance
        if len(shape) == 2
        else jnp.diag(jnp.broadcast_to(prior.covariance, (size,)))
    )


def pooled(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mean and a positive variance for each column, from about 10,000 rows."""
    rows = observations[:: len(observations) // 10_000 + 1]
    # Invalid values are skipped here; `encode` reports them later, with their position.
    numbers = as_numbers(rows.reshape(len(rows), -1), lambda bad, expected: None)
    exact = (rows.reshape(numbers.shape) if rows.dtype.kind in "fiu" else numbers).astype(float)
    exact[~np.isfinite(numbers)] = np.nan
    columns = np.ma.masked_invalid(exact)
    means, variances = np.ma.filled(columns.mean(0), 0), np.ma.filled(columns.var(0), 0)
    require_range(means, np.sqrt(variances), numbers.dtype, (abs(exact - numbers) > 0).any(0))
    return means, np.where(variances > 0, variances, 1.0)


def require_range(means: np.ndarray, spreads: np.ndarray, dtype: Any, rounded: Any) -> None:
    """Refuse a column whose spread is lost in rounding, or whose squares leave the type's range."""
    limits = np.finfo(dtype)
    blurred = rounded & (spreads < 32 * limits.eps * abs(means))
    extreme = (spreads > limits.max**0.42) | (spreads < limits.tiny**0.42)
    if len(faults := np.flatnonzero((blurred | extreme) & (spreads > 1e-12 * abs(means)))):
        column = faults[0]
        raise ValueError(
            f"column {column} varies by {spreads[column]:.3g} around {means[column]:.3g}, which "
            f"{dtype} cannot fit; standardise the column"
        )
