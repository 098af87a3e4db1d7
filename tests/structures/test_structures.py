"""Every structure against a list of its outcomes, with ties, bans and masks."""

import functools
import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from seqjax import Chain, structures
from seqjax import semirings as sr
from tests.semirings.custom import Matrices
from tests.structures.examples import KINDS, MASKS, B, T, example, name_of, probabilities


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_sums_best_outcomes_and_losses(kind):
    structure, listed = example(kind)
    log_z, best = structures.log_partition(structure), jax.device_get(structures.viterbi(structure))
    marginals = np.asarray(structures.marginals(structure))
    loss = structures.crf_loss(structure, best.labels.clip(0))
    for row, outcomes in enumerate(listed):
        probs, total = probabilities(outcomes)
        assert_allclose(np.exp(log_z[row]), total, 1e-5)
        if not total:
            assert (best.score[row], loss[row], marginals[row].any()) == (-np.inf, np.inf, False)
            continue
        name = name_of([x[row] for x in best], row)
        assert best.score[row] == sum(outcomes[name]) == max(map(sum, outcomes.values()))
        assert_allclose(
            np.exp(-loss[row]), sum(p for o, p in probs.items() if o[0] == name[0]), 1e-5
        )
        expected = sum(p * np.eye(2)[np.array(outcome[0], int)] for outcome, p in probs.items())
        live = marginals[row] if kind == "hidden class" else marginals[row, MASKS[row]]
        assert_allclose(live, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["second order", "segments", "hidden class"])
@pytest.mark.slow
def test_samples_follow_the_distribution(kind):
    structure, listed = example(kind)
    keys = jax.random.split(jax.random.key(0), (3000, 1))
    draws = jax.device_get(structures.sample(keys, structure))
    probs, _ = probabilities(listed[2])
    seen = Counter(name_of([x[n, 2] for x in draws], 2) for n in range(3000))
    assert len(probs) > 3
    assert seen.keys() <= probs.keys()
    assert (
        stats.chisquare([seen[o] for o in probs], [3000 * p for p in probs.values()]).pvalue > 1e-3
    )


@pytest.mark.parametrize("kind", ["third order", "durations", "segments", "hidden class"])
def test_a_semiring_that_does_not_commute(kind):
    (structure, listed), matrices = example(kind), Matrices()
    counts, products = structures.path_sum(structure, sr.Product(sr.Count(), matrices))
    lifted = functools.cache(lambda score: np.asarray(matrices.lift(jnp.float32(score)), float))
    for row, outcomes in enumerate(listed):
        assert counts[row] == len(probabilities(outcomes)[0])
        each = (functools.reduce(np.dot, map(lifted, f), np.eye(2)) for f in outcomes.values())
        assert_allclose(products[row], sum(each), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["durations", "segments"])
@pytest.mark.slow
def test_segment_marginals_and_the_loss_of_a_segmentation(kind):
    structure, listed = example(kind)
    found, best = structures.segment_marginals(structure), structures.viterbi(structure)
    loss = structures.crf_loss(structure, best.labels.clip(0), starts=best.starts)
    expected = np.zeros(found.shape)
    for row, outcomes in enumerate(listed):
        probs, live = probabilities(outcomes)[0], np.flatnonzero(MASKS[row])
        assert_allclose(np.exp(-loss[row]), max(probs.values(), default=0), 1e-5)
        for (labels, starts), p in probs.items():
            for a, b in itertools.pairwise([*np.flatnonzero(starts), len(live)]):
                expected[row, live[a], b - a - 1, labels[a]] += p
    assert_allclose(found, expected, atol=1e-5)
    too_long = structures.crf_loss(structure, np.zeros((B, T), int), starts=np.zeros((B, T), bool))
    assert too_long[0] == np.inf


@pytest.mark.parametrize("longest", [1, 2])
def test_the_loss_of_every_segmentation_legal_or_not(longest):
    rng, mask = np.random.default_rng(0), np.array([0, 1, 1, 0, 1, 0], bool)
    chain = Chain(rng.normal(size=(6, 2)), rng.normal(size=(2, 2)), mask=mask)
    segment = rng.normal(size=(longest, 2))
    marks = np.array(list(itertools.product([0, 1], repeat=6)))
    labels, starts = np.ones((2, len(marks), 6), int)
    labels[:, mask], starts[:, mask] = marks[:, :3], marks[:, 3:]
    weights = np.zeros(len(marks))
    for row, (y, opens) in enumerate(zip(marks[:, :3], marks[:, 3:], strict=True)):
        runs = np.split(y, np.flatnonzero(opens[1:]) + 1)
        if all(len(run) <= longest and len(set(run)) == 1 for run in runs):
            score = chain.unary[mask, y].sum() + sum(segment[len(r) - 1, r[0]] for r in runs)
            score += sum(chain.transition[a[0], b[0]] for a, b in itertools.pairwise(runs))
            weights[row] = np.exp(score)
    copies = Chain(np.tile(chain.unary, (64, 1, 1)), chain.transition, mask=np.tile(mask, (64, 1)))
    found = structures.crf_loss(structures.SemiMarkov(copies, segment), labels, starts=starts > 0)
    # The first position starts a segment whatever its mark says, so each outcome is listed twice.
    assert_allclose(np.exp(-found), 2 * weights / weights.sum(), 1e-5)


@pytest.mark.parametrize("kind", ["third order", "segments", "hidden class"])
@pytest.mark.slow
def test_the_gradient_of_the_loss_matches_finite_differences(kind, float64):
    structure, rng = example(kind)[0], np.random.default_rng(0)
    best = structures.viterbi(structure)
    leaves, layout = jax.tree.flatten(structure)
    changes = [rng.normal(size=leaf.shape) for leaf in leaves]

    @jax.jit
    @jax.value_and_grad
    def loss(step):
        moved = [
            x if x.dtype == bool else x + step * d for x, d in zip(leaves, changes, strict=True)
        ]
        each = structures.crf_loss(jax.tree.unflatten(layout, moved), best.labels.clip(0))
        return each.sum(where=best.score > -np.inf)

    assert_allclose(loss(0.0)[1], (loss(1e-5)[0] - loss(-1e-5)[0]) / 2e-5, 1e-6)


def test_segments_need_no_array_of_lengths_by_pairs():
    length, longest, size = 200, 100, 100
    chain = Chain(jnp.zeros((length, size)), jnp.zeros((size, size)))
    structure = structures.SemiMarkov(chain, jnp.zeros((length, longest, size)))
    compiled = jax.jit(jax.grad(structures.log_partition)).lower(structure).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * length * longest * size**2 / 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda c: structures.HigherOrder(c, [np.zeros((2, 2, 3))]), r"tables\[0\] has shape"),
        (lambda c: structures.HigherOrder(c, np.zeros((2, 2, 2))), r"pass \[table\]"),
        (lambda c: structures.SemiMarkov(c, np.zeros((4, 3, 2))), r"\(L, 2\) or \(5, L, 2\)"),
        (lambda c: structures.HiddenStates(c, 3), "a number that divides"),
        (lambda c: structures.HiddenClass([c, c._replace(end=np.zeros(2))]), r"chains\[1\]"),
        (lambda c: structures.HiddenStates(c, 1), "label 1 at position 0 is out of range"),
        (lambda c: c, "plain Chain"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        structures.crf_loss(make(Chain(np.zeros((5, 2)), np.eye(2))), [1] * 5)
