"""The distribution of a count along the path."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.chain.batch import over_batch
from seqjax.chain.queries.pairing import aligned, check_pair
from seqjax.chain.recursion import sweep
from seqjax.chain.routes import drift
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import centred, lifted
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_known
from seqjax.semirings import Histogram
from seqjax.semirings.compensated import as_pair
from seqjax.semirings.elements import repeat, select
from seqjax.semirings.logspace import nan_unless
from seqjax.semirings.wide import widened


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
    chains, terms = check_pair(chain, counts, "chain", "counts", any_values=True)
    found = over_batch(
        _distribution, chains._replace(cost=chains.cost * size), terms, semiring=semiring
    )
    # A bad count gives NaN, unless it is masked or banned. Outside jit we can name it.
    if is_known(found, terms.value) and np.isnan(found).any():
        for name, field in zip(Chain._fields[:4], terms.value, strict=False):
            for values in map(np.asarray, differentiable(field)[0]):
                if len(wrong := values[(values < 0) | (np.floor(values) < values)]):
                    raise ValueError(f"counts.{name} holds {wrong[0]:g}; pass whole numbers from 0")
    return found


def _distribution(chain: Chain, counts: Chain, semiring: Histogram) -> Array:
    scores, terms = aligned(chain, counts)
    wide = widened(semiring, long=drift.can_drift(scores, drift.SHORT)).semiring
    trellis = lifted(wide, centred(scores), terms, element=_sure_count)
    one, times = wide.one(scores.unary.dtype), jax.vmap(wide.mul)
    opening = times(repeat(one, scores.num_labels), trellis.start)
    last = sweep(wide, trellis._replace(start=opening)).last
    return select(scores.empty, one, wide.sum(times(last, trellis.end)))[1]


def _sure_count(semiring: Any, score: Array, count: Array) -> tuple[Any, Array]:
    """Return `Histogram`'s short form: a log weight, and one count in place of probabilities."""
    whole = (score == -jnp.inf) | ((count >= 0) & (count == jnp.floor(count)))
    weight, is_plain = nan_unless(whole, score), isinstance(semiring, Histogram)
    size = (semiring if is_plain else semiring.base).size
    return weight if is_plain else as_pair(weight), count.clip(0, size - 1).astype(jnp.int32)
