"""Checkpoints of formats 1 and 2, which identify a leaf by its position and not by a name.

Format 2 has the leaves in the current states' order, so changing a state needs a conversion here.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

Parts = dict[str, list[Any]]
Leaves = Mapping[str, Any]  # the leaves of the fit's initial state, by name

NUMBERS_IN: dict[str, list[Any]] = {
    "crf": [0],
    "locally_normalized": [True, 0],
    "memm": [True],
    "structured_hinge": [-2],
}
"""The numbers by which a checkpoint identifies each built-in loss. They must never change."""


def unrecorded(version: int, now: Mapping[str, str], has_starts: bool) -> tuple[str, ...]:
    """Return the options not to compare, as an old file has them in a form we cannot rebuild."""
    if version > 1:
        return ()
    if now.get("trainer") in ("'SGD'", "'Adam'"):  # it recorded these as a `Minibatch`
        return "trainer", "optimizer", "loss", "epochs", "learning_rate"
    return () if has_starts else ("starting model",)


def upgraded(version: int, saved: Parts, identity: Mapping[str, str], first: Leaves) -> Parts:
    """Return the parts as format 2 has them. A `ValueError` says how the fits differ."""
    if version > 1:
        return saved
    kept = {name: saved[name] for name in saved if name.startswith(("iteration", "run "))}
    state = [leaf for name in saved if name not in kept for leaf in saved[name]]
    kind = identity.get("method", "crf" if "trainer" in identity else "nn").strip("'")
    return kept | _FROM_FORMAT_1.get(kind, _leading)(state, first)


def _leading(saved: list[Any], first: Leaves) -> Parts:
    return {"state": saved[: len(first)]}  # any further leaves are computed again


def _descend(saved: list[Any], first: Leaves) -> Parts:
    return {"state": saved[:-1], "objectives": saved[-1:]}


def _lbfgs(saved: list[Any], first: Leaves) -> Parts:
    return {"state": saved, "objectives": [saved[list(first).index("here.value")]]}


def _baum_welch(saved: list[Any], first: Leaves) -> Parts:
    """Format 1's record of the starting model cannot be compared, so compare the models' shapes."""
    if list(map(np.shape, saved[:-2])) != list(map(np.shape, _under("models.", first))):
        raise ValueError("a different starting model")
    return {"state": [*saved, *_under("progress.", first)]}


def _crf(saved: list[Any], first: Leaves) -> Parts:
    return {"state": list(map(_repadded, saved, first.values()))}


def _network(saved: list[Any], first: Leaves) -> Parts:
    """Split format 1's single Adam state into one for the encoder and one for the head."""
    prefix, leaves = "inner.0.params.", iter(saved)
    encoder = [name.startswith(f"{prefix}encoder.") for name in first if name.startswith(prefix)]
    params, [count], means, squares, [key], best = (
        list(itertools.islice(leaves, n or len(encoder))) for n in (0, 1, 0, 0, 1, 0)
    )
    scores, epoch, done, total, loss = leaves
    state = [*params]
    for members in encoder, [not member for member in encoder]:
        state += [_copy(count), *itertools.compress(means + squares, 2 * members)]
    state += [key, total, epoch, done, *(best if done or not epoch else map(_copy, params)), loss]
    return {"state": state, "early stopping": [*best, scores]}


_FROM_FORMAT_1: dict[str, Callable[[list[Any], Leaves], Parts]] = {
    "baum_welch": _baum_welch,
    "crf": _crf,
    "descend": _descend,
    "lbfgs": _lbfgs,
    "nn": _network,
}


def _under(prefix: str, leaves: Leaves) -> list[Any]:
    return [leaf for name, leaf in leaves.items() if name.startswith(prefix)]


def _copy(leaf: Any) -> Any:
    return jax.device_put(np.array(leaf))  # a step donates its leaves, so none may be shared


def _repadded(saved: Any, like: Any) -> Any:
    """Add or drop the zeros that belong to spare features and to the ends of lanes."""
    if np.shape(saved) == np.shape(like):
        return saved
    common = tuple(map(slice, np.minimum(saved.shape, like.shape)))
    leaf = np.zeros(like.shape, saved.dtype)
    leaf[common] = np.asarray(saved)[common]
    return jax.device_put(leaf)


OPTIONS_OF = {"structured_hinge": {"cost": None}}
"""The keywords that the library's losses had when checkpoints first named them."""
