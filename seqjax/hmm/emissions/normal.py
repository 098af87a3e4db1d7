"""One state's multivariate normal about a linear prediction, with any dimensions missing.

Everything here works on residuals from the current parameters, and estimates a correction to
them. Moments about zero would lose a spread of 0.1 beside a mean of 1e4. Time is the last axis.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax.chain.routes.fallback import if_needed
from seqjax.hmm.emissions import holes, spread
from seqjax.hmm.emissions.base import States
from seqjax.hmm.emissions.missing import whole_steps
from seqjax.hmm.parameters.covariances import factored
from seqjax.hmm.parameters.prior import Prior
from seqjax.runtime import sharding
from seqjax.semirings.logspace import where

Covariance = Float[Array, "dims dims"]
Covariances = Float[Array, "states dims dims"]

dot = functools.partial(jnp.matmul, precision="highest")


class Normals(NamedTuple):
    """Each state's distribution, on some data.

    Attributes:
        residuals: Maps one state's means and an index of steps to residuals, `[dims, steps]`.
        means: A pytree with a first axis of states.
        covariances: Each state's covariance.
        absent: Marks the cells that are missing.
    """

    residuals: Callable[[Any, Any], Float[Array, "dims time"]]
    means: Any
    covariances: Covariances
    absent: holes.Absent


class Moments(NamedTuple):
    """Weighted sums of products of x, which is 1 followed by any inputs, and the residual r."""

    xx: Float[Array, "*states terms terms"]
    rx: Float[Array, "*states dims terms"]
    rr: Float[Array, "*states dims dims"]

    @property
    def weight(self) -> Float[Array, "*states"]:
        return self.xx[..., 0, 0]


def log_density(normals: Normals) -> Float[Array, "time states"]:
    """Return each state's log density of its residuals, over the cells that are not `absent`."""
    residuals, means, covariances, absent = normals

    def density(rows: Any, count: Any, mean: Any, factor: Array, whitener: Array) -> Array:
        constant = _log_determinant(factor) + count * np.log(2 * np.pi).item()
        return -(_squared_lengths(whitener, _present(residuals(mean, rows))) + constant) / 2

    def group(rows: holes.Rows, real: Array, seen: Array) -> Array:
        @jax.checkpoint
        def marginal(state: tuple[Any, Covariance]) -> Array:
            count = seen.sum(dtype=covariances.dtype)
            return density(rows, count, state[0], *_marginal(state[1], seen))

        return lax.map(marginal, (means, covariances))

    def with_holes() -> Array:
        rows = holes.in_order(absent)
        zeros = jnp.zeros((len(covariances), rows.shape[1]), whole.dtype)
        bunch = functools.partial(holes.of_bunch, group, lambda each: each[..., 0].T, absent)
        found = lax.map(lambda own: bunch(own, zeros), rows)
        return whole.at[:, rows].set(found.swapaxes(0, 1), mode="drop")

    each = means, *factored(covariances)
    whole = lax.map(lambda x: density(slice(None), len(absent), *x), each)
    return (if_needed(absent.any(), with_holes, whole) if _may_have_holes(absent) else whole).T


def moments(
    normals: Normals,
    x: Float[Array, "terms time"],
    weights: Float[Array, "states time"],
) -> Moments:
    """Collect each state's moments, with each missing residual's distribution given the others."""
    (residuals, means, covariances, absent), size = normals, len(normals.absent)

    def products(filled: Array, x: Array, weight: Array) -> Array:
        both = jnp.concatenate([filled, x])
        return dot(both * weight[None], both.T)

    def whole(state: tuple[Any, Array]) -> Array:
        found = residuals(state[0], slice(None))
        if not _may_have_holes(absent):
            return products(found, x, state[1])
        return products(_present(found), x, where(absent.any(0), 0, state[1]))

    def group(rows: holes.Rows, real: Array, seen: Array) -> Array:
        def completed(state: tuple[Any, ...]) -> Array:
            mean, covariance, weight = state
            present, whitener = _present(residuals(mean, rows)), _marginal(covariance, seen)[1]
            shared = dot(whitener, where(seen[:, None], covariance, 0))
            filled = where(seen[:, None], present, dot(shared.T, dot(whitener, present)))
            doubt = where(jnp.outer(~seen, ~seen), covariance - dot(shared.T, shared), 0)
            return products(filled, x[:, rows], weight) + jnp.pad(weight.sum() * doubt, (0, len(x)))

        own = where(real, weights[:, rows], 0)
        return lax.map(completed, (means, covariances, own))

    def with_holes() -> Array:
        def add(sums: Array, rows: holes.Rows) -> tuple[Array, None]:
            own = holes.of_bunch(
                group, lambda each: each.sum(0), absent, rows, jnp.zeros_like(sums)
            )
            return sums + own, None

        return sharding.scan(add, found, holes.in_order(absent))[0]

    found = lax.map(whole, (means, weights))
    if _may_have_holes(absent):
        found = if_needed(absent.any(), with_holes, found)
    return Moments(found[:, size:, size:], found[:, :size, size:], found[:, :size, :size])


def correction(
    found: Moments,
    covariance: Covariance,
    frozen: Bool[Array, "dims terms"] | None,
    ridge: tuple[Float[Array, "terms terms"], Float[Array, "dims terms"]] | None = None,
) -> Float[Array, "dims terms"]:
    """Return the change in one state's coefficients that best explains its residuals.

    `ridge` is the curvature and the slope of a prior on them.
    """
    if frozen is None and ridge is None:
        change = _solve(found.xx, found.rx.T).T
    else:  # the dimensions are then coupled, through the precision
        precision = jnp.linalg.inv(covariance)
        system, pull = jnp.kron(precision, found.xx), dot(precision, found.rx)
        if ridge is not None:
            system += jnp.kron(jnp.eye(len(pull), dtype=pull.dtype), ridge[0])
            pull += ridge[1]
        free: Any = np.ones(pull.size, bool) if frozen is None else ~frozen.ravel()
        system, pull = jnp.where(jnp.outer(free, free), system, 0), jnp.where(free, pull.ravel(), 0)
        change = _solve(system, pull[:, None]).reshape(found.rx.shape)
    return jnp.where(found.weight > spread.negligible(found.weight), change, 0)


def scatter(found: Moments, change: Float[Array, "dims terms"]) -> Covariance:
    """Return the sum of squared residuals once the coefficients have changed."""
    cross = dot(found.rx, change.T)
    return found.rr - cross - cross.T + dot(dot(change, found.xx), change.T)


def carried(found: Moments, change: Float[Array, "dims terms"]) -> Moments:
    """Return the moments of the residuals that are left once the coefficients have changed."""
    return Moments(found.xx, found.rx - dot(change, found.xx), scatter(found, change))


def covariances(
    found: Moments, changes: Array, scale: spread.Scale, prior: Prior, old: Covariances
) -> Covariances:
    """Estimate each state's own covariance."""
    estimate = jax.vmap(spread.covariance, (0, 0, 0, 0, None, 0))
    scatters = jax.vmap(scatter)(found, changes)
    return estimate(scatters, found.weight, found.rr.diagonal(0, 1, 2), scale.floor, prior, old)


def noise(key: PRNGKeyArray, covariances: Covariances, states: States) -> Float[Array, "time dims"]:
    """Draw a residual for each state."""
    factors = jnp.linalg.cholesky(jnp.asarray(covariances))
    white = jax.random.normal(key, (len(states), factors.shape[-1], 1), factors.dtype)
    return dot(factors[states], white)[..., 0]


def deviations(covariances: Array) -> Array:
    """Return each dimension's standard deviation."""
    return jnp.sqrt(covariances.diagonal(0, -2, -1))


def log_prior(covariances: Covariances, prior: Prior) -> Float[Array, ""]:
    """Return -½ n Σₖ (log |Σₖ| + tr Σₖ⁻¹ S), the likelihood of n points with covariance S."""
    factors, whiteners = factored(covariances)
    target = spread.target(prior, factors.shape[-1])
    traces = (dot(whiteners.mT, whiteners) * target[None]).sum()
    total = -prior.covariance_weight * (_log_determinant(factors).sum() + traces) / 2
    return jnp.where(prior.covariance_weight > 0, total, 0)


def rounding(covariances: Covariances, means: Float[Array, "states dims"]) -> Float[Array, ""]:
    """Return the error in a log density that comes from rounding the parameters."""
    eps = jnp.finfo(means.dtype).eps
    errors = 8 * eps * covariances.diagonal(0, 1, 2) + (eps * means) ** 2
    return (errors * (factored(covariances)[1] ** 2).sum(1)).sum(1).max()


def _squared_lengths(
    whitener: Covariance, residuals: Float[Array, "dims time"]
) -> Float[Array, " time"]:
    if len(whitener) > 16:
        return (dot(whitener, residuals) ** 2).sum(0)
    # Written out, this is one pass over the data, and ten times quicker than a thin product.
    dims, total = range(len(whitener)), functools.partial(functools.reduce, jnp.add)
    white = total(whitener[:, j, None] * residuals[j, None] for j in dims)
    return total(white[i] ** 2 for i in dims)


def _log_determinant(factors: Array) -> Array:
    return 2 * jnp.log(factors.diagonal(0, -2, -1)).sum(-1)


def _present(residuals: Array) -> Array:
    return jnp.where(jnp.isnan(residuals), 0, residuals)


def _solve(system: Array, targets: Array) -> Array:
    """Solve normal equations, moving little along directions that the data do not determine."""
    diagonal = system.diagonal()
    if len(system) == 1:
        return targets / jnp.where(system > 0, system, 1)
    damping = jnp.where(diagonal > 0, 8 * len(system) * jnp.finfo(system.dtype).eps * diagonal, 1)
    return cho_solve((jnp.linalg.cholesky(system + jnp.diag(damping)), True), targets)


def _may_have_holes(absent: holes.Absent) -> bool:
    return len(absent) > 1 and absent.shape[1] != 0 and not whole_steps.value


def _marginal(covariance: Covariance, seen: Bool[Array, " dims"]) -> tuple[Array, Array]:
    """Factor the covariance of the cells that are seen. The others get the identity."""
    identity = jnp.eye(len(seen), dtype=covariance.dtype)
    return factored(where(jnp.outer(seen, seen), covariance, identity))


def mixed(weights: Float[Array, " parts"], each: Float[Array, "2 parts columns"]) -> Array:
    """Return the mean and the variance of a mixture, ignoring NaN in parts with no weight."""
    means, variances = jnp.where(weights[None, :, None] > 0, each, 0)
    mean = dot(weights, means)
    return jnp.stack([mean, dot(weights, variances + (means - mean[None]) ** 2)])
