"""The path sum of a small chain, one path at a time."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int

from seqjax.arrays import is_known
from seqjax.chain.checks import check_chain
from seqjax.chain.types import Chain
from seqjax.compiling.programs import program
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import Element, Stack, concatenate, float_dtype, repeat, take
from seqjax.testing.rows import row

MAX_PATHS = 100_000


def enumerate_paths(chain: Chain, semiring: Semiring, *, lifted: bool = False) -> Element:
    """Return what `path_sum` should, by multiplying out every path and adding them up.

    It uses `zero`, `one`, `add`, `mul` and `lift` alone, so it also tests the optional hooks. A
    sequence may have up to 100,000 paths, counting banned ones.

    >>> from seqjax.semirings import Count
    >>> float(enumerate_paths(Chain(jnp.zeros((3, 2)), jnp.log(jnp.eye(2))), Count()))
    2.0
    """
    require_semiring(semiring, "semiring")
    chains = check_chain(chain, elements_of=semiring if lifted else None, dense=True)
    if not is_known(chains.value.mask):
        raise TypeError("the mask is traced but decides which paths exist; call this outside jit")
    sums = [_one_sequence(row(chains, i), semiring, lifted) for i in np.ndindex(chains.shape)]
    return jax.tree.map(
        lambda one, *parts: jnp.array(parts, one.dtype).reshape(chains.shape + one.shape),
        _one(semiring, chains.value),
        *sums,
    )


def _one(semiring: Semiring, chain: Chain) -> Element:
    return jax.tree.map(jnp.asarray, semiring.one(float_dtype(chain.unary)))


def _one_sequence(chain: Chain, semiring: Semiring, lifted: bool) -> Element:
    length, num_labels = jax.tree.leaves(chain.unary)[0].shape[:2]
    live = np.arange(length) if chain.mask is None else np.flatnonzero(chain.mask)
    if not len(live):
        return _one(semiring, chain)
    if len(live) * math.log(num_labels) > math.log(MAX_PATHS + 0.5):
        raise ValueError(
            f"{len(live)} live positions and {num_labels} labels make {num_labels}^{len(live)} "
            f"paths, over the limit of {MAX_PATHS:,}; use a shorter chain or fewer labels"
        )
    paths = np.array(list(itertools.product(range(num_labels), repeat=len(live))))
    return _sum_over(semiring, lifted, chain._replace(mask=None), live, paths.T)


@program(static=2)
def _sum_over(
    semiring: Semiring,
    lifted: bool,
    chain: Chain,
    live: Int[np.ndarray, " live"],
    paths: Int[np.ndarray, "live paths"],
) -> Element:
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

    # Adding neighbours in rounds keeps the rounding of order log(paths).
    def halve(weights: Stack, _: None) -> tuple[Stack, None]:
        padded = concatenate(weights, repeat(semiring.zero(float_dtype(chain.unary)), num_paths))
        return jax.vmap(semiring.add)(take(padded, np.s_[::2]), take(padded, np.s_[1::2])), None

    weights, _ = lax.scan(extend, repeat(one, num_paths), concatenate(*factors))
    return take(lax.scan(halve, weights, length=num_paths.bit_length())[0], 0)
