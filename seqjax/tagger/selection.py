"""How much each feature says about the label."""

import numpy as np
from jaxtyping import Float, Int

from seqjax.tagger.encoded import Encoded
from seqjax.tagger.features import Features


def information_gain(
    tokens: Int[np.ndarray, " occurrences"],
    ids: Int[np.ndarray, " occurrences"],
    labels: Int[np.ndarray, " tokens"],
    *,
    num_features: int,
) -> Float[np.ndarray, " features"]:
    """Return H(label) − H(label | whether the feature is present) for each feature, in nats.

    Tokens with a negative label are left out. For edge features, pass a number for each label pair.

    >>> tokens, ids, labels = np.array([0, 0, 1]), np.array([0, 1, 1]), np.array([0, 1])
    >>> information_gain(tokens, ids, labels, num_features=2).round(3).tolist()
    [0.693, 0.0]
    """
    totals = np.bincount(labels[labels >= 0])
    if not len(totals):
        return np.zeros(num_features)
    present = np.unique((tokens * num_features + ids)[labels[tokens] >= 0])
    tokens, ids = np.divmod(present, max(num_features, 1))
    pairs, joint = np.unique(ids * len(totals) + labels[tokens], return_counts=True)
    feature, label = np.divmod(pairs, len(totals))
    # A label never seen with the feature adds the same to both entropies, so only pairs count.
    by_pair = _xlogx(joint) + _xlogx(totals[label] - joint) - _xlogx(totals[label])
    counts, size = np.bincount(feature, joint, num_features), totals.sum()
    by_feature = _xlogx(size) - _xlogx(counts) - _xlogx(size - counts)
    return np.maximum(np.bincount(feature, by_pair, num_features) + by_feature, 0) / size


def _xlogx(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))


def most_informative(
    features: Features, known: Features, encoded: Encoded, targets: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """Choose the known features, and the best `count` new ones of either kind."""
    labels = targets if targets.ndim == 1 else np.where(targets.sum(1) == 1, targets.argmax(1), -1)
    previous = np.roll(labels, 1)
    pairs = np.where(np.minimum(previous, labels) < 0, -1, previous * (labels.max() + 1) + labels)
    state = information_gain(*encoded.listed()[:2], labels, num_features=len(features.state))
    fired = np.nonzero(encoded.edge_ids >= 0)
    edge = information_gain(
        fired[0], encoded.edge_ids[fired], pairs, num_features=len(features.edge)
    )
    state[: len(known.state)] = edge[: len(known.edge)] = np.inf
    order = np.argsort(-np.concatenate([state, edge]), kind="stable")
    best = np.sort(order[: count + len(known.state) + len(known.edge)])
    return {"state": best[best < len(state)], "edge": best[best >= len(state)] - len(state)}
