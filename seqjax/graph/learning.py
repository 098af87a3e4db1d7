"""Losses of a labelling on a graph. An illegal one costs +inf, with gradient 0."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from seqjax.graph.factors import FactorGraph, check_labels, parts, score, with_unary
from seqjax.graph.junction import junction_tree, viterbi
from seqjax.graph.local import to_local
from seqjax.graph.propagation import Approximation
from seqjax.runtime.arrays import is_known
from seqjax.semirings.logspace import logsumexp, nan_unless, or_zero, peak

Labels = Int[ArrayLike, "..."]
Method = Callable[[FactorGraph], Any]


def crf_loss(graph: FactorGraph, labels: Labels, *, method: Method = junction_tree) -> Array:
    """Return `log Z - score(labels)`. `method=belief_propagation` uses the Bethe estimate.

    An estimate that has not converged is an error, or NaN under `jit`.

    >>> round(float(crf_loss(FactorGraph([2, 2], []), [0, 1])), 4)  # log 4
    1.3863
    """
    own = score(graph, labels)
    if (log_z := getattr(found := method(graph), "log_partition", None)) is None:
        raise TypeError("this method gives no log Z; pass junction_tree or belief_propagation")
    if isinstance(found, Approximation):
        if is_known(found.converged) and not found.converged:
            raise ValueError(
                f"the estimate of log Z has not converged after {found.iterations} iterations, so "
                "the loss would be wrong; raise damping, max_iter or tol, or use junction_tree or "
                "pseudolikelihood_loss"
            )
        log_z = nan_unless(found.converged, log_z)
    return _unless_illegal(log_z - own, own)


def pseudolikelihood_loss(graph: FactorGraph, labels: Labels) -> Float[Array, ""]:
    """Return `-Σᵥ log P(yᵥ | all other labels)`, which needs no inference.

    >>> round(float(pseudolikelihood_loss(FactorGraph([2, 2], []), [0, 1])), 4)
    1.3863
    """
    known = check_labels(labels, parts(graph)[0])
    field = to_local(graph).given(known)
    field -= peak(field, 1)
    terms = or_zero(logsumexp(field)) - jnp.take_along_axis(field, known[:, None], 1)[:, 0]
    return _unless_illegal(terms.sum(), score(graph, known))


def structured_hinge_loss(
    graph: FactorGraph,
    labels: Labels,
    *,
    cost: Float[ArrayLike, "variables labels"] | None = None,
    method: Method = viterbi,
) -> Float[Array, ""]:
    """Return `max_y [score(y) + cost(y)] - score(labels)`, the structured SVM's loss.

    `cost[v, k]` is the price of predicting k at v, by default 1 for each wrong label.
    `method=max_product` searches approximately, and so gives a lower bound on the loss.

    >>> float(structured_hinge_loss(FactorGraph([2], [((0,), [0.25, 0.0])]), [0]))
    0.75
    """
    layout, _ = parts(graph)
    known, shape = check_labels(labels, layout), (len(layout.sizes), layout.width)
    if cost is None:
        cost = known[:, None] != jnp.arange(layout.width)[None]
    if jnp.shape(cost) not in ((), shape):
        raise ValueError(f"cost has shape {jnp.shape(cost)}; expected {shape}")
    costly = with_unary(graph, jnp.broadcast_to(cost, shape))
    rival = method(lax.stop_gradient(costly)).labels.clip(0)
    own, best = score(graph, known), score(costly, rival)
    return _unless_illegal(jnp.where(best < own, 0, best - own), own)


def _unless_illegal(loss: Array, own: Array) -> Float[Array, ""]:
    return jnp.where(own == -jnp.inf, jnp.inf, nan_unless(~jnp.isnan(own), loss))
