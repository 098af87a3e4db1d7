"""Checkpoints and pickles that a release wrote still resume and predict.

`python -m tests.storage.test_released_state` writes those of the present format, once.
"""

import functools
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from seqjax import crf, hmm, optimize
from seqjax.optimize import checkpoints
from seqjax.tagger import CRF as Estimator
from seqjax.tagger import Tagger
from tests.scale.jobs import CRF, FEATURES, HMM, SIGNALS, TAGS, TARGETS, WORDS, bilstm

FOLDER = Path(__file__).parents[1] / "fixtures/state"
SAVED_AT, END = 2, 5


def distance(x):
    return (x - np.arange(3.0)) ** 4


def by(trainer, features=FEATURES):
    return functools.partial(crf.fit, CRF, features, TARGETS, trainer=trainer)


FITS = {
    "baum_welch": functools.partial(hmm.baum_welch, HMM, SIGNALS, tol=0),
    "restarts": lambda size=2, **options: hmm.fit(
        jax.random.key(0), SIGNALS, size, hmm.Gaussian, restarts=2, tol=0, **options
    ),
    "lbfgs": functools.partial(optimize.lbfgs, distance, np.zeros(3)),
    "owlqn": by(crf.LBFGS(l1=0.1)),
    "stream": by(crf.LBFGS(), lambda: FEATURES),
    "svm": by(crf.StructuredSVM()),
    "scaling": by(crf.IterativeScaling()),
    "tagger": functools.partial(Tagger.train, WORDS, TAGS, template="U:%x[0,0]\nB"),
}
DICTS = [[{"word": word, "size": len(word) / 2} for word in words] for words in WORDS]
MODELS = {
    "tagger": (lambda: FITS["tagger"](), lambda model: model.marginals(WORDS[:1])[0]),
    "bilstm": (bilstm, lambda model: model.marginals(WORDS[:1])[0]),
    "estimator": (
        lambda: Estimator().fit(DICTS[:-1], TAGS[:-1]),
        lambda model: [list(token.values()) for token in model.predict_marginals_single(DICTS[0])],
    ),
    "hmm": (lambda: FITS["restarts"]().model, lambda model: hmm.smooth(model, SIGNALS[0])),
}


def kind(path):
    return path.stem.rpartition("-")[0]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.checkpoint")), ids=lambda path: path.stem)
def test_a_checkpoint_resumes_to_the_result_of_an_unbroken_fit(path, tmp_path):
    fit, steps = functools.partial(FITS[kind(path)], max_iter=END), []
    resumed = fit(checkpoint=shutil.copy(path, tmp_path), callback=steps.append)
    assert [step.iteration for step in steps] == list(range(SAVED_AT, END + 1))
    ours, theirs = (f.values if kind(path) == "lbfgs" else f.objectives for f in (resumed, fit()))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_checkpoint_of_the_first_format_still_refuses_another_fit(tmp_path):
    saved = shutil.copy(FOLDER / "owlqn-1.checkpoint", tmp_path)
    with pytest.raises(ValueError, match="different data"):
        crf.fit(
            CRF, FEATURES, [2 - y for y in TARGETS], trainer=crf.LBFGS(l1=0.1), checkpoint=saved
        )
    with pytest.raises(ValueError, match="different starting model"):
        FITS["restarts"](3, checkpoint=shutil.copy(FOLDER / "restarts-1.checkpoint", tmp_path))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.stem)
def test_a_pickle_predicts_as_it_did(path):
    model, expected = pickle.loads(path.read_bytes())
    np.testing.assert_allclose(MODELS[kind(path)][1](model), expected, atol=1e-5)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, fit in FITS.items():
        if not (path := FOLDER / f"{name}-{checkpoints._FORMAT}.checkpoint").exists():
            fit(max_iter=SAVED_AT, checkpoint=path)
    for name, (make, predict) in MODELS.items():
        if not any(FOLDER.glob(f"{name}-*.pickle")):
            model = make()
            (FOLDER / f"{name}-1.pickle").write_bytes(pickle.dumps((model, predict(model))))
