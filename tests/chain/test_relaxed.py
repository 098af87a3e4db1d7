"""Differentiable draws, and their scores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqjax as sj
from tests import oracle
from tests.chain.examples import K, T, answers, batch, best_labels, normal, with_padding

KEY, LAYOUT = jax.random.key(0), "per position"


def one_hot(labels):
    return np.float32(np.asarray(labels)[..., None] == np.arange(K))


def test_a_gumbel_crf_relaxes_the_exact_draw():
    chain = with_padding(batch(LAYOUT), np.nan)
    labels, soft = sj.sample(KEY, chain), np.asarray(sj.gumbel_crf(KEY, chain))
    assert_array_equal(np.where(soft.any(-1), soft.argmax(-1), -1), labels)
    assert_allclose(soft.sum(-1), labels >= 0, atol=1e-6)
    assert not soft[np.stack([a.marginals for a in answers(LAYOUT)]) == 0].any()


@pytest.mark.parametrize("draw", [sj.gumbel_crf, sj.perturb_and_map])
@pytest.mark.slow
def test_straight_through_gives_a_legal_path_and_the_soft_gradient(draw):
    chain = with_padding(batch(LAYOUT), np.nan)
    change = normal(np.random.default_rng(0), *chain.unary.shape)

    def relaxed(unary, hard):
        return draw(KEY, chain._replace(unary=unary), temperature=0.7, straight_through=hard)

    @jax.jit
    def run(unary):
        hard, pull_back = jax.vjp(lambda unary: relaxed(unary, True), unary)
        apart = relaxed(unary + 1e-3 * change, False) - relaxed(unary - 1e-3 * change, False)
        return hard, pull_back(change)[0], apart / 2e-3

    hard, gradient, slope = jax.device_get(run(chain.unary))
    assert set(hard.ravel()) == {0, 1}
    for marks, row, answer in zip(hard, oracle.rows(chain), answers(LAYOUT), strict=True):
        assert (
            oracle.score(row, marks.argmax(1)) > -np.inf if len(answer.paths) else not marks.any()
        )
    assert_allclose((gradient * change).sum((1, 2)), (slope * change).sum((1, 2)), atol=0.03)
    assert abs(gradient).max() > 0.1


def test_perturb_and_map_is_exact_for_independent_positions():
    chain = sj.Chain(np.log([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]]), np.zeros((K, K)))
    draws = sj.perturb_and_map(jax.random.split(KEY, 4000), chain, straight_through=True)
    assert_allclose(draws.mean(0), np.exp(chain.unary), atol=0.03)


def test_one_hot_rows_score_as_their_path():
    chain, labels = with_padding(batch(LAYOUT), np.nan), best_labels(LAYOUT)
    other = with_padding(batch(LAYOUT, seed=1), np.nan)
    for scores in chain, other:
        wanted = [oracle.score(*pair) for pair in zip(oracle.rows(scores), labels, strict=True)]
        assert_allclose(sj.relaxed_score(scores, one_hot(labels)), wanted, atol=1e-4)
    gradients = jax.grad(lambda y, u: sj.relaxed_score(other._replace(unary=u), y).sum(), (0, 1))
    assert np.isfinite(jax.jit(gradients)(one_hot(labels), other.unary)).all()


def test_soft_rows_score_their_mean_and_skip_bans():
    rng = np.random.default_rng(0)
    chain = sj.Chain(normal(rng, T, K), normal(rng, K, K), normal(rng, K), normal(rng, K))
    rows, exact = rng.dirichlet(np.ones(K), T), oracle.enumerate_all(chain)
    wanted = rows[np.arange(T), exact.paths].prod(1) @ exact.scores
    assert_allclose(sj.relaxed_score(chain, rows), wanted, rtol=1e-5)

    ring = sj.Chain(np.zeros((T, K)), sj.SparseTransition([0, 1, 2], [1, 2, 0], jnp.full(3, 2.0)))
    assert_allclose(sj.relaxed_score(ring, rows), 2 * (T - 1), rtol=1e-5)


def test_cold_draws_have_finite_gradients_beside_a_ban():
    prior = sj.Chain(np.zeros((20, 2)), np.float32([[1, -np.inf], [0, 1]]))

    def score(unary, key):
        rows = sj.gumbel_crf(key, sj.Chain(unary, np.eye(2)), temperature=0.02)
        return sj.relaxed_score(prior, rows)

    gradients = jax.jit(jax.vmap(jax.grad(score), (None, 0)))
    assert np.isfinite(gradients(prior.unary, jax.random.split(KEY, 200))).all()
