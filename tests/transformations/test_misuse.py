"""What cannot be traced says so, and what can be exported can be stored."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import seqjax as sj
from seqjax import hmm, optimize, structures
from tests.hmm.reference import EMISSIONS, model_of
from tests.transformations import cases
from tests.transformations.cases import WEIGHTS

KEY, MODEL = jax.random.key(0), model_of(EMISSIONS["poisson"])


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: hmm.fit(KEY, x, 2, hmm.Poisson), "hmm.em_step"),
        (lambda x: hmm.baum_welch(MODEL, x), "hmm.em_step"),
        (lambda x: hmm.baum_welch(MODEL, lambda: [x]), "hmm.em_step"),
        (lambda x: hmm.decode(MODEL, x), "hmm.to_chain"),
        (lambda x: optimize.lbfgs(jnp.square, x), "optax.lbfgs"),
        (lambda x: optimize.lbfgs(lambda w: (w - x) ** 2, np.zeros(3)), "optax.lbfgs"),
        (lambda x: optimize.descend(jnp.multiply, x, optax.sgd(1), lambda _: [1]), "own update"),
    ],
)
def test_a_call_that_reads_its_data_names_the_pure_one(call, remedy):
    with pytest.raises(TypeError, match=f"under jit.*{remedy}"):
        jax.eval_shape(call, np.ones(3))


@pytest.mark.parametrize("name", ["categorical", "gaussian", "independent"])
def test_questions_about_the_states_can_be_traced(name):
    model = model_of(EMISSIONS[name])
    model = model._replace(emission=model.emission.permuted(np.array([1, 0])))

    def run(model):
        return hmm.sort_states(model), hmm.stationary(model), hmm.dwell_times(model)

    chex.assert_trees_all_close(jax.jit(run)(model), run(model), rtol=1e-5)


def test_the_gradient_of_a_stationary_share():
    def share(leaving):
        transition = jnp.array([[1 - leaving, leaving], [0.1, 0.9]])
        return hmm.stationary(MODEL._replace(log_transition=jnp.log(transition)))[0]

    assert_allclose(jax.jit(jax.grad(share))(0.3), -0.1 / 0.4**2, rtol=1e-4)


def test_counts_are_drawn_with_any_kind_of_key():
    drawn = MODEL.emission.sample(jax.random.key(0, impl="rbg"), np.ones(2000, int))
    assert_allclose([drawn.mean(), drawn.var()], 20, rtol=0.1)


@pytest.mark.slow
def test_a_function_of_the_library_s_types_is_serialised_and_runs_at_other_sizes():
    def run(structure, sparse, model):
        return sj.viterbi(structure), sj.marginals(sparse), hmm.em_step(model, sparse.mask * 3)

    def arguments(data):
        hidden = structures.HiddenStates(cases.chain(data, WEIGHTS), 3)
        return hidden, cases.sparse(data, WEIGHTS), model_of(EMISSIONS["poisson"])

    sizes = dict(zip((4, 5), jax.export.symbolic_shape("b, t"), strict=True))

    def opened(leaf):
        shape = [sizes.get(n, n) for n in leaf.shape] if leaf.ndim > 1 else leaf.shape
        return jax.ShapeDtypeStruct(shape, jnp.result_type(leaf))

    shapes = jax.tree.map(opened, arguments(cases.data(4, 5)))
    stored = jax.export.export(jax.jit(run))(*shapes).serialize()
    given = arguments(cases.data(2, 7))
    chex.assert_trees_all_close(jax.export.deserialize(stored).call(*given), run(*given), atol=1e-4)


def test_the_number_of_states_cannot_be_left_open():
    length, size = jax.export.symbolic_shape("t, k")
    scores = jax.ShapeDtypeStruct((length, size), np.float32)
    with pytest.raises(ValueError, match="last axis is the symbol k"):
        jax.eval_shape(lambda s: sj.log_partition(structures.Warping(s)), scores)
    labels = jax.ShapeDtypeStruct((size,), np.int32)
    with pytest.raises(ValueError, match="transcript's length is the symbol k"):
        jax.eval_shape(lambda y: structures.ctc_loss(np.zeros((5, 3)), None, y, None), labels)


def test_a_grid_without_lengths_is_exported_for_any_number_of_rows():
    def best(scores):
        return sj.path_sum(structures.Warping(scores), sj.semirings.MaxPlus())

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    assert jax.export.export(jax.jit(best))(shape).call(-np.ones((5, 2), np.float32)) == -5


def test_blocks_of_time_need_a_known_length():
    unary = jax.ShapeDtypeStruct(jax.export.symbolic_shape("t, 3"), np.float32)
    with pytest.raises(ValueError, match="export for a fixed length"):
        jax.eval_shape(lambda u: sj.marginals(sj.Chain(u, WEIGHTS), method="parallel"), unary)
