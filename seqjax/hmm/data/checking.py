"""Users' sequences, in whatever form, joined and checked with their labels, inputs and weights."""

import functools
import math
import warnings
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.batching.streams import Group
from seqjax.data.ragged import Ragged
from seqjax.hmm.emissions.base import Emission, as_numbers
from seqjax.runtime.arrays import as_array, is_known
from seqjax.runtime.internals import Tracer

NOTHING_TO_FIT = "there is nothing to fit: no sequence has an observation and a weight above 0"


class Dataset(NamedTuple):
    """The rows of all sequences, joined. The observations are floats once they are encoded."""

    observations: Ragged
    single: bool  # the user passed one sequence rather than a list
    weights: Float[np.ndarray, " sequences"]
    inputs: np.ndarray | None = None
    labels: np.ndarray | None = None

    @property
    def lengths(self) -> np.ndarray:
        return self.observations.lengths

    @property
    def row_weights(self) -> Float[np.ndarray, " rows"]:
        return np.repeat(self.weights, self.lengths)

    @property
    def has_data(self) -> bool:
        values = self.observations.values
        return bool((self.lengths * self.weights).any() and not np.isnan(values).all())

    def require_data(self) -> None:
        """Refuse to fit to nothing."""
        if not self.has_data:
            raise ValueError(NOTHING_TO_FIT)


def check(
    observations: Ragged,
    single: bool,
    num_states: int,
    num_inputs: int | None = None,
    *,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
) -> Dataset:
    """Check what goes with some sequences, which `join` has returned."""
    weights = read_weights(weights, len(observations.lengths))
    require_inputs(num_inputs, inputs)
    if num_inputs is not None:
        joined = _companion(inputs, observations, single, "inputs", (num_inputs,))
        inputs = as_numbers(joined.values, functools.partial(refuse, joined))
        refuse(joined, np.isnan(inputs), "an input: those to the transitions cannot be missing")
    if labels is not None:
        labels = _read_labels(labels, observations, single, num_states)
    return Dataset(observations, single, weights, inputs, labels)


def warn_of_reordered_rows(sequences: Any, extras: Mapping[str, Any]) -> None:
    """Warn of pandas inputs or labels that have their sequence's index in another order."""
    for name in ("inputs", "labels"):
        given: tuple[Any, Any] = sequences, extras.get(name)
        many = all(isinstance(each, list | tuple) for each in given)
        for own, other in zip(*given, strict=False) if many else [given]:
            if not (hasattr(own, "iloc") and hasattr(other, "iloc")):
                continue
            if not own.index.equals(other.index) and set(own.index) == set(other.index):
                warnings.warn(
                    f"{name} have the sequence's index in another order, and rows are matched by "
                    f"position; pass {name}.loc[sequence.index] to match them by label",
                    stacklevel=4,
                )
                break


def check_group(
    group: Group, num_states: int, emission: Emission | None = None, num_inputs: int | None = None
) -> Dataset:
    """Check some items of a stream, each of which is one sequence."""
    extras: dict[str, Any] = dict(group.columns)
    with group.located():
        return check(
            join_many(extras.pop("sequences"), emission), False, num_states, num_inputs, **extras
        )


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
    if values.dtype == object and hasattr(sequence, "isna"):  # pandas has its own missing values
        return np.where(np.asarray(sequence.isna()), np.nan, values)
    # NumPy would turn a NaN or a number among strings into a string.
    return np.asarray(sequence, object) if values.dtype.kind == "U" else values


def join(data: Any, emission: Emission | None = None, alphabet: Any = ()) -> tuple[Ragged, bool]:
    """Join one sequence or many as they are, and say whether it was just one."""
    if any(isinstance(item, Tracer) for item in (data if isinstance(data, list) else [data])):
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
        lags = getattr(emission, "lags", 0)
        sequences = [with_step_shape(x, step, n, lags=lags) for n, x in enumerate(sequences)]
    joined = Ragged.of(sequences, "observations")
    return joined._replace(
        values=with_step_shape(joined.values, step, 0)
    ) if step else joined, single


def join_many(sequences: list[Any], emission: Emission | None = None) -> Ragged:
    """Join items that are each one sequence, though a list of them might pass for just one."""
    joined, _ = join([*sequences, []], emission)
    return joined._replace(lengths=joined.lengths[:-1])


def refuse(joined: Ragged, bad: np.ndarray, expected: str) -> None:
    """Raise for the first marked value."""
    if bad.any():
        row, *column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        value = np.asarray(joined.values[row, *column]).item()
        within = f", column {column[0]}," if column and bad.shape[1] > 1 else ""
        raise ValueError(f"{value!r} at {joined.locate(row)}{within} is not {expected}")


def _read_labels(labels: Any, like: Ragged, single: bool, num_states: int) -> np.ndarray:
    """Join each sequence's states, in which -1 means not known."""
    joined = _companion(labels, like, single, "labels", ())
    values = as_numbers(joined.values, functools.partial(refuse, joined))
    known = np.nan_to_num(values, nan=-1)
    wrong = (known < -1) | (known >= num_states) | (np.floor(known) < known)
    refuse(joined, wrong, f"a label: a state from 0 to {num_states - 1}, or -1 if it is not known")
    return known.astype(np.int32)


def require_inputs(num_inputs: int | None, inputs: Any) -> None:
    """Refuse inputs that the model would ignore, or their absence when it needs them."""
    if inputs is None and num_inputs is not None:
        raise ValueError("this model's transitions depend on inputs; pass inputs=...")
    if inputs is not None and num_inputs is None:
        raise ValueError(
            "got inputs, but the model has no input_weights; pass them to hmm.fit, or add them "
            "with model._replace(input_weights=np.zeros((K, K, F))). A Regression's inputs are "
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
    joined = Ragged.of(
        [with_step_shape(s, step, number, name) for number, s in enumerate(sequences)], name
    )
    joined.require_lengths(like.lengths, name)
    return joined._replace(values=with_step_shape(joined.values, step, 0))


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


def with_step_shape(
    values: np.ndarray, step: Any, number: int, name: str = "observations", lags: int = 0
) -> np.ndarray:
    """Take `[T]` and `[T, 1]` alike, and refuse any other difference from the model's step."""
    if not values.ndim or values.shape[1:] == step:
        return values
    if not len(values) or math.prod(values.shape[1:]) == math.prod(step) == 1:
        return values.reshape(len(values), *step)
    remedy = "an array is one sequence, so pass list(array) if its rows are several"
    remedy = f"an autoregression takes hmm.lagged(series, {lags})" if lags else remedy
    raise ValueError(
        f"{name}: position 0 of sequence {number} has shape {values.shape[1:]}, but the model "
        f"expects {step}; {remedy}"
    )
