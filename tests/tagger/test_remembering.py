"""What a model remembers of its training, and when that training has converged."""

import pickle
import subprocess
import sys
import unicodedata

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import optimize, special

import seqjax as sj
from seqjax import crf, losses, storage
from seqjax.tagger import CRF, Tagger


def test_the_scheme_is_kept(tmp_path):
    texts, spans = ["to New York", "to to"], [[(3, 11, "LOC")], []]
    Tagger.train_on_text(texts, spans).save(tmp_path / "model")
    tagger = pickle.loads(pickle.dumps(Tagger.load(tmp_path / "model")))
    assert tagger.marginals([["York"]])[0][0, tagger.labels.index("I-LOC")] == 0
    assert ["O", "I-LOC"] not in [x.labels for x in tagger.top_k([["to", "York"]], 9)[0]]
    with pytest.raises(ValueError, match="sentence 1 has no legal tagging"):
        Tagger.train([["a"], ["b"]], [["B-X"], ["I-X"]], scheme="BIO")


def test_either_form_of_unicode_is_the_same_word(tmp_path):
    composed, apart = "Zoë", unicodedata.normalize("NFD", "Zoë")
    tagger = Tagger.train([[apart], ["x"], ["y"]], [["B-PER"], ["O"], ["O"]], template="U:%x[0,0]")
    assert tagger.tag([[composed], [apart]]) == [["B-PER"]] * 2
    assert [e.text for [e] in tagger.entities([composed, apart])] == [composed, apart]
    with pytest.raises(ValueError, match="convert the corpus to NFC"):
        tagger.save_crfpp(tmp_path / "model")


def test_an_memm_is_queried_as_one(tmp_path):
    rng = np.random.default_rng(0)
    features, labels = list(rng.normal(size=(4, 5, 2))), list(rng.integers(3, size=(4, 5)))
    start = crf.CRF.zeros(num_labels=3, num_features=2)
    fit = crf.fit(start, features, labels, trainer=crf.LBFGS(loss=losses.memm), max_iter=5)
    storage.save(tmp_path / "model", fit.model)
    plain = crf.to_chain(crf.CRF(*fit.model), features[0])
    wanted = sj.marginals(losses.locally_normalized(plain))
    assert abs(wanted - sj.marginals(plain)).max() > 0.01
    for model in storage.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit)).model:
        chain = losses.locally_normalized(crf.to_chain(model, features[0]))
        for found in crf.marginals(model, features)[0], sj.marginals(chain):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


def logistic(scale, shift, l2):
    """Return sentences of one token, and their optimum by SciPy in convenient units."""
    rng = np.random.default_rng(0)
    z, other = rng.uniform(size=400), rng.normal(size=400)
    y = (8 * (z - 0.5) + other + rng.logistic(size=400) > 0).astype(int)
    X, units = np.column_stack([np.ones(400), other, shift + scale * z]), np.array([1, 1, scale])

    def objective(w):
        odds = X @ (w / units)  # the two labels share the difference of their weights
        return -special.log_expit(odds * (2 * y - 1)).sum() + l2 / 4 * np.sum((w / units) ** 2)

    return X, y, optimize.minimize(objective, np.zeros(3), tol=1e-10).fun


@pytest.mark.parametrize(
    ("scale", "shift", "l2"), [(1e5, 0, 1), (1e9, 0, 1), (1e-5, 0, 0), (30, 2000, 1e-4)]
)
@pytest.mark.slow
def test_converged_means_the_optimum_for_features_of_any_scale(scale, shift, l2):
    X, y, optimum = logistic(scale, shift, l2)
    dicts = [[dict(zip("abc", row, strict=True))] for row in X.tolist()]
    names, trainer = [["NY"[label]] for label in y], crf.LBFGS(l2=l2)
    fit = crf.fit(crf.CRF(np.zeros((3, 2))), list(X[:, None]), list(y[:, None]), trainer=trainer)
    tagger = Tagger.train(dicts, names, trainer=trainer)
    for found in fit, tagger, CRF(c2=l2 / 2).fit(dicts, names).tagger_:
        assert found.stop_reason == "converged"
        assert found.objectives[-1] == pytest.approx(optimum, 1e-3)


@pytest.mark.parametrize("kind", ["outlier", "far outlier", "offsets"])
def test_no_large_value_hides_a_gain(kind):
    X, y, optimum = logistic(1, 0, 1)
    if kind == "offsets":  # only the difference of two large features tells
        begins = np.random.default_rng(1).uniform(0, 5000, 400)
        X = np.column_stack([X[:, :2], begins, begins + 20 * X[:, 2]])
    else:
        X[np.argmax(y * X[:, 2]), 2] = 1e4 if kind == "outlier" else 1e9
    tagger = Tagger.train(
        [[dict(zip("abcd", row, strict=False))] for row in X.tolist()], [["NY"[n]] for n in y]
    )
    assert tagger.stop_reason == "converged"
    assert tagger.objectives[-1] < optimum + 0.01


def test_a_warm_start_keeps_the_scheme():
    texts, spans = ["to New York", "to Rome"], [[(3, 11, "LOC")], [(3, 7, "LOC")]]
    first = Tagger.train_on_text(texts, spans, scheme="BIOES", max_iter=0)
    assert Tagger.train_on_text(texts, spans, start=first, max_iter=0).labels == first.labels


def test_small_steps_alone_are_not_convergence():
    X, y, _ = logistic(1, 0, 1)
    trainer, start = crf.Minibatch(optax.sgd(1e-8)), crf.CRF(np.zeros((3, 2)))
    fit = crf.fit(start, list(X[:, None]), list(y[:, None]), trainer=trainer, max_iter=5)
    assert fit.stop_reason == "max_iter"


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ([["a", ("b", "N")]], {}, "sentence 0 has a token of 2 columns"),
        ([pd.Series(["a", ("b", "N")])], {"template": "U:%x[0,0]"}, "token of 2 columns"),
        ([["a", "b"]], {"template": "Unigram.template"}, "Path"),
        ([["a", "b"]], {"gazetteers": {"towns": ["Rome\tLOC"]}}, "has a tab"),
    ],
)
def test_what_training_would_ignore_is_refused(sentences, options, message):
    with pytest.raises(ValueError, match=message):
        Tagger.train(sentences, [["X", "Y"]], **options)


def test_a_gazetteer_matches_the_characters_of_raw_text():
    options = {"gazetteers": {"g": ["北京"]}, "max_iter": 1}
    tagger = Tagger.train_on_text(["在北京"], [[(1, 3, "LOC")]], **options)
    assert {"gazetteer[g]=B", "gazetteer[g]=E"} < set(tagger.state_features)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's unit of memory")
def test_entities_under_a_long_pattern_take_little_memory():
    code = """if True:
        from resource import getrusage
        from seqjax.tagger import Tagger
        tagger = Tagger.train_on_text(["Ann Lee ran"], [[(0, 7, "PER")]])
        before = getrusage(0).ru_maxrss
        [found] = tagger.entities(["Ann Lee ran " * 1000], scheme="(O | B-PER I-PER{0,100})*")
        print(len(found), getrusage(0).ru_maxrss - before)
    """
    count, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert count == 1000
    assert kilobytes < 250_000
