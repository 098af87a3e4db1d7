"""How often a path uses each score of a chain: textbook forward-backward, in NumPy float64."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from seqjax.chain.batch import Batch
from seqjax.chain.types import Chain
from seqjax.testing.rows import row

Nodes = Float[np.ndarray, "live labels"]
Edges = Float[np.ndarray, "live-1 source target"]


class Counts(NamedTuple):
    """Counts summed over a batch, each in the shape of the chain's scores."""

    empirical: Chain
    expected: Chain
    covariances: list[Chain]  # the counts' covariance, less that given the labels, by a direction


def count(chains: Batch, allowed: Batch, directions: Sequence[Chain]) -> Counts:
    """Count under the chain's own distribution, and over only the labels that are `allowed`."""
    ranks = chains.ranks._replace(mask=None)
    masks = Batch(jax.device_get(chains.value.mask), chains.ranks.mask)
    allowed = Batch(np.asarray(allowed.value), allowed.ranks)
    scores, *changes = (
        Batch(jax.tree.map(lambda field: np.asarray(field, np.float64), fields), ranks)
        for fields in (chains.value._replace(mask=None), *directions)
    )
    empirical, expected, *covariances = (
        Batch(jax.tree.map(np.zeros_like, scores.value), ranks) for _ in range(2 + len(changes))
    )
    for index in np.ndindex(np.broadcast_shapes(chains.shape, allowed.shape)):
        marks, mask = row(allowed, index), row(masks, index)
        live = np.arange(len(marks)) if mask is None else np.flatnonzero(mask)
        if not len(live):
            continue
        unary, edges = _gather(row(scores, index), live)
        given = np.where(marks[live], unary, -np.inf)
        for scored, counts, sign in (given, empirical, -1), (unary, expected, 1):
            log_z, nodes, pairs = _posterior(scored, edges)
            if not np.isfinite(log_z):
                which = f" of sequence {', '.join(map(str, index))}" if index else ""
                raise ValueError(
                    f"the labels{which} score {log_z}; check the gradient on legal paths"
                )
            _scatter(row(counts, index), live, nodes, pairs)
            for change, total in zip(changes, covariances, strict=True):
                terms = _covariance(nodes, pairs, *_gather(row(change, index), live))
                _scatter(row(total, index), live, sign * terms[0], sign * terms[1])
    return Counts(empirical.value, expected.value, [total.value for total in covariances])


def _gather(chain: Chain, live: Int[np.ndarray, " live"]) -> tuple[Nodes, Edges]:
    """Return the live unaries, with `start` and `end` added in, and the edges between them."""
    unary = chain.unary[live]
    for t, boundary in (0, chain.start), (-1, chain.end):
        if boundary is not None:
            unary[t] += boundary
    if chain.transition.ndim == 3:
        return unary, chain.transition[live[1:] - 1]
    return unary, np.broadcast_to(chain.transition, (len(live) - 1, *chain.transition.shape))


def _scatter(total: Chain, live: Int[np.ndarray, " live"], nodes: Nodes, pairs: Edges) -> None:
    """Add counts to the fields that `_gather` reads."""
    total.unary[live] += nodes
    for t, boundary in (0, total.start), (-1, total.end):
        if boundary is not None:
            boundary += nodes[t]
    if total.transition.ndim == 3:
        total.transition[live[1:] - 1] += pairs
    else:
        total.transition[:] += pairs.sum(0)


@np.errstate(invalid="ignore")  # where no path is legal
def _posterior(unary: Nodes, edges: Edges) -> tuple[float, Nodes, Edges]:
    """Return log Z, and the marginals of labels and of pairs."""
    alpha, beta = unary.copy(), np.zeros_like(unary)
    for t, edge in enumerate(edges):
        alpha[t + 1] += np.logaddexp.reduce(alpha[t, :, None] + edge, axis=0)
    for t in reversed(range(len(edges))):
        beta[t] = np.logaddexp.reduce(edges[t] + unary[t + 1] + beta[t + 1], axis=1)
    log_z = np.logaddexp.reduce(alpha[-1])
    pairs = alpha[:-1, :, None] + edges + (unary + beta)[1:, None, :]
    return log_z, np.exp(alpha + beta - log_z), np.exp(pairs - log_z)


def _covariance(nodes: Nodes, pairs: Edges, unary: Nodes, edges: Edges) -> tuple[Nodes, Edges]:
    """Return P(part) (E[S | part] - E[S]) for each part, where S adds up the given terms."""
    unary, edges = np.where(nodes > 0, unary, 0), np.where(pairs > 0, edges, 0)
    divisor = np.where(nodes > 0, nodes, 1)
    before, after = unary.copy(), np.zeros_like(unary)  # mean sums up to, and beyond, a label
    for t, (pair, edge) in enumerate(zip(pairs, edges, strict=True)):
        before[t + 1] += (pair * (before[t, :, None] + edge)).sum(0) / divisor[t + 1]
    for t in reversed(range(len(edges))):
        after[t] = (pairs[t] * (edges[t] + unary[t + 1] + after[t + 1])).sum(1) / divisor[t]
    mean = nodes[-1] @ before[-1]
    through = before[:-1, :, None] + edges + (unary + after)[1:, None, :]
    return nodes * (before + after - mean), pairs * (through - mean)
