"""The parallel scan and the recomputed gradient, against the oracle."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqjax as sj
from seqjax import semirings as sr
from seqjax.chain.checks import check_chain
from seqjax.chain.routes import parallel
from tests import oracle
from tests.chain import examples
from tests.semirings.custom import Matrices

METHODS = "parallel", "recompute"


@functools.partial(jax.jit, static_argnums=1)
def value_and_gradient(chain, method):
    log_z, pull_back = jax.vjp(lambda scores: sj.log_partition(scores, method=method), chain)
    return log_z, pull_back(jax.numpy.full_like(log_z, 2))[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_short_chains_under_every_mask(method):
    chain = examples.with_padding(examples.batch("per position"), np.nan)
    log_z, twice = jax.device_get(value_and_gradient(chain, method))
    for row, truth in enumerate(examples.answers("per position")):
        ends = (
            truth.marginals[np.flatnonzero(chain.mask[row])][[0, -1]]
            if chain.mask[row].any()
            else 0
        )
        assert_allclose(log_z[row], truth.log_z, 1e-5, 1e-5)
        assert_allclose(twice.unary[row] / 2, truth.marginals, atol=1e-4)
        assert_allclose(twice.transition[row] / 2, truth.pair_marginals, atol=1e-4)
        assert_allclose(np.array([twice.start[row], twice.end[row]]) / 2, ends, atol=1e-4)


@pytest.mark.slow
def test_parallel_paths_and_draws():
    chain, key = examples.batch("per position"), jax.random.key(0)
    best = sj.viterbi(chain, method="parallel")
    leading = [a.scores[0] if len(a.scores) else -np.inf for a in examples.answers("per position")]
    assert_allclose(best.score, leading, 1e-5, 1e-5)
    assert_array_equal(sj.sample(key, chain, method="parallel"), sj.sample(key, chain))


@pytest.mark.slow
def test_a_parallel_sum_keeps_the_order_of_its_products():
    testing = pytest.importorskip("seqjax.testing")  # a bare accelerator may lack its imports
    chain = jax.tree.map(lambda field: field[:7], examples.batch("per position"))
    semiring = sr.Product(Matrices(), sr.Product(sr.KBest(2, sr.MaxPlus()), sr.Expectation()))
    found, truth = (
        sj.path_sum(chain, semiring, method="parallel"),
        testing.enumerate_paths(chain, semiring),
    )
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-4, atol=1e-5), found, truth)


def hard_chains(length=3000):
    """Far from zero and slow to forget; a burst that must not win; a strong state that cannot."""
    rng, start = np.random.default_rng(0), np.float32([0, 0, -np.inf])
    noise = examples.normal(rng, length, 3)
    burst = np.zeros_like(noise)
    burst[1000:1004, 1], burst[1004:1204, 0] = 50, 2
    onward = np.where(np.eye(3) + np.eye(3, k=1), np.float32(0), -np.inf)
    apart = np.float32([[0, -9, -np.inf], [-9, 0, -np.inf], [0, 0, 0]])
    return [
        sj.Chain(noise / 10 - 20, np.eye(3, dtype="f") * 8, start),
        sj.Chain(burst, onward, np.float32([0, -np.inf, -np.inf])),
        sj.Chain(noise / 10 + np.float32([0, 0, 300]), apart, start),
        sj.Chain(noise / 10 + np.float32([0, 0, 300]), apart, np.float32([0, 0, -1e6])),
    ]


@pytest.mark.parametrize("method", ["sequential", *METHODS])
@pytest.mark.parametrize("chain", hard_chains(), ids=["sticky", "burst", "unreachable", "too late"])
@pytest.mark.slow
def test_hard_chains_keep_the_contract(chain, method):
    truth, (log_z, twice) = oracle.forward_backward(chain), value_and_gradient(chain, method)
    assert_allclose(log_z, truth.log_z, 1e-5, 1e-4)
    assert_allclose(twice.unary / 2, truth.marginals, atol=1e-4)
    assert_allclose(twice.transition / 2, truth.transition_counts, 1e-3, 1e-3)
    if method == "parallel":
        assert_allclose(sj.path_sum(chain, sr.Log(), method=method), truth.log_z, 1e-5, 1e-4)
        labels = sj.viterbi(chain, method=method).labels
        assert oracle.viterbi(chain)[1] - oracle.score(chain, labels) < 1e-4


@pytest.mark.parametrize(("method", "tables"), [("parallel", 30), ("recompute", 0.1)])
@pytest.mark.slow
def test_memory_for_a_million_steps(method, tables):
    length, k = 1_000_000, 64
    chain = sj.Chain(*(jax.ShapeDtypeStruct(s, np.float32) for s in [(length, k), (k, k)]))
    memory = value_and_gradient.lower(chain, method).compile().memory_analysis()
    assert memory.temp_size_in_bytes < tables * 4 * length * k


def test_the_default_follows_platform_and_shape(monkeypatch):
    def default(*shape):
        return parallel.resolve_method(
            "auto", check_chain(sj.Chain(np.zeros(shape), np.eye(shape[-1])))
        )

    monkeypatch.setattr(parallel, "platform", lambda _: "cpu")
    assert default(5000, 4) == "auto"
    monkeypatch.setattr(parallel, "platform", lambda _: "gpu")
    assert (default(5000, 4), default(50, 4), default(9, 500, 64)) == (
        "parallel",
        *["auto"] * 2,
    )
    with pytest.raises(ValueError, match="method is 'recompute'"):
        sj.viterbi(hard_chains()[0], method="recompute")
