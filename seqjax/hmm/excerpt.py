"""A sample of data that no one process holds, the same in all, from which a fit can start."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from seqjax.batching import pooling
from seqjax.batching.streams import Stream
from seqjax.data.ragged import Ragged
from seqjax.hmm import reading
from seqjax.hmm.blocks import joined

_STEPS = 2**16


def of_stream(stream: Stream) -> tuple[Ragged, Any, Any]:
    """Do as `of_parts` in one pass over a stream."""

    def parts() -> Iterable[tuple[Ragged, Any, Any]]:
        for group in stream.groups(len, places=_STEPS):
            with group.located():
                raw = joined(group.columns["sequences"], None)
                reading.read_weights(group.columns.get("weights"), len(raw.lengths))
            yield raw, group.columns.get("labels"), group.columns.get("weights")

    return of_parts(parts())


def of_parts(parts: Iterable[tuple[Ragged, Any, Any]]) -> tuple[Ragged, Any, Any]:
    """Draw sequences with their labels and weights from the parts of every process.

    One more sequence shows each symbol, so that the alphabet is whole and none is impossible.
    """
    rng, room = np.random.default_rng(0), _STEPS // pooling.num_parts()
    kept: list[tuple[float, list, list | None, float]] = []
    symbols: np.ndarray | None = None
    for raw, labels, weights in parts:
        if len(raw.values):
            symbols = _novel(raw.values if symbols is None else np.r_[symbols, raw.values])
        counts, draws = (
            reading.read_weights(weights, len(raw.lengths)),
            rng.random(len(raw.lengths)),
        )
        sequences, live = raw.split(), np.flatnonzero(counts * raw.lengths)
        live = live[np.argsort(draws[live])]
        for n in live[: np.searchsorted(np.cumsum(raw.lengths[live]), room) + 1]:
            known = None if labels is None else np.array(labels[n])[:room]
            kept.append((draws[n], sequences[n][:room].copy(), known, counts[n]))  # type: ignore[arg-type]
        kept.sort(key=lambda item: item[0])
        del kept[np.searchsorted(np.cumsum([len(item[1]) for item in kept]), room) + 1 :]

    own = [[_listed(field) for field in item[1:]] for item in kept]
    if symbols is not None:
        own.append([_listed(symbols), None, 1e-3 * min((item[3] for item in kept), default=1)])
    items = [item for theirs in pooling.each(own) for item in theirs]
    states = [[-1] * len(sequence) if given is None else given for sequence, given, _ in items]
    labelled = any(given is not None for _, given, _ in items)
    return joined([x[0] for x in items], None), states if labelled else None, [x[2] for x in items]


def _novel(values: np.ndarray) -> np.ndarray:
    """Return the first row, and each that is the first to show a value of a discrete column."""
    rows = [np.zeros(1, int)]
    for column in values.reshape(len(values), -1).T:
        if column.dtype.kind == "f" and (np.floor(column) < column).any():
            continue
        names = column.astype(str) if column.dtype == object else column
        first = np.unique(names, return_index=True)[1]
        # Numbered symbols are all known from the largest, and measurements need not be known.
        rows.append(first if column.dtype.kind in "UO" else first[-_STEPS:])
    return values[np.unique(np.concatenate(rows))]


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_listed, value))
    if getattr(value, "dtype", None) == np.dtype(object):  # it may hold NumPy's own scalars
        return _listed(value.tolist())
    return value.tolist() if hasattr(value, "tolist") else value
