"""One contract for every family."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from seqjax import hmm, storage
from seqjax.hmm.emissions import missing
from seqjax.hmm.parameters.prior import check_prior
from tests.hmm.reference import EMISSIONS, log_densities, model_of, simulate

density, statistics = jax.jit(missing.log_density), jax.jit(missing.statistics)
PRIOR = hmm.Prior(emission=2.5, covariance=0.7, covariance_weight=4.0)


@pytest.fixture(params=EMISSIONS)
def emission(request):
    return EMISSIONS[request.param]


@pytest.mark.slow
def test_density_is_scipys_with_missing_values_marginalised(emission):
    for holes in (0.0, 0.3):
        _, values = simulate(emission, 40, holes=holes)
        expected = log_densities(emission, values)
        np.testing.assert_allclose(density(emission, values), expected, rtol=1e-5, atol=1e-5)


def test_permuting_the_states_permutes_the_densities(emission):
    _, values = simulate(emission, 40)
    swapped = emission.permuted(np.array([1, 0]))
    np.testing.assert_allclose(density(swapped, values), density(emission, values)[:, ::-1], 1e-6)


def test_statistics_add_across_batches(emission):
    _, values = simulate(emission, 40, holes=0.1)
    weights = np.random.default_rng(0).random((40, 2))
    halves = [statistics(emission, values[half], weights[half]) for half in np.s_[:20, 20:]]
    whole = statistics(emission, values, weights)
    chex.assert_trees_all_close(jax.tree.map(jnp.add, *halves), whole, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
def test_maximising_climbs_to_where_the_gradient_vanishes(emission, float64):
    """With missing values and a prior, and with the first entry of the first field frozen."""
    states, values = simulate(emission, 300, holes=0.1)
    weights, prior = np.eye(2)[states] * 0.98 + 0.01, check_prior(PRIOR, float)
    model = model_of(emission)
    (path, first), *_ = jax.tree.leaves_with_path(emission)
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    held = {name: np.arange(first.size).reshape(first.shape) == 0}

    def objective(emission):
        return (missing.log_density(emission, values) * weights).sum() + emission.log_prior(prior)

    @jax.jit
    def climb(old):
        new = old.maximize(missing.statistics(old, values, weights), prior, held)
        leaves, structure = jax.tree.flatten(new)
        leaves[0] = jnp.where(held[name], first, leaves[0])
        return structure.unflatten(leaves), objective(old)

    history = []
    for _ in range(300):
        emission, value = climb(emission)
        history.append(value)
    assert np.diff(history).min() > -1e-9
    params, constrain = hmm.unconstrain(model._replace(emission=emission), frozen=held)
    value, slope = jax.jit(jax.value_and_grad(lambda p: objective(constrain(p).emission)))(params)
    assert value == pytest.approx(history[-1])
    chex.assert_trees_all_close(slope, params, atol=1e-5)


@pytest.mark.slow
def test_samples_give_back_the_parameters(emission):
    states, values = simulate(emission, 20_000)
    found = statistics(emission, values, np.eye(2)[states])
    estimate = jax.jit(lambda e: e.maximize(found, check_prior(None, "float32"), {}))(emission)
    chex.assert_trees_all_close(estimate, emission, rtol=0.05, atol=0.08)
    if emission.mean() is not None:
        seen = np.eye(3)[values.astype(int)] if isinstance(emission, hmm.Categorical) else values
        means = [seen[states == k].mean(0) for k in range(2)]
        np.testing.assert_allclose(emission.mean(), means, atol=0.15)


def test_any_free_parameters_give_a_valid_model(emission):
    params, constrain = hmm.unconstrain(model_of(emission))
    rng = np.random.default_rng(0)
    moved = constrain(jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params))
    moved.emission.check()
    np.testing.assert_allclose(np.exp(moved.log_transition).sum(1), 1, 1e-6)


def test_a_saved_model_comes_back_to_the_bit(emission, tmp_path):
    model = hmm.HMM.from_probs([1, 0], [[0.9, 0.1], [0, 1]], emission)
    storage.save(tmp_path / "model", model)
    chex.assert_trees_all_equal(storage.load(tmp_path / "model"), model, strict=True)


def test_no_two_families_have_equal_structures():
    assert jax.tree.structure(EMISSIONS["poisson"]) != jax.tree.structure(EMISSIONS["bernoulli"])


def test_numbers_of_parameters():
    counts = [emission.num_parameters for emission in EMISSIONS.values()]
    assert counts == [4, 4, 2, 10, 8, 7, 22, 18, 18, 12]


def test_poisson_keeps_its_digits_at_large_counts():
    counts, rates = np.array([0, 1, 15, 16, 1e3, 999_000, 1e6]), np.array([0, 1e-3, 14, 1e6])
    expected = stats.poisson.logpmf(counts[:, None], rates)
    np.testing.assert_allclose(hmm.Poisson(rates).log_density(jnp.asarray(counts)), expected, 2e-5)


@pytest.mark.parametrize(
    ("emission", "message"),
    [
        (hmm.Gaussian([0.0, 1.0], [1.0, 1.0]), r"means has shape \(2,\); expected \(K, D\)"),
        (hmm.Gaussian([[0.0], [1.0]], [[[1.0]], [[-1.0]]]), r"covariances\[1\] is not symmetric"),
        (hmm.DiagonalGaussian([[0.0], [1.0]], [[1.0], [0.0]]), "above 0"),
        (hmm.Poisson([1.0, -1.0]), "0 or more"),
        (hmm.Poisson([1.0, 2.0, 3.0]), "the emission has 3 states"),
        (hmm.Bernoulli([0.5, 1.5]), "from 0 to 1"),
        (hmm.Categorical([[0.5, 0.5], [0.5, 0.5]]), "must sum to 1"),
        (hmm.Categorical.from_probs(np.eye(2), alphabet="abc"), "alphabet has 3 symbols"),
        (hmm.Independent([hmm.Poisson([1.0, 2.0]), hmm.Poisson([1.0])]), r"\[2, 1\] states"),
        ([[0.5, 0.5], [0.5, 0.4]], "row 1 of emission sums to 0.9"),
    ],
)
def test_invalid_parameters_are_named(emission, message):
    with pytest.raises(ValueError, match=message):
        model_of(emission)
