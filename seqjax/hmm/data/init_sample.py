"""A sample of a stream, or of data split among processes, from which a fit makes its starts.

Every process gets the same sample.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from seqjax.batching import pooling
from seqjax.batching.streams import Stream
from seqjax.hmm.data.checking import Dataset, check, check_group
from seqjax.hmm.data.reading import Expected, several

_STEPS = 2**16  # about how many steps the sample holds


def of_stream(stream: Stream, num_states: int, names: Any) -> Dataset:
    """Draw the sample in one pass over a stream."""
    groups = stream.groups(len, places=_STEPS)
    return _drawn(
        (check_group(group, num_states, Expected(names=names)) for group in groups), num_states
    )


def of_dataset(dataset: Dataset, num_states: int) -> Dataset:
    """Return the dataset itself if it is all the data, or else draw from that of every process."""
    return dataset if pooling.num_parts() == 1 else _drawn([dataset], num_states)


def _drawn(parts: Iterable[Dataset], num_states: int) -> Dataset:
    """Draw sequences with their labels and weights from the parts of every process.

    An extra sequence of tiny weight holds every symbol, so that the sample has the whole alphabet.
    """
    rng, room = np.random.default_rng(0), _STEPS // pooling.num_parts()
    kept: list[tuple[float, list, list | None, float]] = []
    symbols: np.ndarray | None = None
    for raw, _, counts, _, joined_labels, _ in parts:
        labels = None if joined_labels is None else raw._replace(values=joined_labels).split()
        if len(raw.values):
            symbols = _novel(raw.values if symbols is None else np.r_[symbols, raw.values])
        draws = rng.random(len(raw.lengths))
        sequences, live = raw.split(), np.flatnonzero(counts * raw.lengths)
        live = live[np.argsort(draws[live])]
        for n in live[: np.searchsorted(np.cumsum(raw.lengths[live]), room) + 1]:
            known = None if labels is None else labels[n][:room].copy()
            kept.append((draws[n], sequences[n][:room].copy(), known, counts[n]))
        kept.sort(key=lambda item: item[0])
        del kept[np.searchsorted(np.cumsum([len(item[1]) for item in kept]), room) + 1 :]

    own = [[_listed(field) for field in item[1:]] for item in kept]
    if symbols is not None:
        own.append([_listed(symbols), None, 1e-3 * min((item[3] for item in kept), default=1)])
    items = [item for theirs in pooling.each(own) for item in theirs]
    states = [[-1] * len(sequence) if given is None else given for sequence, given, _ in items]
    labelled = any(given is not None for _, given, _ in items)
    (drawn, source), weights = several([x[0] for x in items], Expected()), [x[2] for x in items]
    return check(
        drawn, False, source, num_states, labels=states if labelled else None, weights=weights
    )


def _novel(values: np.ndarray) -> np.ndarray:
    """Return the first row, and each that is the first to show a value of a discrete column."""
    rows = [np.zeros(1, int)]
    for column in values.reshape(len(values), -1).T:
        if column.dtype.kind == "f" and (np.floor(column) < column).any():
            continue
        names = column.astype(str) if column.dtype == object else column
        first = np.unique(names, return_index=True)[1]
        # For numbered symbols the largest are enough, since they give the size of the alphabet.
        rows.append(first if column.dtype.kind in "UO" else first[-_STEPS:])
    return values[np.unique(np.concatenate(rows))]


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_listed, value))
    if getattr(value, "dtype", None) == np.dtype(object):  # it may hold NumPy's own scalars
        return _listed(value.tolist())
    return value.tolist() if hasattr(value, "tolist") else value
