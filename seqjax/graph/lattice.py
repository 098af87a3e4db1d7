"""Gaussian filtering in linear time, on the permutohedral lattice (Adams, Baek and Davis, 2010).

Each pixel is spread over the d + 1 corners of the simplex that holds its d features. The corners
are blurred along each of the lattice's d + 1 directions, and read back with the same weights.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.programs import program

MAX_FEATURES = 16


class GaussianKernel(NamedTuple):
    """A Gaussian similarity between all pairs of pixels, made by `gaussian_kernel`."""

    corners: Int[Array, "corners *shape"]
    shares: Float[Array, "corners *shape"]
    neighbours: Int[Array, "directions 2 points"]  # the last point stands for any that is absent


def gaussian_kernel(
    image: Float[ArrayLike, "*shape channels"],
    *,
    position: float | Sequence[float],
    color: float | Sequence[float] | None = None,
) -> GaussianKernel:
    """Prepare k(i, j) = exp(-‖pᵢ - pⱼ‖² / 2 position² - ‖cᵢ - cⱼ‖² / 2 color²), outside `jit`.

    The image's last axis holds its channels. Each width is one number, or one for each axis or
    channel; with no `color`, only positions count. The kernel is normalised as
    k(i, j) / √(Σₗ k(i, l) Σₗ k(j, l)), so a weight means the same at any width.

    >>> appearance = gaussian_kernel(np.zeros((4, 5, 3)), position=80, color=13)
    """
    if not is_known(image, position, color):
        raise TypeError("the image or a width is traced; make the kernel first, and pass it in")
    pixels = np.asarray(image)
    if pixels.ndim < 2 or not pixels.size:
        raise ValueError(f"image has shape {pixels.shape}; expected (*shape, channels), not empty")
    shape = pixels.shape[:-1]
    features = np.indices(shape).reshape(len(shape), -1) / _widths("position", position, len(shape))
    if color is not None:
        channels = pixels.reshape(-1, pixels.shape[-1]).T
        if len(features) + len(channels) > MAX_FEATURES:
            raise ValueError(
                f"image has shape {pixels.shape}, which gives more than {MAX_FEATURES} axes and "
                "channels; put the channels last, as in image[..., None] for grey levels"
            )
        features = np.concatenate([features, channels / _widths("color", color, len(channels))])
    if not (np.abs(features) < 1e9).all():
        raise ValueError("the image holds NaN, inf, or values over 1e9 widths; replace them")
    corners, shares, neighbours = _lattice(features)
    kernel = GaussianKernel(corners.reshape(-1, *shape), shares.reshape(-1, *shape), neighbours)
    # Always compile at the thorough tier, since the cheap one would compile this no faster.
    return _normalised(kernel, work=np.inf)


def apply(kernel: GaussianKernel, values: Float[Array, "*shape k"]) -> Float[Array, "*shape k"]:
    """Return Σⱼ k(i, j) values[j] at each pixel i."""

    def splat(points: Array, corner: tuple[Array, Array]) -> tuple[Array, None]:
        return points.at[corner[0]].add(corner[1][..., None] * values), None

    def blur(points: Array, sides: Array) -> tuple[Array, None]:
        return points / 2 + (points[sides[0]] + points[sides[1]]) / 4, None

    points = jnp.zeros((kernel.neighbours.shape[-1], values.shape[-1]), values.dtype)
    pairs = kernel.corners, kernel.shares.astype(values.dtype)
    points = lax.scan(blur, lax.scan(splat, points, pairs)[0], kernel.neighbours)[0]
    parts = (share[..., None] * points[corner] for corner, share in zip(*pairs, strict=True))
    return functools.reduce(jnp.add, parts)


@program()
def _normalised(kernel: GaussianKernel) -> GaussianKernel:
    totals = apply(kernel, jnp.ones((*kernel.shares.shape[1:], 1), kernel.shares.dtype))
    return kernel._replace(shares=kernel.shares * lax.rsqrt(totals[None, ..., 0]))


def _widths(name: str, value: float | Sequence[float], count: int) -> Float[np.ndarray, "count 1"]:
    widths = np.asarray(value, float)
    if widths.shape not in ((), (count,)) or not (widths > 0).all():
        raise ValueError(f"{name} is {value!r}; pass a positive width, or {count} of them")
    return np.broadcast_to(widths, count)[:, None]


def _lattice(features: Float[np.ndarray, "features pixels"]) -> tuple:
    """Find each pixel's simplex, its weights on the corners, and the corners' neighbours."""
    size = len(features) + 1
    # Rows of an orthonormal basis of the plane where coordinates sum to 0.
    basis = np.linalg.qr(np.ones((size, 1)), "complete")[0][:, 1:]
    place = (np.sqrt(2 / 3) * basis) @ features  # in steps of `size`, so that the blur has width 1
    origin = np.rint(place).astype(np.int64)
    # A coordinate's rank is how many exceed it. The rounded origin may need moving onto the plane.
    rank = np.argsort(np.argsort(origin - place, 0), 0) + origin.sum(0)
    origin -= rank // size
    rank %= size
    ordered = np.sort(place - origin, 0)
    shares = np.concatenate([1 + ordered[:1] - ordered[-1:], np.diff(ordered, axis=0)])

    # A point's `name` is a random linear hash of its coordinates, so a step adds a constant.
    # Among ten million points, two share a name once in 400,000 images.
    mix = np.random.default_rng(0).integers(-(2**63), 2**63, size) | 1
    steps = mix.sum() - size * mix
    moves = np.zeros_like(origin)
    np.put_along_axis(moves, size - 1 - rank, steps[:, None], 0)
    names = size * (mix @ origin) + np.cumsum(moves, 0) - moves
    points, corners = np.unique(names, return_inverse=True)

    sought = points + np.stack([steps, -steps], 1)[..., None]
    found = np.searchsorted(points, sought) % len(points)
    absent = 1 << len(points).bit_length()  # images of like size then share a compilation
    neighbours = np.full((size, 2, absent + 1), absent, np.int32)
    neighbours[..., : len(points)] = np.where(points[found] == sought, found, absent)
    return corners.astype(np.int32), shares.astype(jnp.result_type(float)), neighbours
