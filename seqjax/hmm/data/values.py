"""One sequence as an array, with NaN for whatever means missing, and with times in seconds."""

import datetime
import decimal
import sys
from typing import Any

import numpy as np

from seqjax.hmm.emissions.categorical import Level
from seqjax.runtime.arrays import as_array, is_known

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PLAIN = {str, Level, int, float, bool}


def is_pandas(data: Any) -> bool:
    """Whether this is a `Series` or a `DataFrame`."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def as_values(sequence: Any) -> Any:
    """Return one sequence as an array. A string is a sequence of characters."""
    if isinstance(sequence, str):
        return np.frombuffer(sequence.encode("utf-32-le"), "<U1")
    if not isinstance(sequence, np.ndarray) and not is_known(sequence):
        return as_array(sequence)
    if is_pandas(sequence) and sequence.ndim == 2:
        return side_by_side([as_values(column) for _, column in sequence.items()], len(sequence))
    if hasattr(getattr(sequence, "dtype", None), "na_value") or _is_categorical(sequence):
        return _of_pandas_array(getattr(sequence, "array", sequence))
    if isinstance(sequence, np.ma.MaskedArray):
        return _without(as_values(sequence.data), np.ma.getmaskarray(sequence))
    is_list = isinstance(sequence, list | tuple)
    if is_list and any(isinstance(item, np.ma.MaskedArray) for item in sequence):
        return np.array([as_values(item) for item in sequence])
    values = np.asarray(sequence)
    if is_list and values.dtype.kind == "U":  # NumPy turns a NaN or a number among them into text
        values = np.asarray(sequence, object)
    return _plain(values)


def is_dated(values: Any) -> bool:
    """Whether some values, in any nesting, are dates or spans of time, which count in seconds."""
    values = values.to_numpy() if hasattr(values, "to_numpy") else values
    if isinstance(values, np.ndarray | np.generic) and values.dtype != object:
        return values.dtype.kind in "mM"
    if isinstance(values, list | tuple | np.ndarray):
        return any(map(is_dated, values[:8]))
    return isinstance(values, datetime.date | datetime.timedelta)


def side_by_side(columns: list[np.ndarray], length: int) -> np.ndarray:
    """Return a table of columns, each of which keeps its kind."""
    kinds = [column.dtype for column in columns]
    is_numeric = all(kind.kind in "biuf" for kind in kinds)
    table = np.empty((length, len(columns)), np.result_type(*kinds, bool) if is_numeric else object)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _is_categorical(sequence: Any) -> bool:
    return hasattr(getattr(sequence, "dtype", None), "categories")


def _of_pandas_array(array: Any) -> np.ndarray:
    absent = np.asarray(array.isna())
    if _is_categorical(array):
        names = as_values(array.categories)
        if names.dtype.kind not in "biuf":
            names = np.array([Level(name) for name in names], object)
            levels = tuple(map(str, names))
            for name in names:
                name.levels = levels
        return _without(names[array.codes] if len(names) else np.zeros(len(array)), absent)
    if getattr(array, "tz", None) is not None:
        return _plain(np.asarray(array.tz_convert(None)))
    kind = np.dtype(getattr(array.dtype, "numpy_dtype", object))
    if kind.kind in "biuf":
        return _without(array.to_numpy(kind, na_value=kind.type(0)), absent)
    return _without(_plain(np.asarray(array, object)), absent)


def _without(values: np.ndarray, absent: np.ndarray) -> np.ndarray:
    if not absent.any():
        return values
    return np.where(
        absent, np.nan, values if values.dtype.kind in "biuf" else values.astype(object)
    )


def _plain(values: np.ndarray) -> np.ndarray:
    kind = values.dtype.kind
    if kind in "mM":
        if np.datetime_data(values.dtype)[0] in "YM":
            values = values.astype(f"{kind}8[s]")
        spans = values - np.datetime64(0, "s") if kind == "M" else values
        return spans / np.timedelta64(1, "s")
    if kind == "f" and values.size and np.isnan(values.min()):
        # R's NA is a signalling NaN, which would cause warnings in arithmetic.
        return np.where(np.isnan(values), np.nan, values)
    if kind in "OT" and not set(map(type, values.astype(object, copy=False).flat)) <= _PLAIN:
        return np.asarray(np.frompyfunc(_plain_item, 1, 1)(values.astype(object)), object)
    return values.astype(object) if kind == "T" else values


def _plain_item(item: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if (
        item is None
        or item is np.ma.masked
        or (pandas and (item is pandas.NA or item is pandas.NaT))
    ):
        return np.nan
    match item:
        case np.datetime64() | np.timedelta64():
            return _plain(np.asarray(item)).item()
        case datetime.timedelta():
            return item.total_seconds()
        case datetime.datetime():
            return (item.replace(tzinfo=item.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
        case datetime.date():
            return (item - _EPOCH.date()).total_seconds()
        case decimal.Decimal():
            return float(item)
    return item
