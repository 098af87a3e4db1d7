"""Data that are read again for each pass give the result of data in memory."""

import jax
import numpy as np
import pytest

from seqjax import crf, hmm
from seqjax.batching.lanes import pack
from seqjax.batching.streams import Stream
from seqjax.tagger import Tagger
from tests.scale.jobs import ADAM, CRF, FEATURES, HMM, SIGNALS, TAGS, TARGETS, WORDS


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("seqjax.hmm.data.batching._SCORES", 1)
    monkeypatch.setattr("seqjax.crf.feeds._PLACES", 64)
    monkeypatch.setattr("seqjax.tagger.features._BATCH_TOKENS", 40)


@pytest.mark.parametrize("seed", range(5))
def test_every_group_fits_its_shape_and_the_shapes_are_few(seed):
    lengths = np.random.default_rng(seed).lognormal(3, 1.5, 3000).astype(int).tolist()
    groups = list(Stream(lambda: lengths).groups(int, places=4096, num_devices=3))
    assert [n for group in groups for n in group.columns["sequences"]] == lengths
    assert len({group.shape for group in groups}) <= 6 < len(groups)
    for group in groups:
        own = np.array(group.columns["sequences"])
        lanes = pack(own, num_lanes=1, cost=1, shape=group.shape)
        assert np.array_equal(np.sort(lanes.rows[lanes.mask]), np.arange(own.sum()))
        assert not lanes.mask[:, -1].any()


@pytest.mark.slow
def test_baum_welch():
    signals, weights = SIGNALS * 30, np.arange(30 * len(SIGNALS)) % 3
    whole = hmm.baum_welch(HMM, signals, weights=weights, max_iter=5)
    streamed = hmm.baum_welch(HMM, lambda: iter(signals), weights=lambda: iter(weights), max_iter=5)
    np.testing.assert_allclose(streamed.log_likelihoods, whole.log_likelihoods, rtol=1e-5)
    np.testing.assert_allclose(streamed.model.emission.rates, whole.model.emission.rates, rtol=1e-4)


def test_online_em_comes_close_to_the_optimum_in_one_pass():
    best = hmm.baum_welch(HMM, SIGNALS).model
    fit = hmm.online_em(HMM, (signal for _ in range(200) for signal in SIGNALS), batch_steps=512)
    assert fit.stop_reason == "exhausted"
    np.testing.assert_allclose(fit.model.emission.rates, best.emission.rates, rtol=0.02)
    np.testing.assert_allclose(*(np.exp(m.log_transition) for m in (fit.model, best)), atol=0.02)


@pytest.mark.parametrize(("trainer", "rtol"), [(crf.LBFGS(), 1e-5), (ADAM, 1e-3)])
@pytest.mark.slow
def test_crf(trainer, rtol):
    whole = crf.fit(CRF, FEATURES, TARGETS, tol=1e-7)
    options = {"trainer": trainer, "max_iter": 100, "tol": 1e-7}
    streamed = crf.fit(CRF, lambda: iter(FEATURES), lambda: iter(TARGETS), **options)
    np.testing.assert_allclose(streamed.objectives[[0, -1]], whole.objectives[[0, -1]], rtol=rtol)


@pytest.mark.slow
def test_a_tagger_on_disk_leaves_no_file(tmp_path):
    options = {"template": "U:%x[0,0]\nB:%x[0,0]\nB", "min_count": 2, "tol": 1e-7}
    whole = Tagger.train(WORDS, TAGS, **options)
    spooled = Tagger.train(iter(WORDS), iter(TAGS), on_disk=tmp_path, **options)
    assert (spooled.labels, spooled.edge_features) == (whole.labels, whole.edge_features)
    for ours, theirs in zip(*map(jax.tree.leaves, (spooled.model, whole.model)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-3)
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named(tmp_path):
    once = iter(SIGNALS)
    with pytest.raises(ValueError, match=r"had 21 sequences .* now has 0"):
        hmm.baum_welch(HMM, lambda: once)
    with pytest.raises(ValueError, match="the labels end after 20"):
        crf.fit(CRF, lambda: FEATURES, TARGETS[:-1])
    with pytest.raises(ValueError, match=r"label 7 at .* \(counting from sequence \d+ as 0\)"):
        crf.fit(CRF, lambda: FEATURES, [*TARGETS[:-1], TARGETS[-1] * 0 + 7])
    with pytest.raises(ValueError, match="Perceptron needs all the data"):
        crf.fit(CRF, lambda: FEATURES, TARGETS, trainer=crf.Perceptron())
    with pytest.raises(ValueError, match="information gain needs the whole corpus"):
        Tagger.train(WORDS, TAGS, top_features=5, on_disk=tmp_path)
