"""Fits of panels from the data alone, against msm, LMest and seqHMM."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from experiments import biofam, cav, panels, starts
from seqjax import hmm

real_data = pytest.mark.usefixtures("data_dir", "optimised")
KEYS = pytest.mark.parametrize("seed", range(5))
MSM = np.array([0.08963, 0.04136, 0.25864, 0.03331, 0.30758])
MISREAD = np.array([0.02690, 0.17491, 0.06318, 0.11510])


@real_data
def test_msms_estimates_have_its_likelihood():
    frame, rates, read = panels.cav(), *np.zeros((2, 4, 4))
    rates[cav.ONWARD], read[[0, 1, 1, 2], [1, 0, 2, 1]] = MSM, MISREAD
    tables = rates - np.diag(rates.sum(1)), read + np.diag(1 - read.sum(1))
    model = hmm.HMM.from_intensities([1, 0, 0, 0], *tables, exact=[3])
    readings = frame.state.mask(frame.firstobs == 1).groupby(frame.PTNUM)
    total = hmm.log_likelihood(model, readings, times=frame.years).sum()
    assert -2 * total == pytest.approx(3933.74, abs=0.005)


@real_data
@pytest.mark.study
@KEYS
def test_cav(seed):
    fit, readings = cav.misread(frame := panels.cav(), seed)
    assert -2 * fit.log_likelihoods[-1] == pytest.approx(3933.74, abs=0.005)
    assert_allclose(fit.model.intensities[cav.ONWARD], MSM, 0, 7e-5)  # msm stops a little short
    assert_allclose(fit.model.emission.probs[[0, 1, 1, 2], [1, 0, 2, 1]], MISREAD, 0, 1.5e-5)
    ends = hmm.confidence_intervals(fit, readings, times=frame.years)
    assert_allclose([end.intensities[0, 1] for end in ends], [0.07576, 0.10604], 0, 1.5e-5)

    fit, readings = cav.by_sex(frame, seed)
    assert -2 * fit.log_likelihoods[-1] == pytest.approx(3954.777, abs=0.002)
    rows = hmm.summary(fit, readings, times=frame.years, inputs=frame[["sex"]]).to_frame()
    ratios = rows.loc[
        [f"hazard_ratios[{x}, sex]" for x in ("0, 1", "2, 3")], ["estimate", "low", "high"]
    ]
    assert_allclose(ratios, [[0.563, 0.333, 0.952], [2.414, 1.176, 4.952]], 0, 1e-3)


@real_data
@pytest.mark.study
@KEYS
def test_psid(seed):
    frame, key = panels.psid(), jax.random.key(seed)
    answers, covariates = frame.iloc[:, :2], frame.iloc[:, 2:]
    waves = pd.get_dummies(frame.index.get_level_values("time")).set_index(frame.index)
    fit = hmm.fit(key, answers, 2, hmm.Bernoulli, inputs=waves)
    total, count, _, bic = hmm.criteria(fit, answers, inputs=waves, count="subjects")
    assert (round(total, 3), count, round(bic, 1)) == (-6900.447, 17, 13924.6)
    fit = hmm.fit(key, answers, 2, hmm.Bernoulli, inputs=covariates, initial_inputs=covariates)
    assert fit.log_likelihoods[-1] == pytest.approx(-6782.13, abs=0.005)


@real_data
@pytest.mark.study
@KEYS
def test_biofam(seed):
    frame, key = panels.biofam(), jax.random.key(seed)
    lives = np.dstack([pd.factorize(frame[name])[0].reshape(2000, 16) for name in frame])
    patterns, weights = np.unique(lives, axis=0, return_counts=True)
    fits = [
        biofam.stages(frame, seed),
        hmm.fit(key, frame, 5, biofam.CHANNELS),
        hmm.fit(key, list(patterns), 5, biofam.CHANNELS, weights=weights),
    ]
    assert_allclose([fit.log_likelihoods[-1] for fit in fits], -14173.01, 0, 0.05)


@pytest.mark.study
@pytest.mark.usefixtures("optimised")
def test_simulated_problems():
    solved = [
        starts.solved(kind, seed, peer=False)[0] for kind in starts.KINDS for seed in range(8)
    ]
    assert np.mean(solved) >= 0.95
