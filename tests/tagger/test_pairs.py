"""Weights for seen pairs and ragged features, against the full table with padded slots."""

import pickle

import jax
import numpy as np
import pycrfsuite
import pytest
from numpy.testing import assert_allclose

from seqjax import crf
from seqjax.crf.entries import Entries
from seqjax.crf.trainers.arow import AROW
from seqjax.tagger import CRF, Tagger, dicts, features, pairs, tables, training
from seqjax.tagger.dicts import Dicts

rng = np.random.default_rng(0)
LABELS = [[f"y{n}" for n in rng.integers(4, size=6)] for _ in range(24)]
X = [
    [
        {
            "bias": 1,
            "word": f"{y}{rng.integers(9)}",
            "rare": f"{rng.integers(60)}",
            "x": rng.random(),
        }
        for y in row
    ]
    for row in LABELS
]
X[3][2] |= {f"extra{n}": 0.1 for n in range(40)} | {"word": ["y01", "y12"]}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(pairs, "_SMALL", 0)
    monkeypatch.setattr(pairs, "_TOKENS", 50)
    monkeypatch.setattr(tables, "_SMALL", 0)
    monkeypatch.setattr(tables, "_SPARSENESS", 1)


def test_it_finds_crfsuite_s_weights(as_if_large, tmp_path):
    trainer, peer = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for pair in zip(X, LABELS, strict=True):
        trainer.append(*pair)
    trainer.set_params({"delta": 1e-9, "epsilon": 1e-9})
    trainer.train(str(tmp_path / "model"))
    peer.open(str(tmp_path / "model"))

    model = CRF(delta=1e-8).fit(X, LABELS)
    assert tables.is_sparse(model.tagger_._model.weights.state)
    assert model.state_features_ == pytest.approx(peer.info().state_features, abs=5e-3)
    model.tagger_.save(tmp_path / "ours")
    peer.set(X[3])
    wanted = [[peer.marginal(y, t) for y in model.classes_] for t in range(6)]
    for tagger in Tagger.load(tmp_path / "ours"), pickle.loads(pickle.dumps(model.tagger_)):
        assert_allclose(tagger.marginals(X)[3], wanted, atol=2e-3)
        assert np.count_nonzero(tagger.model.state) == len(model.state_features_)


def objectives(**options):
    return Tagger.train(X, LABELS, max_iter=3, tol=0, **options).objectives


@pytest.mark.parametrize(
    "trainer",
    [
        crf.LBFGS(),
        AROW(),
        *(pytest.param(t, marks=pytest.mark.slow) for t in (crf.MIRA(), crf.IterativeScaling())),
    ],
    ids=lambda trainer: type(trainer).__name__,
)
@pytest.mark.slow
def test_entries_train_as_whole_rows_do(trainer, monkeypatch, request):
    monkeypatch.setattr(Entries, "spare_room", lambda *_: 0)  # the same lanes, so the same updates
    with monkeypatch.context() as patch:
        patch.setattr(dicts, "num_slots", max)
        wanted = objectives(seen_pairs=True, trainer=trainer)
    request.getfixturevalue("as_if_large")
    assert_allclose(objectives(seen_pairs=True, trainer=trainer), wanted, rtol=1e-3)


@pytest.mark.parametrize("seen_pairs", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_spilt_features_count_in_memory_and_on_disk(seen_pairs, as_if_large, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(dicts, "num_slots", max)
        wanted = objectives(seen_pairs=seen_pairs, min_count=1)
    monkeypatch.setattr(features, "_BATCH_TOKENS", 70)
    assert_allclose(objectives(seen_pairs=seen_pairs), wanted, rtol=1e-4)
    assert_allclose(objectives(seen_pairs=seen_pairs, on_disk=tmp_path), wanted, rtol=1e-4)


def test_a_warm_start_keeps_pairs_that_the_new_corpus_lacks(as_if_large):
    first = Tagger.train(X, LABELS, seen_pairs=True, max_iter=3)
    same = Tagger.train(X[:2], LABELS[:2], seen_pairs=True, start=first, max_iter=0)
    assert_allclose(same.marginals(X[5:7]), first.marginals(X[5:7]), atol=1e-6)


@pytest.mark.parametrize("least", [0, 1], ids=["full", "seen"])
def test_a_token_with_thousands_of_features_costs_only_its_own(least):
    def size(sentences):
        [block] = training.prepare(sentences, LABELS * 80, Dicts(), least_pair_count=least).feed
        return sum(leaf.nbytes for leaf in jax.tree.leaves(block))

    plain = [[{"word": y, "bias": 1} for y in row] for row in LABELS] * 80
    heavy = [[{f"f{n}": 1 for n in range(5000)}, *plain[0][1:]], *plain[1:]]
    assert size(heavy) < 8 * size(plain)  # padded slots would take 1,500 times
