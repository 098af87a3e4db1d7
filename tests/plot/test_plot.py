"""What the figures hold, with few states and many, and with text that looks like a formula."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import plot
from seqjax.tagger import Tagger
from tests import oracle

RNG, ODD = np.random.default_rng(0), ["$\\nonsense$", "_low"]


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def texts(items):
    return [item.get_text() for item in items]


def test_a_trellis_holds_the_marginals_and_the_best_path(ax):
    chain = sj.Chain(RNG.normal(size=(4, 2)), RNG.normal(size=(2, 2)), mask=[1, 1, 0, 1])
    truth = oracle.enumerate_all(chain)
    assert plot.trellis(chain, names=ODD, tokens=ODD * 2, ax=ax) is ax
    assert_allclose(ax.images[0].get_array(), truth.marginals.T, atol=1e-5)
    assert_allclose(ax.lines[0].get_ydata(), np.where(chain.mask, truth.paths[0], np.nan))
    assert texts(ax.get_yticklabels()) == ODD


@pytest.mark.parametrize("size", [2, 50])
def test_a_million_steps_are_binned(ax, size):
    states = np.arange(1_000_000) * size // 1_000_000
    plot.signal(np.where(np.arange(len(states)) % 7, states, np.nan), states, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), states[::1000].repeat(2))
    assert len(np.unique(ax.images[0].get_array()[0], axis=0)) == size


def test_a_genome_is_drawn_as_its_share_of_g_and_c(ax):
    plot.signal("gC" * 200 + "ATNN" * 100, np.eye(2).repeat(400, 0), names=ODD, ax=ax)
    assert ax.lines[0].get_ydata()[[0, -1]].tolist() == [1, 0]
    assert texts(ax.get_legend().get_texts()) == ODD


@pytest.mark.parametrize("size", [1, 2, 50])
def test_a_diagram_has_an_arrow_for_each_likely_transition(ax, size):
    table = RNG.dirichlet(np.full(size, 0.1), size)
    plot.state_diagram(table, min_prob=0.2, ax=ax)
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    assert sum(arrow.get_linestyle() == "solid" for arrow in arrows) == (table >= 0.2).sum()


def test_a_state_that_is_seldom_left_does_not_look_absorbing(ax):
    table = [[0.9991, 0.0009], [0.3, 0.7]]
    for drawn in plot.state_diagram(table, ax=ax), plot.transitions(table):
        assert {"0.9991", "0.0009"} <= set(texts(drawn.texts))


def test_the_range_of_a_long_noisy_signal_shows(ax):
    values = RNG.normal(size=16_000)
    plot.signal(values, np.zeros(16_000, int), ax=ax)
    assert np.ptp(ax.lines[0].get_ydata()) == np.ptp(values)


def test_a_heat_map_of_scores_marks_the_bans(ax):
    plot.transitions([[1.0, -np.inf], [-2.0, 0.0]], names=ODD, ax=ax)
    assert texts(ax.texts) == ["1.00", "-inf", "-2.00", "0.00"]
    assert "banned" in ax.figure.axes[1].get_ylabel()


def test_training_curves(ax):
    plot.training_curves(dict.fromkeys(ODD, np.arange(3.0)), ax=ax)
    assert texts(ax.get_legend().get_texts()) == ODD
    assert ax.lines[1].get_ydata().tolist() == [0, 1, 2]


def test_a_taggers_confidences_and_features():
    tagger, figure = Tagger.train([ODD], [ODD[::-1]]), Figure()
    left, right = figure.subplots(1, 2)
    heights = [bar.get_height() for bar in plot.confidences(tagger, ODD, ax=left).patches]
    assert_allclose(heights, tagger.marginals([ODD])[0].max(1))
    widths = [bar.get_width() for bar in plot.features(tagger, count=3, ax=right).patches]
    assert_allclose(np.abs(widths), np.sort(np.abs(tagger.model.state), None)[:-4:-1])
    figure.draw_without_rendering()


def test_mistakes_are_named(ax):
    with pytest.raises(ValueError, match="a state for each step"):
        plot.signal([1.0, 2.0], [0], ax=ax)
    with pytest.raises(ValueError, match="names has 1 entries; expected 2"):
        plot.transitions(np.eye(2), names=["a"], ax=ax)


def test_without_matplotlib_the_message_gives_the_command():
    script = "import sys; sys.modules['matplotlib'] = None; import seqjax.plot"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install matplotlib" in done.stderr


def test_lone_readings_are_marked_and_masked_ones_left_out(ax):
    values = np.ma.masked_equal([1, -999, 2, 3, -999, 4], -999)
    [line] = plot.signal(values, np.zeros(6), ax=ax).lines
    assert_allclose(line.get_ydata(), [1, np.nan, 2, 3, np.nan, 4])
    assert np.flatnonzero(line.get_markevery()).tolist() == [0, 5]
