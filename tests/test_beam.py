"""Beam search, against enumeration and a plain Python beam."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import seqjax as sj
from seqjax import beam
from tests import oracle

MASK = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0], [1, 1, 0, 0, 0]], bool)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def from_matrix(previous, matrix):
    return matrix[previous]


def test_a_full_beam_equals_enumeration_under_masks_bans_and_varying_edges():
    unary, edges, start, end = normal((4, 5, 4), (4, 5, 4, 4), (4, 4), (4,))
    edges[edges < -0.8], end[1] = -np.inf, -np.inf
    rows = oracle.rows(sj.Chain(unary, edges[:, 1:], start, end, MASK))
    unary, edges = np.where(MASK[..., None], unary, np.nan), edges.copy()
    edges[~MASK] = edges[:, 0] = np.nan
    found = beam.search(unary, from_matrix, width=9, start=start, end=end, mask=MASK, context=edges)
    for row, labels, score in zip(rows, *found, strict=True):
        listed = oracle.enumerate_all(row)
        np.testing.assert_array_equal(labels, listed.paths[0])
        assert score == pytest.approx(listed.scores[0], abs=1e-5)


@pytest.mark.parametrize("width", [1, 3, 30])
def test_each_width_equals_a_plain_beam(width):
    unary, source, target = normal((5, 12, 30), (30, 3), (30, 3))
    found = beam.search(unary, beam.LowRank(source, target), width=width)
    transition = source.astype(float) @ target.T
    for scores, labels, score in zip(unary, *found, strict=True):
        kept = sorted(((s, [y]) for y, s in enumerate(scores[0])), reverse=True)[:width]
        for row in scores[1:]:
            merged = [
                max((s + transition[path[-1], y] + row[y], [*path, y]) for s, path in kept)
                for y in range(30)
            ]
            kept = sorted(merged, reverse=True)[:width]
        assert (score, labels.tolist()) == (pytest.approx(kept[0][0], abs=1e-4), kept[0][1])


def test_a_long_chain_far_from_zero_keeps_the_best_path():
    unary, source, target = normal((20_000, 5), (5, 2), (5, 2))
    chain = sj.Chain(unary - 2000, source @ target.T)
    found = beam.search(chain.unary, beam.LowRank(source, target), width=5)
    best = oracle.score(chain, sj.viterbi(chain).labels)
    assert oracle.score(chain, found.labels) == pytest.approx(best, abs=1e-3)


def test_fifty_thousand_labels_need_no_square():
    unary, source, target = normal((2, 6, 50_000), (50_000, 8), (50_000, 8))
    search = jax.jit(lambda unary, factors: beam.search(unary, factors, width=8))
    compiled = search.lower(unary, factors := beam.LowRank(source, target)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50e6  # the square would be 10 GB
    labels, score = jax.device_get(compiled(unary, factors))
    edges = (source[labels[:, :-1]] * target[labels[:, 1:]]).sum((1, 2))
    np.testing.assert_allclose(
        score, np.take_along_axis(unary, labels[..., None], 2).sum((1, 2)) + edges, rtol=1e-5
    )


def test_dead_ends_nan_ties_and_empty_rows():
    edges = jnp.array([[-np.inf, -np.inf], [0, 0]])
    unary = np.zeros((5, 2, 2), np.float32)
    unary[0, 0, 0], unary[1, 0, 1], unary[2, 1, 0], unary[4, 0, 0] = 1, 1, np.nan, -np.inf
    mask = np.arange(5)[:, None].repeat(2, 1) != 3
    labels, score = beam.search(unary, lambda y, _: edges[y], width=1, mask=mask)
    assert labels.tolist() == [[-1, -1], [1, 0], [-1, -1], [-1, -1], [1, 0]]
    np.testing.assert_array_equal(score, [-np.inf, 1, np.nan, 0, 0])
    assert beam.search(np.zeros((0, 2)), lambda y, _: edges[y], width=1).score == 0


def test_a_nan_in_a_wide_transition_comes_out():
    unary, source, target = normal((3, 4, 5000), (5000, 2), (5000, 2))
    target[4321, 0] = np.nan
    assert np.isnan(beam.search(unary, beam.LowRank(source, target), width=16).score).all()


def test_the_gradient_counts_the_path_and_new_weights_compile_nothing(compilations):
    unary, edges = normal((4, 5, 3), (3, 3))

    def step(weights, previous, t):
        return weights[previous] * t

    for weights in edges, -edges:
        compilations.clear()
        found = beam.search(unary, jax.tree_util.Partial(step, weights), width=3, mask=MASK)
    assert not compilations

    def best(weights):
        return beam.search(unary, lambda y, t: weights[y] * t, width=3, mask=MASK).score.sum()

    expected = np.zeros((3, 3))
    for path, live in zip(np.asarray(found.labels), MASK, strict=True):
        np.add.at(expected, (path[live][:-1], path[live][1:]), np.flatnonzero(live)[1:])
    np.testing.assert_allclose(jax.grad(best)(jnp.asarray(-edges)), expected)


def test_half_precision_is_computed_in_float32_under_a_callers_vmap():
    halves = [jnp.asarray(x, jnp.bfloat16) for x in normal((3, 9, 6), (6, 2), (6, 2))]
    unary, source, target = (np.asarray(x, np.float32) for x in halves)
    found = jax.vmap(lambda row: beam.search(row, beam.LowRank(*halves[1:]), width=6))(halves[0])
    np.testing.assert_allclose(
        found.score, sj.viterbi(sj.Chain(unary, source @ target.T)).score, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0}, "width is 0"),
        ({"transition": np.zeros((3, 3))}, "use viterbi"),
        ({"transition": beam.LowRank(np.zeros((3, 2)), np.zeros((2, 3)))}, r"expected \(3, R\)"),
        ({"transition": lambda y, t: jnp.zeros(2)}, r"returned shape \(2,\)"),
        ({"mask": np.ones(4)}, r"mask has shape \(4,\)"),
        ({"context": np.ones(5)}, r"must begin with \(2, 5\)"),
        ({"unary": np.ones(5)}, r"unary has shape \(5,\)"),
    ],
)
def test_mistakes(options, message):
    usual = {"unary": np.zeros((2, 5, 3)), "transition": lambda y, t: jnp.zeros(3), "width": 2}
    with pytest.raises((ValueError, TypeError), match=message):
        beam.search(**usual | options)
