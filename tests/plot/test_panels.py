"""Figures of panels, and of models in continuous time."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import FancyArrowPatch
from numpy.testing import assert_allclose

from seqjax import hmm, plot
from seqjax.plot import style

DYING = hmm.HMM.from_intensities([1, 0], [[-0.5, 0.5], [0, 0]], np.eye(2), exact=[1])
FRAME = pd.DataFrame(
    {"id": list("ababa"), "time": [0, 0, 1, 3, 2], "state": [0, 0, 0, 1, 1], "x": [1.0, 5, 2, 6, 3]}
)


def test_a_row_holds_each_state_until_the_next_visit():
    ax = plot.subjects(FRAME.groupby("id").state, times=FRAME.time, sort=False, absorbing=[1])
    [image], colors = ax.images, style.colors(2)[:, :3]
    pixels = np.asarray(image.get_array())
    at = (np.array([1.9, 2.1, 2.9]) / image.get_extent()[1] * pixels.shape[1]).astype(int)
    assert_allclose(pixels[:, at], colors[[[0, 1, 1], [0, 0, 0]]])
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", "b"]
    words = plot.subjects(FRAME.set_index(["id", "time"]).state.map({0: "ill", 1: "$x$"}))
    assert [text.get_text() for text in words.get_legend().get_texts()] == ["$x$", "ill"]


def test_observed_shares_allow_for_subjects_who_leave():
    rng = np.random.default_rng(0)
    lives, ends = rng.exponential(2, 3000), rng.uniform(0, 6, 3000)
    states, times = (list(np.c_[0 * ends, x]) for x in (lives < ends, np.minimum(lives, ends)))
    observed, expected = plot.prevalence(DYING, states, times=times).lines[:2]
    assert_allclose(expected.get_ydata(), np.exp(-expected.get_xdata() / 2))
    assert_allclose(observed.get_ydata(), expected.get_ydata(), 0, 0.03)


def test_the_shares_of_a_whole_panel_are_its_counts():
    states = np.random.default_rng(0).integers(2, size=(50, 4))
    model = hmm.HMM.from_probs([0.5, 0.5], [[0.5, 0.5], [0.25, 0.75]], np.eye(2))
    observed, expected = plot.prevalence(model, list(states)).lines[2:4]
    assert_allclose(observed.get_ydata(), states.mean(0))
    assert_allclose(expected.get_ydata()[:2], [0.5, 0.625])


def test_no_line_or_lag_joins_two_subjects():
    people = FRAME.groupby("id")
    assert_allclose(
        plot.signal(people.x, FRAME.state).lines[0].get_ydata(), [1, 2, 3, np.nan, 5, 6]
    )
    [moves, _] = plot.track(people[["x", "time"]], FRAME.state).collections
    assert sum(len(segment) == 2 for segment in moves.get_segments()) == 3
    apart = plot.autocorrelation([[1.0, 2, 3], [5.0, 6]], max_lag=2).lines[0].get_ydata()
    assert_allclose(plot.autocorrelation(people.x, max_lag=2).lines[0].get_ydata(), apart)


def test_continuous_time():
    assert_allclose(plot.transitions(DYING).images[0].get_array(), DYING.intensities)
    assert sum(isinstance(x, FancyArrowPatch) for x in plot.state_diagram(DYING).patches) == 1
    assert_allclose(
        plot.signal([1, 2, 3], [0, 0, 1], times=[0, 1, 5]).lines[0].get_xdata(), [0, 1, 5]
    )
    with pytest.raises(ValueError, match="go back"):
        plot.signal([1, 2, 3], [0, 0, 1], times=[0, 6, 5])


def test_dates_are_drawn_in_days_and_counted_in_seconds():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(FRAME.time, "D")
    model = DYING._replace(log_intensities=DYING.log_intensities - np.log(86_400))
    for times in dates, dates.dt.date:
        expected = plot.prevalence(model, FRAME.groupby("id").state, times=times).lines[1]
        assert expected.get_xdata()[-1] == 3
        assert_allclose(expected.get_ydata(), np.exp(-expected.get_xdata() / 2))


def test_rows_need_subjects_and_real_states():
    with pytest.raises(ValueError, match="names no subjects"):
        plot.subjects(FRAME.state)
    with pytest.raises(ValueError, match="absorbing is 'dead'"):
        plot.subjects(FRAME.groupby("id").state, absorbing=["dead"])
