"""Padding arrays and cutting results, where possible on the host: JAX compiles for each shape."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax.batching import shapes
from seqjax.runtime.arrays import is_key, is_on_host, is_symbolic
from seqjax.runtime.compiling.programs import Program, program

Tree = Any


def pad(array: Any, extra: Mapping[int, int], fill: float = 0) -> Any:
    """Add `extra[axis]` zeros, or copies of `fill`, to the end of each axis."""
    if not any(extra.values()):
        return array
    if is_key(array):
        padded = pad(jax.random.key_data(array), extra)
        return jax.random.wrap_key_data(jax.device_put(padded), impl=jax.random.key_impl(array))
    padded = np.zeros([n + extra.get(axis, 0) for axis, n in enumerate(array.shape)], array.dtype)
    if fill:
        padded[...] = fill
    padded[tuple(map(slice, array.shape))] = array
    return padded


def pad_to(array: Any, axis: int, size: int, fill: float = 0) -> Any:
    """Lengthen one axis to this size."""
    return pad(array, {axis % array.ndim: size - array.shape[axis]}, fill)


def trim(array: Any, extra: Mapping[int, int]) -> Any:
    """Undo `pad`."""
    kept: list[Any] = [slice(size - extra.get(axis, 0)) for axis, size in enumerate(array.shape)]
    return np.asarray(array)[*kept, ...]


def in_blocks(rows: jax.Array, size: int, *, repeating: bool = False) -> jax.Array:
    """Cut rows into equal blocks of about `size`, for a sum that would lose digits if taken whole.

    The last block is filled with zeros, or by `repeating` the last row.
    """
    length = rows.shape[0]
    if is_symbolic(length):  # the real length may be short, so small blocks limit the padding
        size = max(size // 32, 1)
        count = length // size + 1
    else:
        count = max(length // size, 1)
        size = -(-length // count)
    spare = [(0, count * size - length, 0)] + [(0, 0, 0)] * (rows.ndim - 1)
    padded = jax.lax.pad(rows, jnp.zeros((), rows.dtype), spare)
    if repeating and count * size != length:
        real = jax.lax.broadcasted_iota(jnp.int32, padded.shape, 0) < length
        padded = jnp.where(real, padded, rows[-1:])
    return padded.reshape(count, size, *rows.shape[1:])


def map_rows(function: Program, shared: Tree, rows: Tree, *, cost: float) -> Tree:
    """Return `function(shared, rows)`, for a function that treats each row alone, in NumPy."""
    count = len(jax.tree.leaves(rows)[0])
    extra = {0: shapes.bucket(count, cost, shapes.SHORTEST) - count}
    padded = jax.tree.map(lambda leaf: pad(leaf, extra), rows)
    found = function(shared, padded, work=(count + extra[0]) * cost)
    return jax.tree.map(lambda leaf: trim(leaf, extra), found)


def split_key(key: PRNGKeyArray, shape: tuple[int, ...]) -> PRNGKeyArray:
    """Return `jax.random.split(key, shape)`, with one compilation for many shapes."""
    if not is_on_host(key):
        return jax.random.split(key, shape)
    count = math.prod(shape)
    padded = shapes.bucket(count, 16, shapes.SHORTEST)
    data = np.asarray(_split(padded, key, work=16 * padded))[:count]
    data = jax.device_put(data.reshape(*shape, data.shape[-1]))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


@program(static=1)
def _split(count: int, key: PRNGKeyArray) -> jax.Array:
    return jax.random.key_data(jax.random.split(key, count))
