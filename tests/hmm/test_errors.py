"""Standard errors, against textbook formulas and differences of an independent likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from statsmodels.tools.numdiff import approx_hess

from seqjax import hmm
from seqjax.hmm.fitting.restrictions import Restrictions
from tests.hmm.reference import EMISSIONS, forward_backward, model_of, simulate

KEY = jax.random.key(0)
COUNTS = simulate(hmm.Poisson([2.0, 7.0]), 120)[1]


def poisson(params, numpy=jnp):
    a, b = params[:2]
    transition = numpy.array([[a, 1 - a], [1 - b, b]])
    return hmm.HMM.from_probs(
        numpy.array([1 - b, 1 - a]) / (2 - a - b), transition, hmm.Poisson(params[2:])
    )


@pytest.fixture(scope="module")
def fitted():
    """A fit, its stays and rates, and their covariance."""
    fit = hmm.baum_welch(model_of(hmm.Poisson([2.0, 7.0])), COUNTS, initial="stationary")
    best = np.float64([*np.diag(fit.model.transition), *fit.model.emission.rates])
    hessian = approx_hess(best, lambda params: forward_backward(poisson(params, np), COUNTS)[0])
    return fit, best, np.linalg.inv(-hessian)


@pytest.mark.slow
def test_errors_and_intervals_follow_the_hessian(fitted):
    fit, best, covariance = fitted
    errors, expected = (
        hmm.standard_errors(fit.model, COUNTS, initial="stationary"),
        covariance.diagonal() ** 0.5,
    )
    np.testing.assert_allclose([*errors.transition[:, 0], *errors.emission.rates], expected, 2e-3)
    assert errors.flags == {}
    low, high = hmm.confidence_intervals(fit.model, COUNTS, initial="stationary", level=0.9)
    np.testing.assert_allclose(
        high.emission.rates, best[2:] * np.exp(1.6449 * expected[2:] / best[2:]), 1e-3
    )
    np.testing.assert_allclose(low.transition + high.transition[:, ::-1], 1, 1e-6)
    stays = hmm.standard_errors(fit.model, COUNTS, initial="stationary", of=hmm.dwell_times)
    np.testing.assert_allclose(stays, expected[:2] / (1 - best[:2]) ** 2, 2e-3)


@pytest.mark.slow
def test_errors_of_a_users_own_parameters(fitted):
    _, best, covariance = fitted
    errors = hmm.standard_errors(poisson, COUNTS, params=best)
    np.testing.assert_allclose(errors, covariance.diagonal() ** 0.5, 2e-3)
    gap = hmm.standard_errors(poisson, COUNTS, params=best, of=lambda p: p[3] - p[2])
    assert gap == pytest.approx(np.sqrt([-1, 1] @ covariance[2:, 2:] @ [-1, 1]), 2e-3)


def test_a_model_short_of_its_maximum_gets_no_errors(fitted):
    model = fitted[0].model._replace(emission=hmm.Poisson(np.float32([2, 9])))
    with pytest.raises(ValueError, match=r"short of a maximum.* the fit itself"):
        hmm.standard_errors(model, COUNTS, initial="stationary")
    table = hmm.summary(model, COUNTS, initial="stationary")
    assert table.to_frame().error.isna().all()
    assert "short of a maximum" in str(table)


def test_a_summary_is_a_table_of_text(fitted):
    table = hmm.summary(fitted[0], COUNTS, initial="stationary")
    assert table.criteria.num_parameters == 4
    assert table.to_frame().loc["rates[1]"].error == pytest.approx(fitted[2][3, 3] ** 0.5, 2e-3)
    assert "iterations: converged" in str(table)


@pytest.mark.slow
def test_a_summary_names_columns_as_they_are_written():
    frame = pd.DataFrame(simulate(EMISSIONS["independent"], 200)[1], columns=["n", "<b>", "y"])
    table = hmm.summary(hmm.baum_welch(model_of(EMISSIONS["independent"]), frame), frame)
    assert {"n.rates[1]", "<b>+y.covariances[0, y, <b>]"} <= set(table.to_frame().index)
    assert "<b>" not in table._repr_html_()


@pytest.mark.slow
def test_boundaries_are_flagged_and_the_rest_are_those_of_counting():
    symbols = [0] * 6 + [1, 1, 0, 0, 1, 2] * 10
    model = hmm.HMM.from_probs([1 / 3] * 3, np.full((3, 3), 1 / 3), np.eye(3) * 0.97 + 0.01)
    model = hmm.baum_welch(model, [symbols] * 2, weights=[1, 3]).model
    errors = hmm.standard_errors(model, [symbols] * 2, weights=[1, 3])
    assert errors.transition[1, 0] == pytest.approx(np.sqrt(1 / 3 * 2 / 3 / 120), 1e-3)
    assert errors.transition[0, 0] == pytest.approx(np.sqrt(15 / 26 * 11 / 26 / 104), 1e-3)
    assert np.isnan([errors.transition[0, 2], *errors.initial, *errors.emission.probs.flat]).all()
    assert set(errors.flags.values()) == {"boundary"}


@pytest.mark.slow
def test_what_the_data_do_not_identify_is_flagged():
    model = model_of(hmm.Poisson(np.full(2, COUNTS.mean())))
    errors = hmm.standard_errors(model, COUNTS, shared="rates")
    np.testing.assert_allclose(errors.emission.rates, np.sqrt(COUNTS.mean() / 120), 1e-4)
    assert errors.flags["transition[0, 1]"] == "not identified"

    def product(params):
        return hmm.HMM.from_probs([1], [[1]], hmm.Poisson(params[:1] * params[1:]))

    best = hmm.fit_parameters(product, [1.0, 2.0], COUNTS).params
    assert np.isnan(hmm.standard_errors(product, COUNTS, params=best)).all()
    rate = hmm.standard_errors(product, COUNTS, params=best, of=jnp.prod)
    assert rate == pytest.approx(np.sqrt(COUNTS.mean() / 120), 1e-3)


@pytest.mark.slow
def test_a_collapsed_variance_is_on_its_boundary():
    values = np.append(np.full(50, 3.7), np.random.default_rng(0).normal(size=100))
    model = hmm.sort_states(hmm.fit(KEY, values, 2, hmm.DiagonalGaussian).model)
    errors = hmm.standard_errors(model, values)
    assert errors.flags["emission.variances[1, 0]"] == "boundary"
    assert errors.emission.means[0, 0] == pytest.approx(values[50:].std() / 10, 1e-3)


@pytest.mark.slow
def test_a_regression_far_from_zero_has_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    years = rng.uniform(2000, 2020, 200)
    rows = np.column_stack([1e-3 * (years + rng.normal(size=200)), years])
    model = hmm.fit(KEY, rows, 1, hmm.Regression, restarts=1).model
    errors, (_, covariance) = (
        hmm.standard_errors(model, rows).emission,
        np.polyfit(years, rows[:, 0], 1, cov=True),
    )
    np.testing.assert_allclose(
        [errors.weights.item(), errors.biases.item()], np.sqrt(covariance.diagonal() * 0.99), 1e-3
    )


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("gaussian", {"frozen": "transition"}, 11),
        ("gaussian", {"frozen": {"covariances": [True, False]}, "initial": "stationary"}, 9),
        ("gaussian", {"shared": "covariances"}, 10),
        ("tied", {"frozen": "emission"}, 3),
        ("mixture", {"frozen": ["weights", "initial"]}, 22),
        ("categorical", {"frozen": {"probs": np.eye(2, 3, dtype=bool)}}, 5),
        ("regression", {"frozen": "emission"}, 3),
    ],
)
def test_the_count_of_parameters_follows_the_restrictions(name, options, count):
    model = model_of(EMISSIONS[name])
    assert Restrictions.of(model, **options).num_parameters(model, {}) == count


@pytest.mark.parametrize(
    ("stay", "frozen", "moves"), [(0, (), 3), (1, (), 6), (0, "transition", 0)]
)
def test_stays_that_never_repeat_have_no_self_transitions_to_count(stay, frozen, moves):
    transition = np.where(np.eye(3), stay, 1) / (2 + stay)
    model = hmm.HMM.from_probs(
        np.ones(3) / 3, transition, hmm.Poisson([1.0, 2.0, 3.0]), durations=np.ones((3, 4)) / 4
    )
    assert Restrictions.of(model, frozen).num_parameters(model, {}) == 2 + moves + 3 + 3 * 3


@pytest.mark.slow
def test_the_bootstrap_agrees_with_the_hessian():
    values = np.split(simulate(EMISSIONS["diagonal"], 600, holes=0.1)[1], [100, 130])
    model = hmm.baum_welch(model_of(EMISSIONS["diagonal"]), values).model
    draws, errors = hmm.bootstrap(KEY, model, values), hmm.standard_errors(model, values)
    np.testing.assert_allclose(draws.emission.means.std(0), errors.emission.means, 0.2)
    np.testing.assert_allclose(draws.transition.std(0), errors.transition, 0.2)
    assert jax.vmap(hmm.dwell_times)(draws).shape == (200, 2)


@pytest.mark.slow
def test_the_bootstrap_of_an_autoregression_continues_from_its_first_values():
    series = [100.0]
    for noise in np.random.default_rng(0).normal(size=300):
        series.append(50 + 0.5 * series[-1] + noise)
    rows = hmm.lagged(series, 1)
    model = hmm.fit(KEY, rows, 1, hmm.Regression.family(lags=1), restarts=1).model
    slopes = hmm.bootstrap(KEY, model, rows).emission.weights
    assert slopes.std() == pytest.approx(np.sqrt((1 - slopes.mean() ** 2) / 300), 0.2)
