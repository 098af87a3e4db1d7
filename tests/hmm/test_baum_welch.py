import chex
import jax
import numpy as np
import optax
import pytest

import seqjax as sj
from seqjax import hmm
from tests.hmm.reference import EMISSIONS, MEANS, forward_backward, model_of, simulate

LENGTHS = [1, 4, 9, 0, 30, 17, 2, 25, 12]


def ragged(name, seed=0, holes=0.0):
    states, values = simulate(EMISSIONS[name], sum(LENGTHS), seed, holes)
    cuts = np.cumsum(LENGTHS)[:-1]
    return np.split(states, cuts), np.split(values, cuts)


def textbook_step(model, sequences, weights):
    """Return the log-likelihood, and the expected starts, pairs and posteriors."""
    kept = [(x, w) for x, w in zip(sequences, weights, strict=True) if len(x)]
    found = [[w * part for part in forward_backward(model, x)] for x, w in kept]
    total, _, posteriors, pairs = zip(*found, strict=True)
    return sum(total), sum(p[0] for p in posteriors), sum(pairs), np.concatenate(posteriors)


def rows(counts):
    return counts / counts.sum(-1, keepdims=True)


@pytest.mark.parametrize("weights", [[1] * 9, [2, 0.5, 1, 1, 3, 1, 0, 1, 1]])
def test_one_iteration_is_the_textbooks(weights):
    model, (_, sequences) = model_of(EMISSIONS["gaussian"]), ragged("gaussian")
    total, starts, pairs, posteriors = textbook_step(model, sequences, weights)
    fit = hmm.baum_welch(model, sequences, weights=weights, max_iter=1)
    assert fit.log_likelihoods[0] == pytest.approx(total, rel=1e-6)
    assert fit.log_likelihoods[1] == pytest.approx(textbook_step(fit.model, sequences, weights)[0])
    np.testing.assert_allclose(fit.model.initial, rows(starts), atol=1e-5)
    np.testing.assert_allclose(fit.model.transition, rows(pairs), atol=1e-5)
    values = np.concatenate(sequences)
    for k, weight in enumerate(posteriors.T):
        mean, covariance = np.average(values, 0, weight), np.cov(values.T, aweights=weight, ddof=0)
        np.testing.assert_allclose(fit.model.emission.means[k], mean, atol=1e-5)
        np.testing.assert_allclose(fit.model.emission.covariances[k], covariance, atol=1e-5)


def test_priors_add_their_counts():
    model, (_, sequences) = model_of(EMISSIONS["gaussian"]), ragged("gaussian")
    _, starts, pairs, posteriors = textbook_step(model, sequences, [1] * 9)
    prior = hmm.Prior(initial=2, transition=3, sticky=10, covariance=5.0, covariance_weight=7)
    fit = hmm.baum_welch(model, sequences, prior=prior, max_iter=1)
    np.testing.assert_allclose(fit.model.initial, rows(starts + 1), atol=1e-5)
    np.testing.assert_allclose(fit.model.transition, rows(pairs + 2 + 10 * np.eye(2)), atol=1e-5)
    weight = posteriors[:, 0]
    scatter = np.cov(np.concatenate(sequences).T, aweights=weight, ddof=0) * weight.sum()
    expected = (scatter + 7 * 5 * np.eye(2)) / (weight.sum() + 7)
    np.testing.assert_allclose(fit.model.emission.covariances[0], expected, atol=1e-5)
    longer = hmm.baum_welch(model, sequences, prior=prior, tol=0, max_iter=30)
    assert longer.stop_reason == "max_iter"
    assert np.diff(longer.objectives).min() > -1e-3


def test_missing_values_are_marginalised():
    model, (_, sequences) = model_of(EMISSIONS["gaussian"]), ragged("gaussian", holes=0.3)
    fit = hmm.baum_welch(model, sequences)
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[-1] == pytest.approx(textbook_step(fit.model, sequences, [1] * 9)[0])


def test_em_with_every_label_is_counting():
    states, sequences = ragged("poisson")
    model = model_of(hmm.Poisson([9.0, 10.0]))
    counted = hmm.fit_supervised(sequences, states, 2, hmm.Poisson)
    values, path = np.concatenate(sequences), np.concatenate(states)
    np.testing.assert_allclose(counted.emission.rates, [values[path == k].mean() for k in (0, 1)])
    fit = hmm.baum_welch(model, sequences, labels=states, max_iter=1)
    chex.assert_trees_all_close(fit.model, counted, atol=1e-5)

    few = [np.where(np.arange(len(s)) == 5, 1 - s, -1) for s in states]  # and the other way round
    fit = hmm.fit(jax.random.key(0), sequences, 2, hmm.Poisson, labels=few, restarts=1)
    swapped = fit.model.emission.rates
    assert swapped[0] > 15 > 5 > swapped[1]


@pytest.mark.slow
def test_frozen_entries_and_zeros_are_unchanged_to_the_bit():
    model = hmm.HMM.from_probs([0.3, 0.7], [[0.9, 0.1], [0, 1]], EMISSIONS["gaussian"])
    _, sequences = ragged("gaussian")
    one = np.array([[True, False], [False, False]])
    frozen = {"initial": True, "means": one, "covariances": [False, True]}
    shifted = model._replace(emission=hmm.Gaussian(MEANS + 0.1, model.emission.covariances))
    for fit in (
        hmm.baum_welch(shifted, sequences, frozen=frozen, prior=hmm.Prior.smoothing(1)),
        hmm.fit_by_gradient(shifted, sequences, optax.adamw(0.05), frozen=frozen, max_iter=20),
    ):
        assert fit.objectives[-1] > fit.objectives[0]
        assert fit.model.log_initial.tobytes() == model.log_initial.tobytes()
        assert fit.model.log_transition[1].tolist() == [-np.inf, 0]
        assert ((fit.model.emission.means == shifted.emission.means) == one).all()
        assert (fit.model.emission.covariances[1] == model.emission.covariances[1]).all()
    chex.assert_trees_all_equal(hmm.baum_welch(model, sequences, max_iter=0).model, model)


def test_free_entries_share_what_frozen_ones_leave():
    model, (_, sequences) = model_of(EMISSIONS["categorical"]), ragged("categorical")
    posteriors = textbook_step(model, sequences, [1] * 9)[3]
    counts = posteriors[:, 0] @ np.eye(3)[np.concatenate(sequences).astype(int)]
    frozen = {"probs": [[True, False, False], [False] * 3]}
    found = hmm.baum_welch(model, sequences, frozen=frozen, max_iter=1).model.emission.probs[0]
    np.testing.assert_allclose(found, [0.7, *(0.3 * rows(counts[1:]))], atol=1e-6)


@pytest.mark.slow
def test_em_step_runs_under_jit_and_vmap():
    model = model_of(EMISSIONS["poisson"])
    values = simulate(model.emission, 60)[1].reshape(2, 3, 10)
    mask = np.arange(10) < np.array([10, 4, 0])[:, None]
    padded = np.where(mask, values, -np.inf)
    updates = jax.jit(jax.vmap(lambda x: hmm.em_step(model, x, mask, frozen="initial")))(padded)
    sequences = [values[1, 0], values[1, 1, :4]]
    total, _, pairs, posteriors = textbook_step(model, sequences, [1, 1])
    assert updates.log_likelihood[1] == pytest.approx(total)
    np.testing.assert_allclose(updates.model.transition[1], rows(pairs), atol=1e-5)
    rates = np.concatenate(sequences) @ posteriors / posteriors.sum(0)
    np.testing.assert_allclose(updates.model.emission.rates[1], rates, 1e-5)


@pytest.mark.slow
def test_gradient_training_reaches_ems_optimum():
    model, (_, sequences) = model_of(hmm.Poisson([5.0, 10.0])), ragged("poisson")
    weights = np.arange(9.0)
    em = hmm.baum_welch(model, sequences, weights=weights)
    fit = hmm.fit_by_gradient(model, sequences, optax.lbfgs(), weights=weights)
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[[0, -1]] == pytest.approx(em.log_likelihoods[[0, -1]], rel=1e-5)


@pytest.mark.slow
def test_transitions_that_depend_on_inputs_are_learnt():
    pushes = np.array([[[0.0], [2.0]], [[-1.0], [0.0]]])
    truth = model_of(EMISSIONS["poisson"])._replace(input_weights=pushes)
    inputs = np.random.default_rng(0).normal(size=(8, 600, 1))
    keys = jax.random.split(jax.random.key(0), 8)
    values = jax.vmap(lambda k, u: hmm.sample(k, truth, 600, inputs=u).observations)(keys, inputs)
    start = truth._replace(input_weights=np.zeros((2, 2, 1)))
    fit = hmm.fit_by_gradient(start, values, optax.adam(0.1), inputs=inputs, max_iter=150)
    np.testing.assert_allclose(np.diff(fit.model.input_weights, axis=1).ravel(), [2, 1], atol=0.25)

    edges = jax.nn.log_softmax(truth.log_transition + pushes[..., 0] * inputs[0, 1:, None])
    unary = truth.emission.log_density(values[0] * 1.0)
    expected = float(sj.log_partition(sj.Chain(unary, edges, truth.log_initial)))
    assert hmm.log_likelihood(truth, values[0], inputs=inputs[0]) == pytest.approx(expected, 1e-5)
    with pytest.raises(ValueError, match="pass inputs="):
        hmm.baum_welch(start, values)


def test_a_callback_can_stop_the_fit():
    model, (_, sequences) = model_of(EMISSIONS["gaussian"]), ragged("gaussian")
    seen = []
    fit = hmm.baum_welch(
        model, sequences, tol=0, callback=lambda s: seen.append(s) or s.iteration == 2
    )
    assert (fit.stop_reason, len(fit.log_likelihoods)) == ("callback", 3)
    assert seen[-1].params is fit.model
