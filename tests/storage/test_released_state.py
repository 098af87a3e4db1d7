"""Checkpoints and pickles that a release wrote still resume and predict.

`python -m tests.storage.test_released_state` writes those of the present format, once.
"""

import collections
import functools
import importlib
import io
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import seqjax as sj
from seqjax import crf, estimators, hmm, losses, optimize
from seqjax.crf.trainers.arow import AROW
from seqjax.crf.trainers.gradient import CRFsuiteLBFGS
from seqjax.crf.trainers.margin import PassiveAggressive
from seqjax.crf.trainers.minibatch import SGD as Plain
from seqjax.crf.trainers.minibatch import Adam
from seqjax.optimize import checkpoints
from seqjax.tagger import CRF as Estimator
from seqjax.tagger import Tagger
from tests.hmm.reference import EMISSIONS, model_of
from tests.hmm.test_densities import ALL
from tests.nn import examples
from tests.scale.jobs import (
    CRF,
    FEATURES,
    HMM,
    SIGNALS,
    TAGS,
    TARGETS,
    WORDS,
    bilstm,
    finish,
    start,
)

FOLDER = Path(__file__).parents[1] / "fixtures/state"
SAVED_AT, END = 2, 5


def distance(x):
    return (x - np.arange(3.0)) ** 4


def momentum(gradient, velocity, params=None):
    velocity = optax.tree.add_scale(gradient, 0.5, velocity)
    return optax.tree.scale(-0.05, velocity), velocity


# A checkpoint knows an optimiser by its closures, and Optax's own differ between its versions.
SGD = optax.GradientTransformation(lambda params: optax.tree.zeros_like(params), momentum)


def online(max_iter, callback=lambda step: None, **options):
    def until(step):
        return callback(step) or step.iteration == max_iter

    return hmm.online_em(HMM, SIGNALS * 25, batch_steps=512, callback=until, **options)


@functools.cache
def saved_encoder(kind):
    """The last bits of a new encoder's random weights depend on XLA, and checkpoints hash them."""
    return sj.nn.Tagger.load(examples.MODELS[kind]).encoder


def neural(kind, max_iter, callback=lambda step: None, **options):
    def until(step):
        return callback(step) or step.iteration == max_iter

    encoder, data = saved_encoder(kind), (examples.SENTENCES, examples.LABELS)
    options |= {"max_iter": 9, "batch_size": 4, "held_out": data, "callback": until}
    return sj.nn.Tagger.train(*data, encoder=encoder, **options)


def by(trainer, features=FEATURES):
    return functools.partial(crf.fit, CRF, features, TARGETS, trainer=trainer)


def with_rates(logs):
    return hmm.HMM(HMM.log_initial, HMM.log_transition, hmm.Poisson(jax.numpy.exp(logs)))


def hmmlearn_estimators():
    counts = np.c_[SIGNALS[0]]
    data = {"Multinomial": np.c_[counts, 20 - counts]}
    return [
        (getattr(estimators, f"{name}HMM")(2, random_state=0).fit(x), x)
        for name in ("Gaussian", "GMM", "Categorical", "Multinomial", "Poisson")
        for x in [data.get(name, counts)]
    ]


def taggers():
    train = functools.partial(Tagger.train, WORDS[:4], TAGS[:4], template="U:%x[0,0]\nB")
    return [
        train(seen_pairs=True),
        train(trainer=crf.LBFGS(loss=losses.memm)),
        Tagger.train_on_text(["Ann saw New York."], [[(8, 16, "LOC")]], min_count=2),
    ]


def analyses():
    fit = FITS["restarts"]()
    return {
        "fit": fit,
        "parameters": FITS["parameters"](),
        "crf": FITS["crf"](),
        "summary": hmm.summary(fit.model, SIGNALS),
        "intervals": hmm.confidence_intervals(fit.model, SIGNALS),
        "prediction": hmm.predict(fit.model, SIGNALS[0]),
        "segments": hmm.segments(fit.model, SIGNALS[0]),
    }


def conditioned():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(len(signal), 1)) for signal in SIGNALS]
    options = {"restarts": 1, "max_iter": 2}
    return [
        hmm.fit(jax.random.key(0), SIGNALS, 2, hmm.Poisson, inputs=inputs, **options).model,
        hmm.fit(jax.random.key(0), SIGNALS, 2, hmm.Poisson, max_duration=3, **options).model,
    ]


FITS = {
    "baum_welch": functools.partial(hmm.baum_welch, HMM, SIGNALS, tol=0),
    "restarts": lambda size=2, **options: hmm.fit(
        jax.random.key(0), SIGNALS, size, hmm.Gaussian, restarts=2, tol=0, **options
    ),
    "lbfgs": functools.partial(optimize.lbfgs, distance, np.zeros(3)),
    "by_gradient": functools.partial(hmm.fit_by_gradient, HMM, SIGNALS, SGD),
    "online_em": online,
    "descend": functools.partial(
        optimize.descend, lambda x, row: (x - row) ** 2, 0.0, SGD, lambda _: np.arange(3.0)
    ),
    "minibatch": by(crf.Minibatch(SGD, batch_size=8)),
    "perceptron": by(crf.Perceptron()),
    "bilstm": functools.partial(neural, "bilstm"),
    "bert": functools.partial(neural, "bert"),
    "parameters": functools.partial(hmm.fit_parameters, with_rates, np.log([1.0, 5.0]), SIGNALS),
    "crf": by(crf.LBFGS()),
    "memm": by(crf.LBFGS(loss=losses.memm)),
    "crfsuite": by(CRFsuiteLBFGS(num_memories=3)),
    "mira": by(crf.MIRA()),
    "passive": by(PassiveAggressive(pa_type=2)),
    "arow": by(AROW()),
    "sgd": by(Plain(epochs=END, batch_size=8)),
    "adam": by(Adam(epochs=END, batch_size=8)),
    "builtin": functools.partial(Tagger.train, WORDS[:2], TAGS[:2], min_count=4),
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
    "builtin": (
        lambda: Tagger.train(WORDS[:2], TAGS[:2], gazetteers={"w": ["w1"]}, min_count=4),
        lambda model: model.marginals(WORDS[:1])[0],
    ),
    "bert": (
        lambda: sj.nn.Tagger.load(examples.MODELS["bert"]),
        lambda model: model.marginals(examples.SENTENCES[:1])[0],
    ),
    "families": (
        lambda: [model_of(emission) for emission in EMISSIONS.values()],
        lambda models: [model.emission.num_parameters for model in models],
    ),
    "results": (
        lambda: (
            hmm.sweep(jax.random.key(0), SIGNALS, [2], hmm.Poisson, restarts=1),
            hmm.criteria(HMM, SIGNALS),
            jax.device_get([hmm.em_step(HMM, SIGNALS[0]), hmm.Belief.start(HMM)]),
            jax.device_get(
                [hmm.forecast(HMM, SIGNALS[0], 2), hmm.sample(jax.random.key(0), HMM, 2)]
            ),
            jax.device_get([FITS["owlqn"](), FITS["lbfgs"]()]),
            (hmm.Prior.smoothing(1), crf.LBFGS(), crf.MIRA(), crf.IterativeScaling()),
        ),
        lambda results: [hmm.log_likelihood(results[0][0].fit.model, SIGNALS[0]), results[1].aic],
    ),
    "densities": (
        lambda: [model_of(emission) for emission in ALL.values()],
        lambda models: [model.emission.num_parameters for model in models],
    ),
    "hmmlearn": (
        lambda: estimators.PoissonHMM(2, random_state=0).fit(np.c_[SIGNALS[0]]),
        lambda model: model.predict_proba(np.c_[SIGNALS[0]]),
    ),
    "estimators": (hmmlearn_estimators, lambda pairs: [model.score(x) for model, x in pairs]),
    "taggers": (
        taggers,
        lambda models: np.concatenate([m.marginals(WORDS[:1])[0].ravel() for m in models]),
    ),
    "analyses": (
        analyses,
        lambda found: [
            hmm.log_likelihood(found["fit"].model, SIGNALS[0]),
            hmm.log_likelihood(found["parameters"].model, SIGNALS[0]),
            crf.marginals(found["crf"].model, FEATURES[:1])[0][0, 0],
            len(str(found["summary"])) > 0,
        ],
    ),
    "conditioned": (conditioned, lambda models: [model.transition for model in models]),
    "trainers": (
        lambda: [crf.LBFGS(loss=losses.memm), crf.Perceptron(), crf.StructuredSVM(l2=2.0)],
        lambda trainers: [trainers[0].loss is losses.memm, trainers[2].l2],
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
    history = next(n for n in ("objectives", "values", "log_likelihoods") if hasattr(resumed, n))
    np.testing.assert_allclose(getattr(resumed, history), getattr(fit(), history), rtol=1e-4)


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


@pytest.mark.parametrize("package", ["", *sj._PACKAGES])
@pytest.mark.parametrize("path", sorted(FOLDER.glob("names-*.bin")), ids=lambda path: path.stem)
def test_every_public_class_of_a_release_can_be_unpickled(path, package):
    for home, name, pickled in pickle.loads(path.read_bytes()):
        if home == f"seqjax.{package}".rstrip(".") and name[0].isupper():
            assert pickle.loads(pickled) is getattr(importlib.import_module(home), name)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*-2.pickle")), ids=lambda path: path.stem)
def test_a_new_pickle_names_no_class_by_its_module(path):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            assert module in ("seqjax.storage.pickles", "seqjax.losses") or "seqjax" not in module
            return super().find_class(module, name)

    model, expected = Reader(io.BytesIO(pickle.dumps(pickle.loads(path.read_bytes())))).load()
    np.testing.assert_allclose(MODELS[kind(path)][1](model), expected, atol=1e-5)


def test_a_pickle_opens_in_a_process_that_has_imported_nothing(tmp_path):
    old = FOLDER / "results-1.pickle"
    (new := tmp_path / "new").write_bytes(pickle.dumps(pickle.loads(old.read_bytes())))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[0][1].aic)"
    first, second = map(finish, [start("-c", script, path) for path in (old, new)])
    assert float(first) == float(second)


def test_a_checkpoint_survives_a_change_in_the_order_of_a_state(tmp_path):
    before, after = (collections.namedtuple("State", names) for names in ("a b", "b a"))
    writer = checkpoints.Checkpointer(tmp_path / "file")
    writer.save(lambda: {"state": before(a=1, b={"x.y": 2, "x": {"y": 3}})}, now=True)
    like = after(a=0, b={"x.y": 0, "x": {"y": 0}})
    found = checkpoints.Checkpointer(tmp_path / "file").restore(like)
    assert found == after(a=1, b={"x.y": 2, "x": {"y": 3}})


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, fit in FITS.items():
        if not (path := FOLDER / f"{name}-{checkpoints._FORMAT}.checkpoint").exists():
            fit(max_iter=SAVED_AT, checkpoint=path)
    for name, (make, predict) in MODELS.items():
        if not (path := FOLDER / f"{name}-{checkpoints._FORMAT}.pickle").exists():
            model = make()
            path.write_bytes(pickle.dumps((model, predict(model))))
