"""Users' sequences, in whatever form, to one checked array of floats."""

import functools
import math
from collections.abc import Iterable, Mapping, Set
from typing import Any

import jax
import numpy as np

from seqjax.arrays import as_array, is_known
from seqjax.data.ragged import Ragged
from seqjax.hmm.emissions.base import Emission, as_numbers


def as_values(sequence: Any) -> Any:
    """Return one sequence as an array. A string is a sequence of characters."""
    if type(sequence) is np.ndarray:
        return sequence
    if isinstance(sequence, str):
        return np.frombuffer(sequence.encode("utf-32-le"), "<U1")
    if isinstance(sequence, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(sequence), np.nan, sequence.data)
    if not is_known(sequence):
        return as_array(sequence)
    values = np.asarray(sequence)
    # NumPy would turn a NaN or a number among strings into a string.
    return np.asarray(sequence, object) if values.dtype.kind == "U" else values


def gather(data: Any, emission: Emission | None = None, alphabet: Any = ()) -> tuple[Ragged, bool]:
    """Join one sequence or many as they are, and say whether it was just one."""
    if any(
        isinstance(item, jax.core.Tracer) for item in (data if isinstance(data, list) else [data])
    ):
        raise TypeError(
            "the sequences are traced; under jit or vmap use hmm.to_chain or hmm.em_step"
        )
    if isinstance(data, np.ndarray) and data.dtype.names:
        raise TypeError(f"the array has the fields {data.dtype.names}; pass plain columns, [T, D]")
    step = None if emission is None else emission.observation_shape
    if isinstance(data, str):
        single = True
    elif hasattr(data, "__array__") and (data := as_values(data)).dtype != object:
        rank = 1 if step is None else len(step)
        single = data.ndim <= rank + 1 or data.shape[1:] == (1,)
    elif isinstance(data, np.ndarray) and data.ndim > 1:
        single = data.ndim == 2
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | Set | bytes):
        data = list(data)
        names = getattr(emission, "alphabet", alphabet if isinstance(alphabet, Iterable) else ())
        words = any(len(str(name)) > 1 for name in names)
        single = bool(data) and all(_is_step(item, step, words) for item in data)
    else:
        raise TypeError(f"got a {type(data).__name__}; pass a sequence, or a list of sequences")
    sequences = _each([data] if single else data, "observations")
    if step is not None:
        sequences = [_shaped(sequence, step, number) for number, sequence in enumerate(sequences)]
    joined = Ragged.of(sequences, "observations")
    return joined._replace(values=_shaped(joined.values, step, 0)) if step else joined, single


def encode(emission: Emission, raw: Ragged) -> Ragged:
    """Turn joined observations into floats, or name the first one that is impossible."""
    number = int(np.argmax(raw.lengths > 0)) if len(raw.values) else 0
    raw = raw._replace(values=_shaped(raw.values, emission.observation_shape, number))
    return raw._replace(values=emission.encode(raw.values, functools.partial(refuse, raw)))


def encode_padded(emission: Emission, values: Any, shape: tuple[int, ...], mask: Any) -> np.ndarray:
    """Do as `encode` for an array whose leading axes have `shape`, ignoring its masked steps."""
    rows = np.asarray(values).reshape(-1, *emission.observation_shape)
    if mask is not None:
        rows = rows.astype(object if rows.dtype.kind in "UO" else float)
        rows[~np.ravel(mask)] = np.nan
    lengths = np.full(math.prod(shape[:-1]), shape[-1])
    return encode(emission, Ragged(rows, lengths)).values.reshape(values.shape)


def refuse(joined: Ragged, bad: np.ndarray, expected: str) -> None:
    """Raise for the first marked value."""
    if bad.any():
        row, *column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        value = np.asarray(joined.values[row, *column]).item()
        within = f", column {column[0]}," if column and bad.shape[1] > 1 else ""
        raise ValueError(f"{value!r} at {joined.locate(row)}{within} is not {expected}")


def read_labels(labels: Any, like: Ragged, single: bool, num_states: int) -> np.ndarray:
    """Join each sequence's states, in which -1 means not known."""
    joined = _companion(labels, like, single, "labels", ())
    values = as_numbers(joined.values, functools.partial(refuse, joined))
    known = np.nan_to_num(values, nan=-1)
    wrong = (known < -1) | (known >= num_states) | (np.floor(known) < known)
    refuse(joined, wrong, f"a label: a state from 0 to {num_states - 1}, or -1 if it is not known")
    return known.astype(np.int32)


def read_inputs(inputs: Any, like: Ragged, single: bool, input_weights: Any) -> np.ndarray | None:
    """Join each sequence's inputs to the transitions."""
    require_inputs(input_weights, inputs)
    if inputs is None:
        return None
    joined = _companion(inputs, like, single, "inputs", np.shape(input_weights)[-1:])
    values = as_numbers(joined.values, functools.partial(refuse, joined))
    refuse(joined, np.isnan(values), "an input: those to the transitions cannot be missing")
    return values


def require_inputs(input_weights: Any, inputs: Any) -> None:
    """Refuse inputs that the model would ignore, or their absence when it needs them."""
    if inputs is None and input_weights is not None:
        raise ValueError("this model's transitions depend on inputs; pass inputs=...")
    if inputs is not None and input_weights is None:
        raise ValueError(
            "got inputs, but the model has no input_weights; add them with "
            "model._replace(input_weights=np.zeros((K, K, F))). A Regression's inputs are "
            "columns of the observations"
        )


def read_weights(weights: Any, count: int) -> np.ndarray:
    """Return a weight for each sequence."""
    values = np.ones(count) if weights is None else np.atleast_1d(np.asarray(weights, np.float64))
    if values.shape != (count,):
        raise ValueError(f"weights has shape {values.shape}; expected ({count},), one per sequence")
    for number in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
        raise ValueError(
            f"sequence {number} has weight {values[number]}; use a finite one, 0 or more"
        )
    return values


def _companion(data: Any, like: Ragged, single: bool, name: str, step: tuple[int, ...]) -> Ragged:
    sequences = _each([data] if single else data, name)
    if not single and not all(sequence.ndim for sequence in sequences):
        raise ValueError(
            f"{name} must hold a list for each of the {len(like.lengths)} sequences, with an entry "
            "for each of its positions"
        )
    joined = Ragged.of([_shaped(s, step, number, name) for number, s in enumerate(sequences)], name)
    joined.require_lengths(like.lengths, name)
    return joined._replace(values=_shaped(joined.values, step, 0))


def _each(sequences: Iterable[Any], name: str) -> list[np.ndarray]:
    arrays = []
    for number, sequence in enumerate(sequences):
        try:
            if isinstance(sequence, bytes):
                raise TypeError(f"{name}: sequence {number} is bytes; decode it to a string")
            arrays.append(as_values(sequence))
        except ValueError:
            shapes = [np.shape(step) for step in sequence]
            odd = next(t for t, shape in enumerate(shapes) if shape != shapes[0])
            raise ValueError(
                f"{name}: position {odd} of sequence {number} has shape {shapes[odd]}, but "
                f"earlier ones have shape {shapes[0]}; give them all one shape"
            ) from None
    return arrays


def _is_step(item: Any, step: tuple[int, ...] | None, words: bool) -> bool:
    """Whether an item of a list can only be one observation, and not a sequence."""
    if isinstance(item, str):
        return words or len(item) == 1
    if not isinstance(item, Iterable) or getattr(item, "ndim", 1) == 0:
        return True
    if step is None or math.prod(step) == 1:
        return False
    values = np.asarray(item, object)
    return values.shape == step and not np.ndim(values.flat[0])


def _shaped(values: np.ndarray, step: Any, number: int, name: str = "observations") -> np.ndarray:
    """Take `[T]` and `[T, 1]` alike, and refuse any other difference from the model's step."""
    if not values.ndim or values.shape[1:] == step:
        return values
    if not len(values) or math.prod(values.shape[1:]) == math.prod(step) == 1:
        return values.reshape(len(values), *step)
    raise ValueError(
        f"{name}: position 0 of sequence {number} has shape {values.shape[1:]}, but the model "
        f"expects {step}; an array is one sequence, so pass list(array) if its rows are several"
    )
