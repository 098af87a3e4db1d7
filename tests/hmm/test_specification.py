"""A fit carries its options, and what is counted and reported follows the declared ranges."""

import pickle
from dataclasses import dataclass, make_dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from seqjax import hmm
from tests.hmm.reference import EMISSIONS, model_of, simulate

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
COUNTS = simulate(EMISSIONS["poisson"], 100)[1]
START = model_of(hmm.Poisson([15.0, 3.0]))


def errors(fit, data=COUNTS, **options):
    return hmm.standard_errors(fit, data, **options).emission.rates


def test_a_fit_needs_no_option_again_and_refuses_another():
    plain, fit = (hmm.baum_welch(START, COUNTS, weights=[w]) for w in (1, 25))
    assert_allclose(errors(pickle.loads(pickle.dumps(fit))), errors(plain) / 5, rtol=1e-3)
    assert_allclose(errors(fit, weights=[25]), errors(fit.model, weights=[25]))
    assert hmm.summary(fit, COUNTS).criteria == hmm.criteria(fit.model, COUNTS, weights=[25])
    others = {"weights": [2], "frozen": "rates", "initial": "stationary", "labels": [0] * 100}
    for name, value in (others | {"prior": hmm.Prior(sticky=1)}).items():
        with pytest.raises(ValueError, match=f"{name} contradicts the fit"):
            errors(fit, **{name: value})
    with pytest.raises(ValueError, match="other sequences"):
        hmm.criteria(fit, COUNTS[::-1])


def test_sorting_the_states_keeps_the_specification_in_step():
    labels = np.where(np.arange(100) < 5, COUNTS < 9, -1)
    prior = hmm.Prior(sticky=[9, 0], transition=[[1, 3], [2, 1]], emission=[1, 4])
    fit = hmm.baum_welch(START, COUNTS, labels=labels, prior=prior, frozen={"rates": [True, False]})
    wanted = errors(fit)[::-1]
    assert wanted[1] == 0 < wanted[0]
    for ordered in hmm.sort_states(fit), fit._replace(model=hmm.sort_states(fit.model)):
        assert_allclose(errors(ordered), wanted, rtol=1e-6)
        again = hmm.baum_welch(ordered, COUNTS)
        assert again.objectives[0] == pytest.approx(fit.objectives[-1])


def test_given_zeros_are_not_counted():
    data, moves = np.repeat([1, 9, 30], 20), [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    options = {"initial": [1, 0, 0], "transition": moves, "restarts": 1}
    [found] = hmm.sweep(KEY, data, [3], hmm.Poisson, **options)
    assert hmm.criteria(found.fit, data).num_parameters == 2 + 3
    assert found.aic == pytest.approx(10 - 2 * found.fit.log_likelihoods[-1])


def test_a_users_own_parameters_are_counted_by_what_they_can_change():
    def sixfold(params):
        rates = jnp.exp(params["log_rate"]) * jnp.array([1.0, 10.0])
        return hmm.HMM.from_probs("stationary", jax.nn.softmax(params["moves"]), hmm.Poisson(rates))

    fit = hmm.fit_parameters(sixfold, {"log_rate": 0.0, "moves": np.eye(2)}, COUNTS)
    assert hmm.criteria(pickle.loads(pickle.dumps(fit)), COUNTS).num_parameters == 3
    row = hmm.summary(fit, COUNTS).rows[0]
    assert row.parameter == "log_rate"
    assert row.error == pytest.approx(COUNTS.sum() ** -0.5, rel=0.02)


def test_held_out_data_may_start_in_the_other_state():
    data = np.repeat([2, 200, 2, 200], 25)
    one, two = hmm.sweep(KEY, data, [1, 2], hmm.Poisson, held_out=data[::-1], restarts=2)
    assert two.held_out == pytest.approx(two.fit.log_likelihoods[-1], abs=5)
    assert two.held_out > one.held_out


@pytest.mark.slow
def test_the_bootstrap_repeats_a_sequence_as_its_weight_says():
    start = hmm.HMM.from_probs([1], [[1]], hmm.Poisson([4.0]))
    fit = hmm.baum_welch(start, [4] * 10, weights=[10])
    assert hmm.bootstrap(KEY, fit, [4] * 10).emission.rates.std() == pytest.approx(0.2, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["center", "log_mean", "covariances", "scales"])
def test_a_fields_name_means_nothing(name):
    def log_density(self, x):
        return -((x[:, None] - getattr(self, name)[None]) ** 2 + np.log(2 * np.pi)) / 2

    field = name, jax.Array, hmm.parameter("real")
    namespace = {"log_density": log_density}
    family = make_dataclass("Own", [field], bases=(hmm.Emission,), namespace=namespace, frozen=True)
    fit = hmm.fit(KEY, COUNTS, 1, family, restarts=1)
    assert_allclose(getattr(fit.model.emission, name), COUNTS.mean())
    assert_allclose(hmm.standard_errors(fit, COUNTS).emission[name], 0.1)
    assert hmm.criteria(fit, COUNTS).num_parameters == 1


@pytest.mark.slow
def test_a_users_family_may_have_a_covariance_and_a_constant():
    @dataclass(frozen=True)
    class Shifted(hmm.Emission):
        spread: jax.Array = hmm.parameter("covariance")
        offset: jax.Array = hmm.parameter("constant", per_state=False)
        observation_shape = (2,)

        def log_density(self, x):
            law = jax.numpy_rank_promotion("allow")(jax.scipy.stats.multivariate_normal.logpdf)
            return jax.vmap(lambda own: law(x, self.offset, own), out_axes=1)(self.spread)

    values = RANDOM.normal(size=(100, 2)) @ [[1, 0.5], [0, 1]]
    fit = hmm.fit(KEY, values + 3, 1, Shifted.family(offset=[3, 3]), restarts=1)
    assert_allclose(fit.model.emission.spread[0], values.T @ values / 100, rtol=1e-3)
    assert hmm.criteria(fit, values + 3).num_parameters == 3


@pytest.mark.slow
def test_slopes_on_shares_are_against_a_reference_that_exists():
    x = RANDOM.normal(size=300)
    outcomes = (np.outer(x, [0, 1, -1]) + RANDOM.gumbel(size=(300, 3))).argmax(1)
    peer = sm.MNLogit(outcomes, sm.add_constant(x)).fit(disp=0)
    rows = np.column_stack([np.eye(3)[outcomes], x])
    family = hmm.WithCovariates.family(base=hmm.Multinomial, num_columns=3)
    table = hmm.summary(hmm.fit(KEY, rows, 1, family, restarts=1), rows).to_frame()
    slopes = table[table.index.str.startswith("weights")]
    assert_allclose(slopes[["estimate", "error"]].T, [peer.params[1], peer.bse[1]], rtol=1e-3)

    # From state 0, which is never kept, these are the odds of state 2 against state 1.
    states = np.column_stack([np.zeros(300, int), 1 + (outcomes == 1)])
    moves = [[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]]
    start = hmm.HMM.from_probs([1, 0, 0], moves, np.eye(3), input_weights=np.zeros((3, 3, 1)))
    data = {"sequences": states.ravel(), "inputs": x.repeat(2)}
    table = hmm.summary(hmm.baum_welch(start, **data), **data).to_frame()
    peer = sm.Logit(outcomes == 1, sm.add_constant(x)).fit(disp=0)
    found = table.loc["input_weights[0, 2, 0]", ["estimate", "error"]].astype(float)
    assert_allclose(found, [peer.params[1], peer.bse[1]], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", [hmm.Regression, hmm.WithCovariates.family(base=hmm.Poisson)])
def test_collinear_covariates_flag_only_their_own_slopes(family):
    u, v = RANDOM.normal(size=(2, 100))
    rows = np.column_stack([RANDOM.poisson(np.exp(1 + u / 3)), u, v, 3 * u])
    full, plain = (hmm.summary(hmm.fit(KEY, x, 1, family), x) for x in (rows, rows[:, :3]))
    assert full.criteria == pytest.approx(plain.criteria)
    ours, theirs = ([x for x in s.rows if x.parameter.startswith("weights")] for s in (full, plain))
    assert [row.note for row in ours] == ["not identified", "", "not identified"]
    assert ours[1].error == pytest.approx(theirs[1].error, rel=1e-4)


def test_what_a_fit_would_ignore_is_refused():
    family, rows = hmm.WithCovariates.family(base=hmm.Bernoulli), np.c_[COUNTS > 9, COUNTS]
    with pytest.raises(ValueError, match="covariance would be ignored"):
        hmm.fit(KEY, rows, 1, family, prior=hmm.Prior(covariance=1.0))
    with pytest.raises(ValueError, match="emission would be ignored"):
        hmm.fit(KEY, COUNTS, 1, hmm.Gaussian, prior=hmm.Prior(emission=2.0))
    with pytest.raises(ValueError, match="always missing"):
        hmm.fit(KEY, np.c_[rows, np.nan * COUNTS], 1, family)


@pytest.mark.slow
@pytest.mark.parametrize("slope", [0, 1.8])
def test_a_constant_or_repeated_covariate_has_no_error_at_any_origin(slope):
    u, noise = np.random.default_rng(1).normal(size=(2, 200))
    rows = np.column_stack([2 * u + noise, u + 1000, 32 + slope * (u + 1000)])
    errors = hmm.standard_errors(hmm.fit(KEY, rows, 1, hmm.Regression, restarts=1), rows)
    assert np.isnan(errors.emission.weights.ravel()).tolist() == [bool(slope), True]


def test_a_prior_does_not_make_an_unseen_symbol_count():
    symbols, rows = hmm.Categorical.from_probs([[0.4, 0.2, 0.4]]), np.c_[[0, 2, 2, 0], [1, 0, 1, 3]]
    model = hmm.HMM.from_probs([1], [[1]], hmm.Independent([symbols, hmm.Poisson([1.0])]))
    fit = hmm.baum_welch(model, rows, prior=hmm.Prior.smoothing(1), max_iter=1)
    assert hmm.criteria(fit, rows).num_parameters == 1 + 1
