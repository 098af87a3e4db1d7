"""What a user passes is traced at each call, and compiled once for each distinct program."""

import functools
import gc
import weakref
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import beam, crf, hmm, losses, optimize
from tests.scale.jobs import CRF, FEATURES, HMM, SIGNALS, TARGETS

CHAIN = sj.Chain(np.float32([[1, 0], [0, 3], [2, 1]]), np.float32([[0, 1], [1, 0]]))
setting = 1.0


def ridge(w):
    return ((w - 1) ** 2 + setting * w**2).sum()


@jax.custom_vjp
def tilted(w):
    return w


tilted.defvjp(lambda w: (w, None), lambda _, slope: (setting * slope,))


@losses.declare(local=False)
def scaled_loss(chain, labels):
    return setting * losses.crf(chain, labels)


def rates(model):
    return setting * model.emission.rates


def step(previous, context):
    return setting * jnp.asarray(CHAIN.transition)[previous]


def tilted_step(weights, previous, context):
    return tilted(weights)[previous]


@functools.wraps(optax.l2_loss)
def wrapper(w):
    return optax.l2_loss(w, setting)


def build(logs):
    return HMM._replace(emission=hmm.Poisson(setting * jnp.exp(logs)))


@dataclass(frozen=True)
class Scaled(sj.semirings.MaxPlus):
    def lift(self, score):
        return setting * score


@dataclass(frozen=True)
class Raised(hmm.Poisson):
    def log_density(self, observations):
        return super().log_density(observations) - setting


def descended(objective, optimizer):
    return optimize.descend(objective, 1.0, optimizer, lambda _: [0.0], max_iter=1).params


SGD, SCHEDULED = optax.sgd(0.1), optax.sgd(lambda _: 0.1 * setting)
RAISED = HMM._replace(emission=Raised(HMM.emission.rates))
# Each of these is proportional to the setting.
CALLS = {
    "lbfgs": lambda: 1 / optimize.lbfgs(ridge, np.zeros(2)).params - 1,
    "a rule for the gradient": lambda: 1 - descended(lambda w, _: tilted(w), SGD),
    "a schedule": lambda: 1 - descended(lambda w, _: w, SCHEDULED),
    "a loss": lambda: (
        crf.fit(
            CRF, FEATURES, TARGETS, trainer=crf.LBFGS(l2=0, loss=scaled_loss), max_iter=0
        ).objectives
    ),
    "standard_errors": lambda: hmm.standard_errors(
        hmm.baum_welch(HMM, SIGNALS).model, SIGNALS, of=rates
    ),
    "fit_parameters": lambda: (
        hmm.fit_parameters(build, np.r_[0, 1.0], SIGNALS, max_iter=0).model.emission.rates
    ),
    "beam": lambda: beam.search(np.zeros((3, 2)), step, width=2).score,
    "beam under grad": lambda: jax.value_and_grad(
        lambda unary: beam.search(unary, step, width=2).score
    )(np.zeros((3, 2), "f"))[0],
    "a rule under grad": lambda: jax.grad(
        lambda w: beam.search(CHAIN.unary, jax.tree_util.Partial(tilted_step, w), width=2).score
    )(jnp.asarray(CHAIN.transition)).sum(),
    "a wrapper": lambda: optimize.lbfgs(wrapper, 0.0).params,
    "a semiring": lambda: sj.path_sum(CHAIN, sj.semirings.Product(Scaled())),
    "a semiring inside an objective": lambda: (
        optimize.lbfgs(lambda w: w**2 + sj.path_sum(CHAIN, Scaled()), 0.0, max_iter=0).values
    ),
    "a family": lambda: (
        hmm.log_likelihood(HMM, SIGNALS[0]) - hmm.log_likelihood(RAISED, SIGNALS[0])
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_a_global_that_changed_is_seen(name, monkeypatch):
    first = np.asarray(CALLS[name]())
    monkeypatch.setitem(globals(), "setting", 3.0)
    assert first.all()
    assert_allclose(CALLS[name](), 3 * first, rtol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_that_changed_in_place_is_seen(dtype):
    center, edges = np.zeros(12, dtype), np.zeros((2, 2), dtype)

    def objective(w):
        return jax.nn.softplus(w - center).sum() + jax.nn.softplus(center - w).sum()

    def score(unary):
        return beam.search(unary, lambda previous, _: jnp.asarray(edges)[previous], width=2).score

    for value in 1, 2, 3:
        center[:], edges[:] = value, value
        assert_allclose(optimize.lbfgs(objective, np.zeros(12)).params, value, rtol=1e-2)
        unary = np.zeros((2, 2), "f")
        assert (jax.value_and_grad(score)(unary)[0], score(unary)) == (value, value)


def test_twenty_penalties_share_one_program(monkeypatch, compilations):
    for number, penalty in enumerate(np.geomspace(0.1, 100, 20).tolist()):
        monkeypatch.setitem(globals(), "setting", penalty)
        assert_allclose(optimize.lbfgs(ridge, np.zeros(5)).params, 1 / (1 + penalty), rtol=1e-3)
        if not number:
            compilations.clear()
    assert compilations == []


def test_a_fit_traces_its_objective_once():
    calls = []
    fit = optimize.lbfgs(lambda w: calls.append(0) or ((w - 3) ** 4).sum(), np.zeros(2))
    assert len(fit.values) > 5
    assert len(calls) == 1


def test_a_callback_makes_calls_of_its_own(monkeypatch):
    def look(step):
        monkeypatch.setitem(globals(), "setting", step.iteration + 1.0)
        seen.append(float(sj.path_sum(CHAIN, Scaled())))

    seen = []
    optimize.lbfgs(lambda w: (w - 3) ** 4, 0.0, max_iter=2, callback=look)
    assert_allclose(seen, seen[0] * np.arange(1, 4))


def test_an_objective_need_not_hash_and_is_not_kept():
    @dataclass
    class Objective:
        center: np.ndarray

        def __call__(self, w):
            return ((w - self.center) ** 2).sum()

    objective = Objective(np.arange(4.0))
    assert_allclose(optimize.lbfgs(objective, np.zeros(4)).params, np.arange(4), atol=1e-4)
    data = weakref.ref(objective.center)
    del objective
    gc.collect()
    assert data() is None


def test_functions_that_differ_only_deep_inside_are_told_apart():
    def objective(inner, w):
        return jax.lax.scan(lambda total, x: (total + inner(x), None), 0.0, w)[0]

    for inner, best in [(lambda x: (x - 1) ** 2, 1), (lambda x: (x - 2) ** 2, 2)]:
        found = optimize.lbfgs(functools.partial(objective, inner), np.zeros(2)).params
        assert_allclose(found, best, rtol=1e-4)
