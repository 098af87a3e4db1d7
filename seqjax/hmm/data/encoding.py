"""Checked observations to the floats that an emission family scores: in lists, or padded."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from seqjax.batching.streams import Group
from seqjax.checks import as_mask, broadcasts
from seqjax.data.ragged import Ragged
from seqjax.hmm.data.checking import (
    Dataset,
    as_values,
    check,
    check_group,
    join,
    refuse,
    require_inputs,
    warn_of_reordered_rows,
    with_step_shape,
)
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.model import HMM, check_model, with_dtype
from seqjax.hmm.scores import Steps
from seqjax.runtime.arrays import as_array, cast, is_known, is_on_host
from seqjax.semirings.elements import float_dtype


def read(model: HMM, sequences: Any, **extras: Any) -> Dataset:
    """Check a model, then check and encode sequences with any `inputs`, `labels` and `weights`."""
    check_model(model)
    warn_of_reordered_rows(sequences, extras)
    sizes = model.num_states, dynamics(model).num_inputs
    return encode(model, check(*join(sequences, model.emission), *sizes, **extras))


def read_group(model: HMM, group: Group) -> Dataset:
    """Do as `read` for some items of a stream."""
    dataset = check_group(group, model.num_states, model.emission, dynamics(model).num_inputs)
    with group.located():
        return encode(model, dataset)


def encode(model: HMM, dataset: Dataset) -> Dataset:
    """Encode the observations of checked sequences."""
    return dataset._replace(observations=encode_rows(model.emission, dataset.observations))


def encode_rows(emission: Emission, rows: Ragged) -> Ragged:
    """Turn joined observations into floats, or name the first one that is impossible."""
    number = int(np.argmax(rows.lengths > 0)) if len(rows.values) else 0
    rows = rows._replace(values=with_step_shape(rows.values, emission.observation_shape, number))
    return rows._replace(values=emission.encode(rows.values, functools.partial(refuse, rows)))


def check_steps(model: HMM, observations: Any, mask: Any, inputs: Any) -> tuple[HMM, Steps]:
    """Validate rectangular data, which may be traced; their values too, if they are known."""
    check_model(model)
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
    dtype = float_dtype(model, values if values.dtype.kind == "f" else None)
    if is_known(values, mask) or values.dtype.kind in "UO":
        values = _encoded(model.emission, values, shape, mask if is_known(mask) else None)
    num_inputs = dynamics(model).num_inputs
    require_inputs(num_inputs, inputs)
    if inputs is not None:
        inputs, expected_shape = as_array(inputs), (*shape, num_inputs)
        if inputs.shape != expected_shape:
            raise ValueError(f"inputs has shape {inputs.shape}; expected {expected_shape}")
        inputs = cast(inputs, dtype)
    return with_dtype(model, dtype), Steps(values.astype(dtype), mask, inputs)


def _encoded(emission: Emission, values: Any, shape: tuple[int, ...], mask: Any) -> np.ndarray:
    """Encode an array whose leading axes have `shape`, ignoring its masked steps."""
    rows = np.asarray(values).reshape(-1, *emission.observation_shape)
    if mask is not None:
        rows = rows.astype(object if rows.dtype.kind in "UO" else float)
        rows[~np.ravel(mask)] = np.nan
    lengths = np.full(math.prod(shape[:-1]), shape[-1])
    return encode_rows(emission, Ragged(rows, lengths)).values.reshape(values.shape)
