"""The distribution of a count along the path."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.chain.batch import over_batch
from seqjax.chain.information import aligned, check_pair
from seqjax.chain.recursion import sweep
from seqjax.chain.trellis import Trellis, centred
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_known
from seqjax.semirings import Histogram
from seqjax.semirings.elements import repeat, select


def count_distribution(chain: Chain, counts: Chain, size: int) -> Float[Array, "*batch size"]:
    """Return P(score(counts, y) = c) for each c below `size`; the last takes all larger c too.

    `counts` holds whole numbers, 0 or more, and is otherwise like the `values` of `expectation`.
    The result is all zeros if no path is legal. A step costs K² × `size`.

    >>> uniform = Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2)))
    >>> changes = Chain(jnp.zeros((3, 2)), 1 - jnp.eye(2))
    >>> count_distribution(uniform, changes, 3).round(4).tolist()
    [0.25, 0.5, 0.25]
    """
    semiring = Histogram(size)
    chains, terms = check_pair(chain, counts, "chain", "counts")
    if is_known(terms.value):
        for name, field in zip(Chain._fields[:4], terms.value, strict=False):
            for values in map(np.asarray, jax.tree.leaves(field)):
                for value in values[(values < 0) | (np.floor(values) < values)][:1]:
                    raise ValueError(f"counts.{name} holds {value:g}; pass whole numbers from 0")
    chains = chains._replace(cost=chains.cost * size)
    return over_batch(_distribution, chains, terms, semiring=semiring)


def _distribution(chain: Chain, counts: Chain, semiring: Histogram) -> Array:
    def element(score: Array, count: Array) -> tuple[Array, Array]:
        whole = (score == -jnp.inf) | ((count >= 0) & (count == jnp.floor(count)))
        return jnp.where(whole, score, jnp.nan), count.clip(0, semiring.size - 1).astype(jnp.int32)

    scores, terms = aligned(chain, counts)
    trellis: Trellis = centred(scores).map(element, terms)
    one, times = semiring.one(scores.unary.dtype), jax.vmap(semiring.mul)
    opening = times(repeat(one, scores.num_labels), trellis.start)
    last = sweep(semiring, trellis._replace(start=opening)).last
    return select(scores.empty, one, semiring.sum(times(last, trellis.end)))[1]
