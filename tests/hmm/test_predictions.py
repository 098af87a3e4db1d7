"""Residuals, predictions and segments, against NumPy and SciPy."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from seqjax import hmm
from tests.hmm.reference import EMISSIONS, INITIAL, TRANSITION, forward_backward, model_of, simulate
from tests.hmm.test_densities import ALL

KEY = jax.random.key(0)
MODEL = model_of(EMISSIONS["poisson"])
COUNTS = np.array([1, 3, np.nan, 22, 9, 0])
EVERY = EMISSIONS | ALL


def predicted_states(model, values):
    return np.vstack([INITIAL, forward_backward(model, values)[1] @ TRANSITION])


def test_each_step_is_predicted_from_those_before_it():
    sequences, rates = [COUNTS, COUNTS[:0], COUNTS[::-1]], np.array([2, 20])
    found = hmm.predict(MODEL, sequences, quantiles=[0.1, 0.9])
    assert found[1].means.shape == (0,)
    for values, each, residuals in zip(
        sequences[::2], found[::2], hmm.residuals(MODEL, sequences)[::2], strict=True
    ):
        states = predicted_states(MODEL, values)[:-1]
        np.testing.assert_allclose(each.states, states, atol=1e-9)
        np.testing.assert_allclose(
            each.variances, states @ (rates + rates**2) - (states @ rates) ** 2
        )
        below = states @ stats.poisson.cdf(np.arange(99), rates[:, None])
        np.testing.assert_array_equal(each.quantiles, [(below < p).sum(1) for p in (0.1, 0.9)])
        middle = (
            stats.poisson.cdf(values[:, None], rates)
            - stats.poisson.pmf(values[:, None], rates) / 2
        )
        np.testing.assert_allclose(residuals, stats.norm.ppf((states * middle).sum(1)), 1e-6)


def test_a_forecast_follows_the_powers_of_the_transition():
    found, states = hmm.predict(MODEL, COUNTS, 2), predicted_states(MODEL, COUNTS)[-1]
    np.testing.assert_allclose(found.means, np.array([states, states @ TRANSITION]) @ [2, 20])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "independent")) for n in EVERY]
)
@pytest.mark.slow
def test_under_the_true_model_residuals_are_normal_and_predictions_are_calibrated(name, request):
    if name in ("negative binomial", "beta", "t", "multinomial", "binomial"):
        request.getfixturevalue("optimised")  # their quantiles take longer to run than to compile
    model, values = model_of(EVERY[name]), simulate(EVERY[name], 12_000)[1]
    residuals = hmm.residuals(model, values, key=KEY).reshape(12_000, -1)
    values = values[:3000]
    found = hmm.predict(model, values, quantiles=[0.8])
    seen = values.reshape(3000, -1)[:, : residuals.shape[1]]
    assert stats.kstest(residuals, "norm").pvalue.min() > 0.001
    assert abs(np.mean(residuals[1:] * residuals[:-1], 0)).max() < 0.035
    bound = found.quantiles[0].reshape(seen.shape)
    assert (seen < bound).mean(0).max() < 0.83
    assert (seen <= bound).mean(0).min() > 0.77
    if name != "von Mises":
        seen = np.eye(3)[values.astype(int)] if name == "categorical" else seen
        scaled = (seen - found.means.reshape(seen.shape)) / found.variances.reshape(
            seen.shape
        ) ** 0.5
        np.testing.assert_allclose(scaled.mean(0), 0, atol=0.07)
        np.testing.assert_allclose(scaled.var(0), 1, atol=0.15)


@pytest.mark.slow
def test_a_gaussian_fit_to_heavy_tails_fails_the_test_of_normality():
    values = simulate(ALL["t"], 3000)[1]
    residuals = hmm.residuals(hmm.fit(KEY, values, 2, hmm.Gaussian).model, values)
    assert stats.shapiro(residuals).pvalue < 1e-6


@pytest.mark.slow
def test_an_autoregression_is_forecast_as_the_mixture_over_its_paths():
    slopes, biases, noises = np.array([0.9, -0.4]), np.array([1.0, 5.0]), np.array([1.0, 0.3])
    family = hmm.Regression(slopes[:, None, None], biases[:, None], noises[:, None, None], lags=1)
    model, rows = model_of(family), hmm.lagged([2.0, 3.5, 4.0], 1)
    first, parts = predicted_states(model, rows)[-1], []
    for path in itertools.product([0, 1], repeat=3):
        mean, variance = 4.0, 0.0
        for k in path:
            mean, variance = slopes[k] * mean + biases[k], slopes[k] ** 2 * variance + noises[k]
        parts.append(
            [first[path[0]] * np.prod(np.array(TRANSITION)[path[:-1], path[1:]]), mean, variance]
        )
    weights, means, variances = np.transpose(parts)
    found = hmm.predict(model, rows, 3, quantiles=[0.9])
    assert found.means[2] == pytest.approx(weights @ means)
    assert found.variances[2] == pytest.approx(
        weights @ (variances + means**2) - (weights @ means) ** 2
    )
    assert weights @ stats.norm.cdf(found.quantiles[0][2], means, variances**0.5) == pytest.approx(
        0.9, abs=0.01
    )
    with pytest.raises(ValueError, match="last 1 values"):
        hmm.predict(model, hmm.lagged([2.0, np.nan], 1), 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["input_weights", "durations"])
def test_predicted_states_are_those_of_a_forecast_under_any_dynamics(kind):
    rng = np.random.default_rng(0)
    extra = {"input_weights": rng.normal(size=(2, 2, 1)), "durations": rng.dirichlet([1] * 3, 2)}
    model = hmm.HMM.from_probs(INITIAL, TRANSITION, EMISSIONS["poisson"], **{kind: extra[kind]})
    inputs = rng.normal(size=(6, 1)) if kind == "input_weights" else None
    found = hmm.predict(model, COUNTS, inputs=inputs).states
    np.testing.assert_allclose(found[0], INITIAL)
    np.testing.assert_allclose(
        found[5:], hmm.forecast(model, COUNTS[:5], 1, inputs=inputs).states, 1e-4
    )


def test_segments_carry_the_mean_posterior_of_their_state():
    posteriors = forward_backward(MODEL, COUNTS)[2]
    expected = [(0, 3, 0, posteriors[:3, 0].mean()), (3, 6, 1, posteriors[3:, 1].mean())]
    np.testing.assert_allclose(hmm.segments(MODEL, COUNTS, [0, 0, 0, 1, 1, 1]), expected, 1e-5)
    decoded, nothing = hmm.segments(MODEL, [COUNTS, []])
    np.testing.assert_allclose(
        decoded, hmm.segments(MODEL, COUNTS, hmm.decode(MODEL, COUNTS)), 1e-12
    )
    assert nothing == []


def test_pandas_data_keep_their_index_and_names():
    series = pd.Series(COUNTS, pd.date_range("2020-01-01", periods=6), name="visits")
    for found in hmm.residuals(MODEL, series), hmm.predict(MODEL, [series])[0].means:
        assert (found.name, list(found.index)) == ("visits", list(series.index))
    assert hmm.segments(MODEL, series)["last"].iloc[-1] == series.index[-1]
    assert isinstance(hmm.decode(MODEL, series), np.ndarray)


@pytest.mark.slow
def test_future_covariates_are_matched_by_name_and_trials_are_checked():
    emission = hmm.WithCovariates(hmm.Binomial([0.5]), {"probs": [[np.log(3)]]})
    model = hmm.HMM.from_probs([1], [[1]], emission)
    past = pd.DataFrame({"won": [1, 0, 4] * 9, "played": [3, 2, 5] * 9, "form": [0, -1, 1] * 9})
    future = pd.DataFrame({"form": [1], "played": [8]})
    assert hmm.predict(model, past, 1, given=future).means.tolist() == pytest.approx([6])
    with pytest.raises(ValueError, match=r"is the trials, but holds 2\.5"):
        hmm.predict(model, past, 1, given=[[2.5, 0]])
    both = hmm.Independent([hmm.ZeroInflated(hmm.Poisson([3.0]), [0.2]), emission])
    rows = np.column_stack([past.won, past])
    draws = hmm.bootstrap(KEY, model._replace(emission=both), rows, 50).emission.parts[1]
    assert np.median(draws.weights["probs"]) == pytest.approx(np.log(3), 0.2)
