"""A trained tagger's answers, against enumeration of CRF++'s own model."""

import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from seqjax import crf, storage
from seqjax.tagger import Tagger
from tests.tagger.reference import FOLDER, SENTENCES, TEST, TextModel, has_span, is_bio, marginal

ORACLE = TextModel()
ODD = [["left", "VBD"], ["York", "NNP"], ["Smith", "NNP"]]  # its best path is not legal BIO
EXAMPLES = [*TEST, ODD, SENTENCES[1]]
FORCED = [[None, {"I-PER", "B-LOC"}, None, None], ["O"], [None, "B-PER", None], [None] * 5]


@pytest.fixture(scope="module")
def tagger():
    return Tagger.load(FOLDER / "tiny.model.txt")


ONE_NAME = "[^B-PER I-PER]* (B-PER I-PER* [^B-PER I-PER]* | O)"


def has_one_name(path):
    letters = "".join({"B-PER": "b", "I-PER": "i", "O": "o"}.get(y, "x") for y in path)
    return re.fullmatch("[ox]*(bi*[ox]*|o)", letters)


@pytest.mark.parametrize(
    ("scheme", "forced"), [(None, None), ("BIO", None), ("BIO", FORCED), (ONE_NAME, FORCED)]
)
@pytest.mark.slow
def test_every_answer_matches_enumeration(tagger, scheme, forced):
    rules = {"scheme": scheme, "forced": forced}
    paths, tables = tagger.tag(EXAMPLES, **rules), tagger.marginals(EXAMPLES, **rules)
    ranked, spans = tagger.top_k(EXAMPLES, 3, **rules), tagger.spans(EXAMPLES, **rules)
    for n, rows in enumerate(EXAMPLES):

        def legal(path, wanted=forced[n] if forced else ()):
            obeys = all(w is None or y in w for y, w in zip(path, wanted, strict=False))
            return obeys and (not scheme or (is_bio if scheme == "BIO" else has_one_name)(path))

        truth = ORACLE.distribution(rows, legal)
        assert tuple(paths[n]) == next(iter(truth))
        expected = [[marginal(truth, t, y) for y in tagger.labels] for t in range(len(rows))]
        np.testing.assert_allclose(tables[n], expected, atol=1e-5)
        assert [tuple(each.labels) for each in ranked[n]] == list(truth)[:3]
        assert [p for _, p in ranked[n]] == pytest.approx(list(truth.values())[:3], abs=1e-5)
        assert sum(stop - start for start, stop, *_ in spans[n]) == sum(y != "O" for y in paths[n])
        for *span, probability in spans[n]:
            assert has_span(paths[n], *span)
            total = sum(p for path, p in truth.items() if has_span(path, *span))
            assert probability == pytest.approx(total, abs=1e-5)
    assert scheme == ONE_NAME or all(map(is_bio, paths)) == bool(scheme)


def test_empty_sentences(tagger):
    assert tagger.tag([]) == []
    assert tagger.tag(iter([[], TEST[1], []])) == [[], ["I-LOC"], []]
    assert tagger.marginals([[]])[0].shape == (0, 5)
    assert tagger.top_k([[]], 2) == [[([], 1.0)]]
    assert tagger.spans([[]]) == [[]]


@pytest.mark.parametrize("method", ["tag", "marginals", "spans"])
def test_a_sentence_with_no_legal_tagging_is_named(tagger, method):
    with pytest.raises(ValueError, match="sentence 1 has no legal tagging"):
        getattr(tagger, method)([TEST[1]] * 2, scheme="BIO", forced=[[None], ["I-LOC"]])


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        (["Mary lives"], {}, "sentence 0 is 'Mary lives'; expected a list of tokens"),
        ([TEST[0], ["York"]], {}, "column 1 .* sentence 1 does not have"),
        ([TEST[1]], {"forced": [["B-ORG"]]}, "sentence 0 has the label 'B-ORG'"),
        ([TEST[1]], {"forced": [["O", "O"]]}, "sentence 0 has 1 tokens but 2 labels"),
        ([TEST[1]], {"scheme": "BMES"}, "not in the BMES scheme"),
    ],
)
def test_mistakes(tagger, sentences, options, message):
    with pytest.raises(ValueError, match=message):
        tagger.tag(sentences, **options)


def test_all_lengths_need_few_compilations_and_little_padding(tagger, monkeypatch):
    sentences = [(SENTENCES[1] * 1000)[:length] for length in [*range(1, 201), 5000]]
    lay_out, shapes = crf.inference.lay_out, []

    def spy(model, lanes, *rows):
        shapes.append(lanes.rows.shape)
        return lay_out(model, lanes, *rows)

    monkeypatch.setattr(crf.inference, "lay_out", spy)
    found = tagger.tag(sentences)
    assert len(set(shapes)) <= 2
    assert sum(map(np.prod, shapes)) < 2 * sum(map(len, sentences))
    assert list(map(len, found)) == list(map(len, sentences))
    assert found[:5] == [list(next(iter(ORACLE.distribution(s)))) for s in sentences[:5]]


def test_copies_give_identical_answers(tagger, tmp_path):
    expected = tagger.marginals(EXAMPLES)
    tagger.save(tmp_path / "model")
    tagger.save_crfpp(tmp_path / "model.txt")
    loaded = [Tagger.load(tmp_path / name) for name in ("model", "model.txt")]
    for copy in (*loaded, pickle.loads(pickle.dumps(tagger))):
        assert copy.labels == tagger.labels
        jax.tree.map(np.testing.assert_array_equal, copy.marginals(EXAMPLES), expected)


def test_a_file_from_the_first_release_still_opens():
    """It holds tiny.model.txt, so CRF++ vouches for its answers."""
    old = Tagger.load(Path(__file__).parents[1] / "fixtures/models/tagger-1.safetensors")
    for rows, table in zip(EXAMPLES, old.marginals(EXAMPLES), strict=True):
        truth = ORACLE.distribution(rows)
        expected = [[marginal(truth, t, y) for y in old.labels] for t in range(len(rows))]
        np.testing.assert_allclose(table, expected, atol=1e-5)


def test_truncated_and_foreign_files(tagger, tmp_path):
    tagger.save(path := tmp_path / "model")
    whole = path.read_bytes()
    for content in (b"", whole[:5], whole[:200], whole[:-1], b"John NNP B-PER\n", pickle.dumps(1)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=str(path)):
            Tagger.load(path)
    path.unlink()
    storage.save(path, crf.CRF.zeros(num_labels=2))
    with pytest.raises(ValueError, match="holds a CRF, not a tagger"):
        Tagger.load(path)
