"""`Tagger.train`: its inputs, its options, and the optimum that CRF++ reaches."""

import itertools
import pickle

import numpy as np
import pytest

from seqjax import crf, data, losses
from seqjax.tagger import Tagger
from tests.tagger.reference import FOLDER, LABELS, SENTENCES, TEST, TextModel, marginal

TEMPLATE = FOLDER / "tiny.template"
EXACT = {"template": TEMPLATE, "trainer": crf.LBFGS(l2=1 / 4), "tol": 1e-8}
WORDS = [[row[0] for row in rows] for rows in SENTENCES]


@pytest.fixture
def exported(tmp_path):
    def export(tagger):
        tagger.save_crfpp(tmp_path / "model.txt")
        return TextModel(tmp_path / "model.txt")

    return export


def test_crfpps_optimum_from_one_generator(exported):
    left, right = itertools.tee(zip(SENTENCES, LABELS, strict=True))
    tagger = Tagger.train((x for x, _ in left), (y for _, y in right), **EXACT)
    assert tagger.stop_reason == "converged"
    assert tagger.objectives[[0, -1]] == pytest.approx([22.53213, 4.44301], abs=2e-5)
    assert exported(tagger).objective(l2=1 / 4) == pytest.approx(4.44301, abs=2e-5)


def test_an_memm_is_decoded_locally_even_from_its_file(tmp_path, exported):
    memm = Tagger.train(SENTENCES, LABELS, template=TEMPLATE, trainer=crf.LBFGS(loss=losses.memm))
    with pytest.raises(ValueError, match="cannot decode an MEMM"):
        exported(memm)
    weights = exported(Tagger.train(SENTENCES, LABELS, template=TEMPLATE, start=memm, max_iter=0))
    assert memm.objectives[-1] == pytest.approx(weights.objective(l2=1, local=True), rel=1e-5)
    memm.save(tmp_path / "memm")
    truth = weights.distribution(TEST[0], local=True)
    expected = [[marginal(truth, t, label) for label in memm.labels] for t in range(4)]
    np.testing.assert_allclose(
        Tagger.load(tmp_path / "memm").marginals(TEST)[0], expected, atol=1e-5
    )


def test_partial_labels_minimise_the_probability_of_the_rest(exported):
    labels = [[None, "O", {"O", "I-PER"}, "B-LOC"], *LABELS[1:]]
    tagger = Tagger.train(SENTENCES, labels, **EXACT)
    model = exported(tagger)
    truth = model.distribution(SENTENCES[0])
    allowed = sum(p for y, p in truth.items() if y[1::2] == ("O", "B-LOC") and y[2] in labels[0][2])
    expected = model.objective(l2=1 / 4) + np.log(truth[tuple(LABELS[0])] / allowed)
    assert tagger.objectives[-1] == pytest.approx(expected, rel=1e-5)
    assert expected < 4.44301


def test_a_warm_start_keeps_its_weights_and_adds_features_and_labels():
    old = Tagger.train(SENTENCES[:1], LABELS[:1], **EXACT)
    grown = Tagger.train(SENTENCES, LABELS, start=old, max_iter=0)
    assert set(grown.labels) - set(old.labels) == {"I-LOC", "I-PER"}
    places = [grown.labels.index(label) for label in old.labels]
    np.testing.assert_array_equal(grown.model.state[:, places], old.model.state)
    np.testing.assert_array_equal(grown.model.edge[:, places][..., places], old.model.edge)
    np.testing.assert_array_equal(grown.model.transition[places][:, places], old.model.transition)
    new = Tagger.train(SENTENCES, LABELS, start=old, **EXACT)
    assert new.objectives[0] < 22
    assert new.objectives[-1] == pytest.approx(4.44301, abs=2e-5)


def test_a_callback_is_given_taggers():
    def perfect(step):
        return step.params.tag(SENTENCES) == LABELS

    tagger = Tagger.train(SENTENCES, LABELS, callback=perfect, **EXACT)
    assert (tagger.stop_reason, tagger.tag(SENTENCES)) == ("callback", LABELS)


def test_builtin_features_with_a_gazetteer_survive_saving_and_pickling(tmp_path):
    towns = ["Le Mans", "Bath", "Las Vegas", "Hull", "San Remo"]
    others = ["La Paix", "Bach", "Los Lobos", "Hall", "Sam Reno"]
    sentences = [["see", *name.split()] for name in towns + others]
    labels = [["O", *"BI"[: len(s) - 1]] for s in sentences[:5]]
    labels += [["O"] * len(s) for s in sentences[5:]]
    tagger = Tagger.train(sentences, labels, gazetteers={"towns": [*towns, "tel aviv"]})
    tagger.save(tmp_path / "model")
    for copy in tagger, Tagger.load(tmp_path / "model"), pickle.loads(pickle.dumps(tagger)):
        found = copy.tag([["see", "Tel", "Aviv"], ["see", "Tel", "Avon"]])
        assert found == [["O", "B", "I"], ["O", "O", "O"]]


def test_the_cut_off_keeps_dict_features_whose_values_cancel():
    sentences = [[{"x": 2.0, "once": 1}, {"x": -2.0}], [{"x": -0.5}, {"x": 0.5}]]
    tagger = Tagger.train(sentences, [["up", "down"], ["down", "up"]], min_count=4)
    assert tagger.state_features == ("x",)
    assert tagger.tag([[{"x": -3.0}, {"x": 3.0, "new": 1}]]) == [["down", "up"]]


def test_information_gain_keeps_the_feature_that_tells():
    sentences = [
        [{"tells": y == "A", "always": 1, "noise": str(t % 2)}] for t, y in enumerate("AABB")
    ]
    tagger = Tagger.train(sentences, [[y] for y in "AABB"], top_features=1, transitions=False)
    assert tagger.state_features == ("tells",)
    assert tagger.model.transition is None


def test_segmenting_text():
    texts = [["我", "喜欢", "图书馆"], ["图书馆", "喜欢", "我"], ["你", "喜欢", "我"]]
    tagger = Tagger.train(*zip(*map(data.to_bmes, texts), strict=True))
    found = tagger.segment(["你喜欢图书馆", "", "喜 欢"])
    assert found == [["你", "喜欢", "图书馆"], [], ["喜", "欢"]]


def test_a_table_too_large_is_refused_before_it_is_made():
    names = [str(number) for number in range(3000)]  # 108 GB of edge weights
    with pytest.raises(ValueError, match=r"26,991,000,000 weights.*GB.*-f \(min_count\)"):
        Tagger.train([names], [names], template="B:%x[0,0]")


@pytest.mark.parametrize(
    ("sentences", "labels", "options", "message"),
    [
        ([], [], {}, "nothing to train on"),
        ([["a"]], [[None]], {}, "nothing to train on"),
        (WORDS, LABELS[:3], {}, "sentence 3 has no labels"),
        (WORDS[:2], [LABELS[0], ["O"]], {}, "sentence 1 has 5 tokens but 1 labels"),
        ([["a"]], [[3]], {}, "sentence 0 has the label 3"),
        ([["a"]], ["O"], {}, "sentence 0 has the labels 'O'"),
        ([[{"x": 1}], [{"x": np.nan}]], [["O"]] * 2, {}, "sentence 1, token 0: feature 'x' is nan"),
        (WORDS, LABELS, {"template": TEMPLATE}, "line 4: U02.* reads column 1"),
        (WORDS, LABELS, {"template": "U:%x[0,0]", "min_count": 9}, "no feature is left"),
        (WORDS, LABELS, {"template": "B", "gazetteers": {"a": ["b"]}}, "built-in features"),
        (WORDS, LABELS, {"gazetteers": ["New York"]}, "lists by name"),
    ],
)
def test_mistakes(sentences, labels, options, message):
    with pytest.raises(ValueError, match=message):
        Tagger.train(sentences, labels, **options)
