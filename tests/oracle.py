"""Reference answers in NumPy float64, sharing no code with the library.

A chain here is any named tuple `(unary, transition, start, end, mask)` for one sequence; `rows`
splits a batch. `enumerate_all` lists every path of a short chain. `forward_backward`, `viterbi`
and `score` take time linear in the length.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Enumeration(NamedTuple):
    paths: np.ndarray  # [N, T], the legal paths, best first, with -1 at masked positions
    scores: np.ndarray  # [N]
    probs: np.ndarray  # [N]
    log_z: float
    marginals: np.ndarray  # [T, K]
    pair_marginals: np.ndarray  # [T-1, K, K]
    entropy: float


class Posterior(NamedTuple):
    log_z: float
    marginals: np.ndarray  # [T, K]
    transition_counts: np.ndarray  # [K, K]


def rows(chain):
    """Split a chain with one batch axis into its sequences."""

    def row(field, index, shared_rank):
        if field is None or np.ndim(field) == shared_rank:
            return field
        return np.asarray(field)[index if len(field) > 1 else 0]

    return [
        chain._make(row(f, index, rank) for f, rank in zip(chain, (2, 2, 1, 1, 1), strict=True))
        for index in range(len(chain.unary))
    ]


def score(chain, labels):
    """Return the score of each path in `labels`, `[..., T]`."""
    live, unary, edges = _compact(chain)
    y, steps = np.asarray(labels)[..., live], np.arange(len(live))
    return unary[steps, y].sum(-1) + edges[steps[:-1], y[..., :-1], y[..., 1:]].sum(-1)


def enumerate_all(chain):
    """Answer every question by listing the paths."""
    length, k = np.shape(chain.unary)
    live = _compact(chain)[0]
    paths = np.full((k ** len(live), length), -1)
    paths[:, live] = list(itertools.product(range(k), repeat=len(live)))
    scores = score(chain, paths)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > -np.inf)]
    paths, scores = paths[order], scores[order]
    log_z = np.logaddexp.reduce(scores, initial=-np.inf)
    probs = np.exp(scores - log_z)
    marginals, pairs = np.zeros((length, k)), np.zeros((max(length - 1, 0), k, k))
    for t in live:
        np.add.at(marginals[t], paths[:, t], probs)
    for s, t in itertools.pairwise(live):
        np.add.at(pairs[t - 1], (paths[:, s], paths[:, t]), probs)
    return Enumeration(paths, scores, probs, log_z, marginals, pairs, probs @ (log_z - scores))


def forward_backward(chain):
    """Run the textbook recursions in log space."""
    live, unary, edges = _compact(chain)
    k = unary.shape[1]
    marginals, counts = np.zeros(np.shape(chain.unary)), np.zeros((k, k))
    if not len(live):
        return Posterior(0.0, marginals, counts)
    add = np.logaddexp.reduce
    alpha, beta = unary.copy(), np.zeros_like(unary)
    for t in range(1, len(live)):
        alpha[t] += add(alpha[t - 1, :, None] + edges[t - 1], axis=0)
    log_z = add(alpha[-1])
    if log_z == -np.inf:
        return Posterior(log_z, marginals, counts)
    for t in range(len(live) - 1, 0, -1):
        beta[t - 1] = add(edges[t - 1] + (unary[t] + beta[t]), axis=1)
    totals = add(alpha + beta, axis=1, keepdims=True)  # log Z, with each position's own rounding
    marginals[live] = np.exp(alpha + beta - totals)
    future = (unary + beta - totals)[1:]
    for i in range(k):
        counts[i] = np.exp(alpha[:-1, i, None] + edges[:, i] + future).sum(0)
    return Posterior(log_z, marginals, counts)


def filtered(chain):
    """Return each label's probability given the scores up to its position."""
    live, unary, edges = _compact(chain._replace(end=None))
    probs, alpha = np.zeros(np.shape(chain.unary)), 0
    for n, t in enumerate(live):
        alpha = unary[n] + (np.logaddexp.reduce(alpha[:, None] + edges[n - 1], 0) if n else 0)
        if alpha.max() == -np.inf:
            break
        alpha = alpha - np.logaddexp.reduce(alpha)
        probs[t] = np.exp(alpha)
    return probs


def viterbi(chain):
    """Return a best path and its score."""
    live, unary, edges = _compact(chain)
    labels = np.full(len(chain.unary), -1)
    if not len(live):
        return labels, 0.0
    best = unary.copy()
    for t in range(1, len(live)):
        best[t] += (best[t - 1, :, None] + edges[t - 1]).max(0)
    if best[-1].max() > -np.inf:
        label = labels[live[-1]] = best[-1].argmax()
        for t in range(len(live) - 2, -1, -1):
            label = labels[live[t]] = (best[t] + edges[t, :, label]).argmax()
    return labels, best[-1].max()


def _compact(chain):
    """Return the live positions, their unaries with both ends added, and the edges between."""
    unary, transition = np.asarray(chain.unary, float), np.asarray(chain.transition, float)
    live = np.arange(len(unary)) if chain.mask is None else np.flatnonzero(chain.mask)
    unary = unary[live]
    if chain.start is not None:
        unary[:1] += np.asarray(chain.start, float)
    if chain.end is not None:
        unary[-1:] += np.asarray(chain.end, float)
    if transition.ndim == 3:
        return live, unary, transition[live[1:] - 1]
    return live, unary, np.broadcast_to(transition, (len(live[1:]), *transition.shape))
