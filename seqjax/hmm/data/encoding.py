"""Checked observations to the floats that an emission family scores: in lists, or padded."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from seqjax.batching import pooling
from seqjax.batching.streams import Group, Stream
from seqjax.checks import as_mask, broadcasts
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import frames, reading
from seqjax.hmm.data.checking import Dataset, check, check_group, refuse, require_inputs
from seqjax.hmm.data.reading import Expected, with_step_shape
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission, as_numbers
from seqjax.hmm.model import HMM, Names, check_model, with_dtype
from seqjax.hmm.scores import Steps
from seqjax.runtime.arrays import cast, is_known, is_on_host
from seqjax.semirings.elements import float_dtype


def read(
    model: HMM, sequences: Any, *, streams: bool = False, further: int = 0, **extras: Any
) -> Any:
    """Check a model, and read sequences with any `inputs`, `labels` and `weights` as a `Dataset`.

    This settles the call's precision. With `streams`, a function gives a `Stream`. The inputs must
    reach so many `further` steps, which are added to each sequence as missing.
    """
    check_model(model)
    require_inputs(dynamics(model).num_inputs, extras.get("inputs"))
    if streams and callable(sequences):
        stream = Stream(sequences, **extras)
        settle(model, first_of(model, stream), shared=True)
        return stream
    expected, of_inputs = expectations(model)
    found = reading.sequences(sequences, expected)
    dataset = check(*found, model.num_states, expected=of_inputs, further=further, **extras)
    settle(model, dataset, shared=streams)
    dataset = dataset._replace(observations=encode_rows(model.emission, dataset.observations))
    if further:
        values, lengths = dataset.observations
        unseen = np.insert(values, np.repeat(np.cumsum(lengths), further), np.nan, axis=0)
        dataset = dataset._replace(observations=Ragged(unseen, lengths + further))
    return _with_inputs(dataset)


def read_group(model: HMM, group: Group) -> Dataset:
    """Do as `read` for some items of a stream, whose precision is settled."""
    dataset = check_group(group, model.num_states, *expectations(model))
    with group.located():
        return encode(model, dataset)


def first_of(model: HMM, stream: Stream) -> Dataset:
    """Check the first sequence of a stream, which stands for all in its type and its columns."""
    return check_group(stream.first(), model.num_states, *expectations(model))


def expectations(model: HMM) -> tuple[Expected, Expected]:
    """Return what a model expects of the observations, and of the inputs."""
    names, count = model.names or Names(), dynamics(model).num_inputs
    inputs = Expected(None if count is None else (count,), names=names.inputs)
    return Expected.by_emission(model.emission, names.columns), inputs


def settle(model: HMM, raw: Dataset, *, shared: bool = False, guessed: bool = False) -> None:
    """Turn float64 on, unless the data are symbols or float32 that it would add nothing to.

    A `shared` call agrees on it among processes. A model that is `guessed` has no say.
    """
    values, is_symbolic = raw.observations.values, model.emission._is_symbolic
    wide = bool(values.size) and not is_symbolic and precision.data_need_float64(values)
    if dynamics(model).num_inputs is not None:
        wide = wide or raw.inputs is None or precision.data_need_float64(raw.inputs)
    wide = wide or (
        not is_symbolic and not guessed and precision.model_needs_float64(model.emission)
    )
    precision.settle(any(pooling.each(wide)) if shared else wide)


def encode(model: HMM, dataset: Dataset) -> Dataset:
    """Encode the observations and the inputs of checked sequences."""
    observations = encode_rows(model.emission, dataset.observations)
    return _with_inputs(dataset._replace(observations=observations))


def _with_inputs(dataset: Dataset) -> Dataset:
    if dataset.inputs is None:
        return dataset
    blame = functools.partial(refuse, Ragged(dataset.inputs, dataset.lengths))
    inputs = as_numbers(dataset.inputs, blame)
    blame(np.isnan(inputs), "an input: those to the transitions cannot be missing")
    return dataset._replace(inputs=inputs)


def encode_rows(emission: Emission, rows: Ragged) -> Ragged:
    """Turn joined observations into floats, or name the first one that is impossible."""
    number = int(np.argmax(rows.lengths > 0)) if len(rows.values) else 0
    rows = rows._replace(values=with_step_shape(rows.values, emission.observation_shape, number))
    return rows._replace(values=emission.encode(rows.values, functools.partial(refuse, rows)))


def check_steps(model: HMM, observations: Any, mask: Any, inputs: Any) -> tuple[HMM, Steps]:
    """Validate rectangular data, which may be traced; their values too, if they are known.

    On the host this settles the call's precision, as `read` does.
    """
    check_model(model)
    observations, inputs = _by_names(model, observations, inputs)
    try:
        values = as_values(observations)
    except ValueError:
        raise ValueError("observations is ragged; pad it to one length, and pass a mask") from None
    mask = None if mask is None else as_mask(mask)
    step = model.emission.observation_shape
    if step == (1,) and (
        values.ndim == 1 or values.shape[-1:] != step or np.shape(mask) == values.shape
    ):
        values = values[..., None]
    shape = values.shape[: values.ndim - len(step)]
    if not shape or values.shape[len(shape) :] != step:
        expected = ", ".join(map(str, ("...", "T", *step)))
        remedy = ", as hmm.lagged gives" if getattr(model.emission, "lags", 0) else ""
        raise ValueError(f"observations has shape {values.shape}; expected ({expected}){remedy}")
    if mask is not None:
        if (
            mask.shape[-1:] != shape[-1:]
            or mask.ndim > len(shape)
            or not broadcasts(mask.shape, shape)
        ):
            raise ValueError(
                f"mask has shape {mask.shape}; expected {shape}, like the observations"
            )
        mask = (np if is_on_host(mask) or isinstance(mask, np.ndarray) else jnp).broadcast_to(
            mask, shape
        )
    inputs = None if inputs is None else as_values(inputs)
    if is_on_host(model, values, mask, inputs):
        rows = np.asarray(values).reshape(math.prod(shape), *step)
        given = None if inputs is None else np.reshape(inputs, (-1, 1))
        settle(model, Dataset(Ragged(rows, np.zeros(0, int)), True, np.ones(1), given))
    dtype = float_dtype(model, values if values.dtype.kind == "f" else None)
    dtype = np.dtype(float) if precision.has_widened() else dtype
    if is_known(values, mask) or values.dtype.kind in "UO":
        values = _encoded(model.emission, values, shape, mask if is_known(mask) else None)
    num_inputs = dynamics(model).num_inputs
    require_inputs(num_inputs, inputs)
    if inputs is not None:
        expected_shape = (*shape, num_inputs)
        inputs = inputs[..., None] if (*inputs.shape, 1) == expected_shape else inputs
        if inputs.shape != expected_shape:
            raise ValueError(f"inputs has shape {inputs.shape}; expected {expected_shape}")
        inputs = cast(inputs, dtype)
    return with_dtype(model, dtype), Steps(values.astype(dtype), mask, inputs)


def _by_names(model: HMM, observations: Any, inputs: Any) -> tuple[Any, Any]:
    """Read the frames of one sequence as `read` would."""
    names = model.names or Names()
    if is_pandas(observations):
        if observations.index.nlevels > 1 and observations.index.droplevel(-1).nunique() > 1:
            raise ValueError("this call takes one sequence or a padded batch, and not a panel")
        frames.require_order(observations.index)
        inputs = (
            frames.aligned(inputs, observations.index, "inputs") if is_pandas(inputs) else inputs
        )
    return (
        frames.by_names(observations, names.columns, "the observations"),
        frames.by_names(inputs, names.inputs, "the inputs"),
    )


def one_step(row: Any, names: frames.Names, what: str) -> Any:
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


def _encoded(emission: Emission, values: Any, shape: tuple[int, ...], mask: Any) -> np.ndarray:
    """Encode an array whose leading axes have `shape`, ignoring its masked steps."""
    rows = np.asarray(values).reshape(-1, *emission.observation_shape)
    if mask is not None:
        rows = rows.astype(object if rows.dtype.kind in "UO" else float)
        rows[~np.ravel(mask)] = np.nan
    lengths = np.full(math.prod(shape[:-1]), shape[-1])
    return encode_rows(emission, Ragged(rows, lengths)).values.reshape(values.shape)
