import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from scipy.optimize import minimize
from sklearn.linear_model import Lasso

from seqjax import optimize

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 12)) * np.geomspace(0.3, 3, 12)
Y = X[:, ::4].sum(1) + RANDOM.normal(size=60)


def squares(weights, x, y):
    return (x @ weights - y) ** 2 / 2


def test_rosenbrock():
    def rosenbrock(p):
        return 100 * (p["y"] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2

    result = optimize.lbfgs(rosenbrock, {"x": -1.2, "y": 1, "unused": None})
    assert result.stop_reason == "converged"
    assert [result.params["x"], result.params["y"]] == pytest.approx([1, 1], abs=1e-3)


def test_logistic_regression_matches_scipy(float64):
    signed = np.sign(Y)[:, None] * X

    def objective(w, softplus=jax.nn.softplus):
        return softplus(-signed @ w).sum() + (w**2).sum()

    expected = minimize(objective, np.zeros(12), args=(scipy.special.softplus,), tol=1e-10)
    result = optimize.lbfgs(objective, np.zeros(12), tol=1e-13)
    np.testing.assert_allclose(result.params, expected.x, atol=1e-5)
    assert (np.diff(result.values) <= 1e-12).all()


@pytest.mark.parametrize("l1", [5.0, 30.0, 1e4])
def test_l1_finds_the_zeros_of_the_lasso(l1):
    expected = Lasso(l1 / len(X), fit_intercept=False, tol=1e-12).fit(X, Y).coef_
    result = optimize.lbfgs(squares, np.ones(12), args=(X, Y), l1=l1, tol=1e-9)
    assert result.stop_reason == "converged"
    np.testing.assert_array_equal(result.params == 0, expected == 0)
    np.testing.assert_allclose(result.params, expected, atol=1e-3)


def test_a_step_out_of_the_domain_is_shortened():
    result = optimize.lbfgs(lambda x: 50 * x - jnp.log(x), 0.5)
    assert float(result.params) == pytest.approx(0.02, rel=1e-3)


def test_failure_is_not_called_convergence():
    assert optimize.lbfgs(jnp.log, -1.0).stop_reason == "non_finite"
    kinked = optimize.lbfgs(lambda x: jnp.where(x < 1, 5.0, x), 1.0)
    assert (float(kinked.params), kinked.stop_reason) == (1.0, "stalled")


def test_descent_reports_the_objective_of_what_it_returns():
    def batches(epoch):
        order = np.random.default_rng(epoch).permutation(60).reshape(6, 10)
        return [(X[rows], Y[rows]) for rows in order]

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 600))
    result = optimize.descend(lambda w, b: squares(w, *b), np.zeros(12), optimizer, batches)
    np.testing.assert_allclose(result.params, np.linalg.lstsq(X, Y)[0], atol=0.02)
    assert result.values[-1] == pytest.approx(float(squares(result.params, X, Y).sum()), rel=1e-5)


def test_mistakes():
    with pytest.raises(TypeError, match=r"optax\.adam"):
        optimize.descend(squares, 0.0, optax.adam, lambda _: [])
    with pytest.raises(ValueError, match="l1 is -1"):
        optimize.lbfgs(jnp.square, 0.0, l1=-1)
