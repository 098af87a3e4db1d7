"""Every query against enumeration, with ties, bans, masks and each form of transition."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqjax as sj
from tests import oracle
from tests.chain import examples
from tests.chain.examples import LAYOUTS, K, T, answers, batch, best_labels

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
DRAWS = 2000


def keys(layout):
    return jax.random.split(jax.random.key(0), (DRAWS, len(answers(layout))))


def test_the_examples_are_awkward():
    found = answers("per sequence")
    assert {0, 1, K, K**T} <= {len(a.paths) for a in found}
    assert any(len(a.paths) > 1 and a.scores[0] == a.scores[1] for a in found)
    assert any(len(a.paths) > 1 and a.scores[0] - a.scores[-1] > 200 for a in found)


@every_layout
def test_log_partition(layout):
    wanted = [a.log_z for a in answers(layout)]
    assert_allclose(sj.log_partition(batch(layout)), wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("query", "layout"),
    [
        *(("marginals", layout) for layout in LAYOUTS),
        ("pair_marginals", "per sequence"),
        ("pair_marginals", "per position"),
        ("transition_counts", "shared"),
        ("transition_counts", "per sequence"),
        ("transition_counts", "per position"),
    ],
)
def test_marginals(query, layout):
    found = np.asarray(getattr(sj, query)(batch(layout)))
    if query == "transition_counts":
        wanted = np.stack([a.pair_marginals.sum(0) for a in answers(layout)])
    else:
        wanted = np.stack([getattr(a, query) for a in answers(layout)])
    assert_allclose(found, wanted, atol=2e-5)
    assert not found[wanted == 0].any()


@every_layout
def test_score_and_log_prob_of_many_paths(layout):
    chain = batch(layout)
    labels = np.random.default_rng(0).integers(K, size=(20, len(chain.unary), T))
    labels[0] = best_labels(layout)
    scores = np.stack([oracle.score(c, labels[:, i]) for i, c in enumerate(oracle.rows(chain))], 1)
    assert_allclose(sj.score(chain, labels), scores, atol=1e-5)
    log_z = np.array([a.log_z if len(a.paths) else 0 for a in answers(layout)])
    found = sj.log_prob(chain, labels)
    assert_allclose(found, scores - log_z, rtol=1e-5, atol=2e-5)
    assert (found <= 0).all()


def assert_best_paths(chain, answer, labels, scores):
    """Ties may come in any order, so compare scores, and require distinct legal paths."""
    n = min(len(scores), len(answer.paths))
    assert_allclose(scores[:n], answer.scores[:n], atol=1e-5)
    assert_allclose(oracle.score(chain, labels[:n]), answer.scores[:n], atol=1e-5)
    assert len(set(map(tuple, labels[:n])) & set(map(tuple, answer.paths))) == n
    assert (labels[n:] == -1).all()
    assert (scores[n:] == -np.inf).all()


@every_layout
def test_viterbi(layout):
    labels, scores = jax.device_get(sj.viterbi(batch(layout)))
    for i, row in enumerate(oracle.rows(batch(layout))):
        assert_best_paths(row, answers(layout)[i], labels[i, None], scores[i, None])
        assert_array_equal(sj.viterbi(row).labels, labels[i])  # ties go the same way alone


@pytest.mark.parametrize(
    ("layout", "k"), [("shared", 1), ("per sequence", 30), ("per position", 7)]
)
def test_top_k(layout, k):
    labels, scores = jax.device_get(sj.top_k(batch(layout), k))
    assert labels.shape == (len(answers(layout)), k, T)
    for i, row in enumerate(oracle.rows(batch(layout))):
        assert_best_paths(row, answers(layout)[i], labels[i], scores[i])


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_samples_follow_the_distribution(layout):
    draws = np.asarray(sj.sample(keys(layout), batch(layout)))
    for own, answer in zip(draws.swapaxes(0, 1), answers(layout), strict=True):
        if not len(answer.paths):
            assert (own == -1).all()
            continue
        counts = (own[:, None] == answer.paths).all(-1).sum(0)
        assert counts.sum() == DRAWS
        law = stats.binom(DRAWS, np.minimum(answer.probs, 1))
        assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-6


def test_one_key_gives_each_sequence_its_own_draw():
    chain = sj.Chain(np.zeros((8, 40, 2)), np.zeros((2, 2)))
    draws = sj.sample(jax.random.key(1), chain)
    assert len(np.unique(draws, axis=0)) == 8
    assert_array_equal(sj.sample(jax.random.PRNGKey(1), chain), draws)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_entropy(layout):
    found = sj.entropy(batch(layout))
    assert_allclose(found, [a.entropy for a in answers(layout)], atol=1e-4)
    assert (found >= 0).all()


def test_expectation_counts_infinite_terms_on_legal_paths_only():
    chain, values = batch("per sequence"), batch("per position", seed=1)
    wanted = []
    for answer, terms in zip(answers("per sequence"), oracle.rows(values), strict=True):
        sums = oracle.score(terms, answer.paths)
        wanted.append(-np.inf if np.isinf(sums).any() else answer.probs @ sums)
    assert 0 < np.isinf(wanted).sum() < len(wanted) / 2
    assert_allclose(sj.expectation(chain, values._replace(mask=None)), wanted, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_kl_divergence(seed):
    p = batch("per sequence")
    shift = len(examples.MASKS) * seed  # another kind of score under the same mask
    q = sj.Chain(*(np.roll(field, shift, axis=0) for field in batch("per sequence", seed)))
    wanted = []
    for answer, row in zip(answers("per sequence"), oracle.rows(q), strict=True):
        scores = oracle.score(row, answer.paths)
        if np.isinf(scores).any():
            wanted.append(np.inf)
        else:
            log_q = scores - oracle.enumerate_all(row).log_z
            wanted.append(answer.probs @ (answer.scores - answer.log_z - log_q))
    found = sj.kl_divergence(p, q)
    assert_allclose(found, wanted, rtol=1e-5, atol=1e-4)
    assert (found >= 0).all()


def every_answer(chain, labels):
    queries = sj.log_partition, sj.marginals, sj.pair_marginals, sj.transition_counts, sj.entropy
    return {query.__name__: query(chain) for query in queries} | {
        "log_prob": sj.log_prob(chain, np.broadcast_to(labels, (20, *labels.shape))).T,
        "viterbi": sj.viterbi(chain),
        "top_k": sj.top_k(chain, 7),
        "sample": sj.sample(keys("per position"), chain).swapaxes(0, 1),
    }


@pytest.mark.parametrize("filler", [np.nan, np.inf, -np.inf, 1e30])
def test_padding_has_no_effect(filler):
    chain, labels = batch("per position"), best_labels("per position")
    padded = examples.with_padding(chain, filler)
    found = every_answer(padded, np.where(chain.mask, labels, K if filler > 0 else -100))
    jax.tree.map(assert_array_equal, found, every_answer(chain, labels))


@pytest.mark.parametrize("field", ["unary", "transition", "start", "end"])
def test_a_nan_at_a_live_position_comes_out_of_its_own_row(field):
    chain, labels = batch("per position"), best_labels("per position")
    spoilt = getattr(chain, field).copy()
    spoilt[0].flat[K - 1] = np.nan
    found = every_answer(chain._replace(**{field: spoilt}), labels)
    for name, clean in every_answer(chain, labels).items():
        for a, b in zip(*map(jax.tree.leaves, jax.device_get((found[name], clean))), strict=True):
            assert_array_equal(a[1:], b[1:], err_msg=name)
            assert (a[0] == -1).all() if a.dtype.kind == "i" else np.isnan(a[0]).any(), name
