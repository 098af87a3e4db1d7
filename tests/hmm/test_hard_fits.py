"""Data on which other libraries fail."""

import contextlib
import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

from seqjax import hmm
from seqjax.hmm.data.batching import pack_batch
from seqjax.hmm.data.encoding import read
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.parameters.prior import check_prior
from seqjax.runtime.compiling.tiers import Tier
from tests.hmm.reference import EMISSIONS, model_of, simulate

pytestmark = pytest.mark.usefixtures("optimised")

KEY = jax.random.key(0)
NOISE = np.random.default_rng(0).normal(size=(400, 50))


def assert_usable(fit):
    assert fit.stop_reason in ("converged", "max_iter")
    assert np.isfinite(fit.log_likelihoods).all()
    chex.assert_tree_all_finite(fit.model.emission)
    fit.model.emission.check()
    np.testing.assert_allclose(fit.model.transition.sum(1), 1, 1e-6)


@pytest.mark.parametrize("last", [0.0, 1000.0])
def test_a_state_with_no_data_is_reported_but_not_one_with_the_last_step(last):
    model = model_of(hmm.Gaussian([[0.0], [1000.0]], np.ones((2, 1, 1))))
    fit = hmm.baum_welch(model, np.append(NOISE[1:, 0], last))
    assert_usable(fit)
    assert fit.unused_states == (() if last else (1,))
    assert fit.model.emission.means[1, 0] == 1000


@pytest.mark.parametrize("family", [hmm.Gaussian, hmm.DiagonalGaussian])
@pytest.mark.slow
def test_the_variance_floor_scales_with_the_data(family):
    for scale in (1e-6, 1.0, 1e6):
        values = scale * np.append(np.full(200, 3.7), NOISE[:200, 0])
        fit = hmm.fit(KEY, values, 2, family, restarts=2)
        assert_usable(fit)
        spread = min(values.var(), np.exp(np.log(values**2).mean()))
        floor = 1e-24 * spread + (4 * np.finfo(float).eps * values[0]) ** 2
        assert jax.tree.leaves(fit.model.emission)[1].min() == pytest.approx(floor, 1e-3, 0)


@pytest.mark.parametrize("family", [hmm.Gaussian, hmm.DiagonalGaussian])
@pytest.mark.slow
def test_an_outlier_takes_a_state_and_spares_the_others(family):
    values = NOISE[:, 0] + np.tile(np.repeat([0, 5], 50), 4)
    values[7] = 1e8
    means, variances = jax.tree.leaves(
        hmm.sort_states(hmm.fit(KEY, values, 3, family).model).emission
    )
    np.testing.assert_allclose(means[:2, 0], [0, 5], atol=0.2)
    np.testing.assert_allclose(variances[:2].ravel(), 1, atol=0.2)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e18, 0), (1e-20, 0)])
def test_float32_data_that_it_cannot_fit_are_fitted_in_float64(scale, offset):
    values = np.float32(NOISE[:, 0] * scale + offset)
    found = hmm.fit(KEY, values, 1, hmm.Gaussian, restarts=1).model.emission
    assert found.covariances.item() == pytest.approx(np.float64(values).var(), 1e-9, 0)


def test_data_that_float64_cannot_fit_are_refused():
    with pytest.raises(ValueError, match=r"column 0 varies by .* standardise"):
        hmm.fit(KEY, NOISE[:, 0] * 1e140, 2, hmm.Gaussian)


def test_a_prior_covariance_alone_counts_as_one_observation():
    model = hmm.HMM.from_probs([1], [[1]], hmm.DiagonalGaussian([[0.0]], [[1.0]]))
    fit = hmm.baum_welch(model, [-1.0, 1.0], prior=hmm.Prior(covariance=100.0))
    assert fit.model.emission.variances.item() == pytest.approx((2 + 100) / 3)


@pytest.mark.parametrize("rate", [1e-8, 0.5, 50.0])
@pytest.mark.slow
def test_a_gradient_fit_gives_its_best_model_and_claims_no_more(rate):
    model = model_of(hmm.DiagonalGaussian([[0.0], [4.0]], np.ones((2, 1))))
    values = np.append(np.zeros(200), NOISE[:200, 0] + 5)
    stalls = rate < 0.5
    with pytest.warns(UserWarning, match="learning rate") if stalls else contextlib.nullcontext():
        fit = hmm.fit_by_gradient(model, values, optax.sgd(rate), max_iter=100)
    assert fit.log_likelihoods[-1] == fit.log_likelihoods.max()
    assert fit.log_likelihoods[-1] == pytest.approx(hmm.log_likelihood(fit.model, values), 1e-5)
    assert fit.model.emission.variances.min() > 0.99e-10
    assert (fit.stop_reason == "stalled") == stalls
    assert rate == 0.5 or fit.stop_reason != "converged"


def test_an_impossible_past_has_no_future():
    future = hmm.sample(KEY, model_of([[1.0, 0.0], [1.0, 0.0]]), 2, after=[1])
    assert future.states.tolist() == future.observations.tolist() == [-1, -1]


def test_a_duplicated_column_gives_a_usable_covariance():
    values = NOISE[:, [0, 1, 0]] * np.repeat([1, 3], 200)[:, None]
    fit = hmm.fit(KEY, values + np.repeat([0, 9], 200)[:, None], 2, hmm.Gaussian, restarts=2)
    assert_usable(fit)
    spreads = hmm.sort_states(fit.model).emission.covariances[:, 0, 0] ** 0.5
    np.testing.assert_allclose(spreads, [1, 3], 0.1)


def test_four_points_in_fifty_dimensions():
    assert_usable(hmm.fit(KEY, NOISE[:4], 2, hmm.Gaussian, restarts=2))


def test_a_small_spread_beside_a_large_mean_is_recovered():
    values = (1e4 + 0.1 * NOISE[:, :3] + np.repeat([0, 1], 200)[:, None]).astype("float32")
    fit = hmm.fit(KEY, values, 2, hmm.Gaussian, restarts=2)
    assert_usable(fit)
    np.testing.assert_allclose(fit.model.emission.covariances.diagonal(0, 1, 2) ** 0.5, 0.1, 0.15)


def test_an_autoregression_far_from_zero_is_least_squares():
    series = np.zeros(400)
    for t in range(1, 400):
        series[t] = 0.8 * series[t - 1] + NOISE[t, 0]
    series += 1e4
    fit = hmm.fit(KEY, hmm.lagged(series, 1), 1, hmm.Regression.family(lags=1), restarts=1)
    slope = np.polyfit(series[:-1], series[1:], 1)[0]
    assert fit.model.emission.weights.item() == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize("num_states", [1, 4])
@pytest.mark.slow
def test_few_distinct_points_in_short_sequences(num_states):
    sequences = [np.ones(1), np.ones(4), np.arange(9.0) % 2]
    assert_usable(hmm.fit(KEY, sequences, num_states, hmm.Gaussian, restarts=2))


def test_a_concentration_below_one_is_refused():
    with pytest.raises(ValueError, match=r"concentration 0\.5"):
        hmm.baum_welch(model_of(hmm.Poisson([1.0, 2.0])), [1], prior=hmm.Prior(transition=0.5))


def test_smoothing_keeps_an_unseen_symbol_possible():
    family, prior = hmm.Categorical.family(alphabet="ACGT"), hmm.Prior.smoothing(1)
    fit = hmm.fit(KEY, ["ACCA", "GAC"], 2, family, prior=prior, restarts=2)
    assert np.isfinite(hmm.log_likelihood(fit.model, "TT"))
    counted = hmm.fit_supervised(["ACC"], [[0, 0, 1]], 2, family, prior=prior)
    np.testing.assert_allclose(counted.emission.probs[0], np.array([2, 2, 1, 1]) / 6, 1e-6)


@dataclasses.dataclass(frozen=True)
class Faulty(hmm.Poisson):
    """Multiplies each estimate by `fault`."""

    fault: float

    def maximize(self, statistics, prior, frozen):
        return Faulty(self.fault * statistics[0] / statistics[1], self.fault)


@pytest.mark.parametrize(("fault", "reason"), [(3.0, "decreased"), (np.inf, "non_finite")])
def test_a_failed_iteration_is_never_called_convergence(fault, reason):
    model = model_of(Faulty(np.array([2.0, 20.0]), np.full(2, fault)))
    fit = hmm.baum_welch(model, simulate(EMISSIONS["poisson"], 50)[1])
    assert (fit.stop_reason, len(fit.log_likelihoods)) == (reason, 1)
    chex.assert_trees_all_equal(fit.model, model)


def test_an_impossible_start_is_reported():
    fit = hmm.baum_welch(model_of([[1.0, 0.0], [1.0, 0.0]]), [0, 1])
    assert (fit.stop_reason, fit.log_likelihoods.tolist()) == ("non_finite", [-np.inf])


@pytest.mark.slow
def test_memory_grows_with_steps_times_states():
    size, length = 500, 50_000
    emission = hmm.Gaussian(np.zeros((size, 2)), np.tile(np.eye(2), (size, 1, 1)))
    model = hmm.HMM.from_probs(np.full(size, 1 / size), np.full((size, size), 1 / size), emission)
    data = pack_batch(model, read(model, np.zeros((length, 2))))
    options = check_prior(None, "float32"), Restrictions()
    compiled = em.step.lower(Tier.TUNED, model, data, *options).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * 4 * length * size


def test_uneven_lengths_are_not_padded_to_the_longest():
    sequences = [np.zeros(100_000), *np.zeros((1000, 3))]
    model = model_of(EMISSIONS["poisson"])
    assert pack_batch(model, read(model, sequences)).gradient_weights.size < 110_000


def test_a_second_fit_compiles_nothing_and_a_key_fixes_the_result(caplog):
    def fit(key, seed):
        return hmm.fit(key, [NOISE[:100, seed], NOISE[100:150, seed]], 2, hmm.Gaussian, restarts=2)

    first, other_key = fit(KEY, 0), jax.random.key(1)
    with jax.log_compiles():
        again, other = fit(KEY, 0), fit(other_key, 1)
        assert not caplog.records
        jax.jit(jnp.cos)(np.zeros(17))
        assert caplog.records
    chex.assert_trees_all_equal(first.model, again.model)
    assert other.log_likelihoods[-1] != first.log_likelihoods[-1]


@pytest.mark.slow
def test_millions_of_steps_add_up_without_losing_digits():
    values = np.random.default_rng(0).normal(3, 2, (4000, 1001, 1)).astype(np.float32)
    values[:40] = np.nan
    start = hmm.HMM.from_probs(
        [0.5, 0.5], np.full((2, 2), 0.5), hmm.DiagonalGaussian([[0.0], [4.0]], np.ones((2, 1)))
    )
    found = hmm.em_step(start, values).model.emission
    present = np.float64(values[40:]).reshape(-1, 1)
    weights = special.softmax(-((present - [0, 4]) ** 2) / 2, 1)  # the steps are independent
    means = np.average(present + np.zeros(2), 0, weights)
    np.testing.assert_allclose(found.means[:, 0], means, 2e-5)
    variances = np.average((present - means) ** 2, 0, weights)
    np.testing.assert_allclose(found.variances[:, 0], variances, 2e-5)
