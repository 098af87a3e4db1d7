"""Random small graphs, and their exact answers by enumeration in NumPy float64."""

import itertools
from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    labellings: np.ndarray  # [N, V], legal or not
    scores: np.ndarray
    log_z: float
    marginals: np.ndarray


def enumerate_graph(sizes, factors):
    labellings = np.array(list(itertools.product(*map(range, sizes))), int)
    scores = np.zeros(len(labellings))
    for scope, table in factors:
        scores += np.asarray(table, float)[tuple(labellings[:, v] for v in scope)]
    log_z = np.logaddexp.reduce(scores)
    marginals = np.zeros((len(sizes), max(sizes, default=1)))
    for v in range(len(sizes) if log_z > -np.inf else 0):
        np.add.at(marginals[v], labellings[:, v], np.exp(scores - log_z))
    return Truth(labellings, scores, log_z, marginals)


def with_tables(rng, sizes, scopes, bans=0.15):
    """Give the scopes whole-number scores, so that ties abound, and bans that spare a labelling."""
    spared = rng.integers(sizes)
    factors = []
    for scope in scopes:
        shape = tuple(sizes[v] for v in scope)
        table = np.where(rng.random(shape) < bans, -np.inf, rng.integers(-1, 2, shape))
        table[tuple(spared[v] for v in scope)] = 0
        factors.append((tuple(map(int, scope)), table))
    return list(sizes), factors


def loopy(seed, bans=0.15):
    """Six variables of unlike sizes, the last in no factor; one scope comes twice, reversed."""
    rng = np.random.default_rng(seed)
    scopes = [rng.permutation(5)[:arity] for arity in (0, 1, 1, 2, 2, 2, 2, 3)]
    return with_tables(rng, rng.integers(1, 4, 6), [*scopes, scopes[3][::-1]], bans)


def forest(seed, bans=0.15):
    """The same tree for every seed, with a factor on three variables and a repeated scope."""
    scopes = [(0,), (4,), (1, 0), (0, 1), (3, 1, 2), (2, 4), (5, 2)]
    return with_tables(np.random.default_rng(seed), [2, 3, 2, 3, 3, 2, 2], scopes, bans)


def weak_grid(seed):
    """A 3×3 grid whose couplings are weak enough for every approximation to be close."""
    rng = np.random.default_rng(seed)
    pairs = [(v, v + 1) for v in range(9) if v % 3 < 2] + [(v, v + 3) for v in range(6)]
    factors = [((v,), rng.normal(size=2)) for v in range(9)]
    return [2] * 9, factors + [(pair, 0.3 * rng.normal(size=(2, 2))) for pair in pairs]
