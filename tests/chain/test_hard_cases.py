"""Chains on which probability space, large constants or careless masking give wrong answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqjax as sj
from seqjax import semirings as sr
from seqjax.chain.routes import fast
from seqjax.chain.trellis import to_trellis
from seqjax.runtime.compiling.programs import Program
from tests import oracle
from tests.chain.examples import ban, normal

pytestmark = pytest.mark.usefixtures("tier")

T, K = 300, 4
BAN = -np.inf
LEFT_TO_RIGHT = np.where(np.eye(K) + np.eye(K, k=1), np.log(0.5), BAN)
RING = np.where(np.eye(K) + np.roll(np.eye(K), 1, axis=1), np.log(0.5), BAN)
FROM_FIRST = np.array([0, BAN, BAN, BAN])
OUTSIDE, B_PER, I_PER, B_LOC = range(K)
BIO = np.zeros((K, K))
BIO[[OUTSIDE, B_LOC], I_PER] = BAN
BIO_START = np.array([0, 0, BAN, 0])

log_z_and_gradient = Program(jax.value_and_grad(sj.log_partition, allow_int=True))


def padded(unary, transition, start=(0,) * K, end=(0,) * K):
    """Give chains one shape, so that each query compiles once."""
    filled = np.pad(np.float32(unary), [(0, T - len(unary)), (0, 0)], constant_values=np.nan)
    return sj.Chain(filled, *map(np.float32, (transition, start, end)), np.arange(T) < len(unary))


def assert_matches_float64(chain):
    wanted = oracle.forward_backward(chain)
    log_z, gradient = jax.device_get(log_z_and_gradient(chain))
    assert_allclose(log_z, wanted.log_z, rtol=1e-5, atol=1e-4)
    assert_allclose(gradient.unary, wanted.marginals, atol=1e-4)
    assert_allclose(gradient.transition, wanted.transition_counts, rtol=1e-4, atol=1e-4)
    assert not gradient.transition[chain.transition == BAN].any()
    if len(live := np.flatnonzero(chain.mask)):
        assert_allclose([gradient.start, gradient.end], wanted.marginals[live[[0, -1]]], atol=1e-4)
    labels, score = jax.device_get(sj.viterbi(chain))
    best = oracle.viterbi(chain)[1]
    assert_allclose(score, best, rtol=1e-5, atol=1e-4)
    assert_allclose(oracle.score(chain, labels), best, rtol=1e-7, atol=1e-4)
    return log_z, gradient


@jax.jit
def takes_the_fast_path(chain):
    scores = to_trellis(chain)
    return fast.gradient(scores, jnp.ones(1), counts=False)[1]


@pytest.mark.parametrize("transition", [LEFT_TO_RIGHT, RING], ids=["left to right", "ring"])
@pytest.mark.parametrize("states", [[0, 0, 1, 2, 3], [3, 0, 2, 1, 0]], ids=["legal", "illegal"])
@pytest.mark.slow
def test_unreachable_states_with_tight_emissions(transition, states):
    observed = np.repeat(states, 6)
    unary = -0.5 * ((observed[:, None] - np.arange(K)) / 0.1) ** 2
    assert_matches_float64(padded(unary, transition, FROM_FIRST))


@pytest.mark.slow
def test_a_state_that_falls_200_nats_behind_is_not_lost():
    unary = np.zeros((264, K))
    unary[60:64, 1:], unary[64:, 0] = 50, 2
    chain = padded(unary, LEFT_TO_RIGHT, FROM_FIRST)
    _, gradient = assert_matches_float64(chain)
    assert gradient.unary[63, 0] > 0.999
    assert not takes_the_fast_path(chain)
    assert (sj.sample(jax.random.split(jax.random.key(0), 50), chain)[:, 63] == 0).all()


def test_the_only_path_has_an_edge_of_probability_1e_minus_40():
    transition = np.where(np.eye(K), 0, BAN)
    transition[0, 1] = np.log(1e-40)
    chain = padded([[0, BAN, BAN, BAN], [BAN, 0, BAN, BAN]], transition)
    log_z, _ = assert_matches_float64(chain)
    assert_allclose(log_z, -92.1034, rtol=1e-6)


@pytest.mark.parametrize("spread", [1, 5, 15, 40])
def test_random_bans_on_both_sides_of_the_underflow_check(spread):
    rng = np.random.default_rng(spread)
    for length in rng.integers(1, 40, size=100):
        shapes = (length, K), (K, K), (K,), (K,)
        fields = [normal(rng, *shape) * rng.choice([1, spread]) for shape in shapes]
        assert_matches_float64(padded(*(ban(rng, f, rng.choice([0, 0.1, 0.4])) for f in fields)))


def test_masks_bans_and_partial_labels_keep_the_fast_path():
    rng = np.random.default_rng(0)
    unary = normal(rng, 250, K)
    unary[::7, 1:] = BAN
    assert takes_the_fast_path(padded(unary, BIO + normal(rng, K, K), BIO_START))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8])
@pytest.mark.parametrize("pattern", [[0, 1, 1, 0], [0, 1, 0, 0, 1, 1, 0], [0] + [1] * 280])
def test_a_mask_equals_the_compacted_chain(pattern, dtype):
    rng = np.random.default_rng(0)
    mask = np.pad(pattern, (0, T - len(pattern))).astype(dtype)
    chain = sj.Chain(normal(rng, T, K), normal(rng, K, K), normal(rng, K), normal(rng, K), mask)
    compact = padded(chain.unary[mask == 1], *chain[1:4])
    assert_allclose(sj.log_partition(chain), oracle.forward_backward(compact).log_z, rtol=1e-5)
    labels = np.asarray(sj.viterbi(chain).labels)
    assert_array_equal(labels[mask == 1], oracle.viterbi(compact)[0][: sum(pattern)])
    assert (labels[mask == 0] == -1).all()


@pytest.mark.parametrize("last", [0, BAN], ids=["free end", "banned last label"])
def test_huge_scores_do_not_buy_an_illegal_path(last):
    unary = normal(np.random.default_rng(0), 4, K)
    unary[range(4), [OUTSIDE, I_PER, OUTSIDE, I_PER]] += 1e6
    chain = padded(unary, BIO, BIO_START, [0, 0, last, 0])
    draws = sj.sample(jax.random.split(jax.random.key(0), 50), chain)
    paths = np.vstack([sj.viterbi(chain).labels, sj.top_k(chain, 20).labels, draws])
    assert (paths[:, :4] >= 0).all()
    assert np.isfinite(oracle.score(chain, paths)).all()
    assert_allclose(oracle.score(chain, paths[1:21]), oracle.enumerate_all(chain).scores[:20], 1e-6)


def test_all_tied_with_more_rows_than_paths():
    chain = padded(np.zeros((2, K)), BIO, BIO_START)
    labels, scores = jax.device_get(sj.top_k(chain, 20))
    assert sorted(labels[:10].tolist()) == sorted(oracle.enumerate_all(chain).paths.tolist())
    assert scores.tolist() == [0] * 10 + [BAN] * 10
    assert (labels[10:] == -1).all()


def test_the_loss_of_a_gold_path_far_ahead_is_zero_and_never_negative():
    rng = np.random.default_rng(0)
    for _ in range(30):
        gold = rng.integers(K, size=T)
        chain = padded(normal(rng, T, K) + 1e4 * np.eye(K)[gold], normal(rng, K, K))
        assert 0 <= -sj.log_prob(chain, gold) < 1e-4


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.slow
def test_half_precision_is_computed_in_float32(dtype):
    rng = np.random.default_rng(0)
    chain = padded(normal(rng, T, K), normal(rng, K, K))
    half = sj.Chain(*(jnp.asarray(field, dtype) for field in chain[:4]), chain.mask)
    rounded = sj.Chain(*(np.asarray(field, np.float32) for field in half[:4]), chain.mask)
    log_z, gradient = log_z_and_gradient(half)
    wanted_log_z, wanted = log_z_and_gradient(rounded)
    assert log_z.dtype == np.float32
    assert_allclose(log_z, wanted_log_z, rtol=1e-6)
    for found, full in zip(gradient[:4], wanted[:4], strict=True):
        assert found.dtype == dtype
        assert_allclose(
            np.asarray(found, np.float32), full, rtol=float(jnp.finfo(dtype).eps), atol=1e-7
        )
    assert_array_equal(sj.viterbi(half).labels, sj.viterbi(rounded).labels)


@pytest.mark.parametrize(("length", "num_labels"), [(0, 3), (1, 3), (4, 1), (2, 300)])
@pytest.mark.slow
def test_extreme_shapes(length, num_labels):
    rng = np.random.default_rng(0)
    shapes = (length, num_labels), (num_labels, num_labels), (num_labels,), (num_labels,)
    chain = sj.Chain(*(normal(rng, *shape) for shape in shapes))
    wanted = oracle.enumerate_all(chain)
    log_z, gradient = log_z_and_gradient(chain)
    assert_allclose(log_z, wanted.log_z, rtol=1e-5)
    assert_allclose(gradient.unary, wanted.marginals, atol=1e-6)
    assert_allclose(gradient.transition, wanted.pair_marginals.sum(0), atol=1e-6)
    assert_array_equal(sj.viterbi(chain).labels, wanted.paths[0])
    assert_array_equal(sj.top_k(chain, 2).labels[: len(wanted.paths)], wanted.paths[:2])


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (0, 4, 3)], ids=str)
def test_every_query_has_its_shape_on_degenerate_chains(shape):
    *batch, length, k = shape
    chain = sj.Chain(np.zeros(shape), np.zeros((k, k)), mask=np.ones(shape[:-1]))

    def answers():
        draw = sj.sample(jax.random.key(0), chain)
        return [
            (sj.log_prob(chain, draw), ()),
            (sj.kl_divergence(chain, chain), ()),
            (sj.viterbi(chain).labels, (length,)),
            (sj.top_k(chain, 2).labels, (2, length)),
            (sj.pair_marginals(chain), (max(length - 1, 0), k, k)),
            (sj.forward(chain, sr.Log()), (length, k)),
            (sj.backward(chain, sr.Log()), (length, k)),
        ]

    for found, own in jax.eval_shape(lambda: [(x, np.zeros(axes)) for x, axes in answers()]):
        assert found.shape == (*batch, *own.shape)


@pytest.mark.parametrize("soft", [-1e30, np.finfo(np.float32).min])
@pytest.mark.slow
def test_a_soft_ban_gives_entropy_the_gradient_of_a_true_one(soft):
    rng = np.random.default_rng(0)
    unary, edges = 5 * normal(rng, 64, 8, 12), normal(rng, 12, 12)
    banned = rng.random((12, 12)) < 0.3
    found, wanted = (
        entropy_gradient(unary, np.where(banned, np.float32(x), edges)) for x in (soft, BAN)
    )
    assert_allclose(found, wanted, atol=1e-4, equal_nan=False)


@Program
def entropy_gradient(unary, edges):
    return jax.grad(lambda edges: sj.entropy(sj.Chain(unary, edges)).sum())(edges)
