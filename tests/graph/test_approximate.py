"""Belief propagation, mean field and Gibbs sampling against enumeration."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqjax import graph
from tests.graph.examples import enumerate_graph, forest, loopy, weak_grid


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_belief_propagation_is_exact_on_trees(seed):
    model, truth = graph.FactorGraph(*forest(seed)), enumerate_graph(*forest(seed))
    found, best = graph.belief_propagation(model), graph.max_product(model)
    assert found.converged
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-5)
    np.testing.assert_allclose(found.log_partition, truth.log_z, atol=1e-5)
    (row,) = np.flatnonzero((truth.labellings == np.asarray(best.labels)[None]).all(1))
    assert best.score == truth.scores[row] == truth.scores.max()


def test_max_product_is_exact_on_a_tree_of_tiny_scores():
    best = graph.max_product(graph.grid(np.zeros((12, 2)), 2e-3 * (1 - np.eye(2))))
    assert np.diff(best.labels).all()


def test_a_label_far_behind_is_not_lost():
    same = np.where(np.eye(2), 0, -np.inf)
    factors = [((0,), [0, -200.0]), ((2,), [-201.0, 0]), ((0, 1), same), ((1, 2), same)]
    found = graph.belief_propagation(graph.FactorGraph([2] * 3, factors))
    truth = enumerate_graph([2] * 3, factors)
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-4)
    np.testing.assert_allclose(found.log_partition, truth.log_z, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_weak_loops_are_approximated_closely(seed):
    model, truth = graph.FactorGraph(*weak_grid(seed)), enumerate_graph(*weak_grid(seed))
    bethe, bound = graph.belief_propagation(model), graph.mean_field(model)
    draws = graph.gibbs(jax.random.key(seed), model, num_sweeps=300, warmup=20)
    for found, tolerance in (bethe, 0.005), (bound, 0.05), (draws, 0.02):
        assert found.converged
        np.testing.assert_allclose(found.marginals, truth.marginals, atol=tolerance)
    np.testing.assert_allclose(bethe.log_partition, truth.log_z, atol=0.01)
    assert truth.log_z - 0.3 < bound.log_partition < truth.log_z


def test_oscillation_is_reported_and_damping_cures_it():
    pairs = [(u, v) for u in range(4) for v in range(u)]
    model = graph.FactorGraph([2] * 4, [((0,), [0.1, 0]), (pairs, -2 * np.eye(2))])
    swinging = graph.belief_propagation(model, damping=0, max_iter=100)
    assert not swinging.converged
    assert swinging.iterations == 100
    assert graph.belief_propagation(model).converged

    def loss(labels):
        undamped = functools.partial(graph.belief_propagation, damping=0, max_iter=100)
        return graph.crf_loss(model, labels, method=undamped)

    with pytest.raises(ValueError, match="not converged after 100 iterations"):
        loss(np.zeros(4, int))
    assert np.isnan(jax.jit(loss)(np.zeros(4, int)))


def test_the_loss_on_a_deep_tree_is_exact():
    unary = np.zeros((1200, 2), np.float32)
    unary[0, 0], unary[-1, 1] = 1, 3
    model = graph.tree(unary, np.arange(1200) - 1, np.where(np.eye(2), 0, -np.inf))
    found = graph.crf_loss(model, np.zeros(1200, int), method=graph.belief_propagation)
    np.testing.assert_allclose(found, np.logaddexp(1, 3) - 1, atol=1e-3)


@pytest.mark.parametrize("bans", [0, 0.3])
@pytest.mark.slow
def test_the_mean_field_bound_holds_and_never_falls(bans):
    model, truth = graph.FactorGraph(*loopy(1, bans)), enumerate_graph(*loopy(1, bans))
    results = [graph.mean_field(model, max_iter=n) for n in (0, 1, 2, 1000)]
    bounds = np.array([result.log_partition for result in results])
    assert (np.diff(bounds) > -1e-5).all()
    assert -np.inf < bounds[-1] <= truth.log_z + 1e-5
    q = np.asarray(results[-1].marginals, float)[np.arange(6)[None], truth.labellings].prod(1)
    held = q > 0
    np.testing.assert_allclose(
        bounds[-1], q[held] @ (truth.scores[held] - np.log(q[held])), atol=1e-4
    )


@pytest.mark.slow
def test_gibbs_keeps_to_the_bans():
    model, truth = graph.FactorGraph(*forest(3)), enumerate_graph(*forest(3))
    draws = graph.gibbs(jax.random.key(0), model)
    np.testing.assert_allclose(draws.marginals, truth.marginals, atol=0.03)
    assert all(graph.score(model, labels) > -np.inf for labels in draws.labels)


def test_gibbs_reports_chains_that_cannot_mix():
    locked = graph.FactorGraph([2, 2], [((0, 1), np.where(np.eye(2), 0, -np.inf))])
    draws = graph.gibbs(jax.random.key(0), locked, num_sweeps=50, warmup=0)
    assert not draws.converged
    assert (draws.r_hat > 2).all()


@pytest.mark.parametrize("method", [graph.belief_propagation, graph.mean_field])
@pytest.mark.slow
def test_derivatives_of_the_fixed_point_match_finite_differences(method, float64):
    rng = np.random.default_rng(0)
    unary, direction = rng.normal(size=(3, 3, 2)), rng.normal(size=(2, 2))

    def outputs(step):
        found = method(graph.grid(unary, 0.5 * np.eye(2) + step * direction), tol=1e-11)
        return jnp.stack([found.log_partition, found.marginals[4, 0]])

    below, above = jax.vmap(outputs)(jnp.array([-1e-4, 1e-4]))
    np.testing.assert_allclose(jax.jit(jax.jacrev(outputs))(0.0), (above - below) / 2e-4, atol=1e-5)


def test_the_program_does_not_grow_with_the_graph():
    def equations(count):
        factors = [((v, (v + 1) % count), np.eye(2)) for v in range(count)]
        model = graph.FactorGraph([2] * count, factors)
        return str(jax.make_jaxpr(graph.belief_propagation)(model)).count(" = ")

    assert equations(5) == equations(500)
