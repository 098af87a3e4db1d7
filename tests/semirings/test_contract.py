"""What every semiring must do, with its path sum worked out from a list of the paths."""

import copy
import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import semirings as sr
from seqjax.testing import check_laws, enumerate_paths
from tests import oracle
from tests.chain.examples import KINDS, MASKS, T, answers, batch
from tests.semirings.custom import Bottleneck, Matrices

LAYOUT = "per position"


def best(answer, k):
    return np.pad(answer.scores, (0, k), constant_values=-np.inf)[:k]


def ties(answer):
    return np.sum(answer.scores == best(answer, 1)[0])


def mean_score(answer):
    return answer.probs @ answer.scores


def moments(answer):
    return (
        answer.log_z,
        mean_score(answer),
        answer.probs @ (answer.scores - mean_score(answer)) ** 2,
    )


def tempered(answer, temperature):
    return temperature * np.logaddexp.reduce(answer.scores / temperature, initial=-np.inf)


def factors(chain, paths):
    """Return the scores along each path, in order."""
    live = np.flatnonzero(chain.mask)
    found = [chain.start[paths[:, t]] for t in live[:1]]
    for n, t in enumerate(live):
        if n:
            found.append(chain.transition[t - 1, paths[:, live[n - 1]], paths[:, t]])
        found.append(chain.unary[t, paths[:, t]])
    return np.float64(found + [chain.end[paths[:, t]] for t in live[-1:]])


def weakest_link(chain, answer):
    links = [np.full(len(answer.paths), np.inf), *factors(chain, answer.paths)]
    return np.min(links, axis=0).max(initial=-np.inf)


def matrix_sum(chain, answer):
    products = np.tile(np.eye(2), (len(answer.paths), 1, 1))
    for p in 1 / (1 + np.exp(-factors(chain, answer.paths))):
        products = products @ np.moveaxis([[p, p * p], [p * (1 - p), p / 2]], -1, 0)
    return products.sum(0)


BEST_AND_TIES = sr.Lexicographic(sr.MaxPlus(), sr.Count())
PATH_SUMS = {
    sr.Log(): lambda _, a: a.log_z,
    sr.MaxPlus(): lambda _, a: best(a, 1)[0],
    sr.Probability(): lambda _, a: np.exp(a.log_z),
    sr.Boolean(): lambda _, a: len(a.paths) > 0,
    sr.Count(): lambda _, a: len(a.paths),
    sr.Expectation(): lambda _, a: (a.log_z, mean_score(a)),
    sr.Tempered(0.5): lambda _, a: tempered(a, 0.5),
    sr.Product(sr.Variance(), sr.Histogram(2), sr.Tempered(3)): lambda _, a: (
        moments(a),
        (a.log_z, np.array([len(a.paths) > 0, 0])),
        tempered(a, 3),
    ),
    sr.KBest(4, sr.MaxPlus()): lambda _, a: best(a, 4),
    BEST_AND_TIES: lambda _, a: (best(a, 1)[0], ties(a)),
    sr.Product(sr.Expectation((2,)), sr.Product(sr.Boolean(), Matrices())): lambda c, a: (
        (a.log_z, np.full(2, mean_score(a))),
        (len(a.paths) > 0, matrix_sum(c, a)),
    ),
    sr.KBest(3, sr.Lexicographic(sr.MaxPlus(), sr.MaxPlus())): lambda _, a: (best(a, 3),) * 2,
    sr.KBest(2, sr.KBest(2, sr.MaxPlus())): lambda _, a: np.c_[best(a, 2), [-np.inf] * 2],
    Bottleneck(): weakest_link,
    Matrices(): matrix_sum,
}
IN_RANGE = np.repeat(["sharp" not in kind for kind in KINDS], len(MASKS))

every_semiring = pytest.mark.parametrize("semiring", PATH_SUMS, ids=repr)


def assert_same(found, wanted, rows=np.s_[...]):
    def close(a, b):
        assert_allclose(np.float64(a)[rows], np.float64(b)[rows], rtol=2e-5, atol=2e-5)

    jax.tree.map(close, found, wanted)


def test_every_public_semiring_is_covered():
    assert [name for name in sr.__all__ if f"{name}(" not in repr(list(PATH_SUMS))] == ["Semiring"]


@every_semiring
@pytest.mark.slow
def test_laws(semiring):
    assert {semiring: "found"}[copy.deepcopy(semiring)]
    check_laws(semiring)


@every_semiring
@pytest.mark.slow
def test_path_sum_forward_and_backward(semiring):
    chain = batch(LAYOUT)

    @jax.jit
    @jax.vmap
    def run(chain):
        alpha, beta = sj.forward(chain, semiring), sj.backward(chain, semiring)
        through = jax.vmap(lambda a, b: semiring.sum(jax.vmap(semiring.mul)(a, b)))(alpha, beta)
        return sj.path_sum(chain, semiring), through, alpha, beta, semiring.zero(np.float32)

    total, through, alpha, beta, zero = jax.device_get(run(chain))
    sums = map(PATH_SUMS[semiring], oracle.rows(chain), answers(LAYOUT))
    wanted = jax.tree.map(lambda *rows: np.stack(rows), *sums)
    rows = IN_RANGE | (semiring != sr.Probability())
    assert_same(total, wanted, rows)
    for t in range(T):
        at = functools.partial(jax.tree.map, lambda leaf, t=t: leaf[:, t])
        assert_same(at(through), wanted, rows & chain.mask[:, t])
        for table in alpha, beta:
            assert_same(jax.tree.map(lambda leaf: leaf[:, 0], at(table)), zero, ~chain.mask[:, t])


@every_semiring
def test_enumeration_of_lifted_elements(semiring):
    row = KINDS.index("bans") * len(MASKS) + MASKS.index("10011")
    chain, answer = oracle.rows(batch(LAYOUT))[row], answers(LAYOUT)[row]

    def lift(scores):
        return jax.vmap(lift)(scores) if scores.ndim else semiring.lift(scores)

    @jax.jit
    def run(fields):
        lifted = sj.Chain(*map(lift, fields), chain.mask)
        return [query(lifted, semiring, lifted=True) for query in (sj.path_sum, enumerate_paths)]

    assert len(answer.paths) > 3
    assert_same(run(chain[:4]), [PATH_SUMS[semiring](chain, answer)] * 2)
