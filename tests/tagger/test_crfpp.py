import itertools
from pathlib import Path

import chex
import numpy as np
import pytest

from seqjax.data import read_columns
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.features import Features
from seqjax.tagger.formats import crfpp
from seqjax.tagger.templates import Templates

FOLDER = Path(__file__).parents[1] / "fixtures/crfpp"
TINY = FOLDER / "tiny.model.txt"


def best_path(model, rows):
    """Return the best labels and their probability, by enumeration."""
    encoded = model.features.encode([rows])
    unary = [sum(model.state[i] for i in ids if i >= 0) for ids in encoded.ids]
    edges = [model.transition + sum(model.edge[i] for i in e if i >= 0) for e in encoded.edge_ids]
    scores = {
        path: sum(unary[t][y] + (t > 0) * edges[t][path[t - 1], y] for t, y in enumerate(path))
        for path in itertools.product(range(len(model.labels)), repeat=len(rows))
    }
    best = max(scores, key=scores.get)
    return [model.labels[y] for y in best], 1 / sum(
        np.exp(s - scores[best]) for s in scores.values()
    )


def edited(tmp_path, old, new):
    path = tmp_path / "model.txt"
    path.write_bytes(TINY.read_bytes().replace(old, new))
    return path


def test_predictions_match_crf_test():
    model = crfpp.read_model(TINY)
    found = [best_path(model, s.rows) for s in read_columns(FOLDER / "tiny.test")]
    assert [path for path, _ in found] == [
        s.column(-1) for s in read_columns(FOLDER / "expected.txt")
    ]
    assert [p for _, p in found] == pytest.approx([0.556454, 0.312547], abs=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "euc-jp"])
@pytest.mark.parametrize("lines", [["U:%x[0,0]#text", "B", "B1:%x[0,0]"], ["U:%x[0,0]"], ["B"]])
def test_round_trip(tmp_path, lines, encoding):
    features, _ = Features(Templates(lines)).grow([["太郎", "ab", "\u3000", "#"]])
    normal = np.random.default_rng(0).normal
    model = crfpp.TextModel(
        ["#", "B-人名"],
        features,
        normal(size=(len(features.state), 2)),
        normal(size=(len(features.edge), 2, 2)),
        normal(size=(2, 2)) if "B" in lines else None,
    )
    crfpp.write_model(tmp_path / "m.txt", model, encoding=encoding)
    copy = crfpp.read_model(tmp_path / "m.txt", encoding=encoding)
    assert (copy.labels, copy.features.extractor.lines) == (model.labels, lines)
    for kind in "state", "edge":
        ids = getattr(copy.features, kind).lookup(getattr(features, kind).names)
        np.testing.assert_allclose(getattr(copy, kind)[ids], getattr(model, kind), atol=1e-15)
    assert copy.transition == pytest.approx(model.transition)


def test_written_layout_is_crfpps(tmp_path):
    def layout(path):
        *head, names, weights = path.read_text().split("\n\n")
        return head, [line.split()[1] for line in names.splitlines()], sorted(weights.split())

    crfpp.write_model(tmp_path / "m.txt", crfpp.read_model(TINY))
    assert layout(tmp_path / "m.txt") == layout(TINY)


def test_cost_factor_and_crlf(tmp_path):
    state = crfpp.read_model(TINY).state
    assert (crfpp.read_model(edited(tmp_path, b"factor: 1", b"factor: 2")).state == 2 * state).all()
    assert (crfpp.read_model(edited(tmp_path, b"\n", b"\r\n")).state == state).all()


def by_name(model):
    return dict(
        zip(model.features.state.names, model.state.tolist(), strict=True)
    ), model.transition


def test_the_binary_model_equals_its_text():
    binary, text = crfpp.read_model(FOLDER / "tiny.model"), crfpp.read_model(TINY)
    assert (binary.labels, binary.features.extractor.lines) == (
        text.labels,
        text.features.extractor.lines,
    )
    assert binary.features.edge.names == text.features.edge.names
    chex.assert_trees_all_close(by_name(binary), by_name(text), atol=1e-6)
    assert not crfpp.is_model(FOLDER / "tiny.data")


def test_a_text_model_cut_inside_its_last_weight_is_refused(tmp_path):
    (path := tmp_path / "model").write_bytes(TINY.read_bytes().rstrip())
    assert crfpp.read_model(path).labels
    path.write_bytes(TINY.read_bytes()[:-12])
    with pytest.raises(ValueError, match=r"last weight.*cut short"):
        crfpp.read_model(path)


def test_what_only_seqjax_could_read_is_refused(tmp_path):
    model = crfpp.read_model(TINY)
    with pytest.raises(ValueError, match=r"would misread.*utf-16"):
        crfpp.write_model(tmp_path / "model", model, encoding="utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"version", b"edition", "not a CRF"),
        (b"version: 100", b"version: 101", "has version 101"),
        (b"60 B\n", b"270 B\n", "line 18"),
        (b"60 B\n", b"-5 B\n", "line 18"),
        (b"-0.4143077929062082", b"nan", "line 55"),
    ],
)
def test_damaged_models(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        crfpp.read_model(edited(tmp_path, old, new))


@pytest.mark.parametrize("size", [0, 30, 60, 100, 400, 3000])
def test_truncated_models(tmp_path, size):
    (tmp_path / "cut.txt").write_bytes(TINY.read_bytes()[:size])
    with pytest.raises(ValueError, match=r"cut\.txt"):
        crfpp.read_model(tmp_path / "cut.txt")


def test_what_crfpp_cannot_hold_is_refused(tmp_path):
    model = crfpp.read_model(TINY)
    for change, message in [
        ({"features": Features(Builtin())}, "train with a template"),
        ({"labels": ["a\nb", *"cdef"]}, "not one line"),
        ({"state": model.state[1:]}, "weights have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            crfpp.write_model(tmp_path / "m.txt", model._replace(**change))
    assert not list(tmp_path.iterdir())
