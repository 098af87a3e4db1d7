"""The Poisson law, for any count that the float type holds.

The gamma, beta, binomial and negative binomial densities are all ratios of its terms. Written with
`gammaln`, as in `jax.scipy.stats`, each loses 0.1 in float32 at a count or a shape of 100,000.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.runtime.arrays import is_known
from seqjax.semirings import logspace
from seqjax.semirings.logspace import where

_NORMAL_FROM = 1e4  # the rate from which a corrected normal draw is closer to the law than JAX's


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
    least = 4 if x.dtype == jnp.float32 else 15  # from which the series has every digit
    large = x > least
    inverse = logspace.quotient(jnp.ones_like(x), where(large, x, x + least))
    square = inverse**2
    series = (1 - (1 - (2 / 7 - 3 / 14 * square) * square) / 30 * square) / 12 * inverse
    # A smaller x gets there by the recurrence, which is more exact than `gammaln`.
    rungs = np.arange(least, dtype=x.dtype).reshape(-1, *[1] * x.ndim) + where(large, 1, x)[None]
    climb = (rungs + 0.5) * jnp.log1p(logspace.quotient(jnp.ones_like(rungs), rungs)) - 1
    return series + where(large, 0, climb.sum(0))


def deviance(x: Array, rate: Array, excess: Array) -> Array:
    """Return λ - x - x log(λ / x), for x > 0."""
    near = abs(excess) < x / 2
    far = logspace.log(rate) - jnp.log(x)
    return excess - x * where(near, jnp.log1p(logspace.quotient(where(near, excess, 0), x)), far)


def draw(key: PRNGKeyArray, rates: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Draw Poisson counts. One that the integer type cannot hold is -1."""
    if str(jax.random.key_impl(key)) != "threefry2x32":  # JAX draws these with no other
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
            f"below {_most():.3g}. jax_enable_x64 allows larger ones"
        )


def _most() -> float:
    return 0.999 * jnp.iinfo(jnp.result_type(int)).max
