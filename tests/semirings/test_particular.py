"""What single semirings promise beyond the common contract."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import semirings as sr
from tests import oracle
from tests.chain.examples import answers, batch, normal, with_padding
from tests.semirings.custom import Bottleneck


def side_by_side(first, second):
    return sj.Chain(*zip(first[:4], second[:4], strict=True), first.mask)


def test_the_parts_of_a_product_take_their_own_scores():
    first, second = batch("per position"), batch("per position", seed=1)
    chain = side_by_side(with_padding(first, np.nan), with_padding(second, np.nan))
    log_z, best = sj.path_sum(chain, sr.Product(sr.Log(), sr.MaxPlus()), lifted=True)
    assert_allclose(log_z, [a.log_z for a in answers("per position")], rtol=1e-5, atol=1e-5)
    assert_allclose(best, [oracle.viterbi(row)[1] for row in oracle.rows(second)], atol=1e-5)


def test_lexicographic_breaks_ties_by_the_second_scores():
    first, second = batch("per sequence"), batch("per sequence", seed=1)
    second = sj.Chain(*(np.nan_to_num(field, neginf=0) for field in second[:4]), first.mask)
    semiring = sr.Lexicographic(sr.MaxPlus(), sr.MaxPlus())
    found = np.transpose(sj.path_sum(side_by_side(first, second), semiring, lifted=True))
    for pair, answer, row in zip(found, answers("per sequence"), oracle.rows(second), strict=True):
        pairs = zip(answer.scores, oracle.score(row, answer.paths), strict=True)
        assert_allclose(pair, max(pairs, default=(-np.inf, -np.inf)), atol=1e-4)


def test_expectation_of_a_vector_counts_labels():
    rng = np.random.default_rng(0)
    unary, transition = normal(rng, 4, 3), normal(rng, 3, 3)
    chain = sj.Chain((unary, np.tile(np.eye(3), (4, 1, 1))), (transition, np.zeros((3, 3, 3))))
    _, counts = sj.path_sum(chain, sr.Expectation((3,)), lifted=True)
    wanted = oracle.enumerate_all(sj.Chain(unary, transition)).marginals.sum(0)
    assert_allclose(counts, wanted, rtol=1e-5)


def test_absent_ends_contribute_one_and_not_a_lifted_zero():
    chain = sj.Chain(np.full((2, 2), 5.0), np.full((2, 2), 7.0))
    assert sj.path_sum(chain, Bottleneck()) == 5
    assert sj.path_sum(chain._replace(end=np.zeros(2)), Bottleneck()) == 0


def count_paths(lengths, num_labels):
    mask = np.arange(max(lengths)) < np.c_[lengths]
    unary = np.zeros((*mask.shape, num_labels))
    chain = sj.Chain(unary, np.zeros((num_labels, num_labels)), mask=mask)
    return sj.path_sum(chain, sr.Count()).tolist()


def test_count_is_exact_then_rounded_then_infinite():
    exact, rounded, large, overflown = count_paths([15, 16, 80, 81], 3)
    assert exact == 3**15 < 2**24
    assert rounded != 3**16
    assert_allclose([rounded, large], [3.0**16, 3.0**80], rtol=1e-5)
    assert overflown == np.inf


def test_count_in_float64(float64):
    exact, rounded, overflown = count_paths([33, 34, 647], 3)
    assert exact == 3**33 < 2**53
    assert rounded != 3**34
    assert overflown == np.inf


def test_a_count_that_overflowed_still_vanishes_at_a_ban():
    chain = sj.Chain(np.zeros((200, 3)), np.zeros((3, 3)), end=np.full(3, -np.inf))
    assert sj.path_sum(chain, sr.Count()) == 0


def test_the_gradient_under_max_plus_marks_the_best_path():
    rng = np.random.default_rng(0)
    chain = sj.Chain(normal(rng, 6, 3), normal(rng, 3, 3))
    gradient = jax.grad(sj.path_sum)(chain, sr.MaxPlus())
    assert_allclose(gradient.unary, np.eye(3)[oracle.viterbi(chain)[0]], atol=1e-6)


CHAIN = sj.Chain(np.zeros((2, 2)), np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: sj.path_sum(CHAIN, sr.Log), r"pass an instance of a Semiring"),
        (lambda: sr.Product(sr.Log(), "count"), "part 2 is 'count'"),
        (lambda: sr.KBest(0, sr.MaxPlus()), "k is 0; pass a whole number"),
        (lambda: sj.path_sum(CHAIN, sr.KBest(2, sr.Log())), r"Log\(\) does not rank"),
        (lambda: sj.path_sum(CHAIN, sr.Lexicographic(sr.Log(), sr.Log())), "does not rank"),
        (lambda: sr.Lexicographic(sr.KBest(2, sr.MaxPlus()), sr.Log()), "put KBest outside"),
    ],
)
def test_misuse_is_refused_with_the_remedy(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()
