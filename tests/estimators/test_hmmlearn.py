"""The estimators against hmmlearn's, from equal starts."""

import inspect
import pickle

import numpy as np
import pytest
from hmmlearn import hmm as peer
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from seqjax import estimators

RNG = np.random.default_rng(0)
STATES, LENGTHS = np.repeat(RNG.integers(2, size=30), 6), [100, 1, 79]
REAL = RNG.normal(size=(180, 2)) + 3 * STATES[:, None] + 2 * RNG.integers(2, size=(180, 1))
DATA = {
    "GaussianHMM": REAL,
    "GMMHMM": REAL,
    "CategoricalHMM": RNG.binomial(3, 0.2 + 0.6 * STATES)[:, None],
    "MultinomialHMM": RNG.multinomial(5, np.array([[0.6, 0.3, 0.1], [0.1, 0.4, 0.5]])[STATES]),
    "PoissonHMM": RNG.poisson(np.array([[1, 4], [7, 2]])[STATES]),
}
KINDS = "diag", "full", "spherical", "tied"
MEANS = {"means_prior": 1.0, "means_weight": 2.0}
CASES = [
    ("GaussianHMM", {}),
    ("CategoricalHMM", {"emissionprob_prior": 1.5, "transmat_prior": 2.0}),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [
            *(("GaussianHMM", {"covariance_type": k, "covars_weight": 5, **MEANS}) for k in KINDS),
            *(("GaussianHMM", {"covariance_type": "full", "params": p}) for p in ("stmc", "tm")),
            # hmmlearn centres a mixture's covariances on the means before their update.
            *(
                ("GMMHMM", {"covariance_type": k, "n_mix": 2, "params": p, **prior})
                for k in KINDS
                for p, prior in [
                    ("stcw", {"covars_prior": 0.1, "covars_weight": 2.0}),
                    ("stmw", MEANS),
                ]
            ),
            ("GMMHMM", {"n_mix": 2, "params": "stcw"}),
            ("MultinomialHMM", {"n_trials": 5}),
            ("PoissonHMM", {"lambdas_prior": 2.0, "lambdas_weight": 1.0}),
        ]
    ),
]


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.slow
def test_fits_and_answers_are_hmmlearns(name, options):
    X, start = DATA[name], getattr(estimators, name)(2, random_state=0, n_iter=0, **options)
    start.fit(X, LENGTHS)
    ours, theirs = (
        getattr(module, name)(2, n_iter=40, tol=0.05, init_params="", **options)
        for module in (estimators, peer)
    )
    names = start._attributes.values()
    for model in ours, theirs:
        for attribute in names:
            setattr(model, attribute, getattr(start, f"_{attribute}", getattr(start, attribute)))
        model.fit(X, LENGTHS)
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, 1e-8)
    assert (ours.monitor_.iter, ours.monitor_.converged) == (theirs.monitor_.iter, True)
    for attribute in names:
        expected = getattr(theirs, attribute)
        if (name, options.get("covariance_type"), attribute) == (
            "GaussianHMM",
            "spherical",
            "covars_",
        ):
            expected = expected[::2]  # hmmlearn repeats each for every column
        np.testing.assert_allclose(getattr(ours, attribute), expected, 1e-6, 1e-9)
    for method in "score", "predict_proba", *["aic", "bic"] * (name != "GMMHMM"):
        np.testing.assert_allclose(
            *(getattr(m, method)(X, LENGTHS) for m in (ours, theirs)), 1e-6, 1e-9
        )
    for algorithm in "viterbi", "map":
        (score, path), expected = (m.decode(X, LENGTHS, algorithm) for m in (ours, theirs))
        assert score == pytest.approx(expected[0], 1e-6)
        assert name == "CategoricalHMM" or (path == expected[1]).all()  # symbols' paths can tie
    np.testing.assert_allclose(
        ours.get_stationary_distribution(), theirs.get_stationary_distribution(), 1e-6
    )
    values, states = ours.sample(7, random_state=0, currstate=1)
    assert (values.shape, values.dtype.kind, states[0]) == ((7, X.shape[1]), X.dtype.kind, 1)
    assert pickle.loads(pickle.dumps(ours)).score(X) == ours.score(X)


@pytest.mark.parametrize("name", DATA)
def test_arguments_and_their_defaults_are_hmmlearns(name):
    expected = {n: x.default for n, x in inspect.signature(getattr(peer, name)).parameters.items()}
    assert clone(getattr(estimators, name)()).get_params() == expected


def test_missing_values_are_marginalised_out():
    X = np.where(RNG.random(REAL.shape) < 0.2, np.nan, REAL)
    found = estimators.GaussianHMM(covars_prior=0).fit(X)
    np.testing.assert_allclose(found.means_[0], np.nanmean(X, 0))
    np.testing.assert_allclose(found.covars_[0], np.diag(np.nanvar(X, 0)))


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        estimators.GaussianHMM().predict(REAL)
    with pytest.raises(ValueError, match="add up to the 180 rows"):
        estimators.GaussianHMM().fit(REAL, [100, 100])
    with pytest.raises(ValueError, match="covariance_type is 'diagonal'"):
        estimators.GaussianHMM(2, "diagonal").fit(REAL)
