"""The dense CRF against the exact computation over all pairs of pixels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from seqjax import graph


def scene(shape, channels, seed):
    """Return a noisy picture of three regions, and noisy scores for them."""
    rng = np.random.default_rng(seed)
    places = np.indices(shape).reshape(len(shape), -1).T
    regions = cdist(places, rng.random((3, len(shape))) * shape).argmin(1).reshape(shape)
    image = rng.uniform(0, 255, (3, channels))[regions] + rng.normal(0, 8, (*shape, channels))
    return image, np.eye(3)[regions] + rng.normal(0, 1, (*shape, 3))


def quadratic(image, unary, widths, weights, compatibility):
    places = np.indices(unary.shape[:-1]).reshape(unary.ndim - 1, -1).T
    colours, scores = image.reshape(len(places), -1), unary.reshape(len(places), -1)
    similarity = 0
    for (position, colour), weight in zip(widths, weights, strict=True):
        features = np.hstack([places / position, colours / (colour or np.inf)])
        kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
        similarity += weight * kernel / np.sqrt(np.outer(kernel.sum(1), kernel.sum(1)))
    q = softmax(scores, 1)
    for _ in range(5):
        q = softmax(scores + similarity @ q @ compatibility.T, 1)
    return q.reshape(unary.shape)


@pytest.mark.parametrize(("shape", "channels"), [((40, 48), 3), ((31, 33), 1), ((10, 12, 14), 1)])
@pytest.mark.parametrize("weights", [(1.0, 1.0), (3.0, 10.0)])
def test_labels_agree_with_the_quadratic_computation(shape, channels, weights):
    image, unary = scene(shape, channels, seed=channels)
    widths, compatibility = [(3, None), (20, 13)], np.array([[1, 0.2, 0], [0, 1, 0], [-0.2, 0, 1]])
    kernels = [graph.gaussian_kernel(image, position=p, color=c) for p, c in widths]
    found = np.asarray(graph.dense_crf(unary, kernels, weights, compatibility=compatibility))
    truth = quadratic(image, unary, widths, weights, compatibility)
    assert (found.argmax(-1) == truth.argmax(-1)).mean() >= 0.98
    assert (unary.argmax(-1) == truth.argmax(-1)).mean() < 0.9


def test_gradients_match_finite_differences_beside_a_ban(float64):
    image, unary = scene((6, 7), 3, seed=0)
    unary[0, 0, 1] = -np.inf
    kernels = [graph.gaussian_kernel(image, position=3, color=30)]

    def loss(params):
        scores, weights, table = params
        return (graph.dense_crf(scores, kernels, weights, compatibility=table)[..., 0] ** 2).sum()

    params, rng = (unary, np.array([2.0]), np.eye(3)), np.random.default_rng(1)
    slopes = jax.grad(loss)(params)
    for n, slope in enumerate(slopes):
        change = 1e-6 * rng.normal(size=slope.shape)
        above, below = (
            loss((*params[:n], params[n] + c, *params[n + 1 :])) for c in (change, -change)
        )
        np.testing.assert_allclose(jnp.vdot(slope, change), (above - below) / 2, rtol=1e-5)


def test_a_kernel_of_another_image_is_refused():
    kernel = graph.gaussian_kernel(np.zeros((4, 5, 3)), position=1)
    with pytest.raises(ValueError, match=r"unary has shape \(5, 4, 2\).*\(4, 5\)"):
        graph.dense_crf(np.zeros((5, 4, 2)), [kernel], [1.0])
    with pytest.raises(ValueError, match="NaN"):
        graph.gaussian_kernel(np.full((4, 5, 3), np.nan), position=1, color=1)
