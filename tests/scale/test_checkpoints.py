"""A fit that is cut off just after any save goes on to the very result of one that is not."""

import errno
import functools
import itertools

import jax
import numpy as np
import optax
import pytest

from seqjax import crf, hmm, optimize, storage
from seqjax.tagger import Tagger
from tests.scale.jobs import ADAM, CRF, FEATURES, HMM, SIGNALS, TAGS, TARGETS, WORDS, bilstm

ROWS, SGD = np.arange(3.0), optax.sgd(0.05, momentum=0.9)
TARGET = 3.0


def distance(x, row):
    return (x - row) ** 4


def by(trainer):
    return functools.partial(crf.fit, CRF, FEATURES, TARGETS, trainer=trainer, max_iter=5)


FITS = {
    "baum_welch": functools.partial(hmm.baum_welch, HMM, SIGNALS, max_iter=5),
    "online_em": functools.partial(hmm.online_em, HMM, SIGNALS * 15, batch_steps=512),
    "by_gradient": functools.partial(hmm.fit_by_gradient, HMM, SIGNALS, SGD, max_iter=5),
    "lbfgs": functools.partial(optimize.lbfgs, distance, np.zeros(3), args=(ROWS,), max_iter=5),
    "descend": functools.partial(optimize.descend, distance, 0.0, SGD, lambda _: ROWS, max_iter=3),
    "owlqn": by(crf.LBFGS(l1=0.1)),
    "minibatch": by(ADAM),
    "svm": by(crf.StructuredSVM()),
    "scaling": by(crf.IterativeScaling()),
    "bilstm": functools.partial(bilstm, batch_size=8, held_out=(WORDS, TAGS)),
}


def contents(fit):
    if isinstance(fit, Tagger):
        fit = fit.encoder, fit.model, fit.objectives, fit.held_out_scores, fit.stop_reason
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(fit)]


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_it_resumes_to_the_bit(name, tmp_path, monkeypatch):
    expected, save, saves = contents(FITS[name]()), storage.save, itertools.count(1)

    def dying(*arguments):
        save(*arguments)
        if next(saves) in (1, 3, 5):
            raise KeyboardInterrupt

    monkeypatch.setattr(storage, "save", dying)
    resume = functools.partial(FITS[name], checkpoint=optimize.Checkpoint(tmp_path / "c", every=0))
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            resume()
    assert contents(resume()) == expected
    assert contents(resume()) == expected  # from the checkpoint of the finished fit


def test_accelerated_em_resumes_to_the_bit(tmp_path):
    blurred = [np.random.default_rng(len(x)).poisson(4 + x / 4) for x in SIGNALS]
    fit = functools.partial(hmm.baum_welch, HMM, blurred, max_iter=14)
    fit(checkpoint=tmp_path / "c", callback=lambda step: step.iteration == 11)
    assert len((whole := fit()).objectives) > 12
    assert contents(fit(checkpoint=tmp_path / "c")) == contents(whole)


def test_a_fit_that_ends_itself_is_saved_however_soon(tmp_path):
    fit, steps = (
        functools.partial(FITS["lbfgs"], max_iter=999, tol=0, checkpoint=tmp_path / "c"),
        [],
    )
    assert contents(fit()) == contents(found := fit(callback=steps.append))
    assert [step.iteration for step in steps] == [len(found.values) - 1]


def test_another_fits_checkpoint_is_refused_and_kept(tmp_path):
    fit = functools.partial(crf.fit, checkpoint=(path := tmp_path / "c"))
    fit(CRF, FEATURES, TARGETS, max_iter=2)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match="l2 1 rather than 2"):
        fit(CRF, FEATURES, TARGETS, trainer=crf.LBFGS(l2=2))
    with pytest.raises(ValueError, match="different data"):
        fit(CRF, FEATURES, [2 - labels for labels in TARGETS])
    with pytest.raises(ValueError, match="2 iterations done"):
        fit(CRF, FEATURES, TARGETS, max_iter=1)
    assert path.read_bytes() == saved
    assert len(fit(CRF, FEATURES, TARGETS, max_iter=4).objectives) == 5
    for damaged in saved[:-9], saved[:-1] + bytes([saved[-1] ^ 1]), b"notes":
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            fit(CRF, FEATURES, TARGETS)


@pytest.mark.parametrize("name", ["lbfgs", "descend"])
def test_another_objective_with_the_same_name_and_start_is_refused(name, tmp_path, monkeypatch):
    def objective(x, _=None):
        return (x - TARGET) ** 2

    more = (SGD, lambda _: [0.0]) if name == "descend" else ()
    fit = functools.partial(
        getattr(optimize, name), objective, 0.0, *more, checkpoint=tmp_path / "c"
    )
    assert fit().params == pytest.approx(3, abs=0.1)
    monkeypatch.setitem(globals(), "TARGET", -3.0)
    with pytest.raises(ValueError, match=r"an objective of .* rather than 3\d"):
        fit()


def test_an_edit_as_small_as_rounding_is_fitted_to(tmp_path, monkeypatch):
    fit = functools.partial(optimize.lbfgs, lambda x: (x - TARGET) ** 2 + 1000, 0.0)
    fit(checkpoint=tmp_path / "c")
    monkeypatch.setitem(globals(), "TARGET", 3.3)
    assert fit(checkpoint=tmp_path / "c").params == pytest.approx(3.3, abs=0.01)


def test_a_missing_folder_is_found_before_training(tmp_path):
    with pytest.raises(ValueError, match="cannot write"):
        FITS["baum_welch"](checkpoint=tmp_path / "no/c", callback=pytest.fail)


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    FITS["baum_welch"](checkpoint=(path := tmp_path / "c"), max_iter=2)
    saved = path.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: '.*c'"):
        FITS["baum_welch"](checkpoint=path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [saved]
