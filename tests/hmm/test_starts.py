"""Starts of several kinds, and the further rounds of a fit whose starts disagree."""

import jax
import numpy as np
import pytest

from seqjax import hmm
from seqjax.hmm.fitting import search

BRANCHES = [[0] * a + [b] * (12 - a) for a in (8, 9, 10) for b in (1, 2, 3)] * 5
ONWARD = np.triu(np.ones((4, 4), bool))


def branches(seed=0, transition=ONWARD, **options):
    return hmm.fit(
        jax.random.key(seed), BRANCHES, 4, hmm.Categorical, transition=transition, **options
    )


@pytest.mark.parametrize("transition", [ONWARD, ONWARD / ONWARD.sum(1, keepdims=True)])
def test_paths_that_branch_are_found_on_every_key(transition):
    for seed in range(5):
        fit = branches(seed, transition)
        assert fit.log_likelihoods[-1] == pytest.approx(
            360 * np.log(8 / 9) + 45 * np.log(1 / 27), abs=1e-3
        )
        assert fit.log_likelihoods[-1] == fit.restart_scores.max()
        assert not fit.model.transition[~ONWARD].any()


def test_further_rounds_are_bounded_seen_by_the_callback_and_counted(monkeypatch):
    monkeypatch.setattr(search, "_AGREED", 9)
    steps = []
    fit = branches(callback=steps.append)
    assert 8 < len(fit.restart_scores) <= 64
    assert [step.iteration for step in steps] == sorted(step.iteration for step in steps)
    assert steps[-1].value == pytest.approx(fit.log_likelihoods[-1], abs=1e-3)
    reached = (fit.restart_scores > fit.restart_scores.max() - 0.01).sum()
    assert f"{reached} of {len(fit.restart_scores)} starts reached" in str(
        hmm.summary(fit, BRANCHES)
    )

    stopped = branches(callback=lambda step: step.iteration == steps[-2].iteration)
    assert stopped.stop_reason == "callback"
    assert len(branches(restarts=8).restart_scores) == len(branches(max_iter=3).restart_scores) == 8


@pytest.mark.slow
def test_equal_sequences_count_as_often_as_they_occur():
    fit = hmm.fit(
        jax.random.key(0), BRANCHES * 2, 2, hmm.Categorical, weights=np.arange(90), restarts=2
    )
    total = hmm.log_likelihood(fit.model, BRANCHES * 2) @ np.arange(90)
    assert fit.log_likelihoods[-1] == pytest.approx(total, 1e-5)


def test_a_state_that_has_shrunk_onto_one_value_is_no_better_fit():
    sound, shrunk = (
        hmm.HMM.from_probs([0.5, 0.5], np.eye(2), hmm.Gaussian([[0.0], [1]], [[[1.0]], [[x]]]))
        for x in (0.01, 1e-20)
    )
    assert search._is_spike(shrunk, sound)
    assert not search._is_spike(sound, sound)


def test_data_that_the_zeros_rule_out_are_named():
    family = hmm.Categorical.family(probs=np.eye(4))
    with pytest.raises(ValueError, match="reaches position 12 of sequence 45"):
        hmm.fit(jax.random.key(0), [*BRANCHES, [*BRANCHES[0], 0]], 4, family, transition=ONWARD)
    with pytest.raises(ValueError, match="each column of probs is for"):
        hmm.fit(jax.random.key(0), np.array(["well", "ill", "worse", "dead"]), 4, family)
