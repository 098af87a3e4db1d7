"""Covariates on the first state, priors on slopes, laws for stays, and what a table says."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import seqjax as sj
from seqjax import hmm, storage
from seqjax.hmm.model import Names

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
PLAIN = hmm.HMM.from_probs([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], hmm.Poisson([1.0, 4.0]))
SLOPES = np.array([[0.0, 0.0], [1.0, -0.5]])
MODEL = PLAIN._replace(initial_weights=SLOPES, names=Names(initial_inputs=("age", "sex")))
PEOPLE = pd.DataFrame({"sex": [0, 1, 1], "age": [0.5, -1, 2]}, pd.Index([2, 0, 1], name="id"))
LONG = pd.DataFrame({"id": [2, 0, 2, 1, 0, 2], "count": [1, 5, 0, 3, 4, 2]}).join(PEOPLE, on="id")
COUNTS = [group.to_numpy() for _, group in LONG.groupby("id")["count"]]
ROWS = PEOPLE.sort_index()[["age", "sex"]].to_numpy()


def alone(row):
    return PLAIN._replace(log_initial=special.log_softmax(PLAIN.log_initial + SLOPES @ row))


@pytest.mark.parametrize(
    "given",
    [
        LONG[["age", "sex"]].to_numpy(),
        PEOPLE,
        LONG,
        LONG[::-1],
        LONG.drop_duplicates("id"),
        LONG.groupby("id"),
    ],
    ids=["array", "by id", "long", "long and turned", "first rows", "grouped"],
)
def test_each_subject_gets_its_own_first_state(given):
    found = hmm.log_likelihood(MODEL, LONG.groupby("id")["count"], initial_inputs=given)
    assert_allclose(found, list(map(hmm.log_likelihood, map(alone, ROWS), COUNTS)))


def test_every_query_reads_the_first_states_covariates():
    with pytest.raises(ValueError, match="one row for each of the 3 sequences, with 2 columns"):
        hmm.smooth(MODEL, COUNTS, initial_inputs=ROWS[:2])
    own, row, counts = alone(ROWS[2]), PEOPLE.loc[2], COUNTS[2]
    for query in hmm.smooth, hmm.residuals:
        assert_allclose(query(MODEL, COUNTS, initial_inputs=ROWS)[2], query(own, counts))
    belief = hmm.filter_step(MODEL, hmm.Belief.start(MODEL), counts[0], initial_inputs=row)
    assert_allclose(belief.probs, hmm.filter(own, counts)[0], 1e-6)
    assert_allclose(hmm.forecast(MODEL, counts[:0], 1, initial_inputs=row).states[0], own.initial)
    apart = MODEL._replace(log_transition=np.where(np.eye(2), 0, -np.inf))
    assert_allclose(hmm.stationary(apart, initial_inputs=row), own.initial)

    def total(row):
        chain = hmm.to_chain(MODEL, np.append(9, counts), np.arange(4) > 0, initial_inputs=row)
        return sj.log_partition(chain)

    assert float(jax.jit(total)(ROWS[2])) == pytest.approx(hmm.log_likelihood(own, counts), 1e-5)


def test_a_table_of_subjects_is_not_read_as_the_first_wave():
    long = pd.DataFrame({"id": list("abcabc"), "count": LONG["count"]}).groupby("id")["count"]
    with pytest.raises(ValueError, match=r"set_index\('id'\)"):
        hmm.decode(MODEL, long, initial_inputs=PEOPLE.reset_index(drop=True))


def test_weights_may_be_a_column_of_the_long_frame():
    people, weights = LONG.groupby("id")["count"], 10.0**LONG.id
    wanted = hmm.log_likelihood(PLAIN, COUNTS) @ [1, 10, 100]
    for given in weights, weights[::-1], weights.groupby(LONG.id), weights.groupby(LONG.id).first():
        assert hmm.criteria(PLAIN, people, weights=given).log_likelihood == pytest.approx(wanted)
    with pytest.raises(ValueError, match="weights vary within the subject 0"):
        hmm.criteria(PLAIN, people, weights=LONG["count"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "first state depends on covariates; pass initial_inputs"),
        (ROWS, "another order in the table than in the groups"),
        (PEOPLE.assign(age=[0, 0, np.nan]), "sequence 1 hold nan"),
        (PEOPLE.drop(1), "no row for 1"),
        (PEOPLE.assign(sex="f"), "get_dummies"),
        (PEOPLE.reindex(range(9), fill_value=0).rename_axis("who"), "subjects or for the obs"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(ValueError, match=message):
        hmm.decode(MODEL, LONG.groupby("id")["count"], initial_inputs=given)


@pytest.mark.slow
def test_sequences_of_one_step_are_statsmodels_multinomial_logit():
    x = pd.DataFrame({"year": RNG.normal(2000, 5, 300), "sex": RNG.integers(2, size=300)})
    y = (np.outer(x.year - 2000, [0, 0.1, -0.2]) + RNG.gumbel(size=(300, 3))).argmax(1)
    peer = sm.MNLogit(y, sm.add_constant(x)).fit(disp=False)
    family, steps = hmm.Categorical.family(probs=np.eye(3)), list(y[:, None])
    fit = hmm.fit(KEY, steps, 3, family, initial_inputs=x, restarts=1)
    table = hmm.summary(fit, steps, initial_inputs=x, count="subjects")
    assert_allclose(table.criteria, [peer.llf, 6, peer.aic, peer.bic], 1e-7)
    rows = table.to_frame().loc[["initial_log_odds[2]", "initial_weights[2, year]"]]
    assert_allclose(rows[["estimate", "error"]].T, [peer.params[1][:2], peer.bse[1][:2]], 2e-3)
    assert "initial_weights are log odds against state 0" in table.remarks
    assert "counting 300 subjects" in str(table)


@pytest.mark.slow
def test_a_transition_for_each_wave_counts_each_waves_pairs():
    states, waves = RNG.integers(2, size=(200, 4)), [np.eye(4)] * 200
    family = hmm.Categorical.family(probs=np.eye(2))
    fit = hmm.fit(KEY, list(states), 2, family, inputs=waves, restarts=1)
    found = hmm.transition_over(fit.model, 1, inputs=np.eye(4)[2])[:, 1]
    assert_allclose(found, [states[states[:, 1] == k, 2].mean() for k in (0, 1)], 1e-3)
    total, count, _, bic = hmm.criteria(fit, list(states), inputs=waves, count="subjects")
    assert (count, bic) == (7, pytest.approx(7 * np.log(200) - 2 * total))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["first state", "emission"])
def test_a_prior_gives_a_finite_fit_where_the_data_separate(place):
    x, prior = np.linspace(-1, 2, 30), hmm.Prior(coefficients=2.0)

    def loss(terms):
        return (
            -special.log_expit(np.where(x > 0, 1, -1) * (terms[0] + terms[1] * x)).sum()
            + terms[1] ** 2 / 8
        )

    if place == "emission":
        start = hmm.HMM.from_probs(
            [1], [[1]], hmm.WithCovariates(hmm.Bernoulli([0.5]), {"probs": [[0.0]]})
        )
        fit = hmm.baum_welch(start, np.c_[x > 0, x], prior=prior)
        slope = fit.model.emission.weights["probs"][0, 0]
    else:
        start = hmm.HMM.from_probs(
            [0.5, 0.5], np.eye(2), np.eye(2), initial_weights=np.zeros((2, 1))
        )
        fit = hmm.baum_welch(start, list((x[:, None] > 0) * 1), initial_inputs=x, prior=prior)
        slope = np.diff(fit.model.initial_weights[:, 0])[0]
    best = optimize.minimize(loss, [0, 0])
    assert_allclose([slope, fit.objectives[-1]], [best.x[1], -best.fun], 1e-3)


def test_a_prior_on_a_linear_regression_is_a_ridge():
    x, y = RNG.normal(3, 1, (40, 2)), RNG.normal(size=40)
    start = hmm.HMM.from_probs([1], [[1]], hmm.Regression([[[0.0, 0]]], [[0.0]], [[[1.0]]]))
    fit = hmm.baum_welch(
        start, np.c_[y, x], prior=hmm.Prior(coefficients=0.1), frozen="covariances"
    )
    x = x - x.mean(0)
    wanted = np.linalg.solve(x.T @ x + 100 * np.eye(2), x.T @ y)
    assert_allclose(fit.model.emission.weights[0, 0], wanted, 1e-6)
    with pytest.raises(ValueError, match="no slopes"):
        hmm.baum_welch(PLAIN, COUNTS, prior=hmm.Prior(coefficients=1))


def test_a_law_of_stays_is_its_table(tmp_path):
    table = stats.nbinom.pmf(np.arange(6), [[2], [1]], [[0.5], [0.25]])
    table /= table.sum(1, keepdims=True)
    stays = hmm.Stays(hmm.NegativeBinomial([2.0, 3.0], [0.5, 1.0]), longest=6)
    models = [
        hmm.HMM.from_probs([1, 0], 1 - np.eye(2), PLAIN.emission, durations=x)
        for x in (stays, table)
    ]
    storage.save(tmp_path / "model", hmm.sort_states(models[0], key=[1, 0]))
    loaded = storage.load(tmp_path / "model")
    assert_allclose(loaded.durations, table[::-1])
    assert_allclose(*(hmm.log_likelihood(model, COUNTS) for model in (loaded, models[1])))
    assert hmm.criteria(loaded, COUNTS).num_parameters == 7


@pytest.mark.slow
@pytest.mark.parametrize("law", [hmm.Poisson, hmm.NegativeBinomial])
def test_a_fit_of_stays_reaches_the_maximum_for_their_lengths(law):
    lengths = 1 + np.random.default_rng(0).negative_binomial(6, [0.6, 0.4], (40, 2)).clip(max=15)
    states = np.tile([0, 1], 40).repeat(lengths.ravel())

    def loss(logs, own, is_cut):
        mean, size = np.exp(logs)
        counts = (
            stats.poisson(mean) if law is hmm.Poisson else stats.nbinom(size, size / (size + mean))
        )
        terms = counts.logpmf(own - 1)
        if is_cut:  # the last stay may go on
            terms[-1] = np.log(counts.cdf(17) - counts.cdf(own[-1] - 2))
        return len(own) * counts.logcdf(17) - terms.sum()

    wanted = sum(optimize.minimize(loss, [1, 1], (lengths[:, k], k)).fun for k in (0, 1))
    family = hmm.Categorical.family(probs=np.eye(2))
    fit = hmm.fit(KEY, states, 2, family, max_duration=18, durations=law, restarts=2)
    assert (fit.stop_reason, fit.log_likelihoods[-1]) == (
        "converged",
        pytest.approx(-wanted, abs=1e-3),
    )
