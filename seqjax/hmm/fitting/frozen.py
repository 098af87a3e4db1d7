"""Naming the parameters that a fit must leave as they are, or keep equal in all states."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from seqjax import pytrees
from seqjax.hmm.emissions.base import Frozen, within
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters.ranges import Range
from seqjax.runtime.arrays import as_array, is_known

Freeze = str | Iterable[str] | Mapping[str, Any]
"""Names of groups or fields; or a mask for each, over the field's leading axes."""


def resolve(model: HMM, frozen: Freeze) -> Frozen:
    """Return a full mask for each frozen field, under a path such as `emission.means`."""
    masks: dict[str, Any] = {}
    for path, field, mask in _matches(model, frozen, "freeze"):
        masks[path] = masks.get(path, False) | _full(
            mask, field.shape, path, ranges_of(model)[path]
        )
    return masks


def resolve_shared(model: HMM, shared: Freeze) -> Frozen:
    """Return a full mask for each shared field of the emission, from masks for one state."""
    masks: dict[str, Any] = {}
    for path, field, mask in _matches({"emission": model.emission}, shared, "share"):
        full = np.broadcast_to(
            _full(mask, field.shape[1:], path, ranges_of(model)[path]), field.shape
        )
        masks[path] = masks.get(path, False) | full
    return masks


def of_emission(frozen: Frozen) -> Frozen:
    """Return the emission's masks, under its own names for its fields."""
    return within(frozen, "emission")


def restore(new: Any, old: Any, frozen: Frozen) -> Any:
    """Put the old values back in the frozen entries. NumPy values are restored without rounding."""

    def choose(path: str, now: Any, before: Any) -> Any:
        mask = frozen.get(path)
        if mask is None:
            return now
        if not isinstance(now, np.ndarray):
            return jnp.where(mask, before, now)
        return before if mask.all() else np.where(mask, before, now)

    return pytrees.map_named(choose, new, old) if frozen else new


def _matches(tree: Any, names: Freeze, verb: str) -> Iterator[tuple[str, Any, Any]]:
    if not isinstance(names, Mapping):
        names = dict.fromkeys([names] if isinstance(names, str) else names or (), True)
    fields = pytrees.named_leaves(tree)
    for name, mask in names.items():
        paths = [path for path in fields if _plain(name) in _plain(path)]
        if not paths:
            known = ", ".join(_plain(path).strip(".") for path in fields)
            raise ValueError(f"cannot {verb} {name!r}; this model has {known}")
        yield from ((path, fields[path], mask) for path in paths)


def _plain(name: str) -> str:
    return f".{name}.".replace(".log_", ".")


def _full(mask: Any, shape: tuple[int, ...], path: str, allowed: Range) -> Any:
    mask = as_array(mask)
    if mask.dtype != bool or mask.shape != shape[: mask.ndim]:
        raise ValueError(
            f"the mask for {path} has shape {mask.shape} and type {mask.dtype}; pass booleans of "
            f"shape {shape}, or of its leading axes"
        )
    full = mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)) | np.zeros(shape, bool)
    if (
        allowed.joint_axes == 2
        and is_known(full)
        and (full.any((-2, -1)) != full.all((-2, -1))).any()
    ):
        raise ValueError(f"cannot freeze part of a matrix in {path}; freeze each one whole")
    return full
