"""Making graphs, refusing bad ones, and the losses on them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from seqjax import Chain, graph
from tests import oracle
from tests.graph.examples import enumerate_graph, forest

RNG = np.random.default_rng(0)


def test_a_volume_joins_neighbours_along_each_axis():
    unary, labels = RNG.normal(size=(2, 3, 4, 2)), RNG.integers(2, size=(2, 3, 4))
    tables = [RNG.normal(size=(2, 2)), RNG.normal(size=(2, 2, 4, 2, 2)), RNG.normal(size=(2, 2))]
    expected = (
        np.take_along_axis(unary, labels[..., None], -1).sum()
        + tables[0][labels[:-1], labels[1:]].sum()
        + tables[1][*np.indices((2, 2, 4)), labels[:, :-1], labels[:, 1:]].sum()
        + tables[2][labels[..., :-1], labels[..., 1:]].sum()
    )
    np.testing.assert_allclose(graph.score(graph.grid(unary, tables), labels), expected, atol=1e-4)


def test_a_tree_scores_parent_then_child():
    unary, table = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))
    factors = [*(((v,), unary[v]) for v in range(4)), ((2, 0), table), ((2, 3), table)]
    found = graph.belief_propagation(graph.tree(unary, [2, -1, -1, 2], table))
    np.testing.assert_allclose(found.marginals, enumerate_graph([3] * 4, factors)[3], atol=1e-5)


def test_a_skip_chain_adds_its_links_to_a_masked_chain():
    fields = [RNG.normal(size=shape) for shape in [(5, 2), (4, 2, 2), (2,), (2,), (2, 2)]]
    chain, skip = Chain(*fields[:4], mask=np.array([0, 1, 1, 0, 1], bool)), fields[4]
    truth = oracle.enumerate_all(chain)
    scores = truth.scores + skip[truth.paths[:, 4], truth.paths[:, 1]]
    found = graph.junction_tree(graph.skip_chain(chain, [(4, 1)], skip))
    np.testing.assert_allclose(found.log_partition, np.logaddexp.reduce(scores), atol=1e-5)


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (((0, 1), np.zeros((3, 2))), r"factor 1 has a table of shape \(3, 2\).*expected \(2, 3\)"),
        (((0, 2), np.zeros((2, 2))), r"factor 1 has scope \(0, 2\), but the variables are 0 to 1"),
        (((-1,), np.zeros(3)), r"factor 1 has scope \(-1,\)"),
        (((0, 0), np.zeros((2, 2))), "factor 1 .* repeats a variable"),
        ((0, np.zeros(2)), r"factor 1 has scope 0; pass a tuple"),
        (([[0], [1]], np.zeros(2)), "factor 1, row 1, .* sizes are not"),
    ],
)
def test_a_bad_factor_is_named(factor, message):
    with pytest.raises((TypeError, ValueError), match=message):
        graph.FactorGraph([2, 3], [((0,), np.zeros(2)), factor])


def test_bad_evidence_and_parents_are_named():
    model = graph.FactorGraph([2, 3], [])
    with pytest.raises(ValueError, match="label 2 of variable 0"):
        graph.clamp(model, {0: 2})
    with pytest.raises(ValueError, match="names variable 5"):
        graph.clamp(model, {5: 0})
    with pytest.raises(ValueError, match="cycle"):
        graph.tree(np.zeros((3, 2)), [1, 2, 0], np.eye(2))


@pytest.mark.slow
def test_losses_equal_their_definitions():
    model, truth = graph.FactorGraph(*forest(4)), enumerate_graph(*forest(4))
    row = np.flatnonzero(truth.scores > -np.inf)[0]
    labels, own = truth.labellings[row], truth.scores[row]
    wrong = truth.labellings != labels
    one_change = [wrong.sum(1) == wrong[:, v] for v in range(len(labels))]
    for loss, expected in [
        (graph.crf_loss, truth.log_z - own),
        (graph.structured_hinge_loss, (truth.scores + wrong.sum(1)).max() - own),
        (
            graph.pseudolikelihood_loss,
            sum(np.logaddexp.reduce(truth.scores[rows]) - own for rows in one_change),
        ),
    ]:
        np.testing.assert_allclose(loss(model, labels), expected, atol=1e-4)
        illegal = truth.labellings[truth.scores.argmin()]
        value, slope = jax.value_and_grad(loss)(model, illegal)
        assert value == np.inf
        assert not any(leaf.any() for leaf in jax.tree.leaves(slope))


@pytest.mark.parametrize(
    "loss",
    [
        graph.crf_loss,
        lambda model, labels: graph.crf_loss(model, labels, method=graph.belief_propagation),
        graph.pseudolikelihood_loss,
    ],
    ids=["exact", "bethe", "pseudolikelihood"],
)
@pytest.mark.slow
def test_optax_recovers_a_coupling_from_samples(loss):
    ring = [(v, (v + 1) % 6) for v in range(6)]
    truth = enumerate_graph([2] * 6, [(pair, 0.5 * np.eye(2)) for pair in ring])
    frequencies, optimiser = np.exp(truth.scores - truth.log_z), optax.sgd(0.3)

    def objective(coupling):
        model = graph.FactorGraph([2] * 6, [(ring, coupling * jnp.eye(2))])
        return jax.vmap(loss, (None, 0))(model, truth.labellings) @ frequencies

    slope, coupling = jax.jit(jax.grad(objective)), jnp.zeros(())
    state = optimiser.init(coupling)
    for _ in range(30):
        update, state = optimiser.update(slope(coupling), state)
        coupling = optax.apply_updates(coupling, update)
    np.testing.assert_allclose(coupling, 0.5, atol=0.005)
