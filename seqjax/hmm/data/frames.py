"""pandas at the edge: columns by name, panels, indexes, and results on the index of their data."""

import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from seqjax.hmm.data.values import is_pandas

Names = tuple[str, ...] | None
_DATE = re.compile(r"\d{4}-\d\d|\d\d?/\d\d?/\d{4}")
_TIMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "period"}


class Panel(NamedTuple):
    """How the rows of one table make a sequence for each subject.

    Attributes:
        index: The table's.
        subjects: An index with an entry for each sequence.
        order: The rows, subject by subject.
        lengths: How many each subject has.
        stops: Their running total.
    """

    index: Any
    subjects: Any
    order: Int[np.ndarray, " rows"]
    lengths: Int[np.ndarray, " subjects"]
    stops: Int[np.ndarray, " subjects"]

    def labelled(self, joined: np.ndarray, columns: Any) -> Any:
        """Put the results of all sequences back in the table's rows."""
        rows = np.empty_like(joined)
        rows[self.order] = joined
        return labelled(rows, self.index, columns)

    def stacked(self, tables: Sequence[Any]) -> Any:
        """Join a pandas result for each subject, under the subjects."""
        keys = {"keys": self.subjects, "names": list(self.subjects.names)}
        return sys.modules["pandas"].concat(tables, **keys)


def is_grouped(data: Any) -> bool:
    """Whether this is a group-by."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        data, pandas.api.typing.SeriesGroupBy | pandas.api.typing.DataFrameGroupBy
    )


def as_panel(data: Any) -> tuple[Any, Panel] | None:
    """Return the table and the panel of a group-by, or of data indexed by (id, time)."""
    if is_grouped(data):
        table, numbers = ungrouped(data), data.ngroup().to_numpy(float, na_value=np.nan)
        firsts = {rows[0]: key for key, rows in data.indices.items() if len(rows)}
        keys = data.keys if isinstance(data.keys, list) else [data.keys]
        names = [key if isinstance(key, str) else getattr(key, "name", None) for key in keys]
        subjects = sys.modules["pandas"].Index(
            [firsts[n] for n in sorted(firsts, key=numbers.item)]
        )
        subjects = subjects.set_names(names) if len(names) == subjects.nlevels else subjects
    elif is_pandas(data) and data.index.nlevels > 1:
        table, ids = data, data.index.droplevel(-1)
        last = data.index.get_level_values(-1)
        if (
            _times(last) is None
            and _times(data.index.get_level_values(0), numbers=False) is not None
        ):
            raise ValueError(
                "the index has its times first, but a panel is indexed by (id, time); pass "
                "data.swaplevel()"
            )
        numbers, subjects = ids.factorize()
        has_gap = np.any([codes < 0 for codes in data.index.codes[:-1]], 0)
        numbers, subjects = np.where(has_gap, -1, numbers), subjects.set_names(ids.names)
    else:
        return None
    for row in np.flatnonzero(~(numbers >= 0))[:1]:
        raise ValueError(f"row {row} belongs to no subject, as its id is missing; drop or mend it")
    numbers = np.unique(numbers, return_inverse=True)[1]
    order, lengths = np.argsort(numbers, stable=True), np.bincount(numbers)
    panel = Panel(table.index, subjects, order, lengths, lengths.cumsum())
    require_order(table.index[panel.order], panel.lengths)
    return table, panel


def ungrouped(grouped: Any) -> Any:
    """Return what a group-by selects, in its first order, without the columns that it groups by."""
    table = grouped.head(sys.maxsize)
    if len(table) != len(grouped.obj):
        raise ValueError(
            "some rows belong to no subject, as their id is missing; drop or mend them"
        )
    keys = grouped.keys if isinstance(grouped.keys, list) else [grouped.keys]
    named = [key for key in keys if isinstance(key, str | int)]
    return table.drop(columns=named, errors="ignore") if table.ndim == 2 else table


def require_order(index: Any, lengths: Any = None, what: str = "the index") -> None:
    """Refuse an index of times that does not increase within each sequence."""
    last = index.get_level_values(-1)
    if (times := _times(last, numbers=index.nlevels > 1 or last.name is not None)) is None:
        return
    onward = np.append(np.asarray(times[1:] > times[:-1], bool), True)
    onward[np.cumsum([len(index)] if lengths is None else lengths) - 1] = True
    for row in np.flatnonzero(~onward)[:1]:
        raise ValueError(
            f"{what} goes from {index[row]} to {index[row + 1]}, but times must increase; pass "
            "data.sort_index(), data.groupby(id) for several subjects, or data.to_numpy() to keep "
            "the rows as they are"
        )


def _times(labels: Any, *, numbers: bool = True) -> Any:
    """Return an index as times that can be compared, or None if it holds none."""
    if hasattr(labels.dtype, "categories"):
        if labels.dtype.ordered:
            return np.asarray(labels.codes)
        labels = sys.modules["pandas"].Index(np.asarray(labels))
    kind = labels.inferred_type
    if kind in _TIMES or (numbers and labels.dtype.kind in "iuf"):
        return labels
    if kind == "string" and len(labels) and _DATE.match(str(labels[0])):
        first_day = (False, True) if "/" in labels[0] else (False,)
        readings = (_parsed(labels, dayfirst) for dayfirst in first_day)
        valid = [times for times in readings if not times.hasnans]
        return max(valid, key=lambda times: (times[1:] > times[:-1]).sum(), default=None)
    return None


def _parsed(labels: Any, dayfirst: bool) -> Any:
    form = ("%d/%m/%Y" if dayfirst else "%m/%d/%Y") if "/" in labels[0] else "ISO8601"
    return sys.modules["pandas"].to_datetime(labels, format=form, errors="coerce", utc=True)


def names_of(table: Any) -> Names:
    """Return a frame's columns as text; None for anything else, or if a name is repeated."""
    names = tuple(map(str, getattr(table, "columns", ())))
    return names if names and len(set(names)) == len(names) else None


def column_names(table: Any) -> list[Any] | None:
    """Return what to call the columns of a frame or a series, if they have names."""
    if hasattr(table, "columns"):
        return list(table.columns)
    return None if getattr(table, "name", None) is None else [table.name]


def by_names(table: Any, names: Names, what: str, *, exactly: bool = False) -> Any:
    """Return a frame's columns that have these names, in order. Other data stay as they are."""
    if names is None or not hasattr(table, "columns"):
        return table
    own = list(map(str, table.columns))
    if any(own.count(name) != 1 for name in names) or (exactly and len(own) != len(names)):
        raise ValueError(
            f"{what} have the columns {own}, but {list(names)} are expected; rename them, or pass "
            "frame.to_numpy() to go by position"
        )
    return table if tuple(own) == names else table[[table.columns[own.index(n)] for n in names]]


def aligned(table: Any, index: Any, what: str, further: int = 0) -> Any:
    """Return a table's rows at an index, and then so many `further` rows."""
    if len(table) == len(index) + further and table.index[: len(index)].equals(index):
        return table
    if not (table.index.is_unique and index.is_unique):
        raise ValueError(
            f"{what} have another index than the observations, and labels that repeat; give both "
            f"one index, or pass {what}.to_numpy() to go by position"
        )
    table = table.sort_index() if further else table
    same_levels = table.index.nlevels == index.nlevels
    rows = table.index.get_indexer(index) if same_levels else np.full(len(index), -1)
    for row in np.flatnonzero(rows < 0)[:1]:
        raise ValueError(
            f"{what} have no row for {index[row]} in the observations' index; give both one "
            f"index, or pass {what}.to_numpy() to go by position"
        )
    following = np.arange(rows.max(initial=-1) + 1, len(table))[:further]
    return table.iloc[np.concatenate([rows, following])]


def labelled(values: np.ndarray, index: Any, columns: Sequence[Any] | None = None) -> Any:
    """Return rows as a series or a frame, with the names of their columns if those fit."""
    pandas, width = sys.modules["pandas"], 1 if values.ndim == 1 else values.shape[1]
    names = list(columns) if columns is not None and len(columns) == width else None
    if values.ndim == 1:
        return pandas.Series(values, index, name=names and names[0])
    return pandas.DataFrame(values, index, names)


def frame_of(columns: dict[str, Any]) -> Any:
    """Return a frame with these columns."""
    return sys.modules["pandas"].DataFrame(columns)
