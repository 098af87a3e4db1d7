"""The junction tree against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seqjax import Chain, graph
from seqjax import semirings as sr
from tests import oracle
from tests.graph.examples import enumerate_graph, forest, loopy


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_marginals_and_best_labelling_equal_enumeration(seed):
    model, truth = graph.FactorGraph(*loopy(seed)), enumerate_graph(*loopy(seed))
    found = graph.junction_tree(model)
    np.testing.assert_allclose(found.log_partition, truth.log_z, atol=1e-5)
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-5)
    assert (np.asarray(found.marginals)[truth.marginals == 0] == 0).all()
    labels, score = graph.viterbi(model)
    (row,) = np.flatnonzero((truth.labellings == np.asarray(labels)[None]).all(1))
    assert score == truth.scores[row] == truth.scores.max()


def test_any_commutative_semiring_is_summed():
    truth = enumerate_graph(*loopy(0))
    semiring = sr.Product(sr.Count(), sr.KBest(3, sr.MaxPlus()))
    count, best = graph.path_sum(graph.FactorGraph(*loopy(0)), semiring)
    assert count == (truth.scores > -np.inf).sum()
    np.testing.assert_array_equal(best, np.sort(truth.scores)[:-4:-1])


@pytest.mark.slow
def test_a_graph_with_no_legal_labelling():
    differ = np.where(np.eye(2), -np.inf, 0)
    triangle = graph.FactorGraph([2] * 3, [([[0, 1], [1, 2], [2, 0]], differ)])
    found = graph.junction_tree(triangle)
    assert found.log_partition == -np.inf
    assert not found.marginals.any()
    assert graph.viterbi(triangle).labels.tolist() == [-1] * 3
    assert graph.mean_field(triangle).log_partition == -np.inf
    assert not graph.gibbs(jax.random.key(0), triangle, num_sweeps=4, warmup=0).converged


def test_clamping_conditions_on_the_evidence():
    sizes, factors = forest(1, bans=0)
    truth = enumerate_graph(sizes, [*factors, ((3,), [-np.inf, -np.inf, 0])])
    found = graph.junction_tree(graph.clamp(graph.FactorGraph(sizes, factors), {3: 2}))
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-5)
    np.testing.assert_allclose(found.log_partition, truth.log_z, atol=1e-5)


@pytest.mark.slow
def test_graphs_map_and_differentiate_as_pytrees():
    sizes, factors = forest(2)
    truth = enumerate_graph(sizes, factors)

    def log_z(strength):
        scaled = [(s, jnp.where(t > -np.inf, strength * np.maximum(t, -9), t)) for s, t in factors]
        return graph.junction_tree(graph.FactorGraph(sizes, scaled)).log_partition

    curvature = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(log_z))))
    mean, variance = (x[0] for x in curvature(jnp.array([1.0, 2.0])))
    scores = truth.scores[truth.scores > -np.inf]
    probs = np.exp(scores - truth.log_z)
    np.testing.assert_allclose(mean, probs @ scores, atol=1e-4)
    np.testing.assert_allclose(variance, probs @ (scores - probs @ scores) ** 2, atol=1e-4)


@pytest.mark.slow
def test_a_long_chain_of_large_scores_keeps_its_digits():
    rng = np.random.default_rng(0)
    chain = Chain(rng.normal(-20, 1, (3000, 3)).astype("f"), rng.normal(size=(3, 3)).astype("f"))
    truth = oracle.forward_backward(chain)
    found = graph.junction_tree(graph.skip_chain(chain, [], np.zeros((3, 3))))
    np.testing.assert_allclose(found.log_partition, truth.log_z, rtol=1e-5)
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-4)


def test_a_wide_graph_is_refused_with_its_size_and_the_alternatives():
    with pytest.raises(ValueError, match=r"treewidth.*size [\d,]+.*belief_propagation"):
        graph.junction_tree(graph.grid(np.zeros((100, 100, 5)), np.eye(5)))
