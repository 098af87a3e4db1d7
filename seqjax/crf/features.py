"""What a CRF is told about each position."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

FeatureFunction = Callable[[Any, Any, Any, int], float]


class Sparse(NamedTuple):
    """The features that fire at each position, by number.

    Attributes:
        ids: `[..., T, slots]` integers; -1 marks an empty slot. An id may repeat, and adds up.
        values: The same shape, or None if every feature that fires has value 1.
    """

    ids: Any
    values: Any = None

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[int] | Mapping[int, float]]) -> Self:
        """Build one sequence from a list of ids, or a dict from id to value, for each position.

        >>> Sparse.from_rows([[4, 0], [2]]).ids.tolist()
        [[4, 0], [2, -1]]
        """
        table = [row if isinstance(row, Mapping) else list(row) for row in rows]
        shape = len(table), max(map(len, table), default=0)
        ids, values = np.full(shape, -1), np.ones(shape)
        for t, row in enumerate(table):
            ids[t, : len(row)] = list(row)
            if isinstance(row, Mapping):
                values[t, : len(row)] = list(row.values())
        return cls(ids, None if (values == 1).all() else values)


class Features(NamedTuple):
    """The features of each position. A bare `Sparse` or array stands for `Features(state=...)`.

    Attributes:
        state: `Sparse`, or dense `[..., T, F]`; each feature has a weight for every label.
        edge: `Sparse`, or dense `[..., T, E]`; each has a weight for every pair of labels. Row t
            describes the edge into position t, so the first row has no effect.
        function: `[..., T, K+1, K, M]`, as `tabulate` makes it; each has a single weight.
    """

    state: Any = None
    edge: Any = None
    function: Any = None


def tabulate(functions: Sequence[FeatureFunction], x: Any, labels: int | Sequence[Any]) -> Features:
    """Evaluate plain Python functions `f(previous, current, x, t)` on one sequence `x`.

    `labels` is their number, or the values to pass for them. `previous` is None at `t = 0`.

    >>> def verb_after_noun(previous, current, x, t):
    ...     return previous == "N" and current == "V" and x[t].endswith("s")
    >>> tabulate([verb_after_noun], ["time", "flies"], ["N", "V"]).function[1, :2, :, 0].tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    names = list(range(labels) if isinstance(labels, int | np.integer) else labels)
    table = np.zeros((len(x), len(names) + 1, len(names), len(functions)))
    for t in range(len(x)):
        sources = enumerate(names) if t else [(len(names), None)]
        for (i, previous), (j, current) in itertools.product(sources, enumerate(names)):
            table[t, i, j] = [function(previous, current, x, t) for function in functions]
    return Features(function=table)


def as_features(features: Any) -> Features:
    """Read a bare `Sparse` or array as state features."""
    return features if isinstance(features, Features) else Features(state=features)
