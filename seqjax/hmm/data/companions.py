"""Reading what drives the dynamics: inputs, the covariates of the first state, and times.

A companion is anything that is passed beside the observations and must line up with them.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seqjax.data.ragged import Ragged
from seqjax.hmm.data import frames, reading
from seqjax.hmm.data.frames import Names
from seqjax.hmm.data.reading import Expected, Source, refuse
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.hmm.dynamics.drivers import Drivers


class Covariates(NamedTuple):
    """What a model expects of its `inputs` and its `initial_inputs`."""

    inputs: Expected = Expected()
    initial: Expected = Expected()


def read(
    like: Ragged,
    single: bool,
    source: Source,
    expected: Covariates,
    further: int,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> tuple[Drivers, Source]:
    """Return the drivers for each step of the sequences `like`, and for `further` steps more."""
    each = functools.partial(reading.companion, like=like, single=single, further=further)
    drivers, lengths = Drivers(), like.lengths + further
    if inputs is not None:
        joined, own = each(inputs, source=source, expected=expected.inputs, what="inputs")
        source = source._replace(inputs=own.columns, input_names=own.names)
        width = math.prod(joined.values.shape[1:])
        drivers = drivers._replace(inputs=joined.values.reshape(len(joined.values), width))
    if initial_inputs is not None:
        table = _by_sequence(initial_inputs, single, source, expected.initial.names)
        source = source._replace(
            initial=frames.column_names(table), initial_names=frames.names_of(table)
        )
        rows = _rows(table, len(lengths), expected.initial.step).repeat(lengths, 0)
        drivers = drivers._replace(initial_inputs=rows, first=firsts(lengths))
    if times is not None:
        drivers = drivers._replace(gaps=gaps(read_times(times, like, single, source, further)))
    return drivers, source


def read_times(times: Any, like: Ragged, single: bool, source: Source, further: int = 0) -> Ragged:
    """Return the times of some sequences as they were given, except that dates become seconds."""
    times = as_values(times) if frames.is_index(times) else times
    return reading.companion(times, like, single, source, Expected(()), "times", further)[0]


def firsts(lengths: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """Mark the first row of each sequence."""
    marks = np.zeros(lengths.sum(), bool)
    marks[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
    return marks


def gaps(times: Ragged) -> Float[np.ndarray, " rows"]:
    """Return the time since the step before; 0 at the first. Integers are subtracted exactly."""
    values = times.values
    values = values.astype(np.int64) if values.dtype.kind in "iu" else _numbers(values, "times")
    refuse(times, ~np.isfinite(values), "a time: each step needs one, even if it is missing")
    found = np.where(firsts(times.lengths), 0.0, np.diff(values, prepend=values[:1]))
    if (back := np.flatnonzero(found < 0)).size:
        raise ValueError(
            f"the times go back from {values[back[0] - 1]} to {values[back[0]]} at "
            f"{times.locate(back[0])}; sort each sequence by time"
        )
    return found


def _by_sequence(data: Any, single: bool, source: Source, names: Names) -> Any:
    """Return a row of `initial_inputs` for each sequence, in order.

    If they have a row for every step of a panel, each subject's first row is used.
    """
    what, panel = "initial_inputs", source.panel
    data = frames.ungrouped(data) if frames.is_grouped(data) else data
    if single and not (is_pandas(data) and data.ndim == 2):
        return reading.one_step(data, names, what).reshape(1, -1)
    if isinstance(data, list) and data and all(is_pandas(row) and row.ndim == 1 for row in data):
        data = frames.frame_of(data)
    elif is_pandas(data) and source.subjects is not None:
        data = _by_subject(data, source, what)
    elif panel:
        rows = panel.first_rows
        if len(data := as_values(data)) == len(panel.order) > len(rows):
            return data[rows]
        panel.require_one_order(what)
    return frames.by_names(data, names, f"the {what}")


def weights_by_sequence(weights: Any, source: Source) -> Any:
    """Return the weights in the order of the sequences, if pandas says whose each one is."""
    weights = frames.ungrouped(weights) if frames.is_grouped(weights) else weights
    if source.subjects is not None and is_pandas(weights):
        return _by_subject(weights, source, "weights", constant=True)
    if source.panel and weights is not None:
        source.panel.require_one_order("weights")
    return weights


def _by_subject(table: Any, source: Source, what: str, *, constant: bool = False) -> Any:
    """Return a row for each subject, from a table that is indexed by id or by the panel's rows.

    Of a subject's rows the first is taken. With `constant`, the others must equal it.
    """
    panel = source.panel
    if not panel or not _follows_rows(table, panel, what):
        return frames.aligned(table, source.subjects, what)
    starts = panel.first_rows
    if not frames.has_rows(table, panel.index):
        return frames.aligned(table, panel.index[starts], what)
    table = frames.aligned(table, panel.index, what)
    if constant:
        values = np.reshape(_numbers(as_values(table), what), (len(table), -1))
        own, first = values[panel.order], values[starts].repeat(panel.lengths, 0)
        if len(faults := np.argwhere(~np.isclose(own, first, 1e-9, 0, equal_nan=True))):
            subject = panel.subjects.repeat(panel.lengths)[faults[0, 0]]
            raise ValueError(f"the {what} vary within the subject {subject}; give each subject one")
    return table.iloc[starts]


def _follows_rows(table: Any, panel: frames.Panel, what: str) -> bool:
    """Whether a table's index holds the labels of the panel's rows, and not the subjects' ids."""
    index, ids = table.index, list(panel.subjects.names)
    starts = panel.index[panel.first_rows]
    is_named_by_id = None not in ids and list(index.names) == ids and index.is_unique
    if is_named_by_id or not frames.has_rows(table, starts):
        return False
    has_all = frames.has_rows(table, panel.index)
    if (has_all and len(index) == len(panel.index)) or starts.equals(panel.subjects):
        return True
    # A table of subjects that was never given an index is numbered from 0, as rows often are.
    is_only_numbered = not has_all and np.array_equal(index, np.arange(len(index)))
    if is_only_numbered or frames.has_rows(table, panel.subjects):
        raise ValueError(
            f"the index of the {what} could stand for subjects or for the observations' rows; "
            f"index them by the subject under its name, as with set_index({ids[0] or 'id'!r}), "
            "or take them from the observations' own frame"
        )
    return True


def _rows(table: Any, count: int, step: Any) -> Float[np.ndarray, "sequences covariates"]:
    values = _numbers(as_values(table), "initial_inputs")
    rows = values[:, None] if values.ndim == 1 else values
    rows = rows if rows.size or count else rows.reshape(0, *step or (0,))
    if rows.ndim != 2 or len(rows) != count or (step and rows.shape[1:] != step):
        raise ValueError(
            f"initial_inputs has shape {values.shape}; pass one row for each of the {count} "
            f"sequences{f', with {step[0]} columns' if step else ''}"
        )
    if (wrong := np.argwhere(~np.isfinite(rows))).size:
        raise ValueError(
            f"the initial_inputs of sequence {wrong[0, 0]} hold {rows[*wrong[0]]}; they must be "
            "finite, and cannot be missing"
        )
    return rows


def _numbers(values: np.ndarray, what: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must be numbers or dates ({error}); convert text with pandas.to_datetime, "
            "and categories with pandas.get_dummies"
        ) from None
