"""Continuous time, against SciPy's exponential and against closed forms."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

import seqjax as sj
from seqjax import hmm, storage

KEY = jax.random.key(0)
Q = np.array([[-0.7, 0.5, 0.2], [0.3, -0.9, 0.6], [0, 0, 0]])
READ = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
SLOPES = np.array([[0, 0.5, -1], [0.3, 0, 0.2], [0, 0, 0]])[..., None]
ILL = hmm.HMM.from_intensities([0.7, 0.3, 0], Q, READ, [2], input_weights=SLOPES)
SEEN, TIMES = np.array([0, 1, np.nan, 1, 2, 2]), np.array([3, 3.5, 5, 5, 7.25, 9])
DOSES = np.array([0.0, 1, -1, 2, 0.5, 0])


def generator(rates):
    rates = rates * (1 - np.eye(len(rates)))
    return rates - np.diag(rates.sum(1))


def likelihood(initial, q, read, seen, times, pushes=None, dead=None):
    alpha, is_alive = np.array(initial, float), True
    for t, symbol in enumerate(seen):
        own = q if pushes is None else generator(q * np.exp(pushes[t]))
        alpha = alpha @ linalg.expm(own * (times[t] - times[t - 1])) if t else alpha
        if t and symbol == dead and is_alive:
            alpha = alpha @ own
        is_alive &= symbol != dead
        alpha = alpha if np.isnan(symbol) else alpha * read[:, int(symbol)]
    return np.log(alpha.sum())


WANTED = likelihood(ILL.initial, Q, READ, SEEN, TIMES, SLOPES[..., 0] * DOSES[:, None, None], 2)


def visits(rng, q, count, gaps):
    """Draw states at uneven times, from the first one."""
    times = np.cumsum(gaps, 1)
    moves, states = linalg.expm(q * gaps[..., None, None]), [np.zeros(count, int)]
    for t in range(1, gaps.shape[1]):
        rows = moves[np.arange(count), t, states[-1]].cumsum(1)[:, :-1]
        states.append((rng.random((count, 1)) > rows).sum(1))
    return list(np.transpose(states)), list(times)


def test_the_likelihood_with_inputs_a_gap_a_tie_and_an_exact_death():
    found = hmm.log_likelihood(
        ILL, [SEEN, SEEN[:2]], times=[TIMES, TIMES[:2]], inputs=[DOSES, DOSES[:2]]
    )
    assert found[0] == pytest.approx(WANTED, abs=1e-12)
    stamps = pd.Timestamp("2020-01-01") + pd.to_timedelta(TIMES, "s")
    assert hmm.log_likelihood(ILL, SEEN, times=stamps, inputs=DOSES) == pytest.approx(WANTED)


def test_a_missing_row_before_a_death_changes_nothing():
    model = ILL._replace(input_weights=None)
    whole = hmm.log_likelihood(model, [0, 2], times=[0, 2])
    assert hmm.log_likelihood(model, [0, None, 2, None, 2], times=[0, 1, 2, 3, 4]) == pytest.approx(
        whole
    )
    assert hmm.smooth(model, [0, None, 2], times=[0, 1, 2])[1, 2] == 0
    expected = (hmm.filter(model, [0], times=[0]) @ linalg.expm(2 * Q))[0]
    assert_allclose(hmm.predict(model, [0, 2], times=[0, 2]).states[1], expected)
    assert_allclose(hmm.forecast(model, [0], 2, times=[0, 1, 2]).states[1], expected)


def test_traced_times_skip_masked_steps_and_give_nan_if_they_go_back():
    @jax.jit
    def total(seen, times, mask):
        chain = hmm.to_chain(ILL, seen, mask, times=times, inputs=np.insert(DOSES, 2, np.nan))
        return sj.log_partition(chain)

    seen, times = np.insert(SEEN, 2, 2), np.insert(TIMES, 2, np.nan)
    assert float(total(seen, times, np.arange(7) != 2)) == pytest.approx(WANTED, abs=1e-5)
    assert np.isnan(total(seen, -times, np.arange(7) != 2))
    on_host = hmm.to_chain(ILL, SEEN, times=TIMES + 1e9, inputs=DOSES)
    assert float(sj.log_partition(on_host)) == pytest.approx(WANTED, abs=1e-5)


def test_filtering_step_by_step():
    belief, total = hmm.Belief.start(ILL), 0
    for seen, time, dose in zip(SEEN, TIMES + 1e9, DOSES, strict=True):
        belief = hmm.filter_step(ILL, belief, seen, times=time, inputs=dose)
        total += belief.log_evidence
    assert total == pytest.approx(WANTED, abs=1e-6)
    with pytest.raises(ValueError, match="go back"):
        hmm.filter_step(ILL, belief, 2, times=0, inputs=0)


def test_repeated_eigenvalues_over_twenty_orders_of_magnitude():
    model = hmm.HMM.from_intensities(np.eye(6)[0], generator(2 * np.eye(6, k=1)), np.eye(6))
    gaps = 10.0 ** np.arange(-12, 9)
    for jumps in 0, 4:
        found = hmm.log_likelihood(model, [np.array([0, jumps])] * 21, times=[[0, x] for x in gaps])
        assert_allclose(found, stats.poisson.logpmf(jumps, 2 * gaps), 1e-11, 1e-13)


def test_rates_that_are_far_apart():
    q = generator(np.array([[0, 1e6, 0], [3e6, 0, 1e-6], [0, 0, 0]]))
    model, spans = hmm.HMM.from_intensities([1, 0, 0], q, np.eye(3)), np.array([1.0, 1e6, 1e8])
    found = hmm.transition_over(model, spans)[:, 0]
    assert_allclose(found[:, 2], -np.expm1(-spans * 1e-6 / 4), 1e-6)
    assert_allclose(found[:, 0], 0.75 * np.exp(-spans * 1e-6 / 4), 1e-9)


def test_what_the_parameters_imply():
    dosed = generator(Q * np.exp(2 * SLOPES[..., 0]))
    assert_allclose(hmm.transition_over(ILL, 1.5, inputs=2), linalg.expm(1.5 * dosed), 0, 1e-13)
    assert_allclose(hmm.dwell_times(ILL, inputs=2), [*-1 / dosed.diagonal()[:2], np.inf])
    assert_allclose(ILL.intensities, Q)
    assert_allclose(ILL.transition, linalg.expm(Q), 0, 1e-13)
    back_and_forth = hmm.HMM.from_intensities("stationary", [[-1, 1], [3, -3]], np.eye(2))
    assert_allclose([back_and_forth.initial, hmm.stationary(back_and_forth)], [[0.75, 0.25]] * 2)
    stepping = hmm.HMM.from_probs([1, 0], [[0.5, 0.5], [0, 1]], np.eye(2))
    assert_allclose(hmm.transition_over(stepping, [0, 3])[:, 0, 0], [1, 0.125])


def test_it_is_saved_and_sorted_whole(tmp_path):
    storage.save(tmp_path / "model", hmm.sort_states(ILL, key=[2, 1, 0]))
    model = pickle.loads(pickle.dumps(storage.load(tmp_path / "model")))
    assert model.is_exact.tolist() == [1, 0, 0]
    assert hmm.log_likelihood(model, SEEN, times=TIMES, inputs=DOSES) == pytest.approx(WANTED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": TIMES[::-1]}, "go back from 9.0 to 7.25 at position 1"),
        ({"times": TIMES * np.nan}, "is not a time"),
        ({"times": ["2020-01-01"] * 6}, "to_datetime"),
        ({"times": TIMES[:3]}, "6 positions but 3 times"),
        ({"times": None}, "continuous time; pass times"),
        ({"model": ILL._replace(emission=hmm.Poisson([1.0, 2, 3]))}, "may be in the exact state 2"),
        ({"model": hmm.HMM.from_probs([1], [[1]], [[0.2, 0.3, 0.5]]), "inputs": None}, "in steps"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        hmm.smooth(**{"model": ILL, "sequences": SEEN, "times": TIMES, "inputs": DOSES} | change)


def test_what_is_no_generator_is_refused():
    with pytest.raises(ValueError, match="row 0 of intensities sums to"):
        hmm.HMM.from_intensities([1, 0, 0], Q.clip(0), READ)
    with pytest.raises(ValueError, match="exact state 1 can be left"):
        hmm.HMM.from_intensities([1, 0, 0], Q, READ, exact=[1])
    with pytest.raises(ValueError, match="from 0 to 2"):
        hmm.HMM.from_intensities([1, 0, 0], Q, READ, exact=[3])


def test_draws_follow_the_exponential():
    model, times = ILL._replace(input_weights=None), np.array([0, 0.5, 2.5])
    draw = jax.jit(jax.vmap(lambda key: hmm.sample(key, model, 3, times=times).states))
    shares = np.eye(3)[draw(jax.random.split(KEY, 4000))].mean(0)
    assert_allclose(shares, [model.initial @ linalg.expm(Q * t) for t in times], 0, 0.025)


@pytest.mark.slow
def test_a_fit_with_gaps_of_every_size_reaches_scipys_optimum_in_any_unit():
    rng, q = np.random.default_rng(0), generator(np.array([[0, 1.0], [3, 0]]))
    states, times = visits(rng, q, 40, 10 ** rng.uniform(-4, 6, (40, 8)))
    path, gaps = np.array(states), np.diff(times)

    def loss(logs):
        a, b = np.exp(logs)
        moved = np.where(path[:, :-1], b, a) / (a + b) * -np.expm1(-(a + b) * gaps)
        return -np.log(np.where(np.diff(path), moved, 1 - moved)).sum()

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead", tol=1e-10)
    family = hmm.Categorical.family(probs=np.eye(2))
    for unit in 1, 1e7:
        fit = hmm.fit(KEY, states, 2, family, times=[unit * x for x in times])
        assert fit.stop_reason == "converged"
        assert fit.log_likelihoods[-1] == pytest.approx(-best.fun, abs=1e-4)
        assert_allclose(-unit * fit.model.intensities.diagonal(), np.exp(best.x), 2e-3)


@pytest.mark.slow
def test_survival_has_the_hazard_ratio_and_the_errors_of_its_closed_form():
    rng, treated = np.random.default_rng(0), np.arange(80) % 2
    lives = rng.exponential(1 + treated)
    frame = pd.DataFrame(
        {
            "id": np.arange(80).repeat(2),
            "dead": np.c_[0 * treated, lives < 2].ravel(),
            "time": np.c_[0 * lives, lives.clip(max=2)].ravel(),
            "treated": treated.repeat(2),
        }
    ).sort_values("time", kind="stable")
    deaths, exposure = (np.bincount(treated, x) for x in (lives < 2, lives.clip(max=2)))
    data = {
        "sequences": frame.groupby("id").dead,
        "times": frame.time,
        "inputs": frame[["treated"]],
    }
    family = hmm.Categorical.family(probs=np.eye(2))
    fit = hmm.fit(KEY, num_states=2, family=family, exact=[1], restarts=1, **data)
    rows = hmm.summary(fit, **data).to_frame()
    ratio, error = np.divide(*(deaths / exposure)[::-1]), np.sqrt((1 / deaths).sum())
    wanted = ratio * np.exp(np.array([0, -1, 1]) * special.ndtri(0.975) * error)
    found = rows.loc["hazard_ratios[0, 1, treated]", ["estimate", "low", "high"]]
    assert_allclose(found.to_numpy(float), wanted, 1e-3)
    assert rows.error["intensities[0, 1]"] == pytest.approx(deaths[0] ** 0.5 / exposure[0], 1e-3)


@pytest.mark.slow
def test_every_other_way_to_fit_nears_the_same_intensities():
    rng, q = np.random.default_rng(1), generator(np.array([[0, 1.0], [2, 0]]))
    states, times = visits(rng, q, 400, rng.exponential(0.3, (400, 8)))
    start = hmm.HMM.from_intensities([1, 0], q / 3, np.eye(2))
    best = hmm.baum_welch(start, states, times=times).model
    assert_allclose(best.intensities, q, 0.15)
    online = hmm.online_em(start, states * 8, times=times * 8, batch_steps=1024)
    assert_allclose(online.model.intensities, best.intensities, 0.05)
    stepped = hmm.em_step(best, np.array(states), times=np.array(times)).model
    assert_allclose(stepped.intensities, best.intensities, 1e-3)
    known = hmm.fit_supervised(states, states, 2, hmm.Categorical, times=times)
    assert_allclose(known.intensities, best.intensities, 1e-3)


@pytest.mark.slow
def test_a_stationary_start_counts_in_the_intensities():
    start = hmm.HMM.from_intensities("stationary", [[-1, 1], [1, -1]], np.eye(2))
    states, times = list(np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [0, 0, 1]])), [[0, 0.5, 2]] * 4

    def loss(logs):
        rates = np.exp(logs)
        q = generator(np.array([[0, rates[0]], [rates[1], 0]]))
        return -sum(
            likelihood(rates[::-1] / rates.sum(), q, np.eye(2), x, times[0]) for x in states
        )

    fit = hmm.baum_welch(start, states, times=times, initial="stationary")
    assert fit.log_likelihoods[-1] == pytest.approx(-optimize.minimize(loss, [0, 0]).fun, abs=1e-4)


@pytest.mark.slow
def test_exact_states_may_come_from_an_iterator():
    family, data = hmm.Categorical.family(probs=np.eye(2)), [[0, 0, 1], [0, 1]]
    options = {"times": [[0, 1, 2.5], [0, 1.5]], "exact": iter([1]), "restarts": 1}
    fit = hmm.fit(jax.random.key(0), data, 2, family, **options)
    assert fit.model.intensities[0, 1] == pytest.approx(2 / 4, rel=1e-3)  # deaths over time lived


@pytest.mark.parametrize(("shared", "count"), [((), 4 + 4), ("parts.0.variances", 4 + 3)])
def test_a_measurement_that_is_missing_at_death_has_no_parameters_there(shared, count):
    measured = hmm.DiagonalGaussian([[0.0], [1], [2]], np.ones((3, 1)))
    emission = hmm.Independent([measured, hmm.Categorical.from_probs([[1, 0], [1, 0], [0, 1]])])
    model = hmm.HMM.from_intensities([1, 0, 0], Q, emission, exact=[2])
    rows = np.array([[0.1, 0], [-0.3, 0], [1.2, 0], [0.8, 0], [np.nan, 1]])
    fit = hmm.baum_welch(model, rows, times=np.arange(5), shared=shared, max_iter=1, tol=0)
    assert hmm.criteria(fit, rows, times=np.arange(5)).num_parameters == count
