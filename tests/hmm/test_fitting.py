"""Fits that start from the data."""

import jax
import numpy as np
import pytest

from seqjax import hmm
from tests.hmm.reference import EMISSIONS, model_of, simulate

KEY = jax.random.key(0)
FAMILIES = {
    "categorical": hmm.Categorical,
    "bernoulli": hmm.Bernoulli,
    "tied": hmm.TiedGaussian,
    "mixture": hmm.GaussianMixture.family(num_components=2),
    "regression": hmm.Regression.family(lags=1),
    "independent": hmm.Independent.family(parts=[hmm.Poisson, (hmm.Gaussian, 2)]),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_fit_explains_the_data_as_well_as_the_truth(name):
    _, values = simulate(EMISSIONS[name], 1000, holes=0.02)
    fit = hmm.fit(KEY, values, 2, FAMILIES[name])
    assert fit.stop_reason in ("converged", "max_iter")
    assert fit.log_likelihoods[-1] == fit.restart_scores.max()
    assert len(fit.restart_scores) == 8
    assert fit.log_likelihoods[-1] > hmm.log_likelihood(model_of(EMISSIONS[name]), values)


def test_left_to_right_states_start_in_order_of_time():
    rng = np.random.default_rng(0)
    sequences = [np.repeat([9, 30, 1], rng.integers(3, 9, 3)) for _ in range(5)]
    steps = (np.eye(3) + np.eye(3, k=1)) / [[2], [2], [1]]
    fit = hmm.fit(KEY, sequences, 3, hmm.Poisson, initial=[1, 0, 0], transition=steps, restarts=2)
    np.testing.assert_allclose(fit.model.emission.rates, [9, 30, 1], 0.01)
    assert ((fit.model.transition == 0) == (steps == 0)).all()


def test_a_few_labels_name_the_states():
    values = np.repeat([9, 30, 1, 30, 9], 20)
    labels = np.full(100, -1)
    labels[[3, 45]] = 2, 0
    fit = hmm.fit(KEY, values, 3, hmm.Poisson, labels=labels, restarts=2)
    np.testing.assert_allclose(fit.model.emission.rates, [1, 30, 9], 0.01)
    with pytest.raises(ValueError, match="position 0 of sequence 0 is not known"):
        hmm.fit_supervised(values, labels, 3, hmm.Poisson)


@pytest.mark.slow
def test_a_sweep_picks_the_true_size():
    train, test = (simulate(EMISSIONS["poisson"], 300, seed)[1] for seed in (0, 1))
    train[:10] = np.nan
    one, two = hmm.sweep(KEY, train, [1, 2], hmm.Poisson, held_out=test, restarts=2)
    assert two.bic < one.bic
    opened = two.fit.model._replace(log_initial=np.log((two.fit.model.initial + 0.5) / 2))
    assert two.held_out == pytest.approx(hmm.log_likelihood(opened, test))
    total = two.fit.log_likelihoods[-1]
    assert (two.aic, two.bic) == pytest.approx((10 - 2 * total, 5 * np.log(290) - 2 * total))
