"""The score and the probability of given paths."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain, check_labels
from seqjax.chain.routes.choice import Route, check_route
from seqjax.chain.routes.partition import partition
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.logspace import nan_unless


def score(chain: Chain, labels: Int[ArrayLike, "*batch time"]) -> Float[Array, "*batch"]:
    """Return a path's unnormalised score: `-inf`, with zero gradient, if the path is illegal.

    Labels under the mask are ignored. One out of range at a live position is an error where the
    values are known, and gives NaN under `jit`. Extra leading axes score several paths at once.

    >>> float(score(Chain([[1.0, 2.0], [3.0, 4.0]], jnp.eye(2)), [1, 1]))
    7.0
    """
    chains = check_chain(chain)
    return over_batch(_score, chains, check_labels(labels, chains))


def log_prob(
    chain: Chain, labels: Int[ArrayLike, "*batch time"], *, route: Route = "auto"
) -> Float[Array, "*batch"]:
    """Return `score(chain, labels) - log Z`, which is never positive.

    >>> round(float(jnp.exp(log_prob(Chain(jnp.zeros((2, 2)), jnp.zeros((2, 2))), [0, 1]))), 4)
    0.25
    """
    chains = check_chain(chain)
    return over_batch(_log_prob, chains, check_labels(labels, chains), route=check_route(route))


def path_score(
    scores: Trellis,
    labels: Int[Array, " time"],
    shifts: ArrayLike = 0.0,
    ways: Semiring | None = None,
) -> Array:
    """Return the score of one path, less a shift at each position.

    `ways` is the semiring that combines the silent moves between two labels; by default `Log`.
    """
    if not scores.length:
        return jnp.zeros((), scores.unary.dtype)
    known = (labels >= 0) & (labels < scores.num_labels)
    labels = jnp.where(known, labels, 0)
    edges = scores.transition._between(
        scores.previous(labels), labels, scores.num_labels, ways or Log()
    )
    terms = (
        (scores.unary[scores.times, labels] - shifts)
        + jnp.where(scores.entered, edges, 0)
        + jnp.where(scores.first, scores.start[labels], 0)
        + jnp.where(scores.last, scores.end[labels], 0)
    )
    total = nan_unless((known | ~scores.live) & (terms != jnp.inf), terms).sum()
    return jnp.where(total == -jnp.inf, -jnp.inf, total)


def not_negative(x: Float[Array, ""]) -> Float[Array, ""]:
    """Undo rounding that took a value below 0, and leave its derivatives alone."""
    return x - lax.stop_gradient(jnp.minimum(x, 0))


def _score(chain: Chain, labels: Array) -> Array:
    return path_score(to_trellis(chain), labels)


def _log_prob(chain: Chain, labels: Array, route: Route) -> Array:
    scores = to_trellis(chain)
    log_z = partition(scores, route=route)
    own = path_score(scores, labels, log_z.shifts)
    illegal = (own == -jnp.inf) & ~jnp.isnan(log_z.rest)
    return jnp.where(illegal, -jnp.inf, -not_negative(log_z.rest - own))
