"""Converting from and to pandas: columns by name, panels, and results on their data's index.

A panel is one table with a sequence for each subject: a group-by, or data indexed by (id, time).
"""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from seqjax.hmm.data.values import is_pandas

Names = tuple[str, ...] | None
_DATE = re.compile(r"\d{4}[-/.]\d|\d\d?[-/. ]\w{1,9}[-/., ]+\d\d|[A-Za-z]{3,9}\.? \d|(19|20)\d{6}$")
_TIME_NAME = re.compile(r"(?i)t|time(stamp)?|date(time)?|year|quarter|month|week|wave|period|step")
_TIMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "period"}


class Panel(NamedTuple):
    """How the rows of one table make a sequence for each subject.

    Attributes:
        index: The table's index.
        subjects: An index with an entry for each sequence.
        order: The row numbers, subject by subject.
        lengths: How many rows each subject has.
        stops: The running total of `lengths`.
    """

    index: Any
    subjects: Any
    order: Int[np.ndarray, " rows"]
    lengths: Int[np.ndarray, " subjects"]
    stops: Int[np.ndarray, " subjects"]

    @property
    def first_rows(self) -> Int[np.ndarray, " subjects"]:
        """The number of each subject's first row in the table."""
        return self.order[self.stops - self.lengths]

    def labelled(self, joined: np.ndarray, columns: Any) -> Any:
        """Put the results of all sequences back in the table's rows."""
        rows = np.empty_like(joined)
        rows[self.order] = joined
        return labelled(rows, self.index, columns)

    def require_one_order(self, what: str) -> None:
        """Refuse unindexed values per subject if the table and the groups differ in order."""
        if (np.diff(self.first_rows) < 0).any():
            raise ValueError(
                f"{what} have no index, and the subjects come in another order in the table than "
                "in the groups; pass pandas data that are indexed by the subject, or sort the table"
            )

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


def is_index(data: Any) -> bool:
    """Whether this is a pandas `Index`."""
    return (pandas := sys.modules.get("pandas")) is not None and isinstance(data, pandas.Index)


def as_panel(data: Any, *, in_order: bool = True) -> tuple[Any, Panel] | None:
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
        for level in map(ids.get_level_values, range(ids.nlevels)):
            if _times(level, numbers=False) is not None or _TIME_NAME.fullmatch(str(level.name)):
                raise ValueError(
                    "the index has times before its last level, but a panel is indexed by (id, "
                    "time); pass data.swaplevel(), data.groupby(level=...) to name the subjects, "
                    "or data.to_numpy() for one sequence"
                )
        numbers, subjects = ids.factorize()
        has_gap = np.any([codes < 0 for codes in data.index.codes[:-1]], 0)
        numbers, subjects = np.where(has_gap, -1, numbers), subjects.set_names(ids.names)
    else:
        return None
    if len(faults := np.flatnonzero(~(numbers >= 0))):
        row = faults[0]
        raise ValueError(f"row {row} belongs to no subject, as its id is missing; drop or mend it")
    numbers = np.unique(numbers, return_inverse=True)[1]
    order, lengths = np.argsort(numbers, stable=True), np.bincount(numbers)
    panel = Panel(table.index, subjects, order, lengths, lengths.cumsum())
    if in_order:
        require_order(table.index[panel.order], panel.lengths)
    return table, panel


def ungrouped(grouped: Any) -> Any:
    """Return a group-by's table in its original row order, without the grouping columns."""
    table = grouped.head(sys.maxsize)
    if len(table) != len(grouped.obj):
        raise ValueError(
            "some rows belong to no subject, as their id is missing; drop or mend them"
        )
    keys = grouped.keys if isinstance(grouped.keys, list) else [grouped.keys]
    if table.ndim == 1:
        return table
    return table.drop(columns=[_column_of(key, table) for key in keys], errors="ignore")


def _column_of(key: Any, table: Any) -> Any:
    """Return the name of the column that a key of a group-by stands for, or None."""
    if is_pandas(key):
        return key.name if key.name in table and key.equals(table[key.name]) else None
    if isinstance(key, sys.modules["pandas"].Grouper):
        return key.key
    return key if isinstance(key, str | int) else None


def require_order(index: Any, lengths: Any = None, what: str = "the index") -> None:
    """Refuse an index of times that does not increase within each sequence."""
    stops = np.cumsum([len(index)] if lengths is None else lengths)
    ends = np.isin(np.arange(len(index)), stops - 1)
    levels = [index.get_level_values(n) for n in range(index.nlevels)]
    if lengths is not None:  # a level that changes only between sequences holds their ids
        levels = [x for x in levels if np.diff(x.factorize()[0])[~ends[:-1]].any()]
    numbers = index.nlevels > 1 or index.name is not None
    if not levels or (times := _times(levels[-1], numbers=numbers)) is None:
        return
    onward = np.append(np.asarray(times[1:] > times[:-1], bool), True)[: len(index)] | ends
    if len(faults := np.flatnonzero(~onward)):
        row = faults[0]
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
        orders = (False,) if labels[0][:4].isdigit() else (False, True)
        readings = (_parsed(labels, x) for x in orders if not _parsed(labels[:1], x).hasnans)
        valid = [times for times in readings if not times.hasnans]
        return max(valid, key=lambda times: (times[1:] > times[:-1]).sum(), default=None)
    return None


def _parsed(labels: Any, dayfirst: bool) -> Any:
    pandas = sys.modules["pandas"]
    with warnings.catch_warnings(action="ignore"):  # it warns as it infers the format
        return pandas.to_datetime(labels, errors="coerce", dayfirst=dayfirst, utc=True)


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


def has_rows(table: Any, index: Any) -> bool:
    """Whether a table has a row for each label of an index."""
    return table.index.nlevels == index.nlevels and bool(index.isin(table.index).all())


def aligned(table: Any, index: Any, what: str, further: int = 0) -> Any:
    """Return a table's rows at `index`, followed by its next `further` rows."""
    if len(table) == len(index) + further and table.index[: len(index)].equals(index):
        return table
    if not (table.index.is_unique and index.is_unique):
        raise ValueError(
            f"{what} have another index than the observations, and labels that repeat; give both "
            f"one index, or pass {what}.to_numpy() to go by position"
        )
    table = table.sort_index() if further and index.is_monotonic_increasing else table
    same_levels = table.index.nlevels == index.nlevels
    rows = table.index.get_indexer(index) if same_levels else np.full(len(index), -1)
    if len(faults := np.flatnonzero(rows < 0)):
        row = faults[0]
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


def frame_of(contents: dict[str, Any] | list[Any]) -> Any:
    """Return a frame with these columns, or with these rows."""
    return sys.modules["pandas"].DataFrame(contents)
