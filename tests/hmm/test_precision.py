"""Precision follows the data, and no choice of origin, units or container changes a fit."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqjax as sj
from seqjax import hmm
from tests.hmm.reference import EMISSIONS, model_of, simulate
from tests.hmm.test_densities import ALL

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
STATES = np.arange(120) // 15 % 2
NOISE = RANDOM.normal(size=120)
EVERY = EMISSIONS | ALL
# Whether a family's columns may be shifted, and whether they may be scaled.
LOCATED = {"gaussian", "diagonal", "tied", "spherical", "mixture", "diagonal mixture", "t"}
LOCATED |= {"regression"}
SCALED = LOCATED | {"gamma", "log-normal", "zero-inflated gamma"}


def single(emission):
    return hmm.HMM.from_probs([1], [[1]], emission)


@pytest.mark.slow
def test_results_have_the_type_of_the_data_and_no_setting_changes(compilations):
    cached = jax.jit(lambda x: x + 1)
    cached(1.0)
    for dtype, wanted in (float, float), ("f", "f"), (int, float):
        data = (10 * STATES + 3 * NOISE).astype(dtype)
        fit = hmm.fit(KEY, data, 2, hmm.DiagonalGaussian, restarts=1, max_iter=1)
        assert fit.model.emission.means.dtype == hmm.smooth(fit.model, data).dtype == wanted
    assert hmm.smooth(model_of(EMISSIONS["categorical"]), "abc").dtype == np.float32
    compilations.clear()
    assert (cached(1.0).dtype, compilations) == (np.float32, [])


def test_a_sparse_model_runs_in_each_precision_in_turn():
    ring = hmm.HMM.from_probs(np.eye(64)[0], np.roll(np.eye(64), 1, 1), hmm.Poisson(np.ones(64)))
    found = [hmm.log_likelihood(ring, np.ones(5, dtype)) for dtype in ("f", float, "f")]
    assert_allclose(found, -5, rtol=1e-6)


def test_a_callback_runs_under_the_callers_setting():
    seen = []
    hmm.fit(KEY, NOISE, 1, hmm.Gaussian, callback=lambda _: seen.append(jax.numpy.ones(1).dtype))
    assert set(seen) == {np.dtype("f")}


@pytest.mark.parametrize(
    "family",
    [hmm.Gaussian]
    + [pytest.param(x, marks=pytest.mark.slow) for x in (hmm.StudentT, hmm.Gamma, hmm.LogNormal)],
)
def test_two_levels_near_ten_million(family):
    values = 1e7 + 0.3 * STATES + 0.03 * NOISE
    fit = hmm.sort_states(hmm.fit(KEY, values, 2, family, restarts=2))
    assert_array_equal(hmm.decode(fit.model, values), STATES)
    near_zero = hmm.fit(KEY, values - 1e7, 2, hmm.Gaussian, restarts=2).log_likelihoods[-1]
    assert fit.stop_reason == "converged"
    assert near_zero - 1e-3 < fit.log_likelihoods[-1] < near_zero + 2


def test_every_query_on_the_host_keeps_the_digits():
    def model(level):
        return model_of(hmm.DiagonalGaussian(level + np.c_[[0, 0.3]], np.full((2, 1), 0.01)))

    def answers(level):
        own, values = model(level), level + 0.3 * STATES + 0.1 * NOISE
        belief = hmm.filter_step(own, hmm.Belief.start(own), values[0])
        return (
            hmm.log_likelihood(own, values),
            sj.log_partition(hmm.to_chain(own, values)),
            hmm.em_step(own, values).log_likelihood,
            belief.log_evidence,
            hmm.forecast(own, values, 1).observations.item() - level,
        )

    assert_allclose(answers(1e7), answers(0), rtol=1e-5)
    drawn = hmm.sample(KEY, model(1e7), 500)
    assert np.std(drawn.observations[:, 0] - 0.3 * drawn.states) == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
def test_a_float32_fit_that_comes_near_its_rounding_is_done_again(tmp_path):
    values = np.float32(np.append(RANDOM.normal(size=300), 500 + 1e-3 * NOISE[:8]))
    fit = hmm.fit(KEY, values, 2, hmm.DiagonalGaussian, checkpoint=tmp_path / "fit")
    found = hmm.sort_states(fit).model.emission.variances[1].item()
    assert found == pytest.approx(np.float64(values[300:]).var(), 1e-6)


@pytest.mark.slow
def test_inputs_may_be_timestamps():
    counts = RANDOM.poisson(np.where(RANDOM.random(60) < np.linspace(0.1, 0.9, 60), 20, 1))
    times = np.datetime64("2024-05-01T12:00:00") + np.arange(60) * np.timedelta64(1, "s")
    start = model_of(hmm.Poisson([1.0, 20.0]))._replace(input_weights=np.zeros((2, 2, 1)))
    far, near = (hmm.baum_welch(start, counts, inputs=x) for x in (times, np.arange(60) - 30))
    assert far.stop_reason == "converged"
    assert_allclose(far.model.input_weights, near.model.input_weights, atol=1e-4)
    assert_allclose(
        hmm.dwell_times(far.model, inputs=times[30]), hmm.dwell_times(near.model, inputs=0), 1e-3
    )


def test_failures_in_a_hundred_million_trials():
    failures = RANDOM.poisson(np.where(STATES, 15.3, 2.4))
    fit = hmm.fit(KEY, 10**8 - failures, 2, hmm.Binomial.family(trials=10**8), restarts=2)
    wanted = [failures[state == STATES].mean() for state in (0, 1)]
    assert_allclose(np.sort(1e8 * (1 - fit.model.emission.probs)), wanted, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["years", "drift", "by hand", "counts"])
def test_a_regression_reaches_least_squares(kind):
    years = np.linspace(1990, 2020, 120)
    rows = np.column_stack([((years - 2005) / 5) ** 3 + NOISE, years, years**2, years**3])
    if kind == "drift":
        rows = hmm.lagged(np.cumsum(5 + 0.03 * RANDOM.normal(size=4000)), 2)[2:]
    if kind == "counts":
        counts = RANDOM.poisson(np.exp((years - 1990) / 8))
        start = single(hmm.WithCovariates(hmm.Poisson([1.0]), {"rates": [[0.0]]}))
        far, near = (hmm.baum_welch(start, np.c_[counts, x]) for x in (years, years - 2005))
        assert far.log_likelihoods[-1] == pytest.approx(near.log_likelihoods[-1], abs=1e-4)
        return
    if kind == "by hand":
        fit = hmm.baum_welch(single(hmm.Regression(np.zeros((1, 1, 3)), [[0]], [[[1]]])), rows)
    else:
        fit = hmm.fit(KEY, rows, 1, hmm.Regression, restarts=1)
    y, x = (part - part.mean(0) for part in (rows[:, 0], rows[:, 1:]))
    basis = np.linalg.qr(x / x.std(0))[0]
    best = stats.norm.logpdf(rest := y - basis @ (basis.T @ y), 0, rest.std()).sum()
    assert (fit.stop_reason, fit.log_likelihoods[-1]) == (
        "converged",
        pytest.approx(best, abs=1e-3),
    )


def test_a_belief_does_not_drift_over_a_long_stream():
    model = hmm.HMM.from_probs([0.5, 0.5], np.eye(2), [[0.75, 0.25], [0.25, 0.75]])
    symbols = np.repeat([0, 1], [100_001, 100_000])

    def step(belief, symbol):
        return hmm.filter_step(model, belief, symbol), None

    belief = jax.lax.scan(step, hmm.Belief.start(model), symbols)[0]
    assert_allclose(belief.probs, [0.75, 0.25], atol=1e-4)


@pytest.mark.parametrize(
    ("emission", "law"),
    [
        (hmm.NegativeBinomial([1e8], [1e-7]), stats.nbinom(1e7, 1 / 11)),
        (hmm.NegativeBinomial([3e4], [1e-8]), stats.nbinom(1e8, 1 / (1 + 3e-4))),
        (hmm.Binomial([0.3], trials=10**8), stats.binom(10**8, 0.3)),
        (hmm.Poisson([1e9]), stats.poisson(1e9)),
        (hmm.Gamma([1e7], [1e12]), stats.gamma(1e12, scale=1e-5)),
    ],
)
def test_quantiles_of_large_counts(emission, law):
    levels = 0.01, 0.5, 0.9
    found = hmm.predict(single(emission), [np.nan], quantiles=levels).quantiles
    assert_allclose(np.ravel(found), law.ppf(levels), rtol=1e-11)


def test_an_autoregression_is_drawn_only_from_a_past():
    model = single(hmm.Regression([[[0.98]]], [[20.0]], [[[1.0]]], lags=1))
    with pytest.raises(ValueError, match="after="):
        hmm.sample(KEY, model, 3)
    drawn = hmm.sample(KEY, model, 3, after=hmm.lagged([1000, 1000], 1)).observations
    assert_allclose(drawn, 1000, atol=8)


def moved(emission, shift, scale):
    """Return the family of `shift + scale * x`, written without the library's help."""
    if isinstance(emission, hmm.ZeroInflated):
        return hmm.ZeroInflated(moved(emission.base, shift, scale), emission.masses)
    fields = {name: np.asarray(x) for name, x in vars(emission).items() if x is not None}
    if isinstance(emission, hmm.LogNormal):
        return hmm.LogNormal(emission.locations + np.log(scale), emission.scales)
    for name in fields.keys() & {"means", "locations"}:
        fields[name] = shift + scale * fields[name]
    for name in fields.keys() & {"covariances", "covariance", "variances", "scales"}:
        fields[name] = fields[name] * (scale if name == "scales" else scale**2)
    if isinstance(emission, hmm.Regression):
        fields["biases"] = scale * emission.biases + shift * (1 - emission.weights.sum(-1))
        fields["lags"] = emission.lags
    return type(emission)(**fields)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_nothing_but_the_data_decides_a_fit(name):
    """Origin, units, order of columns, container, and weights in place of repeats."""
    emission, rng = EVERY[name], np.random.default_rng(list(name.encode()))
    values = simulate(emission, 200, seed=1)[1]
    labels = np.full(200, -1)

    def found(start, data, **options):
        fit = hmm.baum_welch(start, data, tol=1e-8, **options)
        assert fit.stop_reason == "converged"
        path = np.concatenate(jax.tree.leaves(hmm.decode(fit.model, data)))[:200]
        return fit.log_likelihoods[-1], path, hmm.standard_errors(fit, data).transition

    def check(other, jacobian=0.0):
        assert other[0] + jacobian == pytest.approx(wanted[0], abs=1e-2)
        assert_array_equal(other[1], wanted[1])
        assert_allclose(other[2], wanted[2], rtol=1e-2)

    start = model_of(emission)
    wanted = found(start, [values] * 2, labels=[labels] * 2)
    check(found(start, [values, values[::-1]], weights=[2, 0], labels=[labels] * 2))
    frame = pd.DataFrame(values).add_prefix("x")
    turned = frame[rng.permutation(frame.columns)].convert_dtypes()
    check(found(start, [frame, turned], labels=[labels] * 2))
    if name in SCALED:
        scale = 10 ** rng.uniform(-1, 4)
        shift = 1e9 * (name in LOCATED)
        outputs = np.reshape(values, (200, -1))[:, : emission._num_outputs]
        start, data = model_of(moved(emission, shift, scale)), [shift + scale * values] * 2
        jacobian = 2 * np.count_nonzero(outputs) * np.log(scale)
        check(found(start, data, labels=[labels] * 2), jacobian)


def test_draws_keep_a_spread_that_is_small_beside_their_mean():
    latitude = single(hmm.DiagonalGaussian([[52.52]], [[1e-12]]))
    assert hmm.sample(KEY, latitude, 500).observations.std() == pytest.approx(1e-6, 0.2)
