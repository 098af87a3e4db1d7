"""Each query under each transformation, on as many devices as there are.

Tracing finds nearly every fault, and compiling takes most of the time. So every query is traced
under each, and the slow tests compare the values, with further combinations.
"""

import functools

import chex
import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import seqjax as sj
from seqjax import losses
from tests.transformations import cases
from tests.transformations.cases import WEIGHTS, Shared

DATA = cases.data(4, 5)
CASES = cases.QUERIES | cases.IN_BLOCKS | cases.FURTHER


def mesh():
    return jax.make_mesh((jax.device_count(),), ("data",))


def under_shard_map(function, finish):
    def each(d, w):
        found = function(d, w)
        return found if isinstance(found, Shared) else Shared(None, found)

    with jax.set_mesh(mesh()):
        mapped = jax.shard_map(each, in_specs=(P("data"), P()), out_specs=Shared(P(), P("data")))
        return finish(mapped, jax.device_put(DATA, P("data")), WEIGHTS)


def on_a_mesh(function, finish):
    with jax.set_mesh(mesh()):
        return finish(function, jax.device_put(DATA, P("data")), WEIGHTS)


def exported(function, finish):
    def flat(leaves, w):
        return jax.tree.leaves(function(cases.Data(*leaves), w))

    shapes = jax.export.symbolic_args_specs(tuple(DATA), ("b, t, _", "b, t", "b, t", "b, _"))
    program = jax.export.export(jax.jit(flat))(shapes, WEIGHTS)
    return finish(program.call, tuple(DATA), WEIGHTS)


WAYS = under_shard_map, on_a_mesh, exported


def run(function, *arguments):
    return jax.tree.leaves(jax.device_get(jax.jit(function)(*arguments)))


@functools.cache
def plain(name):
    with jax.numpy_dtype_promotion("strict"):
        return run(CASES[name], DATA, WEIGHTS)


def pairs(names, ways):
    return [
        pytest.param(name, way, id=f"{name}-{way.__name__}")
        for name in names
        for way in ways
        if not (way is exported and name in cases.IN_BLOCKS)
    ]


def test_every_query_and_loss_is_covered():
    names = [name for name in sj.chain.__all__ if name.islower()]
    names += [f"losses.{name}" for name in losses.__all__ if name != "declare"]
    assert set(names) <= set(cases.QUERIES)


@pytest.mark.parametrize(("name", "way"), pairs(cases.QUERIES, WAYS))
def test_traces(name, way):
    with jax.numpy_dtype_promotion("strict"):
        assert jax.tree.leaves(way(CASES[name], jax.eval_shape))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "way"), pairs(CASES, WAYS))
def test_gives_the_plain_result(name, way):
    found, wanted = way(CASES[name], run), plain(name)
    assert not any(np.isnan(leaf).any() for leaf in wanted)
    chex.assert_trees_all_close(found, wanted, rtol=1e-4, atol=1e-4)
