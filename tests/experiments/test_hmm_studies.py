"""The studies against Zucchini and MacDonald's tables, and against hmmlearn 0.3.3."""

import numpy as np
import pytest

from experiments import diphtheriae, earthquakes, japanese_vowels, lambda_phage, old_faithful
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
@pytest.mark.slow
def test_old_faithful(num_states, best):
    assert old_faithful.fit(old_faithful.load(), num_states).log_likelihoods[-1] > best - 0.01


@real_data
@pytest.mark.parametrize(("family", "floor"), [(hmm.DiagonalGaussian, 358), (hmm.Gaussian, 361)])
@pytest.mark.slow
def test_japanese_vowels(family, floor):
    assert (japanese_vowels.identify(family) == japanese_vowels.TEST_SPEAKERS).sum() >= floor


@real_data
@pytest.mark.slow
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
