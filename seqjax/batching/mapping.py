"""Running a query on many sequences at once, and splitting its result among them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from seqjax.batching.lanes import Lanes, Lengths, cover

Query = Callable[[Lanes], tuple[Shaped[Array, "lanes time *result"], Bool[Array, " lanes"]]]
"""Gives a result for each place, and whether each lane has a legal path."""


def map_sequences(
    query: Query, layout: Iterable[Lanes], lengths: Lengths
) -> Iterator[tuple[Lanes, np.ndarray]]:
    """Yield rectangles with their results. Where a sequence comes twice, the later result holds.

    A sequence with no legal path makes its whole lane illegal, so those are redone one by one.
    """
    illegal: set[int] = set()
    for lanes, (result, legal) in _one_ahead(query, layout):
        yield lanes, np.asarray(result)
        if not (legal := np.asarray(legal)).all():
            illegal.update(lanes.owners[lanes.mask & ~legal[:, None]].tolist())
    if illegal:
        for lanes, (result, _) in _one_ahead(query, cover(lengths, sorted(illegal), alone=True)):
            yield lanes, np.asarray(result)


def by_position(query: Query, layout: Iterable[Lanes], lengths: Lengths) -> np.ndarray | None:
    """Return the result for each row of the joined sequences; None if the layout is empty."""
    rows = None
    for lanes, result in map_sequences(query, layout, lengths):
        if rows is None:
            rows = np.empty((lengths.sum(), *result.shape[2:]), result.dtype)
        lanes.collect(result, rows)
    return rows


def by_sequence(
    query: Query, layout: Iterable[Lanes], lengths: Lengths
) -> Float[np.ndarray, " sequences"]:
    """Add up the result over each sequence, in float64."""
    totals = np.zeros(len(lengths))
    for lanes, result in map_sequences(query, layout, lengths):
        present = lanes.owners[lanes.owners >= 0]
        totals[present] = lanes.totals(result, len(lengths))[present]
    return totals


def _one_ahead(query: Query, layout: Iterable[Lanes]) -> Iterator[tuple[Lanes, Any]]:
    """Start each query before yielding the last, so that the host and the device overlap."""
    started = None
    for lanes in layout:
        earlier, started = started, (lanes, query(lanes))
        if earlier:
            yield earlier
    if started:
        yield started
