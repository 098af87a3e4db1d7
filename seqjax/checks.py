"""The checks on options, masks and keys that every package shares. An error names the remedy."""

import math
import numbers
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax.runtime.arrays import as_array, cast, is_key, is_known, is_symbolic


def require_counts(least: int, **options: Any) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    for name, value in options.items():
        if not is_known(value):
            raise TypeError(f"{name} is traced but sets a shape; name it in jit's static_argnames")
        if not isinstance(_scalar(value), numbers.Integral) or value < least:
            raise ValueError(f"{name} is {value!r}; pass a whole number, {least} or more")


def require_fixed(size: Any, what: str) -> None:
    """Refuse a size that sets the number of states, if `jax.export` has left it open."""
    if is_symbolic(size):
        raise ValueError(f"{what} is the symbol {size}; pad it to a fixed size for export")


def require_numbers(below: float = math.inf, **options: Any) -> None:
    """Refuse an option that is not a number from 0 up to, but not including, `below`."""
    for name, value in options.items():
        if not isinstance(_scalar(value), numbers.Real) or not 0 <= value < below:
            bound = f" and less than {below:g}" if below < math.inf else ""
            raise ValueError(f"{name} is {value!r}; pass a finite number, 0 or more{bound}")


def check_positive(name: str, value: Any) -> Any:
    """Return a number above 0, or an array of them, in a form that `jit` will trace."""
    if is_known(value):
        known = np.asarray(value)
        real = known.dtype.kind in "iu" or jax.dtypes.issubdtype(known.dtype, np.floating)
        if not (real and ((known > 0) & np.isfinite(known)).all()):
            raise ValueError(f"{name} is {value!r}; pass a finite number above 0")
    return np.float64(value) if isinstance(value, numbers.Real) else as_array(value)


def as_mask(mask: Any) -> Any:
    """Return a mask as booleans. Refuse an additive mask, whose 0 for "live" would become False."""
    values = as_array(mask)
    if values.dtype != bool and is_known(values) and not (np.asarray(values) >= 0).all():
        raise ValueError("mask has a negative or NaN entry; pass True where a position is live")
    return values.astype(bool) if isinstance(values, np.ndarray) else cast(values, bool)


def check_key(key: Any) -> PRNGKeyArray:
    """Return a random key, or an array of them, in its typed form."""
    if is_key(key):
        return key
    if getattr(key, "dtype", None) != np.uint32:
        raise TypeError(
            f"the first argument has type {type(key).__name__} but must be a random key, such as "
            "jax.random.key(0)"
        )
    return jax.random.wrap_key_data(key)


def check_range(indices: Any, size: int, mask: Any, name: str) -> None:
    """Refuse an index outside `range(size)` at a live position. Traced values are not checked."""
    if not is_known(indices, mask):
        return
    indices, live = np.broadcast_arrays(indices, True if mask is None else np.asarray(mask, bool))
    outside = np.argwhere(live & ((indices < 0) | (indices >= size)))
    if len(outside):
        *row, position = outside[0].tolist()
        where = f"position {position}" + (f" of sequence {', '.join(map(str, row))}" if row else "")
        raise ValueError(
            f"{name} {indices[*outside[0]]} at {where} is out of range; "
            f"use 0 to {size - 1}, or mask that position"
        )


def broadcasts(*shapes: tuple[int, ...]) -> bool:
    """Whether the shapes broadcast together."""
    try:
        jax.lax.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value
