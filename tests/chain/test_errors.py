"""Bad input gets an error that names the value and the remedy."""

import re

import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import semirings as sr

CHAIN = sj.Chain(np.zeros((2, 4, 3)), np.zeros((3, 3)))
KEY = jax.random.key(0)
QUERIES = [
    *(sj.log_partition, sj.marginals, sj.pair_marginals, sj.transition_counts),
    *(sj.viterbi, sj.entropy),
    *(
        lambda c, query=query: query(c, sr.Log())
        for query in (sj.path_sum, sj.forward, sj.backward)
    ),
    *(lambda c, query=query: query(c, np.zeros((2, 4), int)) for query in (sj.score, sj.log_prob)),
    lambda c: sj.top_k(c, 2),
    lambda c: sj.sample(KEY, c),
    lambda c: sj.kl_divergence(CHAIN, c),
    lambda c: sj.expectation(c, CHAIN),
]


@pytest.mark.parametrize(
    ("field", "shape", "expected"),
    [
        ("unary", (3,), "(..., T, K)"),
        ("unary", (2, 4, 0), "at least one label"),
        ("transition", (3, 2), "(3, 3) or (2, 3, 3) or (2, 3, 3, 3)"),
        ("transition", (3,), "(3, 3)"),
        ("transition", (3, 3, 3), "(2, 3, 3, 3)"),
        ("transition", (2, 4, 3, 3), "(2, 3, 3, 3)"),
        ("start", (), "(3,) or (2, 3)"),
        ("start", (4,), "(3,) or (2, 3)"),
        ("end", (5, 3), "(3,) or (2, 3)"),
        ("mask", (4, 2), "(4,) or (2, 4)"),
        ("mask", (2, 4, 1), "(4,) or (2, 4)"),
    ],
)
def test_every_query_refuses_a_wrong_shape(field, shape, expected):
    message = re.escape(f"{field} has shape {shape}") + ".*expected.*" + re.escape(expected)
    for query in QUERIES:
        with pytest.raises(ValueError, match=message):
            query(CHAIN._replace(**{field: np.zeros(shape)}))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: sj.viterbi(tuple(CHAIN)), "got a tuple; wrap the scores in Chain"),
        (lambda: sj.viterbi(CHAIN._replace(transition=None)), "pass zeros for no score"),
        (lambda: sj.viterbi(CHAIN._replace(end=np.zeros(3, complex))), "end has type complex128"),
        (lambda: sj.score(CHAIN, np.zeros((2, 4))), "labels have type float64"),
        (lambda: sj.score(CHAIN, np.zeros((2, 5), int)), r"\(2, 5\).*expected \(2, 4\)"),
        (lambda: sj.score(CHAIN, np.zeros((3, 4), int)), r"\(3, 4\).*expected \(2, 4\)"),
        (lambda: sj.top_k(CHAIN, 0), "k is 0"),
        (lambda: jax.jit(sj.top_k)(CHAIN, 2), "static_argnames"),
        (lambda: sj.sample(0, CHAIN), "must be a random key"),
        (lambda: sj.sample(jax.random.split(KEY, 3), CHAIN), r"key has shape \(3,\)"),
        (
            lambda: sj.kl_divergence(CHAIN, CHAIN._replace(unary=np.zeros((2, 5, 3)))),
            r"q.unary has shape \(2, 5, 3\)",
        ),
        (
            lambda: sj.expectation(CHAIN, CHAIN._replace(mask=[1, 1, 0, 1])),
            r"values.mask differs from chain.mask at \[2\]",
        ),
        (lambda: sj.path_sum(CHAIN, sr.Expectation(), lifted=True), "with lifted=True, each array"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


@jax.jit
def traced(labels):
    def total(unary):
        return sj.log_prob(CHAIN._replace(unary=unary), labels).sum()

    return sj.score(CHAIN, labels), sj.log_prob(CHAIN, labels), jax.grad(total)(CHAIN.unary)


@pytest.mark.parametrize("label", [-100, -1, 3, 2**32 + 1])
def test_a_label_out_of_range_is_never_clamped_or_wrapped(label):
    labels = np.array([[0, 1, 2, 0], [0, 1, label, 0]])
    for query in sj.score, sj.log_prob:
        with pytest.raises(ValueError, match=f"label {label} at position 2 of sequence 1 is out"):
            query(CHAIN, labels)
    if label < 2**31:  # jit itself narrows wider integers
        for found in traced(labels):
            assert np.isfinite(found[0]).all()
            assert np.isnan(found[1]).any()


def test_masks_that_differ_under_jit_give_nan():
    p, q = (CHAIN._replace(mask=np.array([[1, 1, 1, 0], [1, 1, 1, last]])) for last in (0, 1))
    assert np.isnan(jax.jit(sj.kl_divergence)(p, q)).tolist() == [False, True]


def test_common_slips_are_named():
    chain = sj.Chain(np.zeros((3, 2)), np.eye(2))
    with pytest.raises(TypeError, match=r"pass its \.labels"):
        sj.score(chain, sj.viterbi(chain))
    with pytest.raises(ValueError, match="mask has a negative"):
        sj.viterbi(chain._replace(mask=[0, -np.inf, 0]))
    with pytest.raises(ValueError, match="unary is ragged"):
        sj.viterbi(chain._replace(unary=[np.zeros((1, 2)), np.zeros((2, 2))]))
