"""The estimator, beside python-crfsuite and inside scikit-learn."""

import pickle

import numpy as np
import pycrfsuite
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from seqjax.tagger import CRF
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
    "options", [{"algorithm": "l2sgd", "c2": 0.01}, {"algorithm": "ap"}, {"algorithm": "pa"}]
)
@pytest.mark.slow
def test_online_algorithms_learn_the_corpus(options):
    model = CRF(max_iterations=30, **options).fit(X, LABELS)
    assert model.score(X, LABELS) == 1
    assert len(model.tagger_.objectives) <= 31


def test_grid_search_prefers_the_penalty_that_fits():
    model, halves = CRF(max_iterations=30), [(np.arange(4), np.arange(4, 8))]
    search = GridSearchCV(model, {"c2": [1000.0, 0.01]}, cv=halves).fit(X * 2, LABELS * 2)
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
        ({"algorithm": "arow"}, "choose from lbfgs"),
        ({"algorithm": "ap", "c1": 0.1}, "c1 is 0.1"),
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
