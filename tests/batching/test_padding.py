"""A padded call gives what the same call gives under `jit`, where nothing is padded."""

import chex
import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import hmm
from seqjax.batching import shapes
from seqjax.batching.padding import split_key
from seqjax.runtime.compiling import tiers
from tests import oracle
from tests.hmm.reference import EMISSIONS, model_of

RANDOM, KEY = np.random.default_rng(0), jax.random.key(0)
CHAIN = sj.Chain(RANDOM.normal(size=(3, 2, 7, 4)), RANDOM.normal(size=(3, 1, 6, 4, 4)))


@pytest.mark.parametrize("cost", [1, 50, 1000, 10**5, 10**8])
def test_a_bucket_holds_its_size_and_wastes_little(cost):
    sizes = np.unique(np.geomspace(1, 10**7, 2000).astype(int))
    buckets = np.array([shapes.bucket(size, cost) for size in sizes.tolist()])
    assert (buckets >= sizes).all()
    assert (buckets - sizes <= np.maximum(2**22 / cost, sizes / 32)).all()
    assert (buckets < 4 * sizes).all()


@pytest.mark.parametrize(
    "key", [KEY, jax.random.PRNGKey(0), jax.random.key(0, impl="rbg")], ids=str
)
@pytest.mark.slow
def test_a_key_draws_the_same_labels(key):
    np.testing.assert_array_equal(sj.sample(key, CHAIN), jax.jit(sj.sample)(key, CHAIN))


def test_keys_are_split_as_jax_splits_them():
    assert (split_key(KEY, (3, 5)) == jax.random.split(KEY, (3, 5))).all()


@pytest.mark.parametrize(
    "emission", [EMISSIONS["gaussian"], hmm.Poisson([30.0, 400.0])], ids=["gaussian", "poisson"]
)
@pytest.mark.slow
def test_a_key_draws_the_same_sequence(emission):
    model = model_of(emission)
    compiled = jax.jit(hmm.sample, static_argnums=2)(KEY, model, 9)
    chex.assert_trees_all_close(hmm.sample(KEY, model, 9), compiled, atol=1e-5)


def test_results_are_jax_arrays_of_the_unpadded_shape():
    found = (
        sj.top_k(CHAIN, 32),
        sj.pair_marginals(CHAIN),
        hmm.to_chain(model_of(hmm.Poisson([1.0, 2.0])), [[1]] * 3),
    )
    leaves = jax.tree.leaves(found)
    assert all(isinstance(leaf, jax.Array) for leaf in leaves)
    assert [x.shape for x in leaves[:4]] == [(3, 2, 32, 7), (3, 2, 32), (3, 2, 6, 4, 4), (3, 1, 2)]


def test_only_a_shape_that_comes_alone_is_tuned_without_padding(compilations, monkeypatch):
    monkeypatch.setattr(tiers, "BREAK_EVEN", 30_000)

    def counts(*lengths):
        for length in lengths:
            compilations.clear()
            chain = sj.Chain(RANDOM.normal(size=(length, 7)), np.eye(7))
            assert sj.viterbi(chain).score == pytest.approx(oracle.viterbi(chain)[1], rel=1e-5)
            yield compilations.count("jit(_mapped)")

    assert list(counts(9, 9, 9, 9, 10, 11, 9)) == [1, 0, 1, 0, 1, 0, 0]
