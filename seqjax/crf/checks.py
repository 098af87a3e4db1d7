"""Errors for features that do not suit a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqjax.checks import broadcasts
from seqjax.crf.features import Features, Sparse


def check_shapes(model: Any, features: Features, mask: Any = None) -> None:
    """Refuse weights or features of the wrong shape."""
    if model.state.ndim != 2:
        raise ValueError(f"the state weights have shape {model.state.shape}; expected (F, K)")
    k = model.num_labels
    rows = {"transition": (k, k), "start": (k,), "end": (k,), "edge": (-1, k, k), "function": (-1,)}
    for name, shape in rows.items():
        table = getattr(model, name)
        if table is not None and table.shape != tuple(
            table.shape[0] if size < 0 and table.ndim else size for size in shape
        ):
            wanted = str(shape).replace("-1", "features")
            raise ValueError(f"the {name} weights have shape {table.shape}; expected {wanted}")

    blocks = {name: block for name, block in features._asdict().items() if block is not None}
    if not blocks:
        raise ValueError("the features are empty; give state, edge or function features")
    positions = {
        name: _positions(name, block, getattr(model, name), k) for name, block in blocks.items()
    }
    shape = next(iter(positions.values()))
    if len(set(positions.values())) > 1:
        raise ValueError(f"the features cover different positions, {positions}; make them agree")
    if mask is not None and (mask.shape[-1:] != shape[-1:] or not broadcasts(mask.shape, shape)):
        raise ValueError(f"mask has shape {mask.shape} but the features cover {shape}; match them")


def check_features(
    model: Any, features: Features, mask: Any = None, locate: Callable[[int], str] | None = None
) -> None:
    """Refuse an id that the model lacks, or a value that is not finite, at a live position."""

    def refuse(bad: np.ndarray, values: np.ndarray, axes: int, message: str) -> None:
        if mask is not None:
            bad = bad & np.expand_dims(np.asarray(mask), tuple(range(-axes, 0)))
        if bad.any():
            index = np.argwhere(bad)[0].tolist()
            *row, position = index[:-axes]
            where = f"position {position}" + "".join(f" of sequence {n}" for n in row[-1:])
            raise ValueError(message.format(values[*index], locate(position) if locate else where))

    for name, block in features._asdict().items():
        values = block
        if isinstance(block, Sparse):
            ids, values, size = np.asarray(block.ids), block.values, len(getattr(model, name))
            remedy = f"use 0 to {size - 1}, or -1 for an empty slot"
            outside = (ids < -1) | (ids >= size)
            refuse(outside, ids, 1, f"{name} feature {{}} at {{}} is out of range; {remedy}")
            values = None if values is None else np.where(ids < 0, 0, values)
        if values is not None:
            values, axes = np.asarray(values), 3 if name == "function" else 1
            message = f"a {name} feature has value {{}} at {{}}; use finite values"
            refuse(~np.isfinite(values), values, axes, message)


def _positions(name: str, block: Any, table: Any, num_labels: int) -> tuple[int, ...]:
    if table is None:
        raise ValueError(
            f"got {name} features but the model has no {name} weights; "
            f"build it with CRF.zeros(num_{name}s=...)"
        )
    if not isinstance(block, Sparse):
        row = (num_labels + 1, num_labels, len(table)) if name == "function" else (len(table),)
        if block.shape[-len(row) :] != row or block.ndim <= len(row):
            raise ValueError(
                f"the {name} features have shape {block.shape} but the model expects "
                f"(..., T, {', '.join(map(str, row))}); if they are ids, wrap them in Sparse"
            )
        return block.shape[: -len(row)]
    if block.ids.size and block.ids.dtype.kind not in "iu":
        raise TypeError(f"the {name} ids have type {block.ids.dtype}; pass integers")
    if block.ids.ndim < 2:
        raise ValueError(
            f"the {name} ids have shape {block.ids.shape}; expected (..., T, slots), so pass "
            "ids[:, None] for one feature at each position"
        )
    if block.values is not None and block.values.shape != block.ids.shape:
        raise ValueError(
            f"the {name} values have shape {block.values.shape} but their ids have shape "
            f"{block.ids.shape}; match them"
        )
    return block.ids.shape[:-1]
