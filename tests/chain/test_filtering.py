"""Filters, of a whole chain and of one that comes in chunks."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from tests import oracle
from tests.chain import examples
from tests.chain.examples import normal
from tests.chain.transitions import low_rank_table

BAN, RANDOM = -np.inf, np.random.default_rng(0)
APART = np.float32([[0, BAN], [BAN, 0]])
T = 20_000
LONG = {
    "far from zero": sj.Chain(normal(RANDOM, T, 2) - 50, normal(RANDOM, 2, 2)),
    "close": sj.Chain(
        np.float32([0, 3e-4]) * np.repeat([1, -1], T // 2)[:, None].astype("f"), APART
    ),
    "far behind": sj.Chain(
        np.float32([0, 1.1]) * np.repeat([-1, 1], T // 2)[:, None].astype("f"), APART
    ),
}


@pytest.mark.parametrize("layout", ["shared", "per position"])
def test_short_chains(layout):
    chain = examples.batch(layout)
    assert_allclose(sj.filter(chain), list(map(oracle.filtered, oracle.rows(chain))), atol=1e-5)


@pytest.mark.parametrize("name", LONG)
def test_long_chains_whole_and_in_chunks(name):
    chain = LONG[name]
    wanted, log_z = oracle.filtered(chain), oracle.forward_backward(chain).log_z
    assert_allclose(whole(chain), wanted, atol=1e-4)
    state, probs = in_chunks(chain.unary.reshape(-1, 10, 2), chain.transition)
    assert_allclose(probs.reshape(T, 2), wanted, atol=1e-4)
    assert_allclose(state.log_partition, log_z, 1e-5, 1e-4)


whole = jax.jit(sj.filter)


@jax.jit
def in_chunks(chunks, transition):
    def step(state, unary):
        return sj.filter_chunk(state, sj.Chain(unary, transition))

    return jax.lax.scan(step, sj.FilterState.start(2), chunks)


@pytest.mark.slow
def test_chunks_of_any_length_with_masks_and_edges_that_vary(tier):
    chain, state, probs = examples.batch("per position"), sj.FilterState.start(3), []
    edges = np.pad(chain.transition, ((0, 0), (1, 0), (0, 0), (0, 0)))
    for part in np.s_[:, :2], np.s_[:, 2:3], np.s_[:, 3:]:
        chunk = chain._replace(
            unary=chain.unary[part], transition=edges[part], mask=chain.mask[part]
        )
        state, own = sj.filter_chunk(state, chunk)
        probs.append(own)
    assert_allclose(
        np.concatenate(probs, 1), list(map(oracle.filtered, oracle.rows(chain))), atol=1e-5
    )
    assert_allclose(
        state.log_partition, [x.log_z for x in examples.answers("per position")], 1e-5, 1e-5
    )


def test_a_stream_takes_any_transition_and_a_gradient():
    unary, left, right = normal(RANDOM, 6, 3), normal(RANDOM, 3, 2), normal(RANDOM, 2, 3)

    def log_z(unary):
        def step(state, rows):
            return sj.filter_chunk(state, sj.Chain(rows, sj.LowRankTransition(left, right)))

        return jax.lax.scan(step, sj.FilterState.start(3), unary.reshape(3, 2, 3))[0].log_partition

    truth = oracle.enumerate_all(sj.Chain(unary, low_rank_table(left, right)))
    assert_allclose(jax.jit(jax.grad(log_z))(unary), truth.marginals, atol=1e-5)


def test_a_state_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"FilterState.start\(2, \(\)\)"):
        sj.filter_chunk(sj.FilterState.start(3), sj.Chain(np.zeros((4, 2)), APART))
