"""Asking a question of many sequences at once, and handing each its own answer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from seqjax.batching.lanes import Lanes, Lengths, cover

Query = Callable[[Lanes], tuple[Shaped[Array, "lanes time *answer"], Bool[Array, " lanes"]]]
"""Gives an answer for each place, and whether each lane has a legal path."""


def map_sequences(
    query: Query, layout: Iterable[Lanes], lengths: Lengths
) -> Iterator[tuple[Lanes, np.ndarray]]:
    """Yield rectangles with their answers. Where a sequence comes twice, the later answer holds.

    A sequence with no legal path spoils its whole lane, so such lanes are redone apart.
    """
    spoilt: set[int] = set()
    for lanes, (answer, legal) in _one_ahead(query, layout):
        yield lanes, np.asarray(answer)
        if not (legal := np.asarray(legal)).all():
            spoilt.update(lanes.owners[lanes.mask & ~legal[:, None]].tolist())
    if spoilt:
        for lanes, (answer, _) in _one_ahead(query, cover(lengths, sorted(spoilt), alone=True)):
            yield lanes, np.asarray(answer)


def by_position(query: Query, layout: Iterable[Lanes], lengths: Lengths) -> np.ndarray | None:
    """Return the answer for each row of the joined sequences; None if the layout is empty."""
    rows = None
    for lanes, answer in map_sequences(query, layout, lengths):
        if rows is None:
            rows = np.empty((lengths.sum(), *answer.shape[2:]), answer.dtype)
        lanes.collect(answer, rows)
    return rows


def by_sequence(
    query: Query, layout: Iterable[Lanes], lengths: Lengths
) -> Float[np.ndarray, " sequences"]:
    """Add up the answer over each sequence, in float64."""
    totals = np.zeros(len(lengths))
    for lanes, answer in map_sequences(query, layout, lengths):
        present = lanes.owners[lanes.owners >= 0]
        totals[present] = lanes.totals(answer, len(lengths))[present]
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
