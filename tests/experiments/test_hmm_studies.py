"""The studies against Zucchini and MacDonald's tables, and against hmmlearn 0.3.3."""

import jax
import numpy as np
import pytest
from statsmodels.datasets import macrodata

from experiments import (
    diphtheriae,
    earthquakes,
    elk,
    japanese_vowels,
    lambda_phage,
    old_faithful,
    regimes,
)
from experiments.datasets import genome
from experiments.peers import hmmlearn_history
from seqjax import hmm
from tests.hmm.reference import EMISSIONS, model_of, simulate

real_data = pytest.mark.usefixtures("data_dir", "optimised")


def test_twelve_iterations_follow_hmmlearn():
    values = simulate(EMISSIONS["mixture"], 3000)[1]
    cuts = np.random.default_rng(0).choice(range(1, 3000), 80, replace=False)
    sequences = np.split(values, np.sort(cuts))
    start = model_of(hmm.Gaussian([[3.0, 3.0], [4.0, 4.0]], [9 * np.eye(2)] * 2))
    found = hmm.baum_welch(start, sequences, max_iter=12, tol=0).log_likelihoods
    np.testing.assert_allclose(found, hmmlearn_history(start, sequences, 13), rtol=2e-5)


@real_data
def test_lambda_phage():
    fit, boundaries = lambda_phage.segment(genome("genomes/lambda_virus.fa"))
    expected = [-66925.278, -66708.810, -66690.478, -66678.071]
    assert fit.log_likelihoods[[0, 1, 2, -1]] == pytest.approx(expected, abs=0.01)
    assert boundaries.tolist() == [176, 22499, 31224, 33186, 38365, 46493]


@real_data
@pytest.mark.parametrize(
    ("start", "stay", "history", "rates"),
    [
        ([10, 30], 0.9, [-413.27542, -343.76023, -343.13618, -341.87870], [15.421, 26.018]),
        (
            [10, 20, 30],
            0.8,
            [-342.90781, -332.12143, -330.63689, -328.52748],
            [13.134, 19.713, 29.710],
        ),
    ],
)
def test_earthquakes(start, stay, history, rates):
    fit = earthquakes.fit_from(start, stay, earthquakes.load())
    assert fit.log_likelihoods[[0, 1, 2, -1]] == pytest.approx(history, abs=5e-4)
    assert fit.model.emission.rates == pytest.approx(rates, abs=2e-3)


@real_data
@pytest.mark.parametrize(("num_states", "best"), [(2, -1092.3995), (3, -1050.3262)])
@pytest.mark.study
def test_old_faithful(num_states, best):
    assert old_faithful.fit(old_faithful.load(), num_states).log_likelihoods[-1] > best - 0.01


@real_data
@pytest.mark.parametrize(("family", "floor"), [(hmm.DiagonalGaussian, 358), (hmm.Gaussian, 361)])
@pytest.mark.study
def test_japanese_vowels(family, floor):
    assert (japanese_vowels.identify(family) == japanese_vowels.TEST_SPEAKERS).sum() >= floor


@real_data
@pytest.mark.study
def test_a_whole_genome_in_float32_agrees_with_float64():
    bases = genome(diphtheriae.GENOME)
    narrow, wide = (
        diphtheriae.segment(lambda_phage.START, bases, float64=on) for on in (False, True)
    )
    assert narrow.log_likelihood == pytest.approx(wide.log_likelihood, rel=1e-5)
    assert abs(narrow.posterior - wide.posterior).max() < 1e-4
    # This model's round numbers make many paths tie, so compare what the two paths score.
    symbols, model = np.searchsorted(list("ACGT"), list(bases)), lambda_phage.START
    scores = [
        model.emission.log_probs[path, symbols].sum()
        + model.log_transition[path[:-1], path[1:]].sum()
        for path in (narrow.path, wide.path)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@real_data
@pytest.mark.study
@pytest.mark.parametrize(("num_states", "best"), [(2, -341.87870), (3, -328.52748)])
def test_earthquakes_from_data_alone(num_states, best):
    fit = hmm.fit(jax.random.key(0), earthquakes.load(), num_states, hmm.Poisson)
    assert fit.log_likelihoods[-1] == pytest.approx(best, abs=1e-3)


@real_data
@pytest.mark.study
def test_the_elk_fit_is_movehmms():
    moves, water = elk.columns(elk.load())
    fit = hmm.fit(jax.random.key(0), moves, 2, elk.MOVEMENT, inputs=water)
    steps, turns = (model := hmm.sort_states(fit.model)).emission.parts
    assert fit.log_likelihoods[-1] == pytest.approx(-1887.446, abs=2e-3)
    assert steps.base.means == pytest.approx([0.3525, 3.3330], 2e-3)
    assert turns.concentrations == pytest.approx([0.6012, 0.2224], abs=1e-3)
    assert model.input_weights[[0, 1], [1, 0], 0] == pytest.approx([-0.3657, 1.0591], abs=2e-3)


@pytest.mark.study
def test_the_federal_funds_fit_is_statas():
    fit = regimes.fit_rates()
    model = hmm.sort_states(fit.model)
    assert fit.log_likelihoods[-1] == pytest.approx(-508.63592, abs=1e-3)
    assert model.emission.means[:, 0] == pytest.approx([3.70877, 9.556793], abs=1e-3)
    assert np.diag(model.transition) == pytest.approx([0.9820939, 0.9496413], abs=1e-4)
    errors = hmm.standard_errors(model, regimes.RATES, **regimes.STATA)
    found = [*errors.emission.means[:, 0], *np.diag(errors.transition)]
    assert found == pytest.approx([0.1767083, 0.2999889, 0.0104002, 0.0268434], 1e-3)


@pytest.mark.study
def test_hamiltons_fit_is_eviews():
    fit = hmm.fit_parameters(regimes.hamilton, regimes.ROUGH, regimes.GROWTH)
    assert fit.log_likelihoods[-1] == pytest.approx(-181.26339, abs=1e-3)
    assert fit.params["means"] == pytest.approx([-0.358811, 1.163516], abs=1e-3)
    assert fit.params["lags"] == pytest.approx(
        [0.013486, -0.057521, -0.246983, -0.212923], abs=1e-3
    )


@real_data
@pytest.mark.study
def test_market_regimes_are_the_same_in_any_units():
    stays = [hmm.dwell_times(regimes.fit_market(unit * regimes.returns())) for unit in (1, 100)]
    np.testing.assert_allclose(*stays, 2e-3)
    assert stays[0][-1] == pytest.approx(11.6, abs=0.06)


@pytest.mark.study
@pytest.mark.parametrize("origin", [0, 100])
@pytest.mark.parametrize("series", ["realgdp", "realcons", "realinv", "m1"])
def test_an_autoregression_of_a_trend_converges(series, origin):
    rows = hmm.lagged(np.float32(origin + np.log(macrodata.load_pandas().data[series])), 4)
    fit = hmm.fit(jax.random.key(0), rows, 1, hmm.Regression.family(lags=4))
    squares = np.linalg.lstsq(np.column_stack([rows[4:, 1:], np.ones(199)]), rows[4:, 0])[1][0]
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[-1] == pytest.approx(
        -199 / 2 * np.log(2 * np.pi * np.e * squares / 199), abs=0.001
    )


@real_data
@pytest.mark.study
def test_a_whole_genome_is_fitted_from_data_alone():
    fit = hmm.fit(jax.random.key(0), genome(diphtheriae.GENOME), 2, hmm.Categorical, restarts=1)
    assert (fit.stop_reason, fit.log_likelihoods[-1] > -3_399_104) == ("converged", True)
