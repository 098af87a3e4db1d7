"""Parameters that a fit must leave as they are."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.arrays import as_array, is_known
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.model import HMM

Freeze = str | Iterable[str] | Mapping[str, Any]
"""Names of groups or fields; or a mask for each, over the field's leading axes."""


def resolve(model: HMM, frozen: Freeze) -> Frozen:
    """Return a full mask for each frozen field, under a path such as `emission.means`."""
    if not isinstance(frozen, Mapping):
        frozen = dict.fromkeys([frozen] if isinstance(frozen, str) else frozen or (), True)
    fields = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(model)}
    masks: dict[str, Any] = {}
    for name, mask in frozen.items():
        matches = [path for path in fields if _plain(name) in _plain(path)]
        if not matches:
            known = ", ".join(_plain(path).strip(".") for path in fields)
            raise ValueError(f"cannot freeze {name!r}; this model has {known}")
        for path in matches:
            masks[path] = masks.get(path, False) | _full(mask, fields[path], path)
    return masks


def of_emission(frozen: Frozen) -> Frozen:
    """Return the emission's masks, under its own names for its fields."""
    own = "emission."
    return {path.removeprefix(own): mask for path, mask in frozen.items() if path.startswith(own)}


def restore(new: HMM, old: HMM, frozen: Frozen) -> HMM:
    """Put the old values back in the frozen entries. Those on the host keep all their bits."""

    def choose(path: Any, now: Any, before: Any) -> Any:
        mask = frozen.get(_name(path))
        if mask is None:
            return now
        if not isinstance(now, np.ndarray):
            return jnp.where(mask, before, now)
        return before if mask.all() else np.where(mask, before, now)

    return jax.tree.map_with_path(choose, new, old)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _plain(name: str) -> str:
    return f".{name}.".replace(".log_", ".")


def _full(mask: Any, field: Any, path: str) -> Any:
    mask = as_array(mask)
    if mask.dtype != bool or mask.shape != field.shape[: mask.ndim]:
        raise ValueError(
            f"the mask for {path} has shape {mask.shape} and type {mask.dtype}; pass booleans of "
            f"shape {field.shape}, or of its leading axes"
        )
    full = mask.reshape(mask.shape + (1,) * (field.ndim - mask.ndim)) | np.zeros(field.shape, bool)
    square = "covariance" in path and field.shape[-1] == field.shape[-2]
    if square and is_known(full) and (full.any((-2, -1)) != full.all((-2, -1))).any():
        raise ValueError(f"cannot freeze part of a matrix in {path}; freeze each one whole")
    return full
