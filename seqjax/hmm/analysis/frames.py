"""Carrying the index and the column names of pandas data through to results."""

from typing import Any

import numpy as np

from seqjax.hmm.data.checking import Dataset


def sources(sequences: Any, dataset: Dataset) -> list[Any]:
    """Return each sequence if it is a `Series` or a `DataFrame`, and otherwise None."""
    given = [sequences] if dataset.single else sequences
    if not isinstance(given, list | tuple):
        return [None] * len(dataset.lengths)
    return [each if hasattr(each, "iloc") else None for each in given]


def column_names(source: Any) -> list[Any] | None:
    """Return the names of a sequence's columns, if it has any."""
    if hasattr(source, "columns"):
        return list(source.columns)
    return None if getattr(source, "name", None) is None else [source.name]


def in_order(table: Any, source: Any) -> Any:
    """Give a frame's columns the order that they have in another, if it has them all."""
    names = column_names(source) or []
    if not hasattr(table, "columns") or not set(table.columns) <= set(names):
        return table
    return table[[name for name in names if name in table.columns]]


def labelled(values: np.ndarray, source: Any, columns: Any = None, index: Any = None) -> Any:
    """Give rows the index of their source, and the names of those of its `columns`."""
    if source is None:
        return values
    import pandas  # the caller already has

    names, index = column_names(source), source.index if index is None else index
    fits = names and columns is not None and len(columns) == values[:1].size
    names = [names[n] for n in columns] if names and fits else None
    if values.ndim == 1:
        return pandas.Series(values, index, name=names and names[0])
    return pandas.DataFrame(values, index, names)
