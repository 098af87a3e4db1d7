"""Gaussians with many patterns of missing cells, against SciPy one row at a time."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from seqjax import hmm

pytestmark = pytest.mark.usefixtures("float64")

RNG = np.random.default_rng(0)
MEAN, ROOT = RNG.normal(size=4), RNG.normal(size=(4, 4))
COVARIANCE = ROOT @ ROOT.T + np.eye(4)


def with_holes(kind):
    values = RNG.multivariate_normal(MEAN, COVARIANCE, 600)
    values[[0, 17, 599], [0, 2, 3]] = np.nan
    if kind == "many":  # some bunches have one pattern, and others several
        values[100:420, 1] = np.nan
        values[450:, 1:][RNG.random((150, 3)) < 0.3] = np.nan
    return values


def log_likelihood(values, mean):
    each = ((row, ~np.isnan(row)) for row in values)
    logpdf = stats.multivariate_normal.logpdf
    return sum(logpdf(row[k], mean[k], COVARIANCE[np.ix_(k, k)]) for row, k in each)


@pytest.mark.parametrize("kind", ["few", "many"])
def test_a_step_of_em_completes_each_row(kind):
    values = with_holes(kind)
    filled, doubt = values.copy(), np.zeros((4, 4))
    for row in filled:
        seen, unseen = ~np.isnan(row), np.isnan(row)
        gain = COVARIANCE[np.ix_(unseen, seen)] @ np.linalg.inv(COVARIANCE[np.ix_(seen, seen)])
        row[unseen] = MEAN[unseen] + gain @ (row - MEAN)[seen]
        doubt[np.ix_(unseen, unseen)] += (COVARIANCE[unseen] - gain @ COVARIANCE[seen])[:, unseen]
    model = hmm.HMM.from_probs([1.0], [[1.0]], hmm.Gaussian([MEAN], [COVARIANCE]))
    new, found = hmm.em_step(model, values)
    assert_allclose(found, log_likelihood(values, MEAN), 1e-10)
    assert_allclose(new.emission.means[0], filled.mean(0), 1e-8)
    assert_allclose(new.emission.covariances[0], np.cov(filled.T, ddof=0) + doubt / 600, 1e-8)


@pytest.mark.slow
def test_the_gradient_passes_through_every_group():
    values, step = with_holes("many"), RNG.normal(size=4)

    def total(mean):
        return hmm.Gaussian(mean[None], COVARIANCE[None]).log_density(values).sum()

    after, before = (log_likelihood(values, MEAN + x * step) for x in (1e-4, -1e-4))
    assert_allclose(jax.jit(jax.grad(total))(MEAN) @ step, (after - before) / 2e-4, 1e-6)


@pytest.mark.slow
def test_a_gradients_memory_goes_by_the_steps():
    def total(covariance, values):
        return hmm.Gaussian(MEAN[None], covariance[None]).log_density(values).sum()

    values = jax.ShapeDtypeStruct((100_000, 4), float)
    compiled = jax.jit(jax.grad(total)).lower(COVARIANCE, values).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * 8 * values.size
