"""How much each feature says about the label."""

import numpy as np
from jaxtyping import Float, Int


def information_gain(
    ids: Int[np.ndarray, "tokens slots"], labels: Int[np.ndarray, " tokens"], *, num_features: int
) -> Float[np.ndarray, " features"]:
    """Return H(label) − H(label | whether the feature is present) for each feature, in nats.

    Tokens with a negative label are left out. For edge features, pass a number for each label pair.

    >>> ids, labels = np.array([[0, 1], [-1, 1]]), np.array([0, 1])
    >>> information_gain(ids, labels, num_features=2).round(3).tolist()
    [0.693, 0.0]
    """
    ids, labels = np.sort(ids[labels >= 0], axis=1), labels[labels >= 0].astype(np.int64)
    if not len(labels):
        return np.zeros(num_features)
    present = ids >= 0
    present[:, 1:] &= ids[:, 1:] != ids[:, :-1]
    totals = np.bincount(labels)
    keys = ids.astype(np.int64) * len(totals) + labels[:, None]
    pairs, joint = np.unique(keys[present], return_counts=True)
    feature, label = np.divmod(pairs, len(totals))
    # A label never seen with the feature adds the same to both entropies, so only pairs count.
    by_pair = _xlogx(joint) + _xlogx(totals[label] - joint) - _xlogx(totals[label])
    counts, size = np.bincount(feature, joint, num_features), np.array(len(labels))
    by_feature = _xlogx(size) - _xlogx(counts) - _xlogx(size - counts)
    return np.maximum(np.bincount(feature, by_pair, num_features) + by_feature, 0) / size


def _xlogx(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))
