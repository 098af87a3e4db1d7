"""Semirings that hold numbers, change between calls, or inherit from others."""

import pickle
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import semirings as sr
from seqjax import structures, testing
from tests import oracle
from tests.semirings.custom import Bottleneck

CHAIN = sj.Chain(
    np.float32([[1, 0, 2], [0, 3, 1], [2, 2, -1]]),
    np.float32([[0, 1, -np.inf], [1, 0, 2], [-1, 0, 1]]),
)
SCORES = oracle.enumerate_all(CHAIN).scores


def free_energy(temperature):
    return temperature * np.logaddexp.reduce(SCORES / temperature)


def entropy(temperature):
    logs = (SCORES - free_energy(temperature)) / temperature
    return -np.exp(logs) @ logs


class Soft:
    """Four methods over `self.temperature`."""

    def zero(self, dtype):
        return jnp.array(-jnp.inf, dtype)

    def one(self, dtype):
        return jnp.zeros((), dtype)

    def add(self, a, b):
        return sr.Tempered(self.temperature).add(a, b)

    def mul(self, a, b):
        return a + b


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Learnable(Soft, sr.Semiring):
    temperature: float


@dataclass(frozen=True)
class Unregistered(Soft, sr.Semiring):
    temperature: float


@pytest.mark.parametrize("kind", [Learnable, Unregistered, sr.Tempered])
@pytest.mark.slow
def test_a_parameter_is_traced_alone_and_inside_a_combinator(kind):
    def total(semiring):
        return jax.tree.leaves(sj.path_sum(CHAIN, semiring))[0]

    def both(temperature):
        nested = sr.Product(sr.Product(kind(temperature)), Bottleneck(), sr.KBest(2, sr.MaxPlus()))
        found = map(jax.value_and_grad(total), (kind(temperature), nested))
        return jnp.array([jax.tree.leaves(each) for each in found])

    temperatures = np.float32([0.3, 2.0])
    wanted = [[[free_energy(t), entropy(t)]] * 2 for t in temperatures]
    assert_allclose(jax.jit(jax.vmap(both))(temperatures), wanted, rtol=1e-4)


def test_another_temperature_compiles_nothing(compilations):
    sj.path_sum(CHAIN, sr.Tempered(1))
    compilations.clear()
    assert_allclose(sj.path_sum(CHAIN, sr.Tempered(0.25)), free_energy(0.25), rtol=1e-6)
    assert compilations == []


def test_a_hashable_pytree_keeps_its_python_numbers():
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Branching(Soft, sr.Semiring):
        temperature: float

        def add(self, a, b):
            return super().add(a, b) if self.temperature else jnp.maximum(a, b)

    assert sj.path_sum(CHAIN, Branching(0.0)) == SCORES[0]


class Plain(Soft, sr.Semiring):
    def __init__(self, temperature):
        self.options = {"temperatures": [temperature]}

    @property
    def temperature(self):
        return self.options["temperatures"][0]


def test_a_field_that_changes_gives_the_new_answer():
    semiring = Plain(1.0)
    product = sr.Product(semiring)
    for temperature in 1.0, 0.25:
        semiring.options["temperatures"][0] = temperature
        found = sj.path_sum(CHAIN, semiring), *sj.path_sum(CHAIN, product)
        assert_allclose(found, [free_energy(temperature)] * 2, rtol=1e-5)


class OnlyAdd(sr.Log):
    def add(self, a, b):
        return super().add(2 * a, 2 * b) / 2


class AddBySum(sr.Log):
    def add(self, a, b):
        return self.sum(2 * jnp.stack([a, b])) / 2


class OnlySum(sr.Log):
    def sum(self, stack):
        return super().sum(2 * stack) / 2


class OnlyMul(sr.MaxPlus):
    one, mul = Bottleneck.one, Bottleneck.mul


@pytest.mark.parametrize(
    ("semiring", "wanted"),
    [*((kind(), free_energy(0.5)) for kind in (OnlyAdd, AddBySum, OnlySum)), (OnlyMul(), 1)],
    ids=repr,
)
def test_a_subclass_that_changes_one_operation(semiring, wanted):
    found = sj.path_sum(CHAIN, semiring), testing.enumerate_paths(CHAIN, semiring)
    assert_allclose(found, [wanted] * 2, rtol=1e-5)


class Lawless(sr.Log):
    def sum(self, stack):
        near = stack > jnp.max(stack, 0, keepdims=True) - 0.05  # as sparsemax at a low temperature
        return jnp.max(stack, 0) + 0.01 * (near.sum(0) - 1.0) ** 2


@pytest.mark.parametrize(
    ("chain", "method"),
    [
        (CHAIN, "parallel"),
        (CHAIN._replace(transition=sj.SparseTransition([0, 1], [1, 0], np.zeros(2))), "auto"),
        (structures.SemiMarkov(CHAIN, np.zeros((2, 3))), "auto"),
    ],
)
def test_a_sum_that_cannot_be_regrouped_is_refused(chain, method):
    with pytest.raises(ValueError, match=r"how its terms are grouped.*seqjax\.sparsemax"):
        sj.path_sum(chain, sr.Product(sr.Count(), Lawless()), method=method)


def test_a_semiring_is_a_pytree_and_a_static_argument():
    plain = [sr.Log(), sr.Expectation((2,)), sr.Product(sr.Log(), sr.KBest(2, sr.MaxPlus()))]
    assert jax.tree.leaves(plain) == []
    tempered = sr.Product(sr.Tempered(2), sr.Log())
    assert jax.tree.leaves(pickle.loads(pickle.dumps(tempered))) == [2]
    for semiring in sr.Product(sr.Tempered(2), Bottleneck()), sr.Product(Unregistered(2.0)):
        for static in (), (1,):
            found = jax.jit(sj.path_sum, static_argnums=static)(CHAIN, semiring)
            assert_allclose(found[0], free_energy(2.0), rtol=1e-5)


def test_what_a_semiring_derives_from_its_fields_is_traced_with_them():
    @dataclass(frozen=True)
    class Cooled(Soft, sr.Semiring):
        coldness: float

        def __post_init__(self):
            object.__setattr__(self, "temperature", 1 / self.coldness)

    slope = jax.grad(lambda t: sj.path_sum(CHAIN, Cooled(1 / t)))(2.0)
    assert_allclose(slope, entropy(2.0), rtol=1e-4)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: sr.Tempered(0), "above 0"),
        (lambda: sj.path_sum(CHAIN, sr.Tempered(np.ones(2))), "use vmap"),
        (lambda: sr.Product(sr.Log(), sr.Log(), 3), "part 3 is 3"),
        (lambda: sj.marginals(CHAIN, semiring=sr.Expectation()), "not one float"),
        (lambda: sj.marginals(CHAIN, semiring=sr.Boolean()), "not one float"),
        (lambda: sj.scaled(CHAIN, np.inf), "a finite number"),
        (lambda: sj.count_distribution(CHAIN, sj.scaled(CHAIN, 0.5), 3), "counts.unary holds 0.5"),
    ],
)
def test_misuse_is_refused_with_the_remedy(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()
