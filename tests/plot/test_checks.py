"""The figures of an HMM's checks hold the numbers that SciPy and statsmodels give."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from scipy import stats
from statsmodels.tsa.stattools import acf

from seqjax import hmm, plot

NOISE = np.random.default_rng(0).normal(size=200)


def test_densities_are_the_states_own():
    counts = pd.DataFrame({"$n$": np.random.default_rng(0).poisson(4, 200)})
    model = hmm.HMM.from_probs([1], [[1]], hmm.Poisson([4.0]))
    ax = plot.densities(model, counts, column="$n$")
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, stats.poisson.pmf(x, 4))
    assert ax.get_xlabel() == "$n$"
    with pytest.raises(ValueError, match="column is 'm'; choose from"):
        plot.densities(model, counts, column="m")


def test_a_qq_plot_holds_the_sorted_residuals():
    x, y = plot.qq([NOISE[:50], np.append(NOISE[50:], np.nan)]).lines[0].get_data()
    np.testing.assert_allclose([x, y], stats.probplot(NOISE, fit=False), atol=2e-3)


def test_autocorrelations_are_statsmodels():
    found = plot.autocorrelation(NOISE, max_lag=5).lines[0].get_ydata()
    np.testing.assert_allclose(found, acf(NOISE, nlags=5)[1:])


def test_a_track_has_a_colour_for_each_state():
    ax = plot.track(pd.DataFrame({"east": [0, 1, 2], "north": [0, 1, 0]}), [0, 1, 0])
    assert len(np.unique(ax.collections[0].get_colors()[:2], axis=0)) == 2
    assert ax.get_ylabel() == "north"


def test_a_series_is_drawn_against_its_dates():
    series = pd.Series(NOISE, pd.bdate_range("2020-01-01", periods=200), name="level")
    ax = plot.signal(series, NOISE > 0)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), dates.date2num(series.index))
    assert ax.get_ylabel() == "level"


@pytest.mark.slow
def test_a_band_of_transitions_is_that_of_logistic_regression():
    from statsmodels.api import Logit

    states = (NOISE + np.random.default_rng(1).logistic(size=200) > 0).astype(int)
    start = hmm.HMM.from_probs(
        [0.5] * 2, [[0.5] * 2] * 2, np.eye(2), input_weights=np.zeros((2, 2, 1))
    )
    model = hmm.baum_welch(start, states, inputs=NOISE).model
    ax = plot.transition_curves(model, states, inputs=NOISE)
    x, leaving = ax.lines[0].get_xdata(), np.flatnonzero(states[:-1] == 0) + 1
    fit = Logit(states[leaving], np.vander(NOISE[leaving], 2)).fit(disp=False)
    band = ax.collections[0].get_paths()[0].vertices[1 : len(x) + 1, 1]
    np.testing.assert_allclose(band, fit.get_prediction(np.vander(x, 2)).conf_int()[:, 0], 5e-3)
