"""The families that are a density and little more, against SciPy."""

import dataclasses
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, stats

from seqjax import hmm, storage
from seqjax.hmm.emissions import missing
from tests.hmm.reference import model_of, simulate

KEY = jax.random.key(0)
density = jax.jit(missing.log_density)

FAMILIES = {
    "gamma": (hmm.Gamma([0.5, 6.0], [0.8, 9.0]), lambda m, a: stats.gamma(a, scale=m / a)),
    "log-normal": (
        hmm.LogNormal([-1.0, 2.0], [0.8, 0.3]),
        lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    ),
    "beta": (hmm.Beta([0.2, 0.8], [4.0, 30.0]), lambda m, c: stats.beta(m * c, (1 - m) * c)),
    "von Mises": (hmm.VonMises([-3.0, 0.2], [2.0, 9.0]), lambda m, c: stats.vonmises(c, m)),
    "t": (hmm.StudentT([0.0, 9.0], [1.0, 0.5], [3.0, 6.0]), lambda m, s, d: stats.t(d, m, s)),
    "negative binomial": (
        hmm.NegativeBinomial([3.0, 60.0], [0.7, 0.1]),
        lambda m, d: stats.nbinom(1 / d, 1 / (1 + d * m)),
    ),
    "binomial": (hmm.Binomial([0.1, 0.6], trials=20), lambda p: stats.binom(20, p)),
}
OTHERS = {
    "multinomial": hmm.Multinomial([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], trials=9),
    "spherical": hmm.SphericalGaussian([[0.0, 1.0], [4.0, -3.0]], [1.0, 0.3]),
    "zero-inflated gamma": hmm.ZeroInflated(FAMILIES["gamma"][0], [0.3, 0.05]),
    "zero-inflated Poisson": hmm.ZeroInflated(hmm.Poisson([2.0, 20.0]), [0.3, 0.1]),
}
ALL = {name: pair[0] for name, pair in FAMILIES.items()} | OTHERS


def law(name, emission=None):
    return FAMILIES[name][1](*map(np.float64, jax.tree.leaves(emission or FAMILIES[name][0])))


def log_density(distribution, values):
    return (getattr(distribution, "logpmf", None) or distribution.logpdf)(values[:, None])


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_density_cdf_mean_and_draws_are_scipys(name):
    emission, expected = ALL[name], law(name)
    states, values = simulate(emission, 2000)
    np.testing.assert_allclose(density(emission, values), log_density(expected, values), 2e-5, 2e-5)
    below = expected.cdf(values[:, None]) - (name == "von Mises") * expected.cdf(-np.pi)
    np.testing.assert_allclose(jax.jit(emission.cdf)(values), below, atol=5e-5)
    if name != "von Mises":
        np.testing.assert_allclose(emission.mean(), expected.mean(), 1e-6)
    if hasattr(expected, "pmf"):
        below -= np.random.default_rng(0).random((2000, 1)) * expected.pmf(values[:, None])
    assert stats.kstest(below[np.arange(2000), states], "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "emission"),
    [
        ("gamma", hmm.Gamma([3.0], [1e5])),
        ("beta", hmm.Beta([0.3], [1e5])),
        ("t", hmm.StudentT([0.0], [1.0], [1e6])),
        ("negative binomial", hmm.NegativeBinomial([1e5], [1e-5])),
    ],
)
def test_sharp_densities_keep_their_digits(name, emission):
    emission = jax.tree.map(np.float32, emission)
    values = np.float32(law(name, emission).ppf([0.01, 0.5, 0.99]))
    expected = log_density(law(name, emission), np.float64(values))
    np.testing.assert_allclose(density(emission, values), expected, atol=2e-4)


def test_the_other_densities_are_scipys():
    def check(name, expected):
        values = simulate(ALL[name], 50)[1]
        np.testing.assert_allclose(density(ALL[name], values), expected(values), 2e-5, 2e-5)

    probs, (means, variances) = ALL["multinomial"].probs, jax.tree.leaves(ALL["spherical"])
    check("multinomial", lambda x: stats.multinomial.logpmf(x[:, None], 9, probs))
    check(
        "spherical",
        lambda x: stats.norm.logpdf(x[:, None], means, variances[:, None] ** 0.5).sum(2),
    )

    def with_zeros(x, masses, rest):
        return np.log(np.where(x[:, None] == 0, masses, 0) + (1 - np.array(masses)) * rest)

    def gamma(x):
        return np.where(x[:, None] > 0, law("gamma").pdf(x[:, None].clip(1e-30)), 0)

    check("zero-inflated gamma", lambda x: with_zeros(x, [0.3, 0.05], gamma(x)))
    check(
        "zero-inflated Poisson",
        lambda x: with_zeros(x, [0.3, 0.1], stats.poisson.pmf(x[:, None], [2, 20])),
    )


def test_a_step_whose_seen_columns_are_zero_may_come_from_the_mass():
    emission = hmm.ZeroInflated(hmm.Poisson([[1.0, 4.0]]), [0.3])
    assert np.exp(density(emission, np.array([[0, np.nan]]))) == pytest.approx(0.3 + 0.7 / np.e)


def family_of(emission):
    if isinstance(emission, hmm.ZeroInflated):
        return hmm.ZeroInflated.family(base=type(emission.base))
    return hmm.Binomial.family(trials=20) if isinstance(emission, hmm.Binomial) else type(emission)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.slow
def test_a_fit_from_data_ends_where_the_gradient_vanishes(name):
    values = simulate(ALL[name], 1500)[1]
    values[::50] = np.nan
    fit = hmm.fit(KEY, values, 2, family_of(ALL[name]), restarts=2)
    assert fit.stop_reason == "converged"
    assert np.diff(fit.log_likelihoods).min() > -1e-6 * len(values)
    assert 0 < fit.log_likelihoods[-1] - hmm.log_likelihood(model_of(ALL[name]), values) < 15
    polished = hmm.fit_by_gradient(fit.model, values, optax.lbfgs(), max_iter=20)
    assert polished.log_likelihoods[-1] < fit.log_likelihoods[-1] + 2e-6 * len(values)


@pytest.mark.parametrize("name", ALL)
def test_saving_and_permuting(name, tmp_path):
    storage.save(tmp_path / "model", model_of(ALL[name]))
    chex.assert_trees_all_equal(storage.load(tmp_path / "model"), model_of(ALL[name]), strict=True)
    swapped = ALL[name].permuted(np.array([1, 0]))
    chex.assert_trees_all_equal(swapped, jax.tree.map(lambda leaf: leaf[::-1], ALL[name]))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gamma", 0.0, "above 0.*ZeroInflated"),
        ("zero-inflated gamma", -1.0, "above 0"),
        ("beta", 1.5, "above 0 and below 1"),
        ("von Mises", 90.0, "radians"),
        ("negative binomial", 0.5, "a count"),
        ("binomial", 21.0, "cannot exceed the 20 trials"),
    ],
)
def test_a_value_outside_the_support_is_named(name, value, message):
    values = [np.nan, np.nan, value]
    with pytest.raises(ValueError, match=f"{value} at position 2 .*{message}"):
        hmm.decode(model_of(ALL[name]), values)
    with pytest.raises(ValueError, match=f"{value} at position 2 .*{message}"):
        hmm.fit(KEY, values, 2, family_of(ALL[name]))


@pytest.mark.parametrize("rate", [3e6, 1e8])
def test_poisson_draws_at_large_rates_have_the_right_variance(rate):
    draws = np.float64(jax.jit(hmm.Poisson([rate]).sample)(KEY, np.zeros(40_000, int)))
    assert draws.var() / rate == pytest.approx(1, abs=0.03)
    with pytest.raises(ValueError, match="cannot draw counts near 3e"):
        hmm.sample(KEY, model_of(hmm.Poisson([1.0, 3e9])), 5)


@dataclasses.dataclass(frozen=True)
class Weibull(hmm.Emission, support="positive"):
    scales: jax.Array = hmm.parameter("positive")
    shapes: jax.Array = hmm.parameter("positive")

    def log_density(self, x):
        z, shapes = x[:, None] / self.scales[None], self.shapes[None]
        return jnp.log(shapes / x[:, None]) + shapes * jnp.log(z) - z**shapes


def test_a_density_and_its_ranges_are_enough():
    values = 40 * np.random.default_rng(0).weibull(2.5, 300)
    shape, _, scale = stats.weibull_min.fit(values, floc=0)
    found = hmm.fit(KEY, values, 1, Weibull, restarts=1).model
    np.testing.assert_allclose(jax.tree.leaves(found.emission), [[scale], [shape]], 1e-4)
    with pytest.raises(TypeError, match="needs Weibull to have a method sample"):
        hmm.sample(KEY, found, 3)
    with pytest.raises(ValueError, match="Weibull has no prior"):
        hmm.baum_welch(found, values, prior=hmm.Prior(emission=3))


@dataclasses.dataclass(frozen=True)
class ByHand(hmm.Emission):
    """A gamma family with its own M-step, which knows nothing of `frozen`, and with no ranges."""

    shapes: jax.Array
    rates: jax.Array

    def log_density(self, x):
        a, b, x = self.shapes[None], self.rates[None], x[:, None]
        return a * jnp.log(b) - jax.scipy.special.gammaln(a) + (a - 1) * jnp.log(x) - b * x

    def statistics(self, x, weights):
        return weights.sum(0), x @ weights, jnp.log(x) @ weights

    def maximize(self, statistics, prior, frozen):
        count, total, logs = statistics
        gap = jnp.log(total / count) - logs / count
        shapes = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return ByHand(shapes, shapes * count / total)


def test_an_m_step_that_ignores_frozen_still_fits_the_rest():
    values = np.random.default_rng(0).gamma(9.0, 0.5, 300)
    start = hmm.HMM.from_probs([1], [[1]], ByHand([2.0], [0.4]))
    fit = hmm.baum_welch(start, values, frozen="shapes")
    assert (fit.stop_reason, fit.model.emission.shapes[0]) == ("converged", 2)
    assert fit.model.emission.rates[0] == pytest.approx(2 / values.mean(), 1e-4)
    with pytest.raises(ValueError, match=r"-1.0 at position 300 .* a value that ByHand can give"):
        hmm.baum_welch(start, np.append(values, -1), frozen="shapes")


@pytest.mark.slow
def test_a_gradient_fit_near_a_bound_converges_or_says_that_it_is_stuck():
    values = np.random.default_rng(0).gamma(2.0, 1e5, 300)
    shape, _, scale = stats.gamma.fit(values, floc=0)
    start = hmm.HMM.from_probs([1], [[1]], ByHand([1.0], [1e-3]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = hmm.fit_by_gradient(start, values, optax.lbfgs())
    best = stats.gamma.logpdf(values, shape, scale=scale).sum()
    assert fit.stop_reason == ("stalled" if caught else "converged")
    assert caught or fit.log_likelihoods[-1] > best - 0.01


@pytest.mark.slow
def test_covariates_in_one_state_give_a_poisson_regression():
    rng = np.random.default_rng(0)
    years = rng.integers(2000, 2020, 400)
    counts = rng.poisson(np.exp(1 + 0.1 * (years - 2010)))
    design = np.column_stack([np.ones(400), years - 2010])
    best = optimize.minimize(
        lambda w: -stats.poisson.logpmf(counts, np.exp(design @ w)).sum(), [0, 0]
    )
    family = hmm.WithCovariates.family(base=hmm.Poisson)
    fit = hmm.fit(KEY, np.column_stack([counts, years]), 1, family, restarts=1)
    assert fit.log_likelihoods[-1] == pytest.approx(-best.fun, abs=1e-3)
    assert fit.model.emission.at([2010]).rates[0] == pytest.approx(np.exp(best.x[0]), 1e-3)


@pytest.mark.slow
def test_overdispersed_counts_keep_their_seven_segments():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 0, 2, 0, 1, 0], 400)
    counts = rng.negative_binomial(5, 5 / (5 + np.array([30, 60, 12])[truth]))
    model = hmm.fit(KEY, counts, 3, hmm.NegativeBinomial).model
    changes = np.flatnonzero(np.diff(hmm.decode(model, counts)))
    np.testing.assert_allclose(changes, np.arange(400, 2800, 400), atol=10)
