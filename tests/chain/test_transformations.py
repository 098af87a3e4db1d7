"""The queries under jit, vmap and differentiation."""

import functools

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqjax as sj
from seqjax import semirings as sr
from tests import oracle
from tests.chain.examples import K, T, answers, batch, best_labels, normal, with_padding


def nest(tree):
    return jax.tree.map(lambda leaf: leaf.reshape(8, 7, *leaf.shape[1:]), tree)


@pytest.mark.parametrize("name", [name for name in sj.chain.__all__ if name.islower()])
@pytest.mark.slow
def test_nested_vmap_under_jit_equals_a_batch(name):
    query, chain = getattr(sj, name), batch("per sequence")
    arguments = (chain,)
    if name in ("path_sum", "forward", "backward"):
        query = functools.partial(query, semiring=sr.Log())
    elif name == "top_k":
        query = functools.partial(query, k=30)
    elif name in ("score", "log_prob"):
        arguments = chain, best_labels("per sequence")
    elif name in ("kl_divergence", "expectation"):
        arguments = chain, batch("per sequence", seed=1)
    elif name == "count_distribution":
        query = functools.partial(query, size=3)
        arguments = chain, sj.Chain(np.float32(chain.unary > 0), np.zeros_like(chain.transition))
    elif name == "relaxed_score":
        arguments = chain, np.full_like(chain.unary, 1 / K)
    elif name == "filter_chunk":
        arguments = sj.FilterState.start(K, chain.unary.shape[:1]), chain
    elif name == "scaled":
        query = functools.partial(query, factor=2.0)
    elif name in ("sample", "gumbel_crf", "perturb_and_map"):
        arguments = jax.random.split(jax.random.key(0), len(chain.unary)), chain
    found = jax.jit(jax.vmap(jax.vmap(query)))(*nest(arguments))
    wanted = nest(jax.device_get(query(*arguments)))
    chex.assert_trees_all_close(found, wanted, rtol=1e-5, atol=1e-4)


def test_absent_batch_axes_and_those_of_size_one_are_shared():
    rows = batch("per sequence")
    unary, transition, _, _, mask = (field.reshape(8, 7, *field.shape[1:]) for field in rows)
    flat = sj.Chain(rows.unary, transition[:, 0].repeat(7, 0), rows.start[0], mask=rows.mask)
    wanted = np.reshape([oracle.viterbi(row)[1] for row in oracle.rows(flat)], (8, 7))
    chain = sj.Chain(unary, transition[:, :1], rows.start[0], mask=mask[:1])
    assert_allclose(sj.viterbi(chain).score, wanted, atol=1e-5)
    nested = jax.vmap(jax.vmap(sj.viterbi, [sj.Chain(0, None, mask=0)]), [sj.Chain(0, 0)])
    found = nested(chain._replace(transition=transition[:, 0], mask=mask[0]))
    assert_allclose(found.score, wanted, atol=1e-5)


def test_a_chain_returned_from_vmap_is_a_batch():
    unary = batch("shared").unary
    chain = jax.vmap(lambda row: sj.Chain(row, batch("shared").transition))(unary)
    assert_allclose(sj.log_partition(chain), [a.log_z for a in answers("shared")], atol=1e-4)


def test_new_values_of_the_same_shape_are_not_compiled_for(compilations):
    class Mine(sr.MaxPlus):
        def lift(self, score):
            return score

    sj.path_sum(batch("shared"), Mine())
    assert compilations
    compilations.clear()
    sj.path_sum(batch("shared", seed=1), Mine())
    assert not compilations


def test_a_sequence_with_no_path_leaves_the_shared_gradient_alone():
    chain = batch("shared")
    gradient = jax.jit(jax.grad(lambda chain: sj.log_partition(chain).sum()))(chain)
    wanted = sum(answer.pair_marginals.sum(0) for answer in answers("shared"))
    assert_allclose(gradient.transition, wanted, rtol=1e-5, atol=1e-5)


def direction(chain):
    rng = np.random.default_rng(0)
    return tuple(normal(rng, *field.shape) for field in chain[:4])


def log_prob_of(chain, labels):
    exact = oracle.enumerate_all(chain)
    return oracle.score(chain, labels) - (exact.log_z if len(exact.paths) else 0)


def flattened(chain):
    return chain._replace(unary=chain.unary / 2)


def kl_of(chain, _):
    p, q = oracle.enumerate_all(chain), flattened(chain)
    log_q = oracle.score(q, p.paths) - oracle.enumerate_all(q).log_z
    return p.probs @ (p.scores - p.log_z - log_q)


def log_z_of(chain, _):
    return oracle.enumerate_all(chain).log_z


SMOOTH = {
    "log_partition": (lambda c, _: sj.log_partition(c), log_z_of),
    "path_sum": (lambda c, _: sj.path_sum(c, sr.Log()), log_z_of),
    "log_prob": (sj.log_prob, log_prob_of),
    "entropy": (lambda c, _: sj.entropy(c), lambda c, _: oracle.enumerate_all(c).entropy),
    "kl_divergence": (lambda c, _: sj.kl_divergence(c, flattened(c)), kl_of),
}


@pytest.mark.parametrize(
    ("name", "layout"), [*((name, "per sequence") for name in SMOOTH), ("log_prob", "per position")]
)
@pytest.mark.slow
def test_two_derivatives_match_finite_differences_of_enumeration(name, layout):
    query, reference = SMOOTH[name]
    chain, labels = batch(layout), best_labels(layout)
    change, step = direction(chain), 1e-3

    @jax.jit
    def derivatives(fields):
        gradient = jax.grad(lambda fields: query(sj.Chain(*fields, chain.mask), labels).sum())
        return jax.jvp(gradient, (fields,), (change,))

    def moved(by):
        fields = (f + by * np.float64(d) for f, d in zip(chain[:4], change, strict=True))
        values = np.array([*map(reference, oracle.rows(sj.Chain(*fields, chain.mask)), labels)])
        return np.where(np.isinf(values), 0, values)  # an infinite answer has zero derivatives

    def along(fields):
        return sum((f * d).reshape(len(f), -1).sum(1) for f, d in zip(fields, change, strict=True))

    gradient, curvature = jax.device_get(derivatives(with_padding(chain, np.nan)[:4]))
    low, middle, high = map(moved, (-step, 0, step))
    assert_allclose(along(gradient), (high - low) / (2 * step), rtol=1e-3, atol=1e-3)
    assert_allclose(along(curvature), (high - 2 * middle + low) / step**2, rtol=1e-3, atol=5e-3)
    assert not gradient[0][~chain.mask].any()
    for filler in 0, np.inf, -np.inf, 1e30:
        found = derivatives(with_padding(chain, filler)[:4])
        jax.tree.map(assert_array_equal, found, (gradient, curvature))


def test_the_hessian_of_log_z_is_the_covariance_of_the_labels():
    def hessian(chain):
        return jax.hessian(lambda unary: sj.log_partition(chain._replace(unary=unary)))(chain.unary)

    found = np.reshape(jax.jit(jax.vmap(hessian))(batch("per sequence")), (-1, T * K, T * K))
    for own, answer in zip(found, answers("per sequence"), strict=True):
        used = (answer.paths[..., None] == np.arange(K)).reshape(-1, T * K)
        centred = used - answer.marginals.ravel()
        assert_allclose(own, centred.T * answer.probs @ centred, atol=1e-5)


def test_an_illegal_path_has_zero_gradient():
    chain, labels = batch("shared"), np.array([0, 2, 0, 0, 0])
    total = jax.value_and_grad(lambda c: (sj.score(c, labels) + sj.log_prob(c, labels)).sum())
    value, gradient = jax.jit(total)(chain)
    assert value == -np.inf
    assert not np.any(gradient.unary)
    assert not np.any(gradient.transition)
