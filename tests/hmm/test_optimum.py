"""A fit that says "converged" is at a maximum, under any restriction and in any units."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special

from seqjax import hmm
from tests.hmm.reference import EMISSIONS, forward_backward, model_of, simulate
from tests.hmm.test_densities import ALL, family_of

KEY = jax.random.key(0)
REAL = {name: EMISSIONS[name] for name in ("gaussian", "diagonal", "tied", "regression")}
REAL |= {"mixture": EMISSIONS["mixture"], "spherical": ALL["spherical"], "t": ALL["t"]}
POSITIVE = {name: ALL[name] for name in ("gamma", "log-normal", "zero-inflated gamma")}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "diagonal"))
        for name in [*REAL, *POSITIVE, "von Mises"]
    ],
)
def test_a_change_of_origin_and_units_changes_nothing_else(name):
    emission, rng = (REAL | ALL)[name], np.random.default_rng(0)
    values = simulate(emission, 400)[1]
    family = hmm.Regression.family(lags=1) if name == "regression" else family_of(emission)
    first = hmm.fit(KEY, values, 2, family, restarts=4)
    for scale in 10 ** rng.uniform(-5, 5, 3):
        if name == "von Mises":
            scale, moved = 1, np.angle(np.exp(1j * (values + scale)))
        else:
            moved = scale * (values + (name in REAL) * rng.uniform(-300, 300))
        fit = hmm.fit(KEY, moved, 2, family, restarts=4)
        count = np.count_nonzero(values[..., :2] if values.ndim > 1 else values)
        assert fit.stop_reason == "converged"
        assert fit.log_likelihoods[-1] + count * np.log(scale) == pytest.approx(
            first.log_likelihoods[-1], abs=0.01
        )
        stays = (np.sort(hmm.dwell_times(each.model)) for each in (fit, first))
        np.testing.assert_allclose(*stays, 2e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_slow_em_is_followed_to_its_end():
    values = simulate(hmm.Poisson([5.0, 6.5]), 2000)[1]
    start = hmm.HMM.from_probs([1, 0], [[0.6, 0.4], [0.4, 0.6]], hmm.Poisson([5.0, 6.0]))
    fit = hmm.baum_welch(start, values)
    with jax.enable_x64(True):
        plain = hmm.baum_welch(start, values, max_iter=5000, tol=0).log_likelihoods
    assert plain[100] < plain[-1] - 0.1
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[-1] == pytest.approx(plain[-1], abs=2e-3)
    assert np.diff(fit.log_likelihoods).min() > -1e-3


def test_a_random_walk_gets_least_squares():
    rows = hmm.lagged(np.cumsum(1 + 0.01 * np.random.default_rng(0).normal(size=2000)), 2)
    fit = hmm.fit(KEY, rows, 1, hmm.Regression.family(lags=2), restarts=1)
    best = np.linalg.lstsq(np.column_stack([rows[2:, 1:], np.ones(1998)]), rows[2:, 0])[0]
    assert fit.stop_reason == "converged"
    np.testing.assert_allclose(fit.model.emission.weights[0, 0], best[:2], atol=2e-3)


@pytest.mark.parametrize(
    "method", ["fit", *(pytest.param(name, marks=pytest.mark.slow) for name in ("lbfgs", "adam"))]
)
@pytest.mark.slow
def test_the_year_as_an_input_gives_logistic_regression(method):
    rng, states = np.random.default_rng(0), [0]
    years = np.repeat(np.arange(2000.0, 2020), 20)
    for year in years[1:]:
        states.append(states[-1] ^ (rng.random() < special.expit(0.2 * (year - 2010) - 0.5)))
    before, switched = np.array(states[:-1]), np.diff(states) != 0

    def loss(w):
        logits = w[before] + w[2 + before] * (years[1:] - 2010)
        return np.logaddexp(0, np.where(switched, -logits, logits)).sum()

    if method == "fit":
        fit = hmm.fit(KEY, states, 2, hmm.Categorical, labels=states, inputs=years, restarts=1)
    else:
        start = hmm.HMM.from_probs(
            [1, 0], [[0.5] * 2] * 2, np.eye(2), input_weights=np.zeros((2, 2, 1))
        )
        optimizer = optax.lbfgs() if method == "lbfgs" else optax.adam(0.05)
        fit = hmm.fit_by_gradient(start, states, optimizer, inputs=years)
    best = optimize.minimize(loss, np.zeros(4))
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[-1] == pytest.approx(-best.fun, abs=5e-3)
    leaving = special.expit(best.x[:2] + 5 * best.x[2:])
    np.testing.assert_allclose(hmm.dwell_times(fit.model, inputs=2015), 1 / leaving, 0.01)
    np.testing.assert_allclose(
        hmm.stationary(fit.model, inputs=[2015]), leaving[::-1] / leaving.sum(), 0.01
    )


def two_means(params, numpy=jnp):
    stays = 1 / (1 + numpy.exp(-params[:2]))
    transition = numpy.array([[stays[0], 1 - stays[0]], [1 - stays[1], stays[1]]])
    emission = hmm.DiagonalGaussian(params[2:4, None], numpy.full((2, 1), numpy.exp(params[4])))
    return hmm.HMM.from_probs((1 - stays[::-1]) / (2 - stays.sum()), transition, emission)


@pytest.fixture(scope="module")
def restricted():
    """Short sequences, so that their starts matter, and the best model by SciPy alone."""
    start = np.array([1.0, 1, 0, 3, 0])
    sequences = np.split(simulate(two_means(start, np).emission, 24)[1], 4)

    def loss(params):
        return -sum(forward_backward(two_means(params, np), x)[0] for x in sequences)

    return sequences, start, optimize.minimize(loss, start, tol=1e-3)


@pytest.mark.parametrize(
    "method",
    [
        "fit",
        "parameters",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("stream", "gradient")),
    ],
)
@pytest.mark.slow
def test_a_stationary_start_and_a_shared_variance(restricted, method):
    sequences, start, best = restricted
    options, model = {"initial": "stationary", "shared": "variances"}, two_means(start, np)
    fit = {
        "fit": lambda: hmm.fit(KEY, sequences, 2, hmm.DiagonalGaussian, restarts=2, **options),
        "stream": lambda: hmm.baum_welch(model, lambda: iter(sequences), **options),
        "gradient": lambda: hmm.fit_by_gradient(model, sequences, optax.lbfgs(), **options),
        "parameters": lambda: hmm.fit_parameters(two_means, start, sequences),
    }[method]()
    assert fit.stop_reason == "converged"
    assert fit.log_likelihoods[-1] == pytest.approx(-best.fun, abs=1e-3)
    np.testing.assert_allclose(fit.model.emission.variances, np.exp(best.x[4]), 2e-3)
    np.testing.assert_allclose(fit.model.initial, hmm.stationary(fit.model), 1e-5)
    assert hmm.criteria(fit.model, sequences, **options).num_parameters == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": "rates"}, "rates is shared, but differs between states"),
        ({"shared": "means"}, "cannot share 'means'; this model has emission.rates"),
        ({"initial": "steady"}, 'the only name that it takes is "stationary"'),
        ({"initial": "stationary", "frozen": "initial"}, "freeze that, not initial"),
    ],
)
def test_restrictions_that_cannot_hold_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hmm.baum_welch(model_of(EMISSIONS["poisson"]), [1, 2], **options)


def test_states_sort_by_any_key():
    model = model_of(EMISSIONS["poisson"])
    assert hmm.sort_states(model, key=hmm.dwell_times).emission.rates.tolist() == [20, 2]
    assert hmm.sort_states(model, key=[0, 1]).emission.rates.tolist() == [2, 20]
