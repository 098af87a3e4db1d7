"""Transducers against their recurrence, and what the sweeps on a lattice save."""

import itertools
import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import seqjax as sj
from seqjax import semirings as sr
from seqjax import structures as st

RNG = np.random.default_rng(0)


def recurrence(blank, emit):
    alpha = np.full(blank.shape, -np.inf)
    for t, u in np.ndindex(blank.shape):
        earlier = alpha[t - 1, u] + blank[t - 1, u] if t else -np.inf
        fewer = alpha[t, u - 1] + emit[t, u - 1] if u else -np.inf
        alpha[t, u] = np.logaddexp(earlier, fewer) if t or u else 0
    return alpha[-1, -1] + blank[-1, -1]


def ragged(frames, count):
    lengths = np.array([frames, 1, 3, frames]), np.array([count, 2, 0, 1])
    blank, emit = (np.full((4, frames, count + n), np.nan, "f") for n in (1, 0))
    for n, (t, u) in enumerate(zip(*lengths, strict=True)):
        blank[n, :t, : u + 1], emit[n, :t, :u] = (
            RNG.normal(size=(t, u + 1)),
            RNG.normal(size=(t, u)),
        )
    return st.Transducer(blank, emit, lengths)


@pytest.mark.parametrize("shape", [(7, 4), pytest.param((4, 9), marks=pytest.mark.slow)])
def test_a_ragged_batch_follows_the_recurrence(shape):
    lattice = ragged(*shape)
    blank, emit = np.float64(lattice.blank), np.float64(lattice.emit)

    def wanted(blank):
        each = zip(blank, emit, *lattice.lengths, strict=True)
        return np.array([recurrence(b[:t, : u + 1], e[:t, :u]) for b, e, t, u in each])

    def total(blank, emit):
        each = sj.log_partition(st.Transducer(blank, emit, lattice.lengths))
        return each.sum(), each

    slopes, found = jax.jit(jax.grad(total, (0, 1), has_aux=True))(lattice.blank, lattice.emit)
    assert_allclose(found, wanted(blank), 1e-5)
    step = RNG.normal(size=blank.shape)
    change = (wanted(blank + 1e-6 * step) - wanted(blank - 1e-6 * step)) / 2e-6
    assert_allclose((np.asarray(slopes[0]) * step).sum((1, 2)), change, 1e-4, 1e-5)
    assert_allclose(np.sum(slopes[1], (1, 2)), lattice.lengths[1], 1e-5)
    for found, slope in zip(sj.marginals(lattice), slopes, strict=True):
        assert_allclose(found, slope, 0, 1e-6, strict=True)


@pytest.mark.slow
def test_a_transducers_paths_are_counted_and_trimmed_to_its_labels():
    frames, count = np.indices((5, 4))
    zeros = np.zeros((5, 4, 4, 4))
    lattice = st.Transducer(zeros, zeros[..., 1:], (frames, count))
    wanted = np.vectorize(lambda t, u: math.comb(t - 1 + u, u) if t else u == 0, [float])
    np.testing.assert_array_equal(sj.path_sum(lattice, sr.Count()), wanted(frames, count))
    found = np.asarray(sj.viterbi(lattice).frames)
    np.testing.assert_array_equal(
        found >= 0, (np.arange(3) < count[..., None]) & (frames > 0)[..., None]
    )
    assert sj.log_partition(st.Transducer(np.ones((3, 1)), np.zeros((3, 0)))) == pytest.approx(3)


@pytest.mark.slow
@pytest.mark.parametrize(("frames", "count"), [(4, 2), (2, 4)])
def test_every_query_on_a_transducer(frames, count):
    blank, emit = RNG.normal(size=(frames, count + 1)), RNG.normal(size=(frames, count))
    paths = np.array(list(itertools.combinations_with_replacement(range(frames), count)))
    emitted = (paths[:, None] <= np.arange(frames)[:, None]).sum(2)
    scores = emit[paths, range(count)].sum(1) + blank[range(frames), emitted].sum(1)
    order, probs, lattice = np.argsort(-scores), special.softmax(scores), st.Transducer(blank, emit)
    assert sj.viterbi(lattice).frames.tolist() == paths[order[0]].tolist()
    assert sj.top_k(lattice, 3).frames.tolist() == paths[order[:3]].tolist()
    assert sj.entropy(lattice) == pytest.approx(special.entr(probs).sum(), 1e-5)
    draws = np.asarray(sj.sample(jax.random.split(jax.random.key(0), 4000), lattice).frames)
    assert_allclose((draws[:, None] == paths).all(2).mean(0), probs, 0, 0.025)
    cold = jax.value_and_grad(lambda t: sj.path_sum(lattice, sr.Tempered(t)))(0.5)
    wanted = special.logsumexp(2 * scores) / 2, special.entr(special.softmax(2 * scores)).sum()
    assert_allclose(cold, wanted, 1e-4)


def test_a_transducers_mistakes_are_named():
    with pytest.raises(ValueError, match=r"expected \(3, 2\), since nothing is emitted"):
        sj.log_partition(st.Transducer(np.zeros((3, 3)), np.zeros((3, 3))))
    with pytest.raises(ValueError, match="room for 0 to 2"):
        sj.log_partition(st.Transducer(np.zeros((3, 3)), np.zeros((3, 2)), (3, 3)))


@pytest.mark.slow
def test_a_wide_grid_gives_the_answers_of_its_transpose():
    scores = RNG.normal(size=(3, 7))
    wide, tall = (st.Alignment(x, -0.7, -0.2, "local") for x in (scores, scores.T))
    assert_allclose(sj.marginals(wide), sj.marginals(tall).T, 0, 1e-6)
    first, second = (np.asarray(sj.viterbi(x).matches) for x in (wide, tall))
    assert second[first[first >= 0]].tolist() == np.flatnonzero(first >= 0).tolist()
    assert_allclose(st.crf_loss(wide, first), st.crf_loss(tall, second), 1e-5)
    assert st.crf_loss(wide, np.array([1, 0, -1])) == np.inf  # they cross


def scratch(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(20, 20_000), (20_000, 20)])
def test_memory_goes_by_the_cells_whichever_side_is_longer(shape):
    scores = jax.ShapeDtypeStruct(shape, "f")
    assert scratch(lambda x: sj.marginals(st.Warping(x)), scores) < 60 * math.prod(shape)


def test_forced_alignment_takes_a_few_bytes_for_each_frame_and_label():
    logits, labels = jax.ShapeDtypeStruct((15_000, 32), "f"), jax.ShapeDtypeStruct((4500,), "i")
    assert scratch(lambda x, y: st.ctc_align(x, None, y, None), logits, labels) < 3 * 15_000 * 4500


@pytest.mark.slow
@pytest.mark.usefixtures("tier")
def test_no_ctc_loss_is_negative():
    logits = np.tile(np.float32([[-30, 0, -30], [0, 1.5, 0], [-30, -30, 0]]), (200, 1, 1))
    logits[1:, 1] = RNG.normal(size=(199, 3))
    losses = np.asarray(st.ctc_loss(logits, None, [1, 2], None))
    assert 0 <= losses.min() <= losses.max() < 1e-6


@pytest.mark.slow
def test_a_lattice_may_have_no_position():
    none = np.zeros((0, 5), "f")
    assert sj.viterbi(st.CTC(none, np.zeros(0, int))).score == 0
    assert sj.path_sum(st.CTC(none, [1]), sr.MaxPlus()) == -np.inf
    assert sj.viterbi(st.Transducer(none[:, :1], none[:, :0])).score == 0
    assert sj.marginals(st.Warping(none)).shape == (0, 5)


def test_grids_of_two_sizes_have_no_divergence():
    with pytest.raises(ValueError, match=r"their sizes are \[5\] and \[4\]"):
        sj.kl_divergence(st.Warping(np.zeros((3, 5))), st.Warping(np.zeros((3, 4))))


def reading(label):
    return st.Constrained(
        sj.Chain(np.zeros((4, 5)), None), st.Automaton([0], [0], [label], final=0)
    )


@pytest.mark.parametrize(
    ("name", "make", "one", "other"),
    [
        ("transcripts", lambda x: st.CTC(np.zeros((4, 5)), np.array(x)), [1, 2], [3, 4]),
        ("blanks", lambda x: st.CTC(np.zeros((4, 5)), [1], blank=x), 0, 3),
        ("arcs", reading, 0, 1),
        ("lengths", lambda x: st.Warping(np.zeros((4, 5)), lengths=(4, x)), 5, 4),
        ("modes", lambda x: st.Alignment(np.zeros((4, 5)), -1.0, -1.0, mode=x), "global", "local"),
    ],
)
def test_structures_whose_paths_mean_different_things_have_no_divergence(name, make, one, other):
    with pytest.raises(ValueError, match=f"different {name}"):
        sj.kl_divergence(make(one), make(other))


@pytest.mark.slow
def test_under_jit_only_the_pairs_with_different_transcripts_give_nan():
    scores, kept = np.zeros((2, 4, 5)), np.array([[1, 0], [1, 0]], bool)
    p, q = (st.CTC(scores, np.array([[1, x], [x, 1]]), label_mask=kept) for x in (2, 3))
    np.testing.assert_allclose(jax.jit(sj.kl_divergence)(p, q), [0, np.nan], atol=1e-6)
