"""Checking one sequence or a padded batch, for the calls that also work under `jit`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.checks import as_mask, broadcasts, check_range
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import companions, entries, frames
from seqjax.hmm.data.checking import Dataset, require_drivers
from seqjax.hmm.data.encoding import encode_rows, settle
from seqjax.hmm.data.reading import one_step
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.emissions.base import Emission
from seqjax.hmm.model import HMM, Names, check_model, with_dtype
from seqjax.hmm.scores import Steps
from seqjax.runtime.arrays import as_array, as_indices, cast, is_known, is_on_host, is_symbolic
from seqjax.semirings.elements import float_dtype
from seqjax.semirings.logspace import nan_unless

Shape = tuple[int, ...]


def check_steps(
    model: HMM,
    observations: Any,
    mask: Any = None,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
) -> tuple[HMM, Steps]:
    """Validate rectangular data; their values too, if they are known.

    On the host this settles the call's precision, as `encoding.read` does.
    """
    check_model(model)
    observations, inputs, times = _by_names(model, observations, inputs, times)
    values, mask, shape = _shaped(model.emission, observations, mask)
    inputs = None if inputs is None else as_values(inputs)
    if is_on_host(model, values, mask, inputs):
        rows = np.asarray(values).reshape(math.prod(shape), *model.emission.observation_shape)
        given = Drivers(None if inputs is None else np.reshape(inputs, (-1, 1)))
        settle(model, Dataset(Ragged(rows, np.zeros(0, int)), True, np.ones(1), given))
    dtype = float_dtype(model, values if values.dtype.kind == "f" else None)
    dtype = np.dtype(float) if precision.has_widened() else dtype
    if is_known(values, mask) or values.dtype.kind in "UO":
        values = _encoded(model.emission, values, shape, mask if is_known(mask) else None)

    require_drivers(model, inputs=inputs, initial_inputs=initial_inputs, times=times)
    drivers = Drivers()
    if inputs is not None:
        expected = (*shape, dynamics(model).num_inputs)
        drivers = drivers._replace(inputs=cast(_with_shape(inputs, expected, "inputs"), dtype))
    if initial_inputs is not None:
        rows, first = _at_first(model, initial_inputs, mask, shape)
        drivers = drivers._replace(initial_inputs=cast(rows, dtype), first=first)
    if times is not None:
        drivers = drivers._replace(gaps=cast(_gaps(as_values(times), mask, shape), dtype))
    labels = None if labels is None else _labels(labels, model.num_states, mask, shape)
    model, steps = with_dtype(model, dtype), Steps(values.astype(dtype), mask, drivers, labels)
    return model, steps if model.is_exact is None else _with_entries(model, steps, shape)


def _by_names(model: HMM, observations: Any, inputs: Any, times: Any) -> tuple[Any, Any, Any]:
    """Match the frames of one sequence by column name and index, as `encoding.read` does."""
    names = model.names or Names()
    if is_pandas(observations):
        if observations.index.nlevels > 1 and observations.index.droplevel(-1).nunique() > 1:
            raise ValueError("this call takes one sequence or a padded batch, and not a panel")
        frames.require_order(observations.index)
        inputs, times = (
            frames.aligned(data, observations.index, what) if is_pandas(data) else data
            for what, data in {"inputs": inputs, "times": times}.items()
        )
    return (
        frames.by_names(observations, names.columns, "the observations"),
        frames.by_names(inputs, names.inputs, "the inputs"),
        times,
    )


def _shaped(emission: Emission, observations: Any, mask: Any) -> tuple[Any, Any, Shape]:
    """Return the observations, the mask broadcast to the batch, and the shape `(*batch, T)`."""
    try:
        values = as_values(observations)
    except ValueError:
        raise ValueError("observations is ragged; pad it to one length, and pass a mask") from None
    mask, step = None if mask is None else as_mask(mask), emission.observation_shape
    if step == (1,) and (
        values.ndim == 1 or values.shape[-1:] != step or np.shape(mask) == values.shape
    ):
        values = values[..., None]
    shape = values.shape[: values.ndim - len(step)]
    if not shape or values.shape[len(shape) :] != step:
        expected = ", ".join(map(str, ("...", "T", *step)))
        remedy = ", as hmm.lagged gives" if getattr(emission, "lags", 0) else ""
        raise ValueError(f"observations has shape {values.shape}; expected ({expected}){remedy}")
    if mask is None:
        return values, None, shape
    if mask.shape[-1:] != shape[-1:] or mask.ndim > len(shape) or not broadcasts(mask.shape, shape):
        raise ValueError(f"mask has shape {mask.shape}; expected {shape}, like the observations")
    return values, _numpy(shape, mask).broadcast_to(mask, shape), shape


def _encoded(emission: Emission, values: Any, shape: Shape, mask: Any) -> np.ndarray:
    """Encode an array whose leading axes have `shape`, ignoring its masked steps."""
    rows = np.asarray(values).reshape(-1, *emission.observation_shape)
    if mask is not None:
        rows = rows.astype(object if rows.dtype.kind in "UO" else float)
        rows[~np.ravel(mask)] = np.nan
    return encode_rows(emission, _joined(rows, shape)).values.reshape(values.shape)


def _with_shape(covariates: Any, expected: tuple[Any, ...], what: str) -> Any:
    covariates = covariates[..., None] if (*covariates.shape, 1) == expected else covariates
    if covariates.shape != expected:
        raise ValueError(f"{what} has shape {covariates.shape}; expected {expected}")
    return covariates


def _at_first(model: HMM, given: Any, mask: Any, shape: Shape) -> tuple[Any, Any]:
    """Return the first state's covariates at every step, and a mark on each first step."""
    what, names = "initial_inputs", (model.names or Names()).initial_inputs
    if len(shape) == 1:
        rows = one_step(given, names, what).reshape(-1)
    else:
        rows = as_values(frames.by_names(given, names, f"the {what}"))
    rows = _with_shape(rows, (*shape[:-1], dynamics(model).num_initial_inputs), what)
    numpy = _numpy(shape, rows, mask)
    live = numpy.ones(shape, bool) if mask is None else mask
    each = numpy.broadcast_to(rows[..., None, :], (*shape, rows.shape[-1]))
    return each, live & (live.cumsum(-1) == 1)


def _gaps(times: Any, mask: Any, shape: Shape) -> Any:
    """Return the time since the last live step. Under `jit`, one that is negative is NaN."""
    if times.shape not in (shape, shape[-1:]):
        raise ValueError(f"times has shape {times.shape}; expected {shape}")
    if is_known(times, mask) and not is_symbolic(*shape):
        kept, gaps = np.ones(shape, bool) if mask is None else np.asarray(mask), np.zeros(shape)
        own = Ragged(np.broadcast_to(times, shape)[kept], np.ravel(kept.sum(-1)))
        gaps[kept] = companions.gaps(own)
        return gaps
    if is_known(times):  # a large offset would cost digits in float32
        times = np.asarray(times) - np.nanmin(times)
    live, axis = jnp.ones(shape, bool) if mask is None else mask, len(shape) - 1
    times, places = jnp.broadcast_to(times, shape), jax.lax.broadcasted_iota(int, shape, axis)
    latest = jax.lax.cummax(jnp.where(live, places, -1), axis)
    before = jnp.where(places > 0, jnp.roll(latest, 1, -1), -1)
    found = jnp.where(live & (before >= 0), times - jnp.take_along_axis(times, before, -1), 0.0)
    return nan_unless(found >= 0, found)


def _labels(labels: Any, size: int, mask: Any, shape: Shape) -> Any:
    labels = as_array(labels)
    if labels.shape != shape or labels.dtype.kind not in "iu":
        raise ValueError(
            f"labels has shape {labels.shape} and type {labels.dtype}; "
            f"expected integers of shape {shape}"
        )
    labels = np.asarray(labels) if is_on_host(labels) else labels
    check_range(labels * (labels != -1), size, mask, "label")
    # A label below -1 becomes `size`, which gives NaN under `jit`.
    return as_indices(labels, size) + (labels < -1) * np.int32(size + 1)


def _with_entries(model: HMM, steps: Steps, shape: Shape) -> Steps:
    if not is_on_host(model, steps):
        return entries.of_padded(model, steps)
    rows = np.reshape(steps.observations, (math.prod(shape), *model.emission.observation_shape))
    live = True if steps.mask is None else np.ravel(steps.mask)
    labels = None if steps.labels is None else np.where(live, np.ravel(steps.labels), -1)
    found = entries.of_rows(model, _joined(rows, shape), labels).reshape(*shape, model.num_states)
    return steps._replace(drivers=steps.drivers._replace(entries=found))


def _joined(rows: np.ndarray, shape: Shape) -> Ragged:
    return Ragged(rows, np.full(math.prod(shape[:-1]), shape[-1]))


def _numpy(shape: Shape, *arrays: Any) -> Any:
    """Return NumPy if it can do the work, which saves compiling for this shape."""
    are_plain = all(isinstance(x, np.ndarray | None) for x in arrays) or is_on_host(arrays)
    return np if are_plain and not is_symbolic(*shape) else jnp
