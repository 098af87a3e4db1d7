"""Temperatures, marginals under a semiring, counts and sparsemax, against lists of the paths."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import seqjax as sj
from seqjax import semirings as sr
from tests import oracle
from tests.chain.examples import K, T, answers, batch, normal, with_padding

LAYOUT = "per position"


def divided(row, temperature):
    return oracle.enumerate_all(sj.Chain(*(np.float64(x) / temperature for x in row[:4]), row.mask))


@pytest.mark.slow
def test_the_derivative_by_the_temperature_is_the_entropy():
    chain = with_padding(batch(LAYOUT), np.nan)

    def both(t):
        by_scaling = sj.log_partition(sj.scaled(chain, 1 / t))
        legal = by_scaling > -np.inf
        return sj.path_sum(chain, sr.Tempered(t)), t * jax.numpy.where(legal, by_scaling, 0)

    wanted = [
        divided(row, 0.5).entropy if len(a.paths) else 0
        for row, a in zip(oracle.rows(batch(LAYOUT)), answers(LAYOUT), strict=True)
    ]
    assert_allclose(jax.jit(jax.jacfwd(both))(0.5), [wanted] * 2, atol=1e-3)


def test_scaling_keeps_bans_and_the_mask():
    chain = batch(LAYOUT)
    for factor in 0.0, -1.0:
        found = sj.scaled(chain, factor)
        assert_array_equal(np.isneginf(found.transition), np.isneginf(chain.transition))
        assert_array_equal(found.mask, chain.mask)
    counts = np.exp(sj.log_partition(sj.scaled(chain, 0)))
    assert_allclose(counts, [len(a.paths) for a in answers(LAYOUT)], rtol=1e-5)


class Mine(sr.Tempered):
    """Takes no shortcut, as a subclass may have changed anything."""


@pytest.mark.parametrize("kind", [sr.Tempered, Mine])
def test_marginals_at_a_temperature(kind):
    wanted = [divided(row, 2).marginals for row in oracle.rows(batch(LAYOUT))]
    assert_allclose(sj.marginals(batch(LAYOUT), semiring=kind(2)), wanted, atol=2e-5)


def test_marginals_under_max_plus_mark_one_best_path():
    chain = batch(LAYOUT)
    found = np.asarray(sj.marginals(chain, semiring=sr.MaxPlus()))
    assert set(found.ravel()) == {0, 1}
    for marks, row, answer in zip(found, oracle.rows(chain), answers(LAYOUT), strict=True):
        assert_array_equal(marks.sum(1), row.mask * bool(len(answer.paths)))
        if len(answer.paths):
            assert_allclose(oracle.score(row, marks.argmax(1)), answer.scores[0], atol=1e-5)


def test_the_distribution_of_a_count():
    chain, rng, size = batch(LAYOUT), np.random.default_rng(0), 7
    counts = sj.Chain(*(rng.integers(2, size=x.shape).astype("f") for x in chain[:4]), chain.mask)
    elements = [
        (x, np.eye(size)[n.astype(int)]) for x, n in zip(chain[:4], counts[:4], strict=True)
    ]
    _, by_semiring = sj.path_sum(sj.Chain(*elements, chain.mask), sr.Histogram(size), lifted=True)
    wanted = [
        np.bincount(oracle.score(row, a.paths).clip(max=size - 1).astype(int), a.probs, size)
        for row, a in zip(oracle.rows(counts), answers(LAYOUT), strict=True)
    ]
    assert_allclose(sj.count_distribution(chain, counts, size), wanted, atol=2e-5)
    assert_allclose(by_semiring, wanted, atol=2e-5)


@pytest.mark.slow
def test_a_long_chain_keeps_its_digits():
    # The label changes with one probability at each step, so the changes are binomial.
    length, p, size = 20_001, 0.001, 48
    changes, zeros = 1 - np.eye(2), np.zeros((length, 2))
    chain = sj.Chain(zeros - 300, np.log(np.where(changes, p, 1 - p)))
    law = stats.binom(length - 1, p)

    found = sj.count_distribution(chain, sj.Chain(zeros, changes), size)
    assert_allclose(found, [*law.pmf(range(size - 1)), law.sf(size - 2)], atol=2e-5)

    terms = sj.Chain((chain.unary, zeros, zeros), (chain.transition, changes, 0 * changes))
    assert_allclose(sj.path_sum(terms, sr.Variance(), lifted=True)[1:], law.stats("mv"), rtol=1e-4)

    slope = jax.grad(lambda t: sj.path_sum(chain, sr.Tempered(t)))(1.0)
    assert_allclose(slope, np.log(2) + (length - 1) * stats.bernoulli(p).entropy(), rtol=1e-4)


def smoothed_max(terms, temperature):
    """Solve for the threshold at which the shares sum to 1."""
    terms = terms[terms > -np.inf]
    if not len(terms):
        return -np.inf

    def shares(threshold):
        return np.maximum(terms - threshold, 0) / temperature

    top = terms.max()
    q = shares(
        optimize.brentq(lambda x: shares(x).sum() - 1, top - 2 * temperature, top, xtol=1e-14)
    )
    return q @ terms + temperature / 2 * (1 - q @ q)


def smoothed_score(unary, transition, temperature):
    best = np.float64(unary[0])
    for row in unary[1:]:
        best = row + [
            smoothed_max(column, temperature) for column in (best[:, None] + transition).T
        ]
    return smoothed_max(best, temperature)


def test_sparsemax_has_one_answer():
    rng = np.random.default_rng(0)
    unary, transition = (
        normal(rng, T, K),
        normal(rng, K, K) + np.float32([[0, -np.inf, 0]] * 2 + [[0] * 3]),
    )
    legal = np.nonzero(transition > -np.inf)
    nudges = 1e-6 * np.eye(T * K).reshape(T, K, T, K)
    wanted = smoothed_score(unary, transition, 2)
    slopes = [
        [(smoothed_score(unary + x, transition, 2) - wanted) / 1e-6 for x in row] for row in nudges
    ]
    for edges in transition, sj.SparseTransition(*legal, transition[legal]):
        found = sj.sparsemax(sj.Chain(unary, edges), temperature=2)
        assert_allclose(found.score, wanted, rtol=1e-5)
        assert_allclose(found.marginals, slopes, atol=1e-4)
        assert_array_equal(found.marginals == 0, np.equal(slopes, 0))


def test_sparsemax_at_a_low_temperature_is_viterbi():
    found = sj.sparsemax(with_padding(batch(LAYOUT), np.nan), temperature=1e-5)
    assert_allclose(
        found.score, [a.scores.max(initial=-np.inf) for a in answers(LAYOUT)], atol=1e-4
    )
    legal = np.c_[[len(a.paths) > 0 for a in answers(LAYOUT)]]
    assert_allclose(found.marginals.sum(-1), batch(LAYOUT).mask * legal, atol=1e-4)


def test_only_the_counts_that_can_be_reached_must_be_whole():
    chain = sj.Chain(np.zeros((3, 2)), np.zeros((2, 2)), mask=np.array([1, 1, 0], bool))
    counts = sj.Chain(np.array([[0.0, 1], [0, 1], [-100, -100]]), np.zeros((2, 2)))
    assert_allclose(sj.count_distribution(chain, counts, 3), [0.25, 0.5, 0.25], atol=1e-6)
    with pytest.raises(ValueError, match=r"counts\.unary holds -100"):
        sj.count_distribution(chain._replace(mask=None), counts, 3)
