"""The fast route in lanes and in blocks of time. It runs alone, so no fallback hides a fault."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax.chain.packing import weighted_partition
from seqjax.chain.routes import blocks
from tests import oracle

LONG = 4099  # a prime, so the last group of blocks overlaps the one before


@pytest.fixture(autouse=True)
def several_groups(monkeypatch):
    monkeypatch.setattr(blocks, "_GROUP", 2**12)


@functools.partial(jax.jit, static_argnames="method")
def fast(chain, method="auto"):
    return sj.posterior(chain, method=method, route="fast")


def assert_is_the_oracles(found, chain):
    wanted = oracle.forward_backward(chain)
    assert_allclose(found.log_partition, wanted.log_z, 1e-5, 1e-5)
    assert_allclose(found.marginals, wanted.marginals, 0, 1e-5)
    assert_allclose(found.transition_counts, wanted.transition_counts, 1e-5, 1e-5)
    assert not np.asarray(found.marginals)[np.isneginf(chain.unary)].any()


def batch(size, shared):
    """Six chains with bans and holes in their masks. One is empty, and one has a single step."""
    rng = np.random.default_rng(size)
    unary, edges, start, end = (
        3 * rng.standard_normal(shape, "f")
        for shape in [
            (6, 14, size),
            (size, size) if shared else (6, size, size),
            (size,),
            (6, size),
        ]
    )
    unary[:, ::3, 1], edges[..., 0, 2] = -np.inf, -np.inf
    mask = rng.random((6, 14)) < 0.7
    mask[0], mask[1] = False, np.arange(14) == 4
    unary[~mask] = np.nan
    return sj.Chain(unary, edges, start, end, mask)


@pytest.mark.parametrize(
    ("size", "shared"), [(3, False), pytest.param(11, True, marks=pytest.mark.slow)]
)
def test_a_batch_in_lanes(size, shared):
    chains = batch(size, shared)
    found, paths = fast(chains), jax.jit(sj.viterbi)(chains)
    assert f"{size}x6xf32" in fast.lower(chains).as_text()
    for n, chain in enumerate(oracle.rows(chains)):
        assert_is_the_oracles(jax.tree.map(lambda x, n=n: np.asarray(x)[n], found), chain)
        assert np.asarray(paths.labels)[n].tolist() == oracle.viterbi(chain)[0].tolist()


@pytest.mark.slow
def test_only_the_lane_that_fails_its_check_is_spoilt():
    chains = batch(3, False)._replace(mask=np.ones((6, 14), bool))
    chains = chains._replace(unary=np.zeros_like(chains.unary))
    chains.transition[2] = np.where(np.eye(3), 0, -np.inf)
    chains.unary[2, 0, 0], chains.unary[2, -1, 0] = -200, 200
    assert np.isnan(fast(chains).log_partition).tolist() == [n == 2 for n in range(6)]


@pytest.mark.slow
def test_the_callers_vmap_over_transitions_alone_gets_lanes():
    chains = batch(3, False)
    one = oracle.rows(chains)[3]
    run = jax.jit(jax.vmap(lambda edges: fast(one._replace(transition=edges))))
    assert "3x6xf32" in run.lower(chains.transition).as_text()
    found = jax.tree.map(lambda x: np.asarray(x)[5], run(chains.transition))
    assert_is_the_oracles(found, one._replace(transition=chains.transition[5]))


def long_chain(kind):
    rng = np.random.default_rng(0)
    unary, edges, start, end = (rng.standard_normal(s, "f") for s in [(LONG, 3), (3, 3), 3, 3])
    mask = np.ones(LONG, bool)
    if kind == "masked":  # whole blocks are skipped, at both ends and between
        mask = rng.random(LONG) < 0.8
        mask[:300], mask[1000:1500], mask[-200:] = False, False, False
        unary[::7, 0], edges[1, 2], end[0] = -np.inf, -np.inf, -np.inf
    elif kind == "left to right":  # each state is thousands of nats behind somewhere
        unary += 5 * np.eye(3, dtype="f")[np.arange(LONG) * 3 // LONG]
        edges = np.float32([[0, -5, -np.inf], [-np.inf, 0, -5], [-np.inf, -np.inf, 0]])
        start = np.float32([0, -np.inf, -np.inf])
    elif kind in ("sticky", "never mixing"):
        unary = (unary - unary.mean(0)) / 10
        edges = np.float32(np.where(np.eye(3), 0, -7 if kind == "sticky" else -np.inf))
    elif kind == "empty":
        mask[:] = False
    return sj.Chain(unary, edges, start, end, mask)


@pytest.mark.parametrize("kind", ["plain", "masked", "left to right", "sticky", "empty"])
def test_a_long_chain_in_blocks(kind):
    assert_is_the_oracles(fast(long_chain(kind)), long_chain(kind))


def test_blocks_refuse_a_chain_whose_rounding_could_add_up():
    assert np.isnan(fast(long_chain("never mixing")).marginals).all()


@pytest.mark.slow
def test_the_method_decides_whether_a_loop_runs_over_every_position():
    def has_a_long_loop(method):
        return f"length={LONG}" in str(fast.trace(long_chain("plain"), method).jaxpr)

    assert [has_a_long_loop(x) for x in ("auto", "parallel", "sequential")] == [
        False,
        False,
        True,
    ]


@pytest.mark.slow
def test_each_position_keeps_its_term_and_its_weight_in_blocks():
    chain = long_chain("masked")

    @jax.jit
    def run(unary):
        def total(unary):
            found = weighted_partition(chain._replace(unary=unary), np.full(LONG, 2.0, "f"))
            return found.value, found.terms

        return jax.grad(total, has_aux=True)(unary)

    slopes, terms = run(chain.unary)
    assert_allclose(slopes, 2 * oracle.forward_backward(chain).marginals, 0, 2e-5)
    prefix = sj.Chain(chain.unary[:2500], chain.transition, chain.start, mask=chain.mask[:2500])
    assert_allclose(
        np.float64(terms)[:2500].sum() + chain.start.max(),
        oracle.forward_backward(prefix).log_z,
        1e-6,
    )


@pytest.mark.parametrize("kind", ["masked", "left to right"])
@pytest.mark.slow
def test_a_long_path_by_pointers(kind):
    chain = long_chain(kind)
    labels = jax.jit(sj.viterbi)(chain).labels
    assert oracle.score(chain, labels) == pytest.approx(oracle.viterbi(chain)[1], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("banned", [False, True])
def test_a_wide_chain_gives_the_same_alone_mapped_and_differentiated(banned):
    rng = np.random.default_rng(0)
    unary, table = (3 * rng.standard_normal((n, 80), np.float32) for n in (30, 80))
    chain = sj.Chain(unary, np.where(banned & (np.tri(80, k=-1) > 0), -np.inf, table))
    wanted = oracle.forward_backward(chain)

    def marginals(unary):
        return sj.marginals(chain._replace(unary=unary), route="fast")

    assert_allclose(marginals(unary), wanted.marginals, 0, 1e-5)
    assert_allclose(jax.vmap(marginals)(np.stack([unary] * 2))[1], wanted.marginals, 0, 1e-5)
    assert_allclose(jax.grad(sj.log_partition)(chain).transition, wanted.transition_counts, 0, 1e-4)
    change = rng.standard_normal(unary.shape, np.float32)
    up, down = (
        oracle.forward_backward(chain._replace(unary=unary + h * np.float64(change))).marginals
        for h in (1e-5, -1e-5)
    )
    assert_allclose(jax.jvp(marginals, [unary], [change])[1], (up - down) / 2e-5, 0, 1e-4)
