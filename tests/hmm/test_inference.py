import itertools

import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import hmm
from tests.hmm.reference import EMISSIONS, forward_backward, log_densities, model_of, simulate

KEY = jax.random.key(0)
MODEL = model_of(hmm.Poisson([3.0, 6.0]))
VALUES = simulate(MODEL.emission, 40, holes=0.1)[1]
SEQUENCES = np.split(VALUES, [1, 5, 14, 20, 22, 30])


def path_probabilities(values):
    unary = log_densities(MODEL.emission, values)
    paths = np.array(list(itertools.product(range(2), repeat=len(values))))
    scores = MODEL.log_initial[paths[:, 0]] + unary[np.arange(len(values)), paths].sum(1)
    weights = np.exp(scores + MODEL.log_transition[paths[:, :-1], paths[:, 1:]].sum(1))
    return paths, weights / weights.sum()


def test_packed_answers_are_those_of_each_sequence():
    answers = [
        query(MODEL, SEQUENCES)
        for query in (hmm.log_likelihood, hmm.filter, hmm.smooth, hmm.decode)
    ]
    likeliest = hmm.decode(MODEL, SEQUENCES, method="posterior")
    for values, *found, best, each in zip(SEQUENCES, *answers, likeliest, strict=True):
        expected = forward_backward(MODEL, values)
        for actual, wanted in zip(found, expected, strict=False):
            np.testing.assert_allclose(actual, wanted, atol=1e-5)
        paths, probs = path_probabilities(values)
        assert best.tolist() == paths[probs.argmax()].tolist()
        assert each.tolist() == expected[2].argmax(1).tolist()


def test_an_impossible_sequence_spoils_no_other():
    model = model_of([[0.5, 0.5, 0.0], [0.2, 0.8, 0.0]])
    sequences = [np.arange(20) % 2, [0, 2, 1], [1, 0], [], [1]]
    totals = hmm.log_likelihood(model, sequences)
    assert (totals[1], totals[3]) == (-np.inf, 0)
    assert totals[2] == pytest.approx(forward_backward(model, [1, 0])[0])
    filtered = hmm.filter(model, sequences)
    np.testing.assert_allclose(filtered[1].sum(1), [1, 0, 0])
    np.testing.assert_allclose(filtered[4], forward_backward(model, [1])[1], 1e-5)


def test_posterior_samples_have_the_right_distribution():
    paths, probs = path_probabilities(SEQUENCES[1])
    draws = hmm.sample_states(KEY, MODEL, SEQUENCES, num_samples=4000)[1]
    np.testing.assert_allclose((draws[:, None] == paths).all(-1).mean(0), probs, atol=0.02)


def test_filtering_never_looks_ahead():
    np.testing.assert_array_equal(hmm.filter(MODEL, VALUES[:15]), hmm.filter(MODEL, VALUES)[:15])


def test_filtering_one_observation_at_a_time():
    def step(belief, value):
        belief = hmm.filter_step(MODEL, belief, value)
        return belief, belief

    total, filtered, _, _ = forward_backward(MODEL, VALUES)
    beliefs = jax.lax.scan(step, hmm.Belief.start(MODEL), VALUES)[1]
    np.testing.assert_allclose(beliefs.probs, filtered, atol=1e-5)
    assert beliefs.log_evidence.sum() == pytest.approx(total)


def test_forecasts_are_powers_of_the_transition():
    for values, found in zip(SEQUENCES, hmm.forecast(MODEL, SEQUENCES, 3), strict=True):
        now, edges = forward_backward(MODEL, values)[1][-1], np.exp(MODEL.log_transition)
        states = [now @ np.linalg.matrix_power(edges, h) for h in (1, 2, 3)]
        np.testing.assert_allclose(found.states, states, atol=1e-5)
        np.testing.assert_allclose(found.observations, states @ MODEL.emission.rates, atol=1e-4)


def test_simulated_futures_average_to_the_forecast():
    futures = jax.vmap(lambda key: hmm.sample(key, MODEL, 3, after=VALUES))
    draws = futures(jax.random.split(KEY, 5000))
    expected = hmm.forecast(MODEL, VALUES, 3)
    np.testing.assert_allclose(draws.states.mean(0), expected.states[:, 1], atol=0.02)
    np.testing.assert_allclose(draws.observations.mean(0), expected.observations, atol=0.1)


def test_an_autoregression_continues_its_series():
    emission = hmm.Regression([[[1.0, 1.0, 10.0]]], [[0.0]], [[[1e-12]]], lags=2)
    model = hmm.HMM.from_probs([1], [[1]], emission)
    past = np.column_stack([hmm.lagged([1, 1, 2, 3], 2), np.zeros(4)])
    future = hmm.sample(KEY, model, 3, after=past, given=[0, 0, 1]).observations
    np.testing.assert_allclose(future[:, 0], [5, 8, 23], 1e-5)


def test_the_stationary_distribution_of_periodic_sticky_and_split_chains():
    def stationary(transition):
        return hmm.stationary(hmm.HMM.from_probs([0.2, 0.8], transition, MODEL.emission))

    np.testing.assert_allclose(stationary([[0, 1], [1, 0]]), [0.5, 0.5])
    np.testing.assert_allclose(stationary([[1, 3e-30], [1e-30, 1]]), [0.25, 0.75])
    np.testing.assert_allclose(stationary(np.eye(2)), [0.2, 0.8])
    np.testing.assert_allclose(hmm.dwell_times(MODEL), [10, 5])


def test_sorting_gives_one_order_whatever_the_numbering():
    for emission in EMISSIONS.values():
        model, order = model_of(emission), np.array([1, 0])
        swapped = hmm.HMM(
            model.log_initial[order], model.log_transition[::-1, ::-1], emission.permuted(order)
        )
        jax.tree.map(np.testing.assert_array_equal, *map(hmm.sort_states, (model, swapped)))


def test_a_faint_edge_given_in_float64_survives():
    model = hmm.HMM.from_probs([1, 0], np.array([[1, 1e-40], [0, 1]]), np.eye(2))
    assert sj.log_partition(hmm.to_chain(model, [0, 1])) == pytest.approx(np.log(1e-40))


@pytest.mark.parametrize("symbol", [-1, 3, 2**31 - 1, 0.5])
def test_a_symbol_out_of_range_is_an_error_or_nan_unless_masked(symbol):
    model, symbols = model_of(EMISSIONS["categorical"]), np.array([0, symbol])
    with pytest.raises(ValueError, match="position 1 of sequence 0"):
        hmm.to_chain(model, symbols)
    assert np.isnan(jax.jit(hmm.to_chain)(model, symbols).unary[1]).all()
    masked = sj.log_partition(hmm.to_chain(model, symbols, [True, False]))
    assert masked == pytest.approx(forward_backward(model, [0])[0])


def test_padding_reaches_no_gradient():
    model = model_of(EMISSIONS["gaussian"])
    slope = jax.jit(jax.grad(lambda m, x: sj.log_partition(hmm.to_chain(m, x, [1, 0, 1]))))
    clean, *dirty = (
        slope(model, np.array([[1, np.nan], [fill] * 2, [3, -2]]))
        for fill in (0, np.nan, np.inf, 1e30)
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(clean))
    for found in dirty:
        jax.tree.map(np.testing.assert_array_equal, found, clean)
