"""Small random problems with every kind of feature, and their scores worked out with loops."""

import numpy as np

from seqjax import Chain, crf
from tests import oracle

K = 3


def random_model(random, *, edge=False, function=False):
    shapes = (5, K), (K, K), K, K, (4, K, K) if edge else None, 2 if function else None
    return crf.CRF(*(None if shape is None else random.normal(size=shape) for shape in shapes))


def random_features(random, length, state="sparse", edge=None, function=False):
    def block(kind, size):
        if kind in (None, "dense"):
            return kind and random.random((length, size))
        ids = random.integers(-1, size, (length, 3))
        return crf.Sparse(ids, random.random(ids.shape) if kind == "valued" else None)

    table = random.random((length, K + 1, K, 2)) if function else None
    return crf.Features(block(state, 5), block(edge, 4), table)


def chain_by_loops(model, features):
    def fired(block, t):
        if not isinstance(block, crf.Sparse):
            return [] if block is None else enumerate(block[t])
        values = np.ones(block.ids.shape) if block.values is None else block.values
        return [(i, value) for i, value in zip(block.ids[t], values[t], strict=True) if i >= 0]

    model = crf.CRF(*(None if table is None else np.asarray(table, float) for table in model))
    first = next(block for block in features if block is not None)
    length = len(first.ids if isinstance(first, crf.Sparse) else first)
    unary, edges = np.zeros((length, K)), np.zeros((length, K, K))
    for t in range(length):
        unary[t] += sum(value * model.state[i] for i, value in fired(features.state, t))
        edges[t] += sum(value * model.edge[i] for i, value in fired(features.edge, t))
        if features.function is not None:
            unary[t] += features.function[t, K] @ model.function
            edges[t] += features.function[t, :K] @ model.function
    return Chain(unary, edges[1:] + model.transition, model.start, model.end)


def penalised_loss(model, sequences, labels, l2):
    """Return the objective by enumeration. `labels` may hold `[T, K]` booleans."""
    tables = [np.asarray(table, float) for table in model if table is not None]
    total = l2 / 2 * sum(np.square(table[np.isfinite(table)]).sum() for table in tables)
    for features, target in zip(sequences, labels, strict=True):
        every = oracle.enumerate_all(chain_by_loops(model, features))
        allowed = target if np.ndim(target) == 2 else np.eye(K, dtype=bool)[target]
        total -= np.log(every.probs[allowed[np.arange(len(target)), every.paths].all(1)].sum())
    return total
