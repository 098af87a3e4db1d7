"""Deciding whether a user's data are one sequence, several, or a panel, and joining them.

Ambiguous input raises an error. The values come out in NumPy; a `Source` keeps the pandas labels.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from seqjax.data.ragged import Ragged
from seqjax.hmm.data import frames
from seqjax.hmm.data.frames import Names, Panel
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.hmm.emissions.base import Emission, Family
from seqjax.runtime.internals import Tracer

_MOST_LETTERS, _LONGEST_WORD = 5, 20  # short strings with more letters than this may be words


class Expected(NamedTuple):
    """What is known of the data before they are read.

    Attributes:
        step: The shape of one step, if there is a model.
        ranks: The numbers of axes that a step may have.
        alphabet: The symbols' names, if they are known.
        names: The columns to take from a frame.
        lags: The number of lags in an autoregression, used only in error messages.
    """

    step: tuple[int, ...] | None = None
    ranks: tuple[int, ...] = (0, 1)
    alphabet: Sequence[Any] = ()
    names: Names = None
    lags: int = 0

    @classmethod
    def by_emission(cls, emission: Emission, names: Names = None) -> "Expected":
        """Return what a model's family expects."""
        step, lags = emission.observation_shape, getattr(emission, "lags", 0)
        ranks = (0, 1) if step == (1,) else (len(step),)
        return cls(step, ranks, getattr(emission, "alphabet", ()), names, lags)

    @classmethod
    def by_family(cls, family: Family) -> "Expected":
        """Return what a class, or its `family(...)`, expects."""
        options = getattr(family, "keywords", {})
        kind: Any = getattr(getattr(family, "func", None), "__self__", family)
        is_family = isinstance(kind, type) and issubclass(kind, Emission)
        ranks = kind._ranks_with(options) if is_family else (0, 1)
        alphabet = options.get("alphabet")
        return cls(None, ranks, alphabet if isinstance(alphabet, Iterable) else ())  # type: ignore[arg-type]


class Source(NamedTuple):
    """Where some sequences came from, so that results can go back in the same form.

    Attributes:
        indexes: For each sequence its pandas index, or None.
        panel: The `Panel`, if the sequences are the subjects of one table.
        columns: What the columns were called, in the order in which they were read.
        names: The same as text, if they were a frame's.
        inputs: What the columns of the inputs were called.
        input_names: The same as text, if they were a frame's.
        subjects: A pandas index with an entry for each sequence, if they came with one.
        initial: What the covariates of the first state were called.
        initial_names: The same as text, if they were a frame's.
    """

    indexes: Sequence[Any] = ()
    panel: Panel | None = None
    columns: list[Any] | None = None
    names: Names = None
    inputs: list[Any] | None = None
    input_names: Names = None
    subjects: Any = None
    initial: list[Any] | None = None
    initial_names: Names = None

    def index_of(self, number: int) -> Any:
        """Return one sequence's index, or None."""
        if (panel := self.panel) is not None:
            stop = panel.stops[number]
            return panel.index[panel.order[stop - panel.lengths[number] : stop]]
        return self.indexes[number] if self.indexes else None


def sequences(data: Any, expected: Expected) -> tuple[Ragged, bool, Source]:
    """Join one sequence or many, and say whether it was just one."""
    if any(isinstance(item, Tracer) for item in (data if isinstance(data, list) else [data])):
        raise TypeError(
            "the sequences are traced; under jit or vmap use hmm.to_chain or hmm.em_step"
        )
    if is_pandas(data) and data.ndim == 1 and len(data) and np.ndim(data.iloc[0]):
        joined, source = several(list(data), expected)  # a series of sequences
        return joined, False, source._replace(subjects=data.index)
    if found := frames.as_panel(data):
        table, panel = frames.by_names(found[0], expected.names, "the observations"), found[1]
        values = with_step_shape(as_values(table), expected.step, 0, lags=expected.lags)
        names = frames.column_names(table), frames.names_of(table)
        source = Source((), panel, *names, subjects=panel.subjects)
        return Ragged(values[panel.order], panel.lengths), False, source
    items, single = _items(data, expected)
    joined, source = several(items, expected)
    return joined, single, source


def several(
    items: Sequence[Any], expected: Expected, what: str = "observations"
) -> tuple[Ragged, Source]:
    """Join items that are each one sequence. The columns of frames are matched by name."""
    names, arrays, indexes, columns = expected.names, [], [], None
    for number, item in enumerate(items):
        if hasattr(item, "columns"):
            names = names or frames.names_of(item)
            item = frames.by_names(item, names, f"the {what}", exactly=not expected.names)
        if is_pandas(item):
            if item.index.nlevels > 1 and item.index.droplevel(-1).nunique() > 1:
                raise ValueError(f"sequence {number} is a panel; pass it alone, and not in a list")
            frames.require_order(item.index, what=f"the index of the {what}")
        if hasattr(item, "columns") or is_pandas(item):
            columns = columns or frames.column_names(item)
        indexes.append(item.index if is_pandas(item) else None)
        array = _array(item, number, what)
        arrays.append(with_step_shape(array, expected.step, number, what, expected.lags))
    if len({array.dtype.kind in "UO" for array in arrays if array.size}) > 1:
        arrays = [array.astype(object) for array in arrays]  # NumPy would turn numbers into text
    joined = Ragged.of(arrays, what)
    has_index = any(index is not None for index in indexes)
    source = Source(indexes if has_index else (), None, columns, names)
    return joined._replace(values=with_step_shape(joined.values, expected.step, 0)), source


def companion(
    data: Any,
    like: Ragged,
    single: bool,
    source: Source,
    expected: Expected,
    what: str,
    further: int = 0,
) -> tuple[Ragged, Source]:
    """Read data with a row for each step of the sequences `like`, and for `further` steps more."""
    panel, count = source.panel, len(like.lengths)
    if frames.is_grouped(data) and panel and not further:
        table, own = frames.as_panel(data, in_order=False) or (data, panel)
        same_rows = own.index.equals(panel.index) and np.array_equal(own.order, panel.order)
        data = table if same_rows and own.subjects.equals(panel.subjects) else data
    is_table = is_pandas(data) or (isinstance(data, np.ndarray) and data.dtype != object)
    if panel and is_table and not further and (is_pandas(data) or len(data) == len(panel.order)):
        table = frames.aligned(data, panel.index, what) if is_pandas(data) else data
        table = frames.by_names(table, expected.names, f"the {what}")
        values = with_step_shape(as_values(table), expected.step, 0, what)
        found = Source((), None, frames.column_names(table), frames.names_of(table))
        return Ragged(values[panel.order], panel.lengths), found
    if panel and is_table and count > 1 and is_pandas(data) and data.index.nlevels == 1:
        raise ValueError(
            f"{what} must cover the steps to come as well; add a row for each to the table, and "
            f"pass {what}.groupby(table.id)"
        )
    items = [data] if single else by_subject(data, panel) if not isinstance(data, list) else data
    if not single and not all(np.iterable(item) for item in items):
        raise ValueError(
            f"{what} must hold a list for each of the {count} sequences, with an entry for each of "
            "its positions"
        )
    if len(items) == count:
        items = [
            frames.aligned(item, index, what, further)
            if is_pandas(item) and (index := source.index_of(number)) is not None
            else item
            for number, item in enumerate(items)
        ]
    joined, found = several(items, expected, what)
    joined.require_lengths(like.lengths + further, what)
    return joined, found


def by_subject(data: Any, like: Panel | None) -> list[Any]:
    """Split data into sequences. If they are a panel, order them as the subjects of `like`."""
    if not (found := frames.as_panel(data, in_order=False)):
        return [data] if is_pandas(data) else list(data)
    table, own = found
    each = [table.iloc[rows] for rows in np.split(own.order, own.stops[:-1])]
    places = range(len(each)) if like is None else own.subjects.get_indexer(like.subjects)
    return [each[place] for place in places if place >= 0]


def one_step(row: Any, names: Names, what: str) -> Any:
    """Return one step's values. A frame's row, or a dict, is read by name."""
    row = row._asdict() if names and hasattr(row, "_asdict") else row  # from `itertuples`
    if names and (isinstance(row, Mapping) or (is_pandas(row) and row.ndim == 1)):
        own = {str(name): value for name, value in row.items()}
        for name in (name for name in names if name not in own):
            raise ValueError(
                f"{what} has {list(own)}, but lacks {name!r}; pass an array to go by position"
            )
        row = [own[name] for name in names]
    row = frames.by_names(row, names, what)
    return (
        as_values(row)[None] if np.iterable(row) and not isinstance(row, str) else as_values([row])
    )


def refuse(joined: Ragged, bad: np.ndarray, expected: str) -> None:
    """Raise a `ValueError` that locates the first value marked in `bad`, if there is one."""
    if bad.any():
        row, *column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        value = np.asarray(joined.values[row, *column]).item()
        within = f", column {column[0]}," if column and bad.shape[1] > 1 else ""
        raise ValueError(f"{value!r} at {joined.locate(row)}{within} is not {expected}")


def _items(data: Any, expected: Expected) -> tuple[Sequence[Any], bool]:
    """Return the sequences in some data, and whether the data themselves are the only one."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        raise TypeError(f"the array has the fields {data.dtype.names}; pass plain columns, [T, D]")
    if isinstance(data, str) or is_pandas(data) or hasattr(data, "columns"):
        return [data], True
    if hasattr(data, "__array__"):
        values, rank = as_values(data), 1 if expected.step is None else len(expected.step)
        is_nested = values.dtype == object and values.ndim == 1 and any(map(np.ndim, values[:1]))
        single = not is_nested and (values.ndim <= rank + 1 or values.shape[1:] == (1,))
        return [values] if single else list(values), single
    if not isinstance(data, Iterable) or isinstance(data, Mapping | Set | bytes):
        raise TypeError(f"got a {type(data).__name__}; pass a sequence, or a list of sequences")
    items = list(data)
    single = bool(items) and are_steps(items, expected)
    return [items] if single else items, single


def are_steps(items: list[Any], expected: Expected) -> bool:
    """Whether the items of a list are the steps of one sequence."""
    if all(isinstance(item, str) or not np.iterable(item) for item in items):
        return not all(isinstance(item, str) for item in items) or _are_symbols(items, expected)
    if not all(isinstance(item, list | tuple) for item in items):
        return False
    width = len(items[0])
    is_table = all(len(row) == width and not any(map(_is_row, row)) for row in items)
    if not is_table or not width or 1 not in expected.ranks:
        return False
    if expected.step not in (None, (width,)):
        return False
    if 0 not in expected.ranks:
        return True
    if len(items) > 1:
        raise ValueError(
            f"these {len(items)} lists of {width} could be the steps of one sequence, or "
            f"{len(items)} sequences; pass np.array(rows) for one, or list(np.array(rows)) for "
            "several"
        )
    return False


def _is_row(item: Any) -> bool:
    return not isinstance(item, str) and np.iterable(item)


def _are_symbols(strings: list[str], expected: Expected) -> bool:
    """Whether strings are one symbol each, rather than sequences of characters."""
    lengths = set(map(len, strings))
    if lengths == {1} or any(len(str(name)) > 1 for name in expected.alphabet):
        return True
    if len(expected.alphabet) or expected.step is not None or len(strings) < 2:
        return False
    longer = [string for string in strings if len(string) > 1]
    most = _MOST_LETTERS if all(map(str.isalpha, strings)) else 2 * _MOST_LETTERS
    are_wordy = max(lengths) <= _LONGEST_WORD and len(set().union(*strings)) > most
    if are_wordy or len(set(longer)) < len(longer):
        raise ValueError(
            f"these {len(strings)} strings, such as {longer[0][:20]!r}, could be the symbols of "
            "one sequence, or sequences of characters; pass np.array(strings) for the first, or "
            "give hmm.Categorical.family(alphabet=...) for either"
        )
    return False


def _array(sequence: Any, number: int, what: str) -> np.ndarray:
    if isinstance(sequence, bytes):
        raise TypeError(f"{what}: sequence {number} is bytes; decode it to a string")
    try:
        return as_values(sequence)
    except ValueError:
        shapes = [np.shape(step) for step in sequence]
        odd = next(t for t, shape in enumerate(shapes) if shape != shapes[0])
        raise ValueError(
            f"{what}: position {odd} of sequence {number} has shape {shapes[odd]}, but "
            f"earlier ones have shape {shapes[0]}; give them all one shape"
        ) from None


def with_step_shape(
    values: np.ndarray, step: Any, number: int, name: str = "observations", lags: int = 0
) -> np.ndarray:
    """Take `[T]` and `[T, 1]` alike, and refuse any other difference from the model's step."""
    if step is None or not values.ndim or values.shape[1:] == step:
        return values
    if not len(values) or math.prod(values.shape[1:]) == math.prod(step) == 1:
        return values.reshape(len(values), *step)
    remedy = "an array is one sequence, so pass list(array) if its rows are several"
    if values.ndim == 1:
        remedy = "a list of arrays is several sequences, so pass np.array(rows) if they are steps"
    remedy = f"an autoregression takes hmm.lagged(series, {lags})" if lags else remedy
    raise ValueError(
        f"{name}: position 0 of sequence {number} has shape {values.shape[1:]}, but the model "
        f"expects {step}; {remedy}"
    )
