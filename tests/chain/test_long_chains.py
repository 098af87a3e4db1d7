"""The numerical contract on long chains in float32, and the memory that they take."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import seqjax as sj
from seqjax import semirings as sr
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Program
from tests import oracle
from tests.chain.examples import normal

both_tiers = pytest.mark.usefixtures("tier")

log_z_and_gradient = Program(jax.value_and_grad(sj.log_partition))


def in_float64(chain):
    """Return the oracle's posterior and the best score, by scans: its loops take a minute here."""

    def arriving(add, unary, edges):
        def step(message, scores):
            return add((message + scores)[:, None] + edges, axis=0), message

        return np.asarray(jax.lax.scan(step, np.zeros(len(edges)), unary)[1])

    unary, edges = np.float64(chain.unary), np.float64(chain.transition)
    with jax.enable_x64(True):
        alpha = arriving(jax.nn.logsumexp, unary, edges) + unary
        beta = arriving(jax.nn.logsumexp, unary[::-1], edges.T)[::-1]
        best = (arriving(jnp.max, unary, edges) + unary)[-1].max()
    pairs = softmax(alpha[:-1, :, None] + edges + (unary + beta)[1:, None], axis=(1, 2))
    marginals = softmax(alpha + beta, axis=1)
    return oracle.Posterior(np.logaddexp.reduce(alpha[-1]), marginals, pairs.sum(0)), best


def assert_keeps_the_contract(chain):
    wanted, best = in_float64(chain)
    log_z, gradient = log_z_and_gradient(chain)
    assert_allclose(log_z, wanted.log_z, rtol=1e-5)
    assert_allclose(gradient.unary, wanted.marginals, rtol=0, atol=1e-4)
    assert_allclose(gradient.transition, wanted.transition_counts, atol=1e-4 * len(chain.unary))
    labels, score = jax.device_get(sj.viterbi(chain))
    assert best - oracle.score(chain, labels) < 1e-4
    assert_allclose(score, best, rtol=1e-5)


@both_tiers
@pytest.mark.slow
def test_a_million_steps():
    rng = np.random.default_rng(0)
    transition = normal(rng, 3, 3)
    transition[0, 2] = -np.inf
    assert_keeps_the_contract(sj.Chain(normal(rng, 1_000_000, 3) - 3, transition))


def far_from_zero(level, rare_edge=0):
    rng = np.random.default_rng(1)
    chain = sj.Chain(normal(rng, 200_000, 4) + level, normal(rng, 4, 4))
    chain.transition[:, 3] += rare_edge
    return chain


@pytest.mark.parametrize("level", [-20, 8])
@pytest.mark.parametrize("rare_edge", [0, -200], ids=["fast", "log space"])
@both_tiers
@pytest.mark.slow
def test_scores_far_from_zero(level, rare_edge):
    assert_keeps_the_contract(far_from_zero(level, rare_edge))


@both_tiers
@pytest.mark.slow
def test_semirings_and_entropy_keep_their_digits():
    chain = far_from_zero(-20)
    (log_z, marginals, counts), _ = in_float64(chain)
    value, gradient = Program(jax.value_and_grad(lambda c: sj.path_sum(c, sr.Log())))(chain)
    assert_allclose(value, log_z, rtol=1e-5)
    assert_allclose(gradient.unary, marginals, rtol=0, atol=1e-4)
    mean = (marginals * chain.unary).sum() + (counts * chain.transition).sum()
    assert_allclose(sj.path_sum(chain, sr.Expectation()), [log_z, mean], rtol=1e-5)
    assert_allclose(sj.entropy(chain), log_z - mean, rtol=1e-5)


@functools.cache
def never_mixing(kind):
    """Return a chain of blocks that no edge joins and that end up about level, and its answers."""
    length = 1_000_000 if kind in ("close", "far behind") else 200_000
    unary, blocks = normal(np.random.default_rng(2), length, 4) / 10 - 1, np.eye(4)
    if kind == "far behind":  # by up to 50,000 nats
        unary[:, 1] += np.repeat([-1e5, 1e5], length // 2) / length
    elif kind == "constant":
        unary = np.repeat(
            np.float32([[-1, -1.3, -0.9, -1.1], [-1.2, -0.9, -1.3, -1.1]]), length // 2, 0
        )
    elif kind == "blocks":
        blocks = np.kron(np.eye(2), [[0.9, 0.1], [0.3, 0.7]])
        unary[:, 2:] = np.roll(unary[:, :2], length // 3, 0)
    totals = unary.sum(0, np.float64)
    unary[:1000] -= np.float32((totals - totals.mean()) / 1000)
    unary[-1, 1] += 0.01
    with np.errstate(divide="ignore"):
        chain = sj.Chain(unary, np.float32(np.log(blocks)))
    return chain, *in_float64(chain)


@pytest.mark.parametrize("kind", ["close", "far behind", "constant", "blocks"])
@both_tiers
@pytest.mark.slow
def test_a_chain_that_never_mixes_does_not_drift(kind):
    chain, wanted, _ = never_mixing(kind)
    log_z, gradient = log_z_and_gradient(chain)
    assert wanted.marginals.mean(0).min() > 0.01
    assert_allclose(log_z, wanted.log_z, rtol=1e-5)
    assert_allclose(gradient.unary, wanted.marginals, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["parallel", "recompute"])
@pytest.mark.parametrize("kind", ["close", "far behind"])
@pytest.mark.slow
def test_the_other_methods_do_not_drift(kind, method, optimised):
    chain, wanted, _ = never_mixing(kind)
    with tiers.forced(tiers.Tier.TUNED):
        assert_allclose(sj.marginals(chain, method=method), wanted.marginals, rtol=0, atol=1e-4)


@both_tiers
def test_a_log_z_that_cancels_keeps_an_absolute_bound():
    unary = normal(np.random.default_rng(2), 200_000, 4) / 10
    unary -= unary.mean(0, dtype=np.float64).astype(np.float32)
    chain = sj.Chain(unary, np.where(np.eye(4), np.float32(0), -np.inf))
    assert_allclose(log_z_and_gradient(chain)[0], np.log(4), atol=1e-4 + 3e-8 * len(unary))


@pytest.mark.parametrize(("kind", "method"), [("close", "sequential"), ("far behind", "parallel")])
@pytest.mark.slow
def test_the_best_path_of_a_chain_that_never_mixes(kind, method):
    chain, _, best = never_mixing(kind)
    labels = np.asarray(sj.viterbi(chain, method=method).labels)
    assert best - oracle.score(chain, labels) < 1e-4


@both_tiers
def test_float64_holds_a_state_that_falls_far_behind(float64):
    drift = np.repeat([-1.1, 1.1], 5000)
    unary = np.random.default_rng(3).normal(size=(10_000, 2)) / 100 + drift[:, None] * [0, 1]
    chain = sj.Chain(unary, np.where(np.eye(2), 0, -np.inf))
    wanted = oracle.forward_backward(chain)
    log_z, gradient = log_z_and_gradient(chain)
    assert log_z.dtype == np.float64
    assert wanted.marginals.min() > 0.01
    assert_allclose(log_z, wanted.log_z, atol=1e-8)
    assert_allclose(gradient.unary, wanted.marginals, atol=1e-8)


QUERIES = {
    "gradient of log Z": jax.grad(sj.log_partition),
    "gradient of path_sum": jax.grad(lambda chain: sj.path_sum(chain, sr.Log())),
    "gradient of entropy": jax.grad(sj.entropy),
    "backward": lambda chain: sj.backward(chain, sr.Log()),
    "viterbi": sj.viterbi,
    "sample": lambda chain: sj.sample(jax.random.key(0), chain),
}


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.slow
def test_memory_is_of_order_length_times_labels(name):
    length, k = 50_000, 500
    chain = sj.Chain(*(jax.ShapeDtypeStruct(s, np.float32) for s in [(length, k), (k, k)]))
    memory = jax.jit(QUERIES[name]).lower(chain).compile().memory_analysis()
    tables = memory.temp_size_in_bytes / (4 * length * k)
    assert tables < 60  # T×K×K numbers would be 500 tables


@pytest.mark.slow
@both_tiers
def test_a_constant_in_the_transition_costs_entropy_and_divergence_no_digits():
    flat = sj.Chain(np.zeros((1000, 2), "f"), np.zeros((2, 2), "f"))
    raised = flat._replace(transition=flat.transition + 1e4)
    np.testing.assert_allclose(sj.entropy(raised), 1000 * np.log(2), rtol=1e-5)
    assert sj.kl_divergence(flat, raised) < 1e-3


@both_tiers
@pytest.mark.slow
def test_transition_counts_of_millions_of_steps():
    unary = 2 * np.random.default_rng(0).standard_normal((3_000_001, 2), np.float32)
    marginals = softmax(np.float64(unary), 1)  # the positions are independent
    counts = sj.transition_counts(sj.Chain(unary, np.zeros((2, 2), np.float32)))
    assert_allclose(counts, marginals[:-1].T @ marginals[1:], 1e-5)
