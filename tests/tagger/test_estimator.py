"""The estimator, beside python-crfsuite and inside scikit-learn."""

import inspect
import json
import pickle

import numpy as np
import pycrfsuite
import pytest
import sklearn_crfsuite
import sklearn_crfsuite.metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict

from seqjax.tagger import CRF, Tagger, metrics, scorers
from tests.tagger.reference import LABELS, SENTENCES

X = [
    [
        {"word": w, "tag": [tag], "title": w.istitle(), "more": {"length": len(w) / 4}, "bias": 1.0}
        for w, tag in rows
    ]
    for rows in SENTENCES
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"c2": 0.05, "all_possible_transitions": True},
        {"c2": 0.05, "all_possible_states": True},
        {"c1": 0.2, "c2": 0.01, "all_possible_transitions": True},
    ],
    ids=str,
)
def test_it_finds_crfsuites_weights_and_marginals(options, tmp_path):
    trainer, peer = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for tokens, labels in zip(X, LABELS, strict=True):
        # To CRFsuite, a label that meets a feature of value 0 has been seen with it.
        trainer.append([{k: v for k, v in token.items() if v} for token in tokens], labels)
    params = {k.replace("all_", "feature."): value for k, value in options.items()}
    trainer.set_params(params | {"delta": 1e-9, "epsilon": 1e-9})
    trainer.train(str(tmp_path / "model"))
    peer.open(str(tmp_path / "model"))

    model = CRF(algorithm="lbfgs", delta=1e-8, **options).fit(X, LABELS)
    assert model.classes_ == sorted(peer.labels())
    assert model.transition_features_ == pytest.approx(peer.info().transitions, abs=5e-3)
    assert model.state_features_ == pytest.approx(peer.info().state_features, abs=5e-3)
    for tokens, found, rows in zip(X, model.predict(X), model.predict_marginals(X), strict=True):
        assert found == peer.tag(tokens)
        for t, row in enumerate(rows):
            assert row == pytest.approx({y: peer.marginal(y, t) for y in peer.labels()}, abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "l2sgd", "c2": 0.01},
        {"algorithm": "ap"},
        {"algorithm": "arow"},
        *({"algorithm": "pa", "pa_type": n, "averaging": n > 0} for n in range(3)),
    ],
    ids=str,
)
@pytest.mark.slow
def test_online_algorithms_learn_the_corpus(options):
    model = CRF(max_iterations=30, **options).fit(X, LABELS)
    assert model.score(X, LABELS) == 1
    assert len(model.tagger_.objectives) <= 31


def test_grid_search_prefers_the_penalty_that_fits():
    model, halves = CRF(max_iterations=30), [(np.arange(4), np.arange(4, 8))]
    search = GridSearchCV(
        model, {"c2": [1000.0, 0.01]}, cv=halves, scoring=scorers.flat_accuracy
    ).fit(X * 2, LABELS * 2)
    assert (search.best_params_, search.best_score_) == ({"c2": 0.01}, 1)
    best = search.best_estimator_
    assert pickle.loads(pickle.dumps(best)).predict_marginals(X) == best.predict_marginals(X)
    assert not hasattr(clone(best), "classes_")


def test_verbose_scores_the_held_out_data(capsys):
    CRF(c2=0.01, max_iterations=20, verbose=True).fit(X, LABELS, X[:1], LABELS[:1])
    assert capsys.readouterr().out.splitlines()[-1].endswith("accuracy=1.0000")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "sgd"}, "choose from lbfgs"),
        ({"algorithm": "pa", "pa_type": 3}, "pa_type is 3"),
        ({"c2": -1}, "c2 is -1"),
        ({"cost": 1}, "no parameter cost"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        CRF().set_params(**options).fit(X, LABELS)


def test_predicting_before_fitting():
    with pytest.raises(ValueError, match="not fitted"):
        CRF().predict(X)


def test_it_takes_every_argument_of_sklearn_crfsuite_in_its_place():
    ours, theirs = (inspect.signature(c).parameters.values() for c in (CRF, sklearn_crfsuite.CRF))
    assert [(x.name, x.default) for x in ours] == [(x.name, x.default) for x in theirs]


def test_an_argument_that_cannot_apply_is_refused_unless_it_is_harmless():
    with pytest.warns(UserWarning, match="linesearch has no effect"):
        CRF(max_iterations=0, linesearch="Backtracking").fit(X, LABELS)
    with pytest.raises(ValueError, match="l2sgd does not take c1"):
        CRF(algorithm="l2sgd", c1=1000).fit(X, LABELS)


@pytest.mark.parametrize("label", [None, ("Ann", "PER")])
def test_a_label_must_be_a_string(label):
    with pytest.raises(ValueError, match="sentence 0 has the label"):
        CRF().fit([[{"a": 1}]], [[label]])


def test_a_corpus_is_not_replaced(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("Ann B-PER\n")
    with pytest.raises(ValueError, match="not a model"):
        CRF(model_filename=corpus).fit(X, LABELS)
    assert corpus.read_text() == "Ann B-PER\n"


def test_a_subclass_is_cloned_by_its_own_arguments():
    class Mine(CRF):
        def __init__(self, strength=1):
            super().__init__(c2=strength, max_iterations=30)
            self.strength = strength

    model = clone(Mine(0.01)).fit(X, LABELS)
    assert model.get_params() == {"strength": 0.01}
    assert model.predict([X[0]] * 2).flatten().tolist() == LABELS[0] * 2


def test_an_imported_model_keeps_the_digits_of_a_small_weight():
    rng = np.random.default_rng(0)
    tokens = [[{"size": size, "bias": 1.0}] for size in rng.uniform(0, 1e7, 200).tolist()]
    peer = sklearn_crfsuite.CRF(c2=0.01).fit(tokens, [["AB"[x["size"] > 5e6]] for [x] in tokens])
    ours = CRF(model_filename=peer.modelfile.name).predict_marginals(tokens)
    wanted = [row["A"] for [row] in peer.predict_marginals(tokens)]
    np.testing.assert_allclose([row["A"] for [row] in ours], wanted, atol=1e-4)


def test_a_loose_epsilon_stops_sooner():
    loose, tight = (CRF(epsilon=e, num_memories=10.0).fit(X, LABELS) for e in (0.1, 1e-9))
    assert 0 < len(loose.training_log_.iterations) < len(tight.training_log_.iterations)


@pytest.fixture(scope="module")
def peer():
    return sklearn_crfsuite.CRF(c2=0.1, all_possible_states=True).fit(X, LABELS, X, LABELS)


def test_an_imported_model_answers_as_crfsuite_does(peer):
    model = CRF(model_filename=peer.modelfile.name)
    assert model.state_features_ == pytest.approx(
        peer.state_features_,
        abs=1e-6,  # which is all that the peer shows
    )
    assert model.num_attributes_ == peer.num_attributes_
    ours, theirs = model.tagger_, peer.tagger_
    assert ours.labels() == sorted(theirs.labels())
    for tokens in X[0], pycrfsuite.ItemSequence(X[1]), [["word:John"], ["bias", "new"]]:
        assert ours.tag(tokens) == theirs.tag(tokens) == ours.tag()
        assert ours.marginal("O", 1) == pytest.approx(theirs.marginal("O", 1), abs=1e-5)
        assert ours.probability(ours.tag()) == pytest.approx(
            theirs.probability(ours.tag()), abs=1e-5
        )
    assert ours.tag(X) == Tagger.load(peer.modelfile.name).tag(X) == peer.predict(X).tolist()


def test_a_damaged_crfsuite_model_is_refused(peer, tmp_path):
    with open(peer.modelfile.name, "rb") as file:  # noqa: PTH123
        whole = file.read()
    for content in whole[:-1], whole[:8] + b"\xff" * (len(whole) - 8):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            Tagger.load(tmp_path / "model")


def test_the_log_the_size_and_the_file(peer, tmp_path):
    items = list(map(pycrfsuite.ItemSequence, X))
    model = CRF(
        c2=0.1, all_possible_states=True, max_iterations=40.0, model_filename=tmp_path / "m"
    )
    model.fit(items, LABELS, X, LABELS)
    assert model.size_ == (tmp_path / "m").stat().st_size
    assert CRF(model_filename=tmp_path / "m").predict(X) == model.predict(X)
    ours, theirs = (each.training_log_.last_iteration for each in (model, peer))
    for name in "loss", "feature_norm", "avg_f1", "item_accuracy_float", "instance_accuracy_float":
        assert ours[name] == pytest.approx(theirs[name], rel=0.02)
    assert ours["scores"]["O"] == theirs["scores"]["O"]
    assert model.training_log_.iterations[0]["num"] == 1


def test_predictions_are_a_list_and_an_array():
    found = cross_val_predict(CRF(c2=0.01, max_iterations=30), X * 2, LABELS * 2, cv=2)
    assert found.tolist() == LABELS * 2
    found = CRF(c2=0.01, max_iterations=30).fit(X, LABELS).predict(X)
    assert json.loads(json.dumps(found)) == found == pickle.loads(pickle.dumps(found)) == LABELS
    assert (found.shape, found.dtype, found[[1, 0]].tolist()) == ((4,), object, LABELS[1::-1])


def test_flat_labels_name_the_sentence():
    with pytest.raises(ValueError, match="sentence 0 has the labels 0"):
        CRF().fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize("name", metrics.__all__)
def test_metrics_equal_sklearn_crfsuite_s(name):
    gold, found = [["A", "B"], ["B"], ["C", "A", "A"]], [["A", "C"], ["B"], ["C", "B", "A"]]
    options = {} if "accuracy" in name else {"labels": ["A", "B", "C"]}
    options |= {"average": "weighted"} if options and "report" not in name else {}
    options |= {"beta": 2} if "beta" in name else {}
    ours, theirs = getattr(metrics, name), getattr(sklearn_crfsuite.metrics, name)
    assert ours(gold, found, **options) == theirs(gold, found, **options)
