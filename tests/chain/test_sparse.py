"""Sparse transitions against the oracle on the table that they stand for."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import losses, testing
from seqjax import semirings as sr
from tests import oracle
from tests.chain import examples
from tests.semirings.custom import Matrices


def listed(chain, legal):
    """Return a chain with only the legal edges, listed in a shuffled order, and as a table."""
    sources, targets = np.random.default_rng(0).permutation(np.argwhere(legal)).T
    sparse = sj.SparseTransition(sources, targets, chain.transition[..., sources, targets])
    table = np.where(legal, chain.transition, -np.inf)
    return chain._replace(transition=sparse), chain._replace(transition=table)


@pytest.mark.parametrize("layout", ["shared", "per position"])
def test_queries_equal_enumeration(layout):
    chain, table = listed(examples.batch(layout), np.array([[1, 1, 0], [0, 1, 1], [1, 1, 0]], bool))
    edges = ..., chain.transition.sources, chain.transition.targets
    best, three = sj.viterbi(chain), sj.top_k(chain, 3)
    pairs, draws = sj.pair_marginals(chain), sj.sample(jax.random.key(0), chain)
    found = sj.log_partition(chain), sj.entropy(chain), best.score, three.score, pairs, draws
    for row, *answers in zip(oracle.rows(table), *jax.device_get(found), strict=True):
        log_z, entropy, score, scores, pair, draw = answers
        truth = oracle.enumerate_all(row)
        leading = np.append(truth.scores, [-np.inf] * 3)[:3]
        assert_allclose([log_z, score, *scores], [truth.log_z, leading[0], *leading], 1e-5, 1e-5)
        assert_allclose(entropy, truth.entropy, atol=1e-4)
        assert_allclose(pair, truth.pair_marginals[edges], atol=1e-4)
        assert not len(truth.paths) or (truth.paths == draw[None]).all(1).any()


@pytest.mark.parametrize("sharpness", [1, 60])
@pytest.mark.slow
def test_blocks_of_unlike_shapes(sharpness):
    rng = np.random.default_rng(0)
    legal = rng.random((40, 40)) < np.linspace(0, 0.4, 40)[None]  # label 0 has no way in
    legal[:, 20:29], legal[:, 30:36] = legal[:, [20]], legal[:, [35]]
    scores = (np.round(sharpness * 4 * examples.normal(rng, n, 40)) / 4 for n in (30, 40))
    chain, table = listed(sj.Chain(*scores), legal)
    truth, gradient = oracle.forward_backward(table), jax.grad(sj.log_partition)(chain)
    edges = chain.transition.sources, chain.transition.targets
    assert_allclose(gradient.unary, truth.marginals, atol=1e-4)
    assert_allclose(gradient.transition.scores, truth.transition_counts[edges], atol=1e-4)
    assert_allclose(sj.viterbi(chain).score, oracle.viterbi(table)[1], 1e-6)


@pytest.mark.slow
def test_a_band_under_other_semirings_and_losses():
    rng = np.random.default_rng(0)
    unary, band = examples.normal(rng, 4, 3), examples.normal(rng, 3, 2)
    chain = sj.Chain(unary, sj.SparseTransition.banded(band, [0, 1]))
    table = np.where(np.eye(3), band[:, :1], np.where(np.eye(3, k=1), band[:, 1:], -np.inf))
    dense = sj.Chain(unary, table)
    assert sj.path_sum(chain, sr.Count()) == len(oracle.enumerate_all(dense).paths)
    ordered = Matrices()
    assert_allclose(sj.backward(chain, ordered), sj.backward(dense, ordered), 1e-5, 1e-6)
    assert_allclose(losses.memm(chain, [0, 0, 1, 2]), losses.memm(dense, [0, 0, 1, 2]), 1e-5)
    assert sj.kl_divergence(chain, dense) < 1e-5
    assert sj.score(chain, [0, 2, 2, 2]) == -np.inf
    testing.check_gradient(
        lambda w: sj.Chain(unary, sj.SparseTransition.banded(w, [0, 1])), band, [0, 0, 1, 2]
    )


def test_bad_edges_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1 is listed twice"):
        sj.SparseTransition([0, 1, 0], [1, 0, 1], np.zeros(3))
    with pytest.raises(ValueError, match="edge at label 2 but unary has 2 labels"):
        sj.viterbi(sj.Chain(np.zeros((4, 2)), sj.SparseTransition([0], [2], np.zeros(1))))
    with pytest.raises(
        ValueError, match=r"transition has shape \(2,\).*expected \(1,\) or \(3, 1\)"
    ):
        sj.viterbi(sj.Chain(np.zeros((4, 2)), sj.SparseTransition([0], [1], np.zeros(2))))
