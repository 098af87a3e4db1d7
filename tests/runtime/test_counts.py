"""New lengths, batch sizes, feature counts and penalties seldom compile."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.model_selection import RandomizedSearchCV

import seqjax as sj
from seqjax import crf, hmm, structures, tagger
from tests.nn import examples as neural

RANDOM, KEY = np.random.default_rng(0), jax.random.key(0)
LENGTHS = np.geomspace(20, 2000, 40).astype(int).tolist()
# No other test has five states in one dimension, so none has compiled these programs already.
MODEL = hmm.HMM.from_probs(
    np.full(5, 0.2),
    np.eye(5) / 2 + 0.1,
    hmm.DiagonalGaussian(np.arange(5.0)[:, None], np.ones((5, 1))),
)
VALUES = RANDOM.normal(2, 2, size=(5000, 1))
UNARY, EDGES = RANDOM.normal(size=(2000, 5)).astype("f"), RANDOM.normal(size=(5, 5))
WORDS = [[f"w{RANDOM.integers(150)}" for _ in range(n)] for n in RANDOM.integers(3, 20, 60)]
TAGS = [[("O", "B-X", "I-X")[int(word[1:]) % 3] for word in words] for words in WORDS]
DICTS = [[{"word": word, "end": word[-1]} for word in words] for words in WORDS]

BY_LENGTH = {
    "viterbi": lambda n: sj.viterbi(hmm.to_chain(MODEL, VALUES[:n])),
    "marginals": lambda n: sj.marginals(sj.Chain(jax.device_put(UNARY[:n]), EDGES)),
    "sample": lambda n: sj.sample(KEY, sj.Chain(UNARY[:n], EDGES)),
    "hmm.decode": lambda n: hmm.decode(MODEL, VALUES[:n]),
    "hmm.sample": lambda n: hmm.sample(KEY, MODEL, n, after=VALUES[: n // 30 + 1]),
    "baum_welch": lambda n: hmm.baum_welch(MODEL, VALUES[:n], max_iter=1),
    "crf.to_chain": lambda n: sj.viterbi(crf.to_chain(crf.CRF(UNARY), crf.Sparse([[1, 2]] * n))),
    "structures": lambda n: structures.viterbi(
        structures.SemiMarkov(sj.Chain(UNARY[:n], EDGES), EDGES[:2])
    ),
}


def test_the_count_includes_eager_operations(compilations):
    jnp.pad(np.zeros((7, 11, 13)), 1)
    assert compilations


@pytest.mark.parametrize("name", BY_LENGTH)
@pytest.mark.slow
def test_lengths_from_20_to_2000(name, compilations):
    for length in LENGTHS:
        BY_LENGTH[name](length)
    assert len(compilations) <= 10, compilations


def test_batch_sizes_from_1_to_60(compilations):
    for size in range(1, 61):
        sj.sample(KEY, sj.Chain(UNARY[: 10 * size].reshape(size, 10, 5), EDGES))
    assert len(compilations) <= 7, compilations


@pytest.mark.slow
def test_a_window_that_grows(compilations):
    for length in range(2000, 5000, 100):
        hmm.baum_welch(MODEL, VALUES[:length], max_iter=1)
    assert len(compilations) <= 4, compilations


@pytest.mark.parametrize(("algorithm", "penalties"), [("lbfgs", ("c1", "c2")), ("pa", ("c",))])
@pytest.mark.slow
def test_a_search_shares_programs_between_folds_and_penalties(algorithm, penalties, compilations):
    estimator = tagger.CRF(algorithm, max_iterations=3).fit(DICTS[:40], TAGS[:40])
    estimator.set_params(**dict.fromkeys(penalties, 0.5)).fit(DICTS[:40], TAGS[:40]).predict(DICTS)
    compilations.clear()
    choices = dict.fromkeys(penalties, (0.01, 0.03, 0.1, 0.3, 1.0))
    RandomizedSearchCV(estimator, choices, n_iter=4, cv=3, random_state=0, refit=False).fit(
        DICTS, TAGS
    )
    assert len(compilations) <= 4, compilations


@pytest.mark.slow
def test_nothing_compiles_after_a_warm_up(compilations):
    trained = tagger.CRF(max_iterations=3).fit(DICTS, TAGS).tagger_
    trained.warm_up(top_k=[1])
    compilations.clear()
    token = {"word": "w1", "size": 0.5} | {f"extra {n}": True for n in range(40)}
    for lengths in [0], [1], [32], [200], [255], [9] * 3, [40] * 20, [255] * 9, range(256):
        sentences = [[token] * length for length in lengths]
        trained.tag(sentences, scheme="BIO", forced=[[None] * length for length in lengths])
        trained.marginals(sentences), trained.spans(sentences), trained.top_k(sentences, 1)
    assert compilations == []


@pytest.mark.parametrize("kind", ["bilstm", "bert"])
def test_a_network_is_warmed_up_too(kind, compilations):
    from seqjax.nn.network import Network, tagger_model

    encoder = neural.encoder(kind)
    if kind == "bert":  # as wide a window as a real model's
        encoder.reader = dataclasses.replace(encoder.reader, window=512)
    scorer = tagger_model(Network(encoder, ("A", "B"), "softmax", None)).features
    scorer.warm_up()
    compilations.clear()
    for lengths in [1], [70], [120], [9] * 12, [40] * 50, [100] * 3:
        scorer.encode([[["a"] * scorer.num_columns] * length for length in lengths])
    assert compilations == []


@pytest.mark.slow
def test_a_warm_up_covers_the_models_own_regular_expression(compilations):
    trained = tagger.Tagger.train([list("abc")], [list("XYX")], scheme="X+ Y X+", max_iter=1)
    trained.warm_up()
    compilations.clear()
    assert trained.tag([list("cab")]) == [list("XYX")]
    assert compilations == []
