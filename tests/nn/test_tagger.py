"""A trained neural tagger: its codes and its file."""

import pickle

import jax
import numpy as np
import pytest

from seqjax import nn, storage
from tests import oracle
from tests.nn.examples import LABELS, MODELS, SENTENCES

NEW = [["Bob", "Oslo", "sees", "北"], [], ["\u200b"]]


@pytest.fixture(scope="module", params=MODELS)
def tagger(request):
    return nn.Tagger.load(MODELS[request.param])


def test_files_of_the_first_format_still_tag(tagger):
    assert tagger.tag(SENTENCES) == LABELS
    assert tagger.tag([]) == []
    assert tagger.tag([[]]) == [[]]


def test_answers_equal_enumeration_of_the_networks_chain(tagger):
    network = tagger._model.features.network
    chain = jax.jit(type(network).__call__)(network, *tagger.encoder.prepare(NEW[:1]))
    listed = oracle.enumerate_all(oracle.rows(chain)[0])
    ranked = tagger.top_k(NEW, 3)
    assert [t.labels for t in ranked[0]] == np.take(tagger.labels, listed.paths[:3]).tolist()
    assert [t.probability for t in ranked[0]] == pytest.approx(listed.probs[:3], abs=1e-5)
    assert [len(each[0].labels) for each in ranked] == [4, 0, 1]
    np.testing.assert_allclose(tagger.marginals(NEW)[0], listed.marginals, atol=1e-5)


def test_a_sentence_is_the_same_alone_and_packed_among_others(tagger):
    sentences = [*NEW, SENTENCES[0] * 22, *SENTENCES]
    together = tagger.marginals(sentences)
    for number in 0, 2, 3, 9:
        (alone,) = tagger.marginals([sentences[number]])
        assert len(alone) == len(sentences[number])
        np.testing.assert_allclose(together[number], alone, atol=1e-5)


def test_saving_and_pickling_change_no_bit(tagger, tmp_path):
    tagger.save(path := tmp_path / "model")
    assert repr(tagger) == repr(nn.Tagger.load(path))
    copy = pickle.loads(pickle.dumps(nn.Tagger.load(path)))
    sentences = [[*NEW[0], "[SEP]"]]
    np.testing.assert_array_equal(copy.marginals(sentences), tagger.marginals(sentences))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: {"weights": {}}, "damaged: the weights .* are missing"),
        (lambda file: {"labels": file.labels[:2]}, "damaged: the weights .* have shape"),
        (lambda file: {"weights": {n: w * np.nan for n, w in file.weights.items()}}, "finite"),
        (lambda file: {"reader": None}, "damaged"),
    ],
)
def test_damaged_files(tmp_path, spoil, message):
    file = storage.load(MODELS["bilstm"])
    storage.save(path := tmp_path / "model", file._replace(**spoil(file)))
    with pytest.raises(ValueError, match=message):
        nn.Tagger.load(path)


def test_truncated_and_foreign_files(tmp_path):
    (path := tmp_path / "model").write_bytes(MODELS["bert"].read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        nn.Tagger.load(path)
    storage.save(path, {"a": 1})
    with pytest.raises(ValueError, match="holds no neural tagger"):
        nn.Tagger.load(path)
