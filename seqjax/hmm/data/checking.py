"""Sequences that have been read, checked with their labels, inputs and weights."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.batching.streams import Group
from seqjax.data.ragged import Ragged
from seqjax.hmm.data import companions, frames, reading
from seqjax.hmm.data.companions import Covariates
from seqjax.hmm.data.reading import Expected, Source, refuse
from seqjax.hmm.data.values import as_values
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.emissions.base import as_numbers
from seqjax.hmm.model import HMM, Names

NOTHING_TO_FIT = "there is nothing to fit: no sequence has an observation and a weight above 0"

_UNUSED = {
    "inputs": "the model has no input_weights; pass them to hmm.fit, or add them with "
    "model._replace(input_weights=np.zeros((K, K, F))). A Regression's inputs are columns of the "
    "observations",
    "initial_inputs": "the model has no initial_weights; pass them to hmm.fit, or add them with "
    "model._replace(initial_weights=np.zeros((K, G)))",
    "times": "the model moves in steps; pass them to hmm.fit, or use HMM.from_intensities",
}


class Dataset(NamedTuple):
    """The rows of all sequences, joined. They are floats of one type once they are encoded."""

    observations: Ragged
    single: bool  # the user passed one sequence rather than a list
    weights: Float[np.ndarray, " sequences"]
    drivers: Drivers = Drivers()
    labels: np.ndarray | None = None
    source: Source = Source()

    @property
    def _identity(self) -> tuple[Any, ...]:
        """What identifies the data in a checkpoint: their numbers, without names or indexes."""
        inputs, *others = self.drivers
        return *self[:3], inputs, self.labels, *(x for x in others if x is not None)

    @property
    def lengths(self) -> np.ndarray:
        return self.observations.lengths

    @property
    def row_weights(self) -> Float[np.ndarray, " rows"]:
        return np.repeat(self.weights, self.lengths)

    @property
    def names(self) -> Names | None:
        """The column names that a model fitted to these data should keep."""
        return self._names_beside(Names())

    def names_for(self, model: HMM) -> Names | None:
        """Return a model's own names, with those of these data where it has none."""
        return self._names_beside(model.names or Names())

    def _names_beside(self, own: Names) -> Names | None:
        names = (
            own.columns or self.source.names,
            own.inputs or self.source.input_names,
            own.initial_inputs or self.source.initial_names,
        )
        return Names(*names) if any(names) else None

    def of_rows(self, rows: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> "Dataset":
        """Return a dataset of the chosen rows, cut into sequences of these lengths."""
        observations = Ragged(self.observations.values[rows], lengths)
        labels = None if self.labels is None else self.labels[rows]
        return Dataset(observations, False, weights, self.drivers.at(rows), labels)

    @property
    def has_data(self) -> bool:
        values = self.observations.values
        return bool((self.lengths * self.weights).any() and not np.isnan(values).all())

    def require_data(self) -> None:
        """Refuse to fit to nothing."""
        if not self.has_data:
            raise ValueError(NOTHING_TO_FIT)

    # Results, in the form in which the data came.

    def by_row(self, joined: np.ndarray, columns: Any = None, *, on_index: bool = False) -> Any:
        """Return a result for each step. Panels keep their index; other pandas data if `on_index`.

        `joined` has a row for each step of the joined sequences.
        """
        if self.source.panel:
            return self.source.panel.labelled(joined, columns)
        each = Ragged(joined, self.lengths).split()
        for number, index in enumerate(self.source.indexes if on_index else ()):
            if index is not None:
                each[number] = frames.labelled(each[number], index, columns)
        return each[0] if self.single else each

    def by_sequence(self, values: np.ndarray) -> Any:
        """Return a number for each sequence."""
        if self.source.panel:
            return frames.labelled(values, self.source.panel.subjects)
        return values[0] if self.single else values

    def ahead(self, tables: Sequence[np.ndarray], columns: Any = None, *, on_index: bool) -> Any:
        """Return each sequence's table of future steps. In pandas, those are numbered from 1."""
        panel, indexes = self.source.panel, self.source.indexes
        each = [
            frames.labelled(table, range(1, len(table) + 1), columns)
            if panel or (on_index and indexes and indexes[number] is not None)
            else table
            for number, table in enumerate(tables)
        ]
        return panel.stacked(each) if panel else each[0] if self.single else each


def check(
    observations: Ragged,
    single: bool,
    source: Source,
    num_states: int,
    *,
    labels: Any = None,
    weights: Any = None,
    expected: Covariates = Covariates(),  # noqa: B008
    further: int = 0,
    **driving: Any,
) -> Dataset:
    """Check the labels, weights and drivers of some sequences.

    The inputs and times in `driving` must cover `further` steps past each sequence's end.
    """
    weights = companions.weights_by_sequence(weights, source)
    weights = read_weights(weights, len(observations.lengths))
    drivers, source = companions.read(observations, single, source, expected, further, **driving)
    if labels is not None:
        joined = reading.companion(labels, observations, single, source, Expected(()), "labels")[0]
        labels = _checked_labels(joined, num_states)
    return Dataset(observations, single, weights, drivers, labels, source)


def check_group(
    group: Group,
    num_states: int,
    expected: Expected,
    covariates: Covariates = Covariates(),  # noqa: B008
) -> Dataset:
    """Check some items of a stream, each of which is one sequence."""
    extras: dict[str, Any] = dict(group.columns)
    with group.located():
        joined, source = reading.several(extras.pop("sequences"), expected)
        return check(joined, False, source, num_states, expected=covariates, **extras)


def _checked_labels(joined: Ragged, num_states: int) -> np.ndarray:
    """Return each step's state, in which -1 means not known."""
    values = as_numbers(joined.values, functools.partial(refuse, joined))
    known = np.nan_to_num(values, nan=-1)
    wrong = (known < -1) | (known >= num_states) | (np.floor(known) < known)
    refuse(joined, wrong, f"a label: a state from 0 to {num_states - 1}, or -1 if it is not known")
    return known.astype(np.int32)


def require_drivers(
    model: HMM, *, inputs: Any = None, initial_inputs: Any = None, times: Any = None, **_: Any
) -> None:
    """Refuse data that the model would ignore, or their absence when it needs them."""
    moving = dynamics(model)
    needs = {
        "inputs": (inputs, moving.num_inputs is not None, "'s transitions depend on inputs"),
        "initial_inputs": (
            initial_inputs,
            moving.num_initial_inputs is not None,
            "'s first state depends on covariates",
        ),
        "times": (times, moving.is_timed, " is in continuous time"),
    }
    for name, (given, is_needed, reason) in needs.items():
        if is_needed and given is None:
            raise ValueError(f"this model{reason}; pass {name}=...")
        if given is not None and not is_needed:
            raise ValueError(f"got {name}, but {_UNUSED[name]}")


def read_weights(weights: Any, count: int) -> np.ndarray:
    """Return a weight for each sequence."""
    values = np.ones(count) if weights is None else np.atleast_1d(np.float64(as_values(weights)))
    if values.shape != (count,):
        raise ValueError(f"weights has shape {values.shape}; expected ({count},), one per sequence")
    if len(faults := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        number = faults[0]
        raise ValueError(
            f"sequence {number} has weight {values[number]}; use a finite one, 0 or more"
        )
    return values
