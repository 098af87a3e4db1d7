"""What the estimators refuse, warn of, and read from pandas."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as peer

from seqjax import estimators

STATES = np.arange(60) // 10 % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + [8, -8] * STATES[:, None]


@pytest.mark.parametrize("hook", ["_compute_log_likelihood", "_do_mstep"])
def test_a_hook_that_would_never_be_called_is_refused(hook):
    with pytest.raises(TypeError, match=hook):
        type("Mine", (estimators.GaussianHMM,), {hook: lambda self, X: X})


@pytest.mark.parametrize("name", estimators.__all__)
def test_arguments_come_in_hmmlearns_order(name):
    ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (estimators, peer))
    assert list(ours) == list(theirs)
    assert getattr(estimators, name)().monitor_.iter == 0


def test_overwritten_attributes_and_too_few_data_are_logged(caplog):
    model = estimators.GaussianHMM(2, n_iter=0)
    model.means_ = np.zeros((2, 2))
    model.fit(X[:3])
    assert "means_ is set, but will be overwritten" in caplog.text
    assert "degenerate" in caplog.text


def test_an_impossible_sequence_has_no_states():
    model = estimators.CategoricalHMM(2)
    model.startprob_, model.transmat_, model.emissionprob_ = [1, 0], np.eye(2), np.eye(2)
    assert model.score([[0], [1]]) == -np.inf
    for query in model.predict, model.predict_proba, model.decode:
        with pytest.raises(ValueError, match="sequence 1 is impossible"):
            query([[0], [0], [1]], [1, 2])
    assert [part.shape for part in model.sample(0)] == [(0, 1), (0,)]


def test_frames_go_by_name_and_a_panel_needs_no_lengths():
    index = pd.MultiIndex.from_product([range(10), range(6)]).swaplevel()
    frame = pd.DataFrame(X.reshape(6, 10, 2).swapaxes(0, 1).reshape(60, 2), index, ["a", "b"])
    model = estimators.GaussianHMM(2, random_state=0).fit(frame)
    np.testing.assert_allclose(model.transmat_, np.eye(2), atol=1e-6)
    states = model.predict(frame[["b", "a"]])
    np.testing.assert_array_equal(states, (states[0] + np.arange(60)) % 2)


def test_a_missing_time_is_missing():
    waits = pd.DataFrame({"wait": pd.to_timedelta([1, 2, None, 3], "s")})
    assert estimators.GaussianHMM().fit(waits).means_ == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_constant_columns_are_fitted(kind):
    model = estimators.GaussianHMM(2, kind, random_state=0).fit(np.ones((20, 2)))
    np.testing.assert_allclose(model.means_, 1)
    assert np.isfinite(model.score(np.ones((20, 2))))


@pytest.mark.study
def test_hmmlearns_own_tests(request):
    kinds = "gaussian_hmm or gmm_hmm or categorical_hmm or multinomial_hmm or poisson_hmm"
    options = [
        "-p",
        "tests.estimators.as_hmmlearn",
        "-c",
        "/dev/null",
        "-q",
        "--pyargs",
        "hmmlearn.tests",
        "-k",
    ]
    command = sys.executable, "-m", "pytest", *options, f"({kinds}) and not scaling"
    report = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert int(report.stdout.rpartition(" passed")[0].split()[-1]) >= 110, report.stdout[-3000:]
