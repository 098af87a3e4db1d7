"""Converting checked sequences to the floats that a model scores."""

import functools
from typing import Any

import numpy as np

from seqjax.batching import pooling
from seqjax.batching.streams import Group, Stream
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import entries, reading
from seqjax.hmm.data.checking import Dataset, check, check_group, require_drivers
from seqjax.hmm.data.companions import Covariates
from seqjax.hmm.data.reading import Expected, refuse, with_step_shape
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission, as_numbers
from seqjax.hmm.model import HMM, Names, check_model


def read(
    model: HMM, sequences: Any, *, streams: bool = False, further: int = 0, **extras: Any
) -> Any:
    """Check a model, and read sequences with whatever goes with them as a `Dataset`.

    This settles the call's precision. With `streams`, a callable `sequences` gives a `Stream`.
    `further` missing steps are added to each sequence, and any inputs and times must cover them.
    """
    check_model(model)
    require_drivers(model, **extras)
    if streams and callable(sequences):
        stream = Stream(sequences, **extras)
        settle(model, first_of(model, stream), shared=True)
        return stream
    expected, covariates = expectations(model)
    found = reading.sequences(sequences, expected)
    dataset = check(*found, model.num_states, expected=covariates, further=further, **extras)
    settle(model, dataset, shared=streams)
    dataset = dataset._replace(observations=encode_rows(model.emission, dataset.observations))
    if further:
        values, lengths = dataset.observations
        unseen = np.insert(values, np.repeat(np.cumsum(lengths), further), np.nan, axis=0)
        dataset = dataset._replace(observations=Ragged(unseen, lengths + further))
    return _with_drivers(model, dataset)


def read_group(model: HMM, group: Group) -> Dataset:
    """Like `read`, for a group of a stream's items. The precision must already be settled."""
    dataset = check_group(group, model.num_states, *expectations(model))
    with group.located():
        return encode(model, dataset)


def first_of(model: HMM, stream: Stream) -> Dataset:
    """Check the first sequence of a stream, which stands for all in its type and its columns."""
    return check_group(stream.first(), model.num_states, *expectations(model))


def expectations(model: HMM) -> tuple[Expected, Covariates]:
    """Return what a model expects of the observations, and of its covariates."""

    def table(count: int | None, names: Any) -> Expected:
        return Expected(None if count is None else (count,), names=names)

    names, moving = model.names or Names(), dynamics(model)
    inputs = table(moving.num_inputs, names.inputs)
    initial = table(moving.num_initial_inputs, names.initial_inputs)
    return Expected.by_emission(model.emission, names.columns), Covariates(inputs, initial)


def settle(model: HMM, raw: Dataset, *, shared: bool = False, guessed: bool = False) -> None:
    """Turn float64 on, unless the data are symbols, or float32 values that do not need it.

    With `shared`, all processes make the same choice. With `guessed`, the model's parameters are
    only placeholders, so their sizes are ignored.
    """
    values, is_symbolic = raw.observations.values, model.emission._is_symbolic
    wide = bool(values.size) and not is_symbolic and precision.data_need_float64(values)
    moving, inputs = dynamics(model), raw.drivers.inputs
    wide = wide or moving.is_timed or moving.num_initial_inputs is not None
    if moving.num_inputs is not None:
        wide = wide or inputs is None or precision.data_need_float64(inputs)
    wide = wide or (
        not is_symbolic and not guessed and precision.model_needs_float64(model.emission)
    )
    precision.settle(any(pooling.each(wide)) if shared else wide)


def encode(model: HMM, dataset: Dataset) -> Dataset:
    """Encode the observations and the drivers of checked sequences."""
    observations = encode_rows(model.emission, dataset.observations)
    return _with_drivers(model, dataset._replace(observations=observations))


def _with_drivers(model: HMM, dataset: Dataset) -> Dataset:
    drivers = dataset.drivers
    if drivers.inputs is not None:
        blame = functools.partial(refuse, Ragged(drivers.inputs, dataset.lengths))
        drivers = drivers._replace(inputs=(inputs := as_numbers(drivers.inputs, blame)))
        blame(np.isnan(inputs), "an input: those to the transitions cannot be missing")
    if drivers.gaps is not None and model.is_exact is not None:
        found = entries.of_rows(model, dataset.observations, dataset.labels)
        drivers = drivers._replace(entries=found)
    return dataset._replace(drivers=drivers)


def encode_rows(emission: Emission, rows: Ragged) -> Ragged:
    """Turn joined observations into floats, or name the first one that is impossible."""
    number = int(np.argmax(rows.lengths > 0)) if len(rows.values) else 0
    rows = rows._replace(values=with_step_shape(rows.values, emission.observation_shape, number))
    return rows._replace(values=emission.encode(rows.values, functools.partial(refuse, rows)))
