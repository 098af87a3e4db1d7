"""Estimating variances and covariances: the prior, and the floor that keeps them usable."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.emissions.base import PerState, as_numbers
from seqjax.hmm.prior import Prior

Vector = Float[Array, "*states dims"]
Matrix = Float[Array, "*states dims dims"]


class Scale(NamedTuple):
    """The moments of each dimension over all states."""

    weight: Float[Array, " dims"]
    first: Float[Array, " dims"]
    second: Float[Array, " dims"]

    @classmethod
    def of(cls, values: Float[Array, "time dims"], weights: PerState) -> Self:
        """Collect the moments of the values that are present."""
        present = ~jnp.isnan(values)
        values = jnp.where(present, values, 0)
        powers = present.astype(values.dtype), values, values**2
        return cls(*(jnp.dot(weights.sum(1), power, precision="highest") for power in powers))

    @property
    def floor(self) -> Float[Array, " dims"]:
        """The least variance: 1e-10 of the data's, plus what their rounding could cause."""
        limits = jnp.finfo(self.second.dtype)
        count = jnp.maximum(self.weight, limits.tiny)
        mean, square = self.first / count, self.second / count
        floor = 1e-10 * jnp.maximum(square - mean**2, 0) + (4 * limits.eps) ** 2 * square
        return jnp.where(square > 0, jnp.maximum(floor, limits.tiny), 1e-10)


def floor(scale: Scale, before: Vector) -> Vector:
    """Return the least variances for states whose mean squared residuals were `before`.

    A covariance is found by subtraction from those, so it is rounded in proportion to them.
    """
    lost = max(100, 8 * before.shape[-1]) * jnp.finfo(before.dtype).eps
    return jnp.maximum(jnp.broadcast_to(scale.floor, before.shape), lost * before)


def covariance(
    scatter: Matrix, count: Array, before: Vector, scale: Scale, prior: Prior, old: Matrix
) -> Matrix:
    """Return one state's most probable covariance among those that respect the floor."""
    total = count + prior.covariance_weight
    safe = jnp.where(total > 0, total, 1)
    estimate = (scatter + prior.covariance_weight * target(prior, len(old))) / safe
    root = jnp.sqrt(floor(scale, jnp.maximum(before / safe, estimate.diagonal())))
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


def check_covariances(covariances: np.ndarray, name: str) -> None:
    """Refuse matrices that are not symmetric and positive definite."""
    matrices = np.asarray(covariances, np.float64).reshape(-1, *covariances.shape[-2:])
    with np.errstate(all="ignore"):
        root = np.sqrt(matrices.diagonal(0, 1, 2))
        correlations = matrices / (root[:, :, None] * root[:, None])
        symmetric = (abs(correlations - correlations.mT) < 1e-4).all((1, 2))
    positive = np.linalg.eigvalsh(np.where(symmetric[:, None, None], correlations, 0))[:, 0] > 0
    for number in np.flatnonzero(~positive)[:1]:
        which = f"{name}[{number}]" if covariances.ndim == 3 else name
        raise ValueError(f"{which} is not symmetric and positive definite")


def pooled(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mean and a positive variance for each column, from about 10,000 rows."""
    rows = observations[:: len(observations) // 10_000 + 1]
    # Values that are no use are skipped here; `encode` refuses them later, with their place.
    numbers = as_numbers(rows.reshape(len(rows), -1), lambda bad, expected: None)
    columns = np.ma.masked_invalid(numbers.astype(np.float64))
    means, variances = np.ma.filled(columns.mean(0), 0), np.ma.filled(columns.var(0), 0)
    return means, np.where(variances > 0, variances, 1.0)
