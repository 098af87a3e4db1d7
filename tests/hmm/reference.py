"""Example models, and their densities and posteriors from SciPy and NumPy in float64."""

import jax
import numpy as np
from scipy import special, stats

from seqjax import hmm

INITIAL, TRANSITION = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]]
MEANS = np.array([[0.0, 1.0], [4.0, -3.0]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 2.0]], [[0.5, -0.2], [-0.2, 0.4]]])
CENTRES = np.stack([MEANS, MEANS + 7], axis=1)
SHARES = [[0.3, 0.7], [0.6, 0.4]]

EMISSIONS = {
    "categorical": hmm.Categorical.from_probs([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], alphabet="abc"),
    "bernoulli": hmm.Bernoulli([[0.1, 0.2], [0.9, 0.7]]),
    "poisson": hmm.Poisson([2.0, 20.0]),
    "gaussian": hmm.Gaussian(MEANS, COVARIANCES),
    "diagonal": hmm.DiagonalGaussian(MEANS, [[1.0, 2.0], [0.5, 0.4]]),
    "tied": hmm.TiedGaussian(MEANS, COVARIANCES[0]),
    "mixture": hmm.GaussianMixture(SHARES, CENTRES, np.stack([COVARIANCES] * 2)),
    "diagonal mixture": hmm.GaussianMixture(SHARES, CENTRES, np.ones((2, 2, 2))),
    "regression": hmm.Regression(
        [[[0.5, 0.1], [0.0, -0.4]], [[-0.3, 0.2], [0.2, 0.3]]], MEANS, COVARIANCES, lags=1
    ),
    "independent": hmm.Independent([hmm.Poisson([2.0, 9.0]), hmm.Gaussian(MEANS, COVARIANCES)]),
}


def model_of(emission):
    return hmm.HMM.from_probs(INITIAL, TRANSITION, emission)


def simulate(emission, length, seed=0, holes=0.0):
    """Return states and observations, with a share of the values missing."""
    rng = np.random.default_rng(seed)
    states = [rng.choice(2, p=INITIAL)]
    for _ in range(length - 1):
        states.append(rng.choice(2, p=TRANSITION[states[-1]]))
    values = np.array(jax.jit(emission.sample)(jax.random.key(seed), np.array(states)), float)
    values[rng.random(values.shape) < holes] = np.nan
    return np.array(states), values


def log_densities(emission, values):
    states = range(emission.num_states)
    return np.array([[_log_density(emission, k, x) for k in states] for x in values])


def forward_backward(model, values):
    """Return the log-likelihood, and the filtered, smoothed and summed pairwise posteriors."""
    unary, edges = log_densities(model.emission, values), np.float64(model.log_transition)
    alpha, beta = np.zeros_like(unary), np.zeros_like(unary)
    alpha[0] = model.log_initial + unary[0]
    for t in range(1, len(unary)):
        alpha[t] = special.logsumexp(alpha[t - 1][:, None] + edges, 0) + unary[t]
        beta[-t - 1] = special.logsumexp(edges + unary[-t] + beta[-t], 1)
    total = special.logsumexp(alpha[-1])
    pairs = np.exp(alpha[:-1, :, None] + edges + (unary + beta)[1:, None] - total).sum(0)
    return total, special.softmax(alpha, 1), np.exp(alpha + beta - total), pairs


def _log_density(e, k, x):
    match e:
        case hmm.Categorical():
            return 0.0 if np.isnan(x) else e.log_probs[k, int(x)]
        case hmm.Bernoulli():
            return np.nansum(stats.bernoulli.logpmf(x, np.float64(e.probs[k])))
        case hmm.Poisson():
            return np.nansum(stats.poisson.logpmf(x, np.float64(e.rates[k])))
        case hmm.Gaussian():
            return _normal(x, e.means[k], e.covariances[k])
        case hmm.DiagonalGaussian():
            return _normal(x, e.means[k], e.variances[k])
        case hmm.TiedGaussian():
            return _normal(x, e.means[k], e.covariance)
        case hmm.GaussianMixture():
            each = [_normal(x, m, c) for m, c in zip(e.means[k], e.covariances[k], strict=True)]
            return special.logsumexp(each, b=e.weights[k])
        case hmm.Regression():
            y, inputs = np.split(x, [e.biases.shape[1]])
            mean = e.weights[k] @ inputs + e.biases[k]
            return 0.0 if np.isnan(inputs).any() else _normal(y, mean, e.covariances[k])
        case hmm.Independent():
            return _log_density(e.parts[0], k, x[0]) + _log_density(e.parts[1], k, x[1:])


def _normal(x, mean, covariance):
    x, covariance = np.atleast_1d(x), np.float64(covariance)
    seen = ~np.isnan(x)
    matrix = np.diag(covariance) if covariance.ndim == 1 else covariance
    if not seen.any():
        return 0.0
    return stats.multivariate_normal.logpdf(x[seen], mean[seen], matrix[np.ix_(seen, seen)])
