"""The mean and the variance of each column that a family draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.hmm.emissions import normal
from seqjax.hmm.emissions.base import Emission, Observations
from seqjax.hmm.emissions.bernoulli import Bernoulli
from seqjax.hmm.emissions.beta import Beta
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.diagonal import DiagonalGaussian
from seqjax.hmm.emissions.gaussian import Gaussian
from seqjax.hmm.emissions.independent import Independent
from seqjax.hmm.emissions.mixture import GaussianMixture
from seqjax.hmm.emissions.negative_binomial import NegativeBinomial
from seqjax.hmm.emissions.poisson import Poisson
from seqjax.hmm.emissions.positive import Gamma, LogNormal
from seqjax.hmm.emissions.regression import Regression
from seqjax.hmm.emissions.spherical import SphericalGaussian
from seqjax.hmm.emissions.student import StudentT
from seqjax.hmm.emissions.tied import TiedGaussian
from seqjax.hmm.emissions.trials import Binomial, Multinomial
from seqjax.hmm.emissions.zero_inflated import ZeroInflated

Moments = Float[Array, "2 states columns"]


def moments(family: Emission, row: Observations) -> Moments:
    """Return the means and the variances, given one step's covariates; NaN for any unknown."""
    match family:
        case Independent():
            each = [moments(part, rows[0]) for part, rows in family._split(row[None])]
            return jnp.concatenate(each, -1)
        case WithCovariates():
            own, covariates = family._split(row[None])
            return moments(family.at(covariates[0]), own[0])
        case ZeroInflated():
            (mean, variance), mass = moments(family.base, row), family.masses[:, None]
            pair = (1 - mass) * mean, (1 - mass) * (variance + mass * mean**2)
        case Regression():
            pair = family._means(row[None])[0], normal.deviations(family.covariances) ** 2
        case Binomial() | Multinomial():
            trials = family.trials or family._outcomes(row[None]).sum()
            pair = trials * family.probs, trials * family.probs * (1 - family.probs)
        case _:
            pair = family.mean(), _variance(family)
    unknown = np.full((family.num_states, family._num_outputs), np.nan)
    columns = (unknown if x is None else jnp.reshape(x, (family.num_states, -1)) for x in pair)
    return jnp.stack(jnp.broadcast_arrays(*columns))


def mixed(weights: Float[Array, " parts"], each: Float[Array, "2 parts columns"]) -> Array:
    """Return the mean and the variance of a mixture. A part with no weight may have neither."""
    means, variances = jnp.where(weights[None, :, None] > 0, each, 0)
    mean = normal.dot(weights, means)
    return jnp.stack([mean, normal.dot(weights, variances + (means - mean[None]) ** 2)])


def _variance(family: Any) -> Any:
    match family:
        case Poisson():
            return family.rates
        case Bernoulli() | Categorical():
            return family.probs * (1 - family.probs)
        case DiagonalGaussian() | SphericalGaussian():
            return family.variances
        case Gaussian():
            return family.covariances.diagonal(0, 1, 2)
        case TiedGaussian():
            return _variance(family._untied)
        case GaussianMixture():
            spreads = _variance(family._components).reshape(family.means.shape)
            return jax.vmap(mixed)(family.weights, jnp.stack([family.means, spreads], 1))[:, 1]
        case Gamma():
            return family.deviations**2
        case LogNormal():
            return family.mean() ** 2 * jnp.expm1(family.scales**2)
        case Beta():
            return family.means * (1 - family.means) / (1 + family.concentrations)
        case NegativeBinomial():
            return family.means * (1 + family.dispersions * family.means)
        case StudentT():
            return family.scales**2 * family.degrees / jnp.maximum(family.degrees - 2, 0)
    return family.variance() if callable(family.variance) else None  # a field may have its name
