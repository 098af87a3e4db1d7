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
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from seqjax.chain.routes.fallback import if_needed
from seqjax.hmm.emissions import spread
from seqjax.hmm.emissions.base import States
from seqjax.hmm.emissions.missing import whole_steps
from seqjax.hmm.parameters.covariances import factored
from seqjax.hmm.parameters.prior import Prior

Residuals = Float[Array, "dims time"]
Covariance = Float[Array, "dims dims"]
Covariances = Float[Array, "states dims dims"]

dot = functools.partial(jnp.matmul, precision="highest")


class Moments(NamedTuple):
    """Weighted sums of products of x, which is 1 followed by any inputs, and the residual r."""

    xx: Float[Array, "*states terms terms"]
    rx: Float[Array, "*states dims terms"]
    rr: Float[Array, "*states dims dims"]

    @property
    def weight(self) -> Float[Array, "*states"]:
        return self.xx[..., 0, 0]


def log_density(
    residuals: Callable[[Any], Residuals], means: Any, covariances: Covariances, holes: Array
) -> Float[Array, "time states"]:
    """Return each state's log density of `residuals(its means)`; `holes` says if any is NaN."""
    size, (factors, whiteners) = covariances.shape[-1], factored(covariances)

    def whole(state: tuple[Any, Array, Array]) -> Array:
        mean, whitener, constant = state
        return -(_squared_lengths(whitener, _present(residuals(mean))) + constant) / 2

    def partial(state: tuple[Any, Covariance]) -> Array:
        return _each_step(_marginal_density, residuals(state[0]), state[1])

    constants = _log_determinant(factors) + size * np.log(2 * np.pi).item()
    densities = lax.map(whole, (means, whiteners, constants))
    if size > 1 and not whole_steps.value:
        careful = jax.checkpoint(lambda: lax.map(partial, (means, covariances)))
        densities = if_needed(holes, careful, densities)
    return densities.T


def moments(
    residuals: Residuals,
    x: Float[Array, "terms time"],
    weights: Array,
    covariance: Covariance,
    holes: Array,
) -> Moments:
    """Collect one state's moments, with each missing residual's distribution given the others."""
    size = len(covariance)

    def completed() -> tuple[Residuals, Covariance]:
        filled, smoothing = _each_step(_conditional, residuals, covariance)
        return filled.T, jnp.tensordot(weights, smoothing, 1, precision="highest")

    filled, smoothing = residuals, jnp.zeros_like(covariance)
    if size > 1 and not whole_steps.value:
        filled, smoothing = if_needed(holes, completed, (filled, smoothing))
    both = jnp.concatenate([filled, x])
    products = dot(both * weights[None], both.T)
    return Moments(
        products[size:, size:], products[:size, size:], products[:size, :size] + smoothing
    )


def correction(
    found: Moments, covariance: Covariance, frozen: Bool[Array, "dims terms"] | None
) -> Float[Array, "dims terms"]:
    """Return the change in one state's coefficients that best explains its residuals."""
    if frozen is None:
        change = _solve(found.xx, found.rx.T).T
    else:  # the dimensions are then coupled, through the precision
        precision, free = jnp.linalg.inv(covariance), ~frozen.ravel()
        system = jnp.where(jnp.outer(free, free), jnp.kron(precision, found.xx), 0)
        pull = jnp.where(free, dot(precision, found.rx).ravel(), 0)
        change = _solve(system, pull[:, None]).reshape(frozen.shape)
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


def _squared_lengths(whitener: Covariance, residuals: Residuals) -> Float[Array, " time"]:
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


def _each_step(function: Callable[..., Any], residuals: Residuals, covariance: Covariance) -> Any:
    """Call `function(r, covariance, factor)`, with the factor of the dimensions that r has."""

    @jax.checkpoint
    def at(residual: Array) -> Any:
        seen = ~jnp.isnan(residual)
        marginal = jnp.where(
            jnp.outer(seen, seen), covariance, jnp.eye(len(seen), dtype=covariance.dtype)
        )
        return function(residual, covariance, jnp.linalg.cholesky(marginal))

    return lax.scan(lambda _, residual: (None, at(residual)), None, residuals.T)[1]


def _marginal_density(residual: Array, covariance: Covariance, factor: Array) -> Array:
    white = solve_triangular(factor, _present(residual), lower=True)
    constant = (~jnp.isnan(residual)).sum(dtype=white.dtype) * np.log(2 * np.pi).item()
    return -((white**2).sum() + _log_determinant(factor) + constant) / 2


def _conditional(residual: Array, covariance: Covariance, factor: Array) -> tuple[Array, Array]:
    unseen = jnp.isnan(residual)
    cross = jnp.where(unseen[:, None], 0, covariance)
    gain = cho_solve((factor, True), cross).T
    smoothing = jnp.where(jnp.outer(unseen, unseen), covariance - dot(gain, cross), 0)
    return jnp.where(unseen, dot(gain, _present(residual)), residual), smoothing


def mixed(weights: Float[Array, " parts"], each: Float[Array, "2 parts columns"]) -> Array:
    """Return the mean and the variance of a mixture. A part with no weight may have neither."""
    means, variances = jnp.where(weights[None, :, None] > 0, each, 0)
    mean = dot(weights, means)
    return jnp.stack([mean, dot(weights, variances + (means - mean[None]) ** 2)])
