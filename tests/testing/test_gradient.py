import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import structures
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain
from seqjax.testing import check_gradient, gradient
from seqjax.testing.counts import count
from tests import oracle

rng = np.random.default_rng(0)
X = rng.normal(size=(3, 4, 2)).astype(np.float32)
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
LABELS = np.where(MASK, [[0, 1, 2, 2], [0, 2, 0, 1], [0, 0, 0, 0]], -100)
BANS = np.float32([[0, 0, -np.inf], [0, 0, 0], [0, 0, 0]])
WEIGHTS = {
    "state": rng.normal(size=(2, 3)).astype(np.float32),
    "edge": rng.normal(size=(3, 3)).astype(np.float32),
    "start": rng.normal(size=3).astype(np.float32),
}


def linear(w):
    return sj.Chain(X @ w["state"], w["edge"] + BANS, w["start"], mask=MASK)


def with_state(function):
    return lambda w: linear(w | {"state": function(w["state"])})


def tripling(claimed_slope):
    triple = jax.custom_vjp(lambda x: 3 * x)
    triple.defvjp(lambda x: (triple(x), None), lambda _, g: (claimed_slope * g,))
    return triple


def test_counts_of_a_linear_model_match_enumeration():
    check = check_gradient(linear, WEIGHTS, LABELS)
    exact = [oracle.enumerate_all(row) for row in oracle.rows(linear(WEIGHTS))]
    marginals = np.stack([row.marginals for row in exact])
    assert_allclose(check.expected["state"], np.einsum("btd,btk->dk", X, marginals), atol=1e-5)
    pairs = sum(row.pair_marginals.sum(0) for row in exact)
    assert_allclose(check.expected["edge"], pairs, atol=1e-5)
    assert check.empirical["edge"].tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 1]]
    assert check.empirical["start"].tolist() == [1, 0, 1]
    assert_allclose(check.gradient["edge"], check.empirical["edge"] - pairs, atol=1e-5)
    assert check.gradient_error < 1e-5
    assert check.hessian_error < 1e-4


def test_covariance_matches_enumeration():
    shapes = (4, 2), (3, 2, 2), (2,), (2,)
    chain, direction = (sj.Chain(*(rng.normal(size=s).astype("f") for s in shapes)) for _ in "ab")
    chain = chain._replace(mask=np.array([1, 0, 1, 1], bool))
    chain.transition[1, 0, 1] = -np.inf
    chains, exact = check_chain(chain), oracle.enumerate_all(chain)
    (found,) = count(
        chains, Batch(np.eye(2, dtype=bool)[exact.paths[0]], 2), [direction]
    ).covariances
    along = oracle.score(direction._replace(mask=chain.mask), exact.paths)
    for field, shape in enumerate(shapes):
        for index in itertools.product(*map(range, shape)):
            indicator = sj.Chain(*map(np.zeros, shapes), chain.mask)
            indicator[field][index] = 1
            counts = oracle.score(indicator, exact.paths)
            wanted = np.cov(counts, along, aweights=exact.probs, ddof=0)[0, 1]
            assert_allclose(found[field][index], wanted, atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [jnp.tanh, jax.nn.relu, jax.nn.log_softmax, lambda x: jnp.log(x * x), tripling(3.0)],
    ids=["tanh", "relu", "log_softmax", "log", "custom_vjp"],
)
@pytest.mark.slow
def test_a_model_need_not_be_linear(function):
    assert check_gradient(with_state(function), WEIGHTS, LABELS).hessian_error < 1e-2


def test_weights_may_hold_bans():
    check = check_gradient(linear, WEIGHTS | {"edge": WEIGHTS["edge"] + BANS}, LABELS)
    assert check.gradient["edge"][0, 2] == check.expected["edge"][0, 2] == 0


@pytest.mark.slow
def test_float64_with_shared_axes_and_several_paths(float64):
    weights = rng.normal(size=(2, 3, 2)), rng.normal(size=(1, 2, 2, 2)), rng.normal(size=(1, 2))
    labels = rng.integers(2, size=(4, 2, 3))
    check = check_gradient(lambda w: sj.Chain(w[0], w[1], end=w[2]), weights, labels, hessian=False)
    assert check.gradient_error < 1e-12
    assert check.empirical[2].sum() == 8
    assert check.hessian_error is None


def test_a_million_weights():
    ids = rng.integers(350_000, size=(3, 4, 5))

    def to_chain(w):
        return sj.Chain(w["state"][ids].sum(2), w["edge"], w["start"], mask=MASK)

    weights = WEIGHTS | {"state": rng.normal(size=(350_000, 3)).astype(np.float32)}
    check = check_gradient(to_chain, weights, LABELS)
    assert check.empirical["state"].sum() == 5 * MASK.sum()
    assert check.hessian_error < 1e-3


@pytest.mark.parametrize("function", [jax.lax.stop_gradient, tripling(2.5), tripling(-3.0)])
def test_a_wrong_derivative_of_the_model_fails(function):
    with pytest.raises(AssertionError, match=r"weights\['state'\] disagrees with finite diff"):
        check_gradient(with_state(function), WEIGHTS, LABELS, hessian=False)


def leaking(share):
    return lambda x: (1 - share) * x + share * jax.lax.stop_gradient(x)


def in_float32_only(function):
    def strict(x):
        return function(jax.lax.add(x, jnp.zeros(x.shape, jnp.float32)))

    return strict


@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, in_float32_only, lambda f: lambda x: jnp.tanh(f(x.astype(jnp.float32)))],
    ids=["any type", "refuses float64", "rounds to float32"],
)
@pytest.mark.slow
def test_a_derivative_that_is_slightly_wrong_fails_and_is_measured(wrap):
    with pytest.raises(AssertionError, match=r"differences by 0\.(19|20|21)%"):
        check_gradient(with_state(wrap(leaking(0.002))), WEIGHTS, LABELS, hessian=False)
    assert check_gradient(with_state(wrap(leaking(0))), WEIGHTS, LABELS, hessian=False)


def test_steep_scores_hide_no_fault_in_the_others():
    def to_chain(w):
        return sj.Chain(300 * w[:12].reshape(4, 3), leaking(0.004)(w[12:]).reshape(3, 3))

    with pytest.raises(AssertionError, match="finite differences"):
        check_gradient(to_chain, rng.normal(size=21) / 300, LABELS[0], hessian=False)


def test_an_error_too_small_to_fail_is_reported():
    check = check_gradient(with_state(leaking(2e-4)), WEIGHTS, LABELS, hessian=False)
    assert check.gradient_error > 1e-4


@pytest.mark.parametrize("wrap", [lambda f: f, in_float32_only], ids=["float64", "float32"])
@pytest.mark.slow
def test_a_kink_is_no_fault_and_hides_none(wrap):
    inputs = np.where([[[1], [0], [1], [0]]], X, 0)  # zero rows, both live and masked
    weights = {"w": rng.normal(size=(2, 64)), "b": np.zeros(64), "v": rng.normal(size=(64, 3)) / 8}

    def to_chain(w, leak=0):
        hidden = wrap(jax.nn.relu)(inputs @ w["w"] + leaking(leak)(w["b"])[None, None])
        return sj.Chain(hidden @ w["v"], BANS, mask=MASK)

    assert check_gradient(to_chain, weights, LABELS, hessian=False).gradient_error < 1e-3
    with pytest.raises(AssertionError, match=r"weights\['b'\] disagrees"):
        check_gradient(lambda w: to_chain(w, 0.1), weights, LABELS, hessian=False)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, in_float32_only], ids=["float64", "float32"])
def test_a_wide_network_raises_no_false_alarm(wrap):
    inputs, labels = rng.normal(size=(8, 20, 16)), rng.integers(5, size=(8, 20))
    weights = [rng.normal(size=(m, n)) / m**0.5 for m, n in [(16, 128), (128, 128), (128, 5)]]

    def to_chain(w, leak=0):
        hidden = jax.nn.relu(inputs.astype("f") @ wrap(leaking(leak))(w[0]))
        return sj.Chain(jax.nn.relu(hidden @ w[1]) @ w[2], np.zeros((5, 5), "f"))

    assert check_gradient(to_chain, weights, labels, hessian=False).gradient_error < 1e-2
    with pytest.raises(AssertionError, match=r"weights\[0\] disagrees"):
        check_gradient(lambda w: to_chain(w, 0.04), weights, labels, hessian=False)


def test_masked_scores_do_not_count():
    def to_chain(w):
        chain = linear(w)
        frozen = jax.lax.stop_gradient(chain.unary)
        return chain._replace(unary=jnp.where(MASK[..., None], chain.unary, frozen))

    assert check_gradient(to_chain, WEIGHTS, LABELS, hessian=False).gradient_error < 1e-5


@pytest.mark.slow
def test_a_structure_with_something_hidden():
    def to_chain(w):
        return structures.SemiMarkov(linear(w), w["state"])

    check = check_gradient(to_chain, WEIGHTS, LABELS)
    assert check.hessian_error < 1e-4
    assert 0 < check.empirical["edge"][2, 2] < 1  # the last two are one segment, or two


def test_a_nan_gradient_fails():
    careless = with_state(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0))
    with pytest.raises(AssertionError, match=r"weights\['state'\]\[\d, \d\], autodiff gives nan"):
        check_gradient(careless, WEIGHTS, LABELS, hessian=False)


def test_a_gradient_that_is_off_by_one_percent_fails(monkeypatch):
    monkeypatch.setattr(gradient, "log_prob", lambda *args: 1.01 * sj.log_prob(*args))
    with pytest.raises(AssertionError, match="not empirical minus expected counts: at weights"):
        check_gradient(linear, WEIGHTS, LABELS, hessian=False)


def test_a_right_gradient_with_a_wrong_hessian_fails(monkeypatch):
    def bent(chain, labels):
        nothing = chain.start - WEIGHTS["start"]
        return sj.log_prob(chain, labels) + 0.01 * (nothing**2).sum()

    monkeypatch.setattr(gradient, "log_prob", bent)
    check_gradient(linear, WEIGHTS, LABELS, hessian=False)
    with pytest.raises(AssertionError, match=r"Hessian is not minus.*weights\['start'\]"):
        check_gradient(linear, WEIGHTS, LABELS)


def test_unusable_input_is_refused():
    illegal = np.where(MASK, [[0, 1, 2, 2], [0, 0, 0, 2], [0, 0, 0, 0]], -1)
    with pytest.raises(ValueError, match="labels of sequence 1 score -inf"):
        check_gradient(linear, WEIGHTS, illegal)
    with pytest.raises(TypeError, match=r"weights\['start'\] has type int32"):
        check_gradient(linear, WEIGHTS | {"start": np.arange(3)}, LABELS)


def test_a_model_may_branch_on_the_values_of_its_weights():
    def branching(w):
        return linear(w if w["start"][0] > -1e9 else WEIGHTS)

    assert check_gradient(branching, WEIGHTS, LABELS, hessian=False).gradient_error < 1e-4
