"""The path sum of a small chain, one path at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from seqjax.chain.checks import check_chain
from seqjax.chain.structure import Structure, chain_under
from seqjax.chain.transitions.sparse import SparseTransition
from seqjax.chain.types import Chain
from seqjax.runtime import sharding
from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.arguments import Argument
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, repeat, take
from seqjax.testing.rows import row
from seqjax.testing.tables import is_silent, tabulated

MAX_PATHS = 100_000


def enumerate_paths(
    chain: Chain | Structure, semiring: Semiring, *, lifted: bool = False
) -> Element:
    """Return what `path_sum` should, by multiplying out every path and adding them up.

    It uses `zero`, `one`, `add`, `mul` and `lift` alone, so it also tests the optional hooks. A
    sequence may have up to 100,000 paths, counting banned ones; a structure or a `SparseTransition`
    has only those along its edges.

    >>> from seqjax.semirings import Count
    >>> float(enumerate_paths(Chain(jnp.zeros((3, 2)), jnp.log(jnp.eye(2))), Count()))
    2.0
    """
    require_semiring(semiring, "semiring")
    if isinstance(chain, Structure):
        chain, lifted = chain_under(chain, semiring, lifted)
    silent = is_silent(chain)
    if silent:
        chain, lifted = tabulated(chain, semiring, lifted), True
    chains = check_chain(
        chain, elements_of=semiring if lifted else None, dense=True, any_values=True
    )
    listed = chain.transition if isinstance(chain.transition, SparseTransition) else None
    if not is_known(chains.value.mask):
        raise TypeError("the mask is traced but decides which paths exist; call this outside jit")
    chains = jax.device_get(chains) if is_known(chains) else chains
    rows = (row(chains, index) for index in np.ndindex(chains.shape))
    sums = [_one_sequence(each, listed, silent, semiring, lifted) for each in rows]
    return jax.tree.map(
        lambda one, *parts: jnp.array(parts, one.dtype).reshape(chains.shape + one.shape),
        _one(semiring, chains.value),
        *sums,
    )


def _one(semiring: Semiring, chain: Chain) -> Element:
    return jax.tree.map(jnp.asarray, semiring.one(float_dtype(chain.unary)))


def _one_sequence(
    chain: Chain, listed: SparseTransition | None, silent: bool, semiring: Semiring, lifted: bool
) -> Element:
    length, num_labels = jax.tree.leaves(chain.unary)[0].shape[:2]
    live = np.arange(length) if chain.mask is None else np.flatnonzero(chain.mask)
    if not len(live):
        return _one(semiring, chain)
    follows: Any
    follows, possible = (
        np.full((num_labels,) * 2, listed is None),
        np.ones((length, num_labels), bool),
    )
    if listed:
        follows[listed.sources, listed.targets] = True
    if silent:
        follows, possible = (
            _not_zero(semiring, field) for field in (chain.transition, chain.unary)
        )
        follows = follows.reshape(-1, num_labels, num_labels).any(0)
    paths = _paths(follows, possible[live])
    if not len(paths):
        return jax.tree.map(jnp.asarray, semiring.zero(float_dtype(chain.unary)))
    return _sum_over(lifted, Argument(semiring), chain._replace(mask=None), live, paths.T)


def _not_zero(semiring: Semiring, field: Stack) -> np.ndarray:
    def differs(leaf: Any, zero: Any) -> np.ndarray:
        return np.any(np.asarray(leaf) != np.asarray(zero), tuple(range(-np.ndim(zero), 0)))

    return np.any(
        jax.tree.leaves(jax.tree.map(differs, field, semiring.zero(float_dtype(field)))), 0
    )


def _paths(follows: np.ndarray, possible: np.ndarray) -> Int[np.ndarray, "paths live"]:
    (length, size), paths = possible.shape, np.flatnonzero(possible[0])[:, None]
    for allowed in possible[1:]:
        if (follows & allowed).sum(1)[paths[:, -1]].sum() > MAX_PATHS:
            raise ValueError(
                f"{length} live positions and {size} labels make up to {size}^{length} paths, "
                f"over the limit of {MAX_PATHS:,}; use a shorter chain or fewer labels"
            )
        earlier, labels = np.nonzero(follows[paths[:, -1]] & allowed)
        paths = np.c_[paths[earlier], labels]
    return paths


@program(static=1)
def _sum_over(
    lifted: bool,
    argument: Argument,
    chain: Chain,
    live: Int[np.ndarray, " live"],
    paths: Int[np.ndarray, "live paths"],
) -> Element:
    semiring = argument.value
    one, num_paths = _one(semiring, chain), paths.shape[1]
    varying = jax.tree.leaves(chain.transition)[0].ndim > jax.tree.leaves(chain.unary)[0].ndim
    factors = [] if chain.start is None else [take(chain.start, paths[:1])]
    for n in range(len(live)):
        here = paths[n : n + 1]
        if n:
            edges = take(chain.transition, live[n] - 1) if varying else chain.transition
            factors.append(take(edges, (paths[n - 1 : n], here)))
        factors.append(take(chain.unary, (live[n], here)))
    if chain.end is not None:
        factors.append(take(chain.end, paths[-1:]))

    def extend(weights: Stack, factor: Stack) -> tuple[Stack, None]:
        if not lifted:
            factor = jax.vmap(semiring.lift)(factor)
            factor = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), factor, one)
        return jax.vmap(semiring.mul)(weights, factor), None

    # Adding neighbours in rounds keeps the rounding error of order log(paths).
    def halve(weights: Stack, _: None) -> tuple[Stack, None]:
        padded = concatenate(weights, repeat(semiring.zero(float_dtype(chain.unary)), num_paths))
        return jax.vmap(semiring.add)(take(padded, np.s_[::2]), take(padded, np.s_[1::2])), None

    weights, _ = sharding.scan(extend, repeat(one, num_paths), concatenate(*factors))
    return take(lax.scan(halve, weights, length=num_paths.bit_length())[0], 0)
