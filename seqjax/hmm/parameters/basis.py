"""Coordinates for the slopes on some inputs, in which their origin and units do not matter."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Triangle = Float[np.ndarray, "terms terms"]
"""The R of a QR factorisation of the rows `[1, inputs]`. It says all that a basis needs."""

_COLLINEAR = 2e-14  # a relative spread below this is float64 rounding, not real variation


class Basis(NamedTuple):
    """`(x - center) @ whitener.T` has uncorrelated columns with a spread of 1."""

    center: Float[Any, " inputs"]
    whitener: Float[Any, "inputs inputs"]
    # Each input's share of the directions in which the data do not vary. They sum to the number of
    # such directions.
    lost: Any = 0.0

    @classmethod
    def of(
        cls, triangle: Triangle, masks: Iterable[Any], *, centred: bool, whole: bool = False
    ) -> Self:
        """Return the basis that whitens the inputs, mixing only those that `masks` treat alike."""
        size, triangle = len(triangle) - 1, triangle / (triangle[0, 0] or 1)
        sizes, whitener = np.linalg.norm(triangle[:, 1:], axis=0), np.zeros((size, size))
        lost = np.zeros(size)
        patterns = np.vstack([np.zeros(size), *(np.reshape(mask, (-1, size)) for mask in masks)])
        groups = np.unique(patterns, axis=1, return_inverse=True)[1]
        for group in set(groups):
            own = np.flatnonzero(groups == group)
            whitener[np.ix_(own, own)], lost[own] = _whitener(
                triangle[int(centred) :, 1 + own], sizes[own], whole
            )
        dtype = jnp.result_type(float)
        return cls(
            (centred * triangle[0, 1:]).astype(dtype), whitener.astype(dtype), lost.astype(dtype)
        )

    def whitened(self, inputs: Float[Array, "rows inputs"]) -> Float[Array, "rows inputs"]:
        """Return inputs in this basis."""
        return jnp.dot(inputs - self.center[None], self.whitener.T, precision="highest")

    def slopes(self, step: Float[Array, "... inputs"]) -> Float[Array, "... inputs"]:
        """Return the slopes on the inputs that equal these on the whitened ones."""
        return jnp.dot(step, self.whitener, precision="highest")

    def shift(self, slopes: Float[Array, "... inputs"]) -> Float[Array, "..."]:
        """Return the change of intercept that cancels the effect of `slopes` at the center."""
        return -jnp.dot(slopes, self.center, precision="highest")


def triangle_of(inputs: Float[np.ndarray, "rows inputs"]) -> Triangle:
    """Factorise the rows that lack no input."""
    rows = inputs[~np.isnan(inputs).any(1)].astype(float)
    return joined([np.column_stack([np.ones(len(rows)), rows])])


def joined(triangles: list[Any]) -> Triangle:
    """Return the triangle of all the rows that these came from."""
    size = np.shape(triangles[0])[1]
    return np.asarray(np.linalg.qr(np.vstack([*triangles, np.zeros((size, size))]), "r"))


def _whitener(columns: np.ndarray, sizes: np.ndarray, whole: bool) -> tuple[Any, Any]:
    """Leave out the directions in which the inputs vary only by their rounding, unless `whole`."""
    sizes = np.where(sizes > 0, sizes, 1)
    _, values, directions = np.linalg.svd(columns / sizes, full_matrices=False)
    real = values > max(np.finfo(jnp.result_type(float)).eps / 2, _COLLINEAR)
    lost = (directions[~real] ** 2).sum(0)
    if whole:
        values, real = np.where(real, values, values[real].min(initial=1)), np.ones_like(real)
    return directions[real].T @ (directions[real] / values[real, None]) / sizes, lost
