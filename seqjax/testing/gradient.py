"""The gradient and the Hessian of a log-likelihood, against counts and their covariance."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from seqjax import structures
from seqjax.chain import Chain, log_prob
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_labels
from seqjax.chain.structure import Structure
from seqjax.runtime.eager import eager
from seqjax.testing.counts import count
from seqjax.testing.differences import check_derivative
from seqjax.testing.features import Features, Weights

Tree: TypeAlias = Any

_DIRECTIONS = 3


class GradientCheck(NamedTuple):
    """What `check_gradient` compared. The first three have the structure of the weights.

    Attributes:
        gradient: The autodiff gradient of the summed `log_prob`.
        empirical: The feature counts on the given paths; with hidden states, their mean.
        expected: Their mean under the model.
        gradient_error: The largest entry of `|gradient - (empirical - expected)|`, or if it is
            larger, of the error that finite differences show in the slope of a score.
        hessian_error: The largest absolute error in the Hessian's products with standard normal
            directions, or None if the Hessian was not checked.
    """

    gradient: Weights
    empirical: Weights
    expected: Weights
    gradient_error: float
    hessian_error: float | None


@eager("jax.test_util.check_grads")
def check_gradient(
    to_chain: Callable[[Weights], Chain | Structure],
    weights: Weights,
    labels: Int[ArrayLike, "*batch time"],
    *,
    hessian: bool = True,
) -> GradientCheck:
    """Check the derivatives of `log_prob(to_chain(weights), labels).sum()` against counts.

    With features f(y) = ∇ score(y), the gradient must be f(labels) - E[f], and the Hessian
    -Cov[f] + ∇²score(labels) - E[∇²score]. The last two terms vanish if `to_chain` is linear.
    It may return a structure: the objective is then minus its `crf_loss`, and the counts for the
    labels are averaged over whatever they leave hidden.

    The counts come from forward-backward in NumPy float64. The features are checked against finite
    differences, which finds a stray `stop_gradient` or a wrong custom derivative. The Hessian is
    checked along three seeded random directions, so it is never built.

    Raises:
        AssertionError: If a derivative is off by more than the square root of the float type's
            precision (3e-4 in float32), relative to the counts involved; or if the slope of a score
            is off by 0.2% or more. Masked scores and kinks, as in ReLU, do not count.

    >>> import jax.numpy as jnp
    >>> check = check_gradient(lambda w: Chain(jnp.zeros((3, 2)), w), jnp.zeros((2, 2)), [0, 0, 1])
    >>> check.empirical.tolist(), check.expected.tolist()
    ([[1.0, 1.0], [0.0, 0.0]], [[0.5, 0.5], [0.5, 0.5]])
    """
    features = Features(to_chain, weights)
    weights, chains, model = features.weights, features.chains, features.model
    if isinstance(model, Structure):
        paths = model.check_labels(labels)
        allowed = model.agreeing_states(np.asarray(paths.value), chains.value)  # type: ignore[arg-type]
    else:
        paths = check_labels(labels, chains)
        allowed = np.asarray(paths.value)[..., None] == np.arange(chains.value.unary.shape[-1])
    rng = np.random.default_rng(0)
    directions = [_normal(rng, weights) for _ in range(_DIRECTIONS if hessian else 0)]
    changes = [features.push(direction) for direction in directions]
    counts = count(chains, Batch(allowed, 2), changes)
    empirical, expected = features.pull(counts.empirical), features.pull(counts.expected)

    def objective(weights: Weights) -> Array:
        model = to_chain(weights)
        if isinstance(model, Structure):
            return -structures.crf_loss(model, paths.value).sum()
        return log_prob(model, paths.value).sum()

    def hessian_times(weights: Weights, direction: Weights) -> Weights:
        return jax.vjp(jax.grad(objective), weights)[1](direction)[0]  # `custom_vjp` has no `jvp`

    gradient = features.compiled(jax.grad(objective))(weights)
    curvature_along = features.compiled(hessian_times)
    # The counts that make up one weight's may cancel, which would make its tolerance too tight.
    # With random signs they do not.
    signed = jax.tree.map(
        lambda a, b: (a + b) * rng.standard_normal(a.shape), counts.empirical, counts.expected
    )
    bounds = jax.tree.map(
        lambda *parts: features.precision**0.5 * (1 + sum(np.abs(_host(x)) for x in parts)),
        empirical,
        expected,
        features.pull(signed),
    )
    gradient_error = _compare(
        gradient,
        _minus(empirical, expected),
        bounds,
        "the gradient is not empirical minus expected counts",
    )
    gradient_error = max(gradient_error, check_derivative(features))

    errors = []
    for direction, change, covariance in zip(directions, changes, counts.covariances, strict=True):
        curvature = features.curvature(_minus(counts.empirical, counts.expected), direction)
        reach = max(1, *(_largest_finite(field) for field in jax.tree.leaves(change)))
        errors.append(
            _compare(
                curvature_along(weights, direction),
                _minus(curvature, features.pull(covariance)),
                jax.tree.map(lambda bound, reach=reach: bound * reach, bounds),
                "along a random direction, the Hessian is not minus the covariance of the counts",
            )
        )
    return GradientCheck(gradient, empirical, expected, gradient_error, max(errors, default=None))


def _compare(found: Weights, wanted: Weights, allowed: Weights, claim: str) -> float:
    """Return the largest difference, or raise at a weight where it is more than allowed."""
    worst = 0.0
    leaves = jax.tree.leaves_with_path(found), jax.tree.leaves(wanted), jax.tree.leaves(allowed)
    for (path, leaf), reference, bound in zip(*leaves, strict=True):
        error = np.abs(_host(leaf) - reference)
        if not (error <= bound).all():
            index = np.unravel_index(np.argmax(error / bound), error.shape)  # a NaN comes first
            where = jax.tree_util.keystr(path) + (str([int(i) for i in index]) if index else "")
            raise AssertionError(
                f"{claim}: at weights{where}, autodiff gives {float(leaf[index]):.6g} "
                f"but the counts give {reference[index]:.6g}"
            )
        worst = max(worst, float(error.max(initial=0)))
    return worst


def _host(leaf: ArrayLike) -> np.ndarray:
    return np.asarray(leaf, np.float64)


def _minus(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(lambda x, y: _host(x) - _host(y), a, b)


def _largest_finite(leaf: ArrayLike) -> float:
    sizes = np.abs(_host(leaf))
    return float(sizes.max(where=np.isfinite(sizes), initial=0))


def _normal(rng: np.random.Generator, like: Weights) -> Weights:
    return jax.tree.map(lambda leaf: np.asarray(rng.standard_normal(leaf.shape), leaf.dtype), like)
