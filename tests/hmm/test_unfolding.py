"""Explicit durations against enumeration, and sparse transitions against the dense oracle."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import hmm, storage
from seqjax.hmm.data.batching import pack_batch
from seqjax.hmm.data.encoding import read
from tests import oracle

KEY = jax.random.key(0)
INITIAL, TRANSITION = np.array([0.3, 0.7]), np.array([[0.2, 0.8], [1.0, 0.0]])
DURATIONS, SYMBOLS = np.array([[0.1, 0.3, 0.6], [0.5, 0.5, 0]]), np.array([[0.8, 0.2], [0.3, 0.7]])
MODEL = hmm.HMM.from_probs(INITIAL, TRANSITION, SYMBOLS, durations=DURATIONS)


def stories(symbols, states=(), weight=1.0):
    """Yield the state at each step and the joint probability, for every list of stays."""
    if len(states) >= len(symbols):
        states = states[: len(symbols)]
        yield states, weight * SYMBOLS[states, symbols].prod()
        return
    for state, extra in itertools.product(range(2), range(3)):
        chance = (TRANSITION[states[-1]] if states else INITIAL)[state] * DURATIONS[state, extra]
        yield from stories(symbols, states + (state,) * (extra + 1), weight * chance)


@pytest.mark.slow
def test_durations_equal_enumeration():
    sequences = [[0, 0, 1, 0, 1], [1], [1, 1, 0]] * 30  # enough to share lanes
    found = (ask(MODEL, sequences)[-3:] for ask in (hmm.log_likelihood, hmm.smooth, hmm.filter))
    for symbols, likelihood, smoothed, filtered in zip(sequences[:3], *found, strict=True):
        states, weights = map(np.array, zip(*stories(symbols), strict=True))
        assert_allclose(np.exp(likelihood), weights.sum(), 1e-5)
        assert_allclose(smoothed[:, 1], weights @ states / weights.sum(), atol=1e-5)
        assert_allclose(filtered[-1], smoothed[-1], atol=1e-5)
    chain = hmm.to_chain(MODEL, sequences[0])
    assert_allclose(sj.log_partition(chain), hmm.log_likelihood(MODEL, sequences[0]), 1e-5)


@pytest.mark.slow
def test_a_fit_recovers_durations_from_the_models_own_sample(tmp_path):
    truth = hmm.HMM.from_probs([1, 0], 1 - np.eye(2), hmm.Poisson([1.0, 15.0]), durations=DURATIONS)
    states, counts = hmm.sample(KEY, truth, 4000)
    assert_allclose(states.mean(), hmm.stationary(truth)[1], atol=0.02)
    fit = hmm.fit(KEY, counts, 2, hmm.Poisson, max_duration=3, restarts=2)
    assert fit.stop_reason == "converged"
    storage.save(tmp_path / "model", hmm.sort_states(fit.model))
    model = storage.load(tmp_path / "model")
    assert_allclose(model.durations, DURATIONS, atol=0.05)
    assert_allclose(hmm.dwell_times(model), [2.5, 1.5], atol=0.1)
    assert (hmm.decode(model, counts) == states).mean() > 0.99
    with pytest.raises(ValueError, match="explicit durations"):
        hmm.filter_step(model, hmm.Belief.start(model), 1)


def test_baum_welch_runs_and_keeps_a_band():
    rng, size = np.random.default_rng(0), 64
    band = (np.eye(size) + np.roll(np.eye(size), 1, 1)) / 2
    model = hmm.HMM.from_probs(np.full(size, 1 / size), band, rng.dirichlet([3] * 4, size))
    sequences = list(rng.integers(4, size=(70, 6)))
    assert len(pack_batch(model, read(model, sequences)).layout.edges.sources) == 2 * size
    truths = [oracle.forward_backward(hmm.to_chain(model, symbols)) for symbols in sequences]
    counts = sum(truth.transition_counts for truth in truths)
    fit = hmm.baum_welch(model, sequences, max_iter=1)
    assert_allclose(fit.log_likelihoods[0], sum(truth.log_z for truth in truths), 1e-5)
    assert_allclose(fit.model.transition, counts / counts.sum(1, keepdims=True), 1e-4)
