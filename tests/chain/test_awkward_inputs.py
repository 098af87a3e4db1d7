"""Inputs on which one float, or a careless guard, gives a wrong answer in silence."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import losses, structures, testing
from seqjax import semirings as sr
from seqjax.runtime.compiling.programs import Program
from tests import oracle
from tests.chain.examples import normal

BAN, KEY = -np.inf, jax.random.key(0)
APART = np.float32([[0, BAN], [BAN, 0]])


def small(seed=0, length=5):
    rng = np.random.default_rng(seed)
    return sj.Chain(normal(rng, length, 3), normal(rng, 3, 3), normal(rng, 3))


def comeback(length, lead):
    """Label 1 falls far behind, and wins by `lead`. Return the chain and the two totals."""
    unary = np.zeros((length, 2), np.float32)
    unary[: length // 2, 1], unary[length // 2 :, 1] = -1.1, 1.1
    unary[-1, 1] += lead
    return sj.Chain(unary, APART), unary.sum(0, float)


@pytest.mark.parametrize("lead", [0.05, -0.05])
@pytest.mark.slow
def test_the_best_paths_of_a_chain_that_never_mixes(lead, tier):
    chain, totals = comeback(60_000, lead)
    assert (np.asarray(sj.viterbi(chain).labels) == totals.argmax()).all()
    assert sj.top_k(chain, 2).labels[:, 0].tolist() == np.argsort(-totals).tolist()
    assert np.isnan(sj.viterbi(chain, route="fast").score)


def test_long_chains_that_mix_keep_plain_floats_and_their_best_path():
    rng = np.random.default_rng(0)
    ring = np.where(np.eye(4) + np.roll(np.eye(4), 1, 1), np.float32(0), BAN)
    for unary, edges in [(0.1, 9 * np.eye(4, dtype="f")), (30, normal(rng, 4, 4)), (1, ring)]:
        chain = sj.Chain(unary * normal(rng, 20_000, 4), edges)
        labels = sj.viterbi(chain, route="fast").labels
        assert oracle.viterbi(chain)[1] - oracle.score(chain, labels) < 1e-3


@pytest.mark.slow
def test_path_sums_of_a_chain_that_never_mixes():
    chain, totals = comeback(60_000, 1.0)
    log_z = np.logaddexp.reduce(totals)
    probs = np.exp(totals - log_z)
    best = sr.Lexicographic(sr.MaxPlus(), sr.Count()), sr.KBest(2, sr.MaxPlus())
    found = sj.path_sum(chain, sr.Product(sr.Log(), sr.Expectation(), *best))
    wanted = log_z, (log_z, probs @ totals), (1, 1), np.sort(totals)[::-1]
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), found, wanted)
    ends_in_one = sj.Chain(np.zeros_like(chain.unary), np.zeros((2, 2)), end=np.arange(2.0))
    assert_allclose(sj.count_distribution(chain, ends_in_one, 2), probs, atol=1e-4)


@pytest.mark.slow
def test_entropy_and_divergence_of_sharp_scores(tier):
    unary = np.tile(np.float32([3, 0, 1]), (5, 1))
    unary[2, 1] = 3.0015
    chain = sj.Chain(1000 * unary, np.float32(1000 * (1 - np.eye(3)) * [0, 0, -1] - 700))
    other = chain._replace(unary=chain.unary + np.float32([0, 1, 0]))
    p, q = oracle.enumerate_all(chain), oracle.enumerate_all(other)
    assert_allclose(sj.entropy(chain), p.entropy, atol=1e-5)
    divergence = p.probs @ (p.scores - p.log_z - oracle.score(other, p.paths) + q.log_z)
    assert_allclose(sj.kl_divergence(chain, other), divergence, atol=1e-5)


def test_the_slope_of_a_cold_sum_is_its_entropy():
    chain = sj.Chain(np.float32([[3, 3, 1], [0, 2, 2.5], [-4, 1, 1]]), np.float32(-np.eye(3) / 2))
    slope = Program(jax.grad(lambda t: sj.path_sum(chain, sr.Tempered(t))))(np.float32(2**-14))
    cold = sj.Chain(chain.unary * 2**14, chain.transition * 2**14)
    assert_allclose(slope, oracle.enumerate_all(cold).entropy, atol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_probability_whose_partial_sums_leave_the_range(sign):
    unary = np.float32(sign * np.repeat([70, -70], 3)[:, None] + np.zeros(2))
    unary[2:4] *= 3
    chain = sj.Chain(unary, np.zeros((2, 2), "f"))
    assert_allclose(sj.path_sum(chain, sr.Probability()), 64, 1e-5)
    assert_allclose(sj.path_sum(structures.HigherOrder(chain, []), sr.Probability()), 64, 1e-5)
    weights = sj.Chain(np.exp(unary.clip(-70, 70)), np.ones((2, 2), "f"))
    assert_allclose(sj.path_sum(weights, sr.Probability(), lifted=True), 64, 1e-5)


def test_a_weight_of_zero_keeps_its_gradient():
    def total(edges):
        return sj.path_sum(
            sj.Chain(np.float32([[1, 2], [3, 4]]), edges), sr.Probability(), lifted=True
        )

    assert_allclose(Program(jax.grad(total))(np.eye(2, dtype="f")), [[3, 4], [6, 8]])


def test_complex_elements():
    chain = sj.Chain(np.array([[1j], [1j]]), np.ones((1, 1)))
    assert sj.path_sum(chain, sr.Probability(), lifted=True) == -1


def test_float64_scores_far_from_zero_keep_their_digits():
    chain = small()
    far = chain._replace(unary=np.float64(chain.unary) - 2e7)
    truth, found = oracle.enumerate_all(chain), sj.posterior(far)
    assert found.marginals.dtype == np.float32
    assert_allclose(found.marginals, truth.marginals, atol=1e-6)
    assert_allclose(found.log_partition, truth.log_z - 1e8, 1e-7)
    assert_allclose(sj.marginals(structures.HigherOrder(far, [])), truth.marginals, atol=1e-6)
    with pytest.raises(ValueError, match="float32 would change the answer"):
        jax.grad(lambda edges: sj.log_partition(far._replace(transition=edges)))(chain.transition)


def every_value(chain):
    labels = np.zeros(5, int)
    sums = sj.path_sum(chain, sr.Product(sr.MaxPlus(), sr.Count(), sr.Probability()))
    scores = sj.viterbi(chain).score, sj.top_k(chain, 2).score[0], losses.crf(chain, labels)
    return sj.log_partition(chain), sj.entropy(chain), sj.filter(chain)[-1, 0], *scores, *sums


def test_an_infinite_score_is_refused_or_gives_nan():
    traced = jax.jit(every_value)
    for name in "unary", "transition", "start":
        scores = getattr(small(), name).copy()
        scores.flat[1] = np.inf
        chain = small()._replace(**{name: scores})
        with pytest.raises(ValueError, match=rf"{name} is \+inf at \[.*1\]"):
            sj.viterbi(chain)
        assert np.isnan(traced(chain)).all()
    hidden = small()._replace(mask=np.arange(5) > 0)
    hidden.unary[0] = np.inf
    assert_allclose(sj.log_partition(hidden), oracle.enumerate_all(hidden).log_z, 1e-5)


def test_an_additive_mask_gives_nan_under_jit():
    chain, traced = small(), Program(sj.log_partition)
    assert np.isnan(traced(chain._replace(mask=np.float32([0, 0, 0, BAN, -1e9]))))
    usual = chain._replace(mask=np.float32([1, 1, 1, 0, 0]))
    assert_allclose(traced(usual), oracle.enumerate_all(usual).log_z, 1e-5)


@dataclass(frozen=True)
class ByProducts(sr.Log):
    def vecmat(self, vector, matrix):
        top = vector.max()
        return jnp.log(jnp.exp(vector - top) @ jnp.exp(matrix)) + top


def test_a_users_step_never_meets_a_message_of_zeros():
    chain = small()._replace(mask=np.arange(5) > 1)
    found = Program(jax.grad(lambda unary: sj.path_sum(chain._replace(unary=unary), ByProducts())))
    assert_allclose(found(chain.unary), oracle.enumerate_all(chain).marginals, atol=1e-5)


def test_the_checker_finds_a_gradient_that_is_nan_or_missing():
    @dataclass(frozen=True)
    class Unguarded(sr.Log):
        def vecmat(self, vector, matrix):
            return jnp.log(jnp.exp(vector) @ jnp.exp(matrix))

    @dataclass(frozen=True)
    class Stopped(sr.Log):
        def vecmat(self, vector, matrix):
            return super().vecmat(vector, jax.lax.stop_gradient(matrix))

    with pytest.raises(AssertionError, match="a ban leaves the gradient finite"):
        testing.check_laws(Unguarded())
    with pytest.raises(AssertionError, match="keep the gradient of add and mul"):
        testing.check_laws(Stopped())


@pytest.mark.slow
def test_finite_scores_make_no_nan_on_the_way():
    chain = small(length=3)
    with jax.debug_nans(), jax.disable_jit():
        labels = sj.sample(KEY, chain)
        for route in "fast", "exact":
            found = jax.grad(lambda x, route=route: sj.log_prob(x, labels, route=route))(chain)
            assert np.isfinite([found.unary.sum(), sj.entropy(chain, route=route)]).all()
        assert sj.viterbi(chain).score == sj.top_k(chain, 2).score[0]
        assert sj.path_sum(chain, sr.Tempered(0.5)) < sj.path_sum(chain, sr.Log())


def test_unused_labels_leave_sampling_on_the_fast_route():
    chain = small(length=50)
    chain.transition[:, 2] = chain.start[2] = -1e30
    labels = np.asarray(sj.sample(KEY, chain, route="fast"))
    assert set(labels) == {0, 1}


def test_a_route_compiles_alone_and_is_never_wrong():
    def loops(route):
        return (
            jax.jit(functools.partial(sj.marginals, route=route))
            .lower(small())
            .as_text()
            .count("stablehlo.while")
        )

    assert loops("fast") == loops("exact") == 2 < loops("auto")
    hard = np.float32([[0, -200], [-200, 0]])
    batch = sj.Chain(np.stack([hard, hard / 200]), APART)
    wanted = [oracle.enumerate_all(row).log_z for row in oracle.rows(batch)]
    assert_allclose(sj.log_partition(batch, route="fast"), [np.nan, wanted[1]], 1e-5)
    assert_allclose(sj.log_partition(batch, route="exact"), wanted, 1e-5)
    slope = jax.grad(lambda chain: sj.filter(chain, route="fast")[1, 0])
    assert np.isnan(Program(slope)(sj.Chain(hard, APART)).transition).all()
    with pytest.raises(ValueError, match="route is 'quick'"):
        sj.log_partition(batch, route="quick")
