"""The Poisson law and the incomplete gamma and beta functions, for parameters of any size.

The gamma, beta, binomial and negative binomial densities are all ratios of Poisson terms. Written
with `gammaln`, as in `jax.scipy.stats`, each loses 0.1 in float32 at a count or a shape of 100,000.
JAX's incomplete functions stop short for large parameters. There the saddlepoint formula of
Lugannani and Rice (1980) is within 1e-8.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.runtime.arrays import is_known
from seqjax.semirings import logspace
from seqjax.semirings.logspace import where

_NORMAL_FROM = 1e4  # above this rate, a corrected normal draw is more accurate than JAX's Poisson


def log_poisson(count: Array, rate: Array, excess: Array | None = None) -> Array:
    """Return x log λ - λ - log x! for any real x ≥ 0. `excess` is λ - x, if known more exactly."""
    x = where(count > 0, count, 1)
    excess = rate - x if excess is None else excess
    return where(count > 0, peak(x) - deviance(x, rate, excess), -rate)


def peak(x: Array) -> Array:
    """Return x log x - x - log x!, for x > 0."""
    return -jnp.log(2 * np.pi * x) / 2 - stirling_error(x)


def stirling_error(x: Array) -> Array:
    """Return log x! less Stirling's formula for it, for x > 0."""
    least = 4 if x.dtype == jnp.float32 else 15  # above this, the series is accurate to rounding
    large = x > least
    inverse = logspace.quotient(jnp.ones_like(x), where(large, x, x + least))
    square = inverse**2
    series = (1 - (1 - (2 / 7 - 3 / 14 * square) * square) / 30 * square) / 12 * inverse
    # A smaller x is shifted up by the recurrence for x!, which is more accurate than `gammaln`.
    rungs = np.arange(least, dtype=x.dtype).reshape(-1, *[1] * x.ndim) + where(large, 1, x)[None]
    climb = (rungs + 0.5) * jnp.log1p(logspace.quotient(jnp.ones_like(rungs), rungs)) - 1
    return series + where(large, 0, climb.sum(0))


def deviance(x: Array, rate: Array, excess: Array) -> Array:
    """Return λ - x - x log(λ / x), for x > 0."""
    near = abs(excess) < x / 2
    far = logspace.log(rate) - jnp.log(x)
    return excess - x * where(near, jnp.log1p(logspace.quotient(where(near, excess, 0), x)), far)


def poisson_cdf(count: Array, rate: Array) -> Array:
    """Return the probability of a count no greater than this."""
    return where(count < 0, 0, incomplete_gamma(jnp.floor(count).clip(0) + 1, rate, upper=True))


def draw(key: PRNGKeyArray, rates: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Draw Poisson counts. One that the integer type cannot hold is -1."""
    if str(jax.random.key_impl(key)) != "threefry2x32":  # JAX's Poisson needs this generator
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"), impl="threefry2x32")
    large, whole = rates > _NORMAL_FROM, jnp.floor(rates)
    small = jax.random.poisson(key, jnp.where(large, 0, rates))
    z = jax.random.normal(jax.random.fold_in(key, 1), rates.shape, rates.dtype)
    # Cornish and Fisher's term gives the right skew, and leaves an error of order 1 / λ.
    rest = jnp.round(rates - whole + jnp.sqrt(rates) * z + (z**2 - 1) / 6)
    drawn = jnp.where(large, whole.astype(small.dtype) + rest.astype(small.dtype), small)
    return jnp.where(rates < _most(), drawn, -1)


def require_drawable(means: Any) -> None:
    """Refuse to draw counts that would overflow."""
    if is_known(means) and (largest := np.max(means, initial=0)) >= _most():
        raise ValueError(
            f"cannot draw counts near {largest:.3g} as {jnp.result_type(int)}; they must stay "
            f"below {_most():.3g}. Outside jit, larger ones can be drawn"
        )


def _most() -> float:
    return 0.999 * jnp.iinfo(jnp.result_type(int)).max


_LARGE = 1e4  # above this shape, the incomplete functions use the saddlepoint formula


def incomplete_gamma(a: Array, x: Array, *, upper: bool = False) -> Array:
    """Return P(a, x), the probability that a gamma variate of shape a is below x; or 1 - P."""
    large, sign = a > _LARGE, -1 if upper else 1
    series = (special.gammaincc if upper else special.gammainc)(where(large, 1, a), x)
    a, excess = where(large, a, _LARGE), where(large, x - a, 0)
    root = jnp.sqrt(a)
    saddle = _saddlepoint(_deviance(a, excess), sign * excess / root, sign / (3 * root))
    return where(large, saddle, series)


def incomplete_beta(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """Return P(a beta variate is below x). `rest` is 1 - x, known more exactly."""
    large = jnp.minimum(a, b) > _LARGE
    series = special.betainc(where(large, 1, a), where(large, 1, b), x)
    a, b = where(large, a, _LARGE), where(large, b, _LARGE)
    excess, root = b * x - a * rest, jnp.sqrt(a / (a + b) * b)
    deviance = _deviance(a, excess) + _deviance(b, -excess)
    return where(
        large, _saddlepoint(deviance, excess / root, (b - a) / (a + b) / (3 * root)), series
    )


def _deviance(a: Array, excess: Array) -> Array:
    """Return excess - a log(1 + excess / a), by its series where those two cancel."""
    r = excess / a
    series = r**2 * (1 / 2 - r * (1 / 3 - r * (1 / 4 - r * (1 / 5 - r / 6))))
    return a * where(abs(r) < 1e-3, series, r - jnp.log1p(r.clip(-1)))


def _saddlepoint(deviance: Array, deviate: Array, at_centre: Array) -> Array:
    root = jnp.sign(deviate) * jnp.sqrt(2 * deviance)
    near = abs(deviate) < jnp.finfo(deviate.dtype).eps ** 0.25
    correction = where(near, at_centre, 1 / where(near, 1, root) - 1 / where(near, 1, deviate))
    return (stats.norm.cdf(root) + stats.norm.pdf(root) * correction).clip(0, 1)
