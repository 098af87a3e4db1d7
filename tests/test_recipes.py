"""Each recipe of the manual, against an answer that shares no code with it."""

import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hmmlearn import vhmm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import seqjax as sj
from tests import oracle

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text("utf-8")


def run(title, *changes):
    code = re.search(rf"^## {title}.*?^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]
    assert not re.search(r"\._[a-z]|seqjax\.\w+ import", code)  # public names only
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    names = {"__name__": "__main__"}
    exec(compile(code, title, "exec"), names)
    return SimpleNamespace(**names)


def assert_drawn_from(draws, outcomes, probs):
    counts = (np.asarray(draws)[None] == outcomes[:, None]).all(2).sum(1)
    assert not counts[probs == 0].any()
    is_common = probs * len(draws) > 5
    seen, wanted = (np.append(x[is_common], x[~is_common].sum()) for x in (counts, probs))
    assert stats.chisquare(seen[wanted > 0], len(draws) * wanted[wanted > 0]).pvalue > 0.001


def test_variational_bayes():
    found = run("Variational Bayes")
    peer = vhmm.VariationalCategoricalHMM(2, n_iter=15, tol=-1, init_params="")
    for name, guess in zip(("startprob", "transmat", "emissionprob"), found.guess, strict=True):
        setattr(peer, f"{name}_prior_", np.ones(guess.shape))
        setattr(peer, f"{name}_posterior_", np.float64(guess))
    peer.fit(np.asarray(found.symbols)[:, None])
    assert_allclose(found.bounds, list(peer.monitor_.history), 1e-5)
    assert_allclose(found.posterior[1], peer.transmat_posterior_, 1e-3)
    assert np.diff(found.bounds).min() > -1e-4


def test_gibbs():
    found = run("Blocked Gibbs")
    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    visits = np.eye(2)[paths]
    pairs = 1 + visits[:, :-1].mT @ visits[:, 1:]
    shapes = np.float64(found.shapes) + np.float64(found.counts) @ visits
    logs = special.betaln(*pairs.T).T + special.gammaln(shapes) - shapes * np.log1p(visits.sum(1))
    assert_drawn_from(found.paths, paths, special.softmax(logs.sum(1)))


def test_a_factorial_hmm():
    found = run("A factorial HMM")
    first, second, third = map(np.exp, found.tables)
    dense = sj.Chain(np.asarray(found.chain.unary), np.log(np.kron(np.kron(first, second), third)))
    wanted = oracle.forward_backward(dense)
    path = np.ravel_multi_index(np.array(found.settings), (2, 3, 4))
    assert oracle.score(dense, path) == pytest.approx(oracle.viterbi(dense)[1], abs=1e-4)
    assert_allclose(found.first_is_on, wanted.marginals[:, 12:].sum(1), 0, 1e-5)
    pairs = wanted.transition_counts.reshape(2, 3, 4, 2, 3, 4).sum((0, 2, 3, 5))
    assert_allclose(found.switches[1], pairs, 0, 1e-4)


def test_the_kalman_filter():
    found, peer = run("The Kalman filter"), KalmanFilter(1, 2, selection=np.eye(2))
    peer.design, peer.obs_cov, peer.state_cov = [[1, 0]], [[1]], 0.1 * np.eye(2)
    peer.transition = [[1, 1], [0, 1]]
    peer.initialize_known(np.array([5000.0, 0]), 4 * np.eye(2))
    peer.bind(np.array(found.positions, float))
    wanted = peer.filter()
    assert_allclose(found.means, wanted.filtered_state.T, 0, 1e-5)
    assert_allclose(found.covariances, wanted.filtered_state_cov.T, 0, 1e-5)
    assert_allclose(found.log_likelihood, wanted.llf, 1e-5)


SHARP = [
    ("3 * jnp.eye(4)", "jnp.log(jnp.triu(jnp.ones((4, 4))))"),
    ("2 * jax.random.normal", "200 * jax.random.normal"),
]


@pytest.mark.parametrize("changes", [[], SHARP], ids=["as written", "sharp and left to right"])
def test_a_fixed_lag(changes):
    found = run("Decoding a stream", *changes)
    stream, table = map(np.asarray, (found.stream, found.transition))
    wanted = [
        oracle.forward_backward(sj.Chain(stream[: t + 4], table)).marginals[t] for t in range(40)
    ]
    assert_allclose(found.probs, wanted, 0, 1e-5)


def test_generation_under_a_constraint():
    found, sentences = run("Generation"), np.array(list(itertools.product(range(3), repeat=5)))
    initial, moves, emits = map(np.float64, (found.initial, found.transition, found.emission))
    alpha = initial * emits.T[sentences[:, 0]]
    for words in sentences.T[1:]:
        alpha = alpha @ moves * emits.T[words]
    keeps = [bool(re.fullmatch(".*22.*0", "".join(map(str, x)))) for x in sentences]
    probs = alpha.sum(1) * keeps
    assert_allclose(found.chance, probs.sum(), 1e-5)
    assert_drawn_from(found.draws, sentences, probs / probs.sum())


def test_a_rule_that_cannot_be_kept_gives_no_words():
    found = run("Generation", ("(5, 1)", "(2, 1)"))
    assert found.chance == 0
    assert (found.draws == -1).all()
