"""A tagger's model file, and those of CRF++ and CRFsuite."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from seqjax import crf, storage
from seqjax.storage.files import StrPath, plain_file
from seqjax.storage.models import kind_of, to_bytes
from seqjax.tagger import tables
from seqjax.tagger.features import Features
from seqjax.tagger.formats import crfpp, crfsuite
from seqjax.tagger.model import Reading, TaggerModel

RECOMPOSED = "its features are in NFC and the corpus is not; convert the corpus to NFC"
_OTHER_KINDS = {
    "optimize.Checkpoint": "a checkpoint, not a model; resume its fit, which then writes the model",
    "nn.File": "a neural tagger; open it with seqjax.nn.Tagger.load",
}


@storage.register("tagger.File")
class _File(NamedTuple):
    labels: Sequence[str]
    extractor: str
    strings: dict[str, np.ndarray]
    tables: dict[str, dict[str, np.ndarray]]  # the weights that are not zero, and where they lie
    local: bool
    fields: Sequence[str]
    segments: bool
    reading: Reading = Reading()


def write(path: StrPath, model: TaggerModel) -> None:
    """Write a model file."""
    storage.save(path, _described(model))


def size_of(model: TaggerModel) -> int:
    """Return the size of a model's file, in bytes."""
    return len(to_bytes(_described(model)))


def read(path: StrPath, encoding: str) -> TaggerModel:
    """Read a model file of seqjax, CRF++ or CRFsuite."""
    with plain_file(path) as plain:
        if crfpp.is_model(plain):
            labels, features, state, edge, transition = crfpp.read_model(plain, encoding=encoding)
            weights = crf.CRF(state, transition, edge=edge if len(edge) else None)
            return TaggerModel(tuple(labels), features, weights)
        return crfsuite.read_model(plain) if crfsuite.is_model(plain) else _read(plain)


def _described(model: TaggerModel) -> _File:
    strings, settings = model.features.to_arrays()
    fields = jax.device_get(model.weights)._asdict().items()
    packed = {name: _packed(table) for name, table in fields if table is not None}
    reading = model.local, model.fields, model.segments, model.reading
    return _File(model.labels, settings["extractor"], strings, packed, *reading)


def _read(path: StrPath) -> TaggerModel:
    if (kind := kind_of(path)) in _OTHER_KINDS:
        raise ValueError(f"{path} is {_OTHER_KINDS[kind]}")
    file = storage.load(path)
    if not isinstance(file, _File):
        raise ValueError(f"{path} holds a {type(file).__name__}, not a tagger; use storage.load")
    try:
        features = Features.from_arrays(file.strings, {"extractor": file.extractor})
        k = len(file.labels)
        shapes = {"state": (len(features.state), k), "edge": (len(features.edge), k, k)}
        weights = crf.CRF(
            **{n: _unpacked(shapes.get(n, (k, k)), **t) for n, t in file.tables.items()}
        )
        weights = crf.CRF(weights.state, *map(tables.dense, weights[1:]))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return TaggerModel(
        tuple(file.labels),
        features,
        weights,
        file.local,
        tuple(file.fields),
        file.segments,
        file.reading,
    )


def export(path: StrPath, model: TaggerModel, encoding: str) -> None:
    """Write a CRF++ text model."""
    if model.local:
        raise ValueError("CRF++ cannot decode an MEMM; train a CRF, or save it as a seqjax model")
    if model.reading.was_recomposed:
        raise ValueError(f"CRF++ would misread this model, since {RECOMPOSED}")
    k, weights = len(model.labels), jax.device_get(model.weights)
    edge = np.zeros((len(model.features.edge), k, k)) if weights.edge is None else weights.edge
    transition = np.zeros((k, k)) if weights.transition is None else weights.transition
    text = crfpp.TextModel(
        list(model.labels), model.features, tables.dense(weights.state), edge, transition
    )
    crfpp.write_model(path, text, encoding=encoding)


def _packed(table: tables.Table) -> dict[str, np.ndarray]:
    """Return the non-zero weights, with a bitmap of their cells, or indices if that is smaller."""
    (cells, values), size = tables.to_cells(table), math.prod(table.shape)
    if size > 32 * len(cells):
        return {"cells": cells.astype(np.min_scalar_type(size)), "values": values}
    present = np.zeros(size, bool)
    present[cells] = True
    return {"present": np.packbits(present), "values": values}


def _unpacked(shape: tuple[int, ...], values: Any, present: Any = None, cells: Any = None) -> Any:
    size = math.prod(shape)
    cells = cells.astype(int) if present is None else np.flatnonzero(np.unpackbits(present))
    rising = (np.diff(cells, prepend=-1, append=size) > 0).all()
    fits = present is None or len(present) == -(-size // 8)
    if not (rising and fits and cells.shape == values.shape and np.isfinite(values).all()):
        raise ValueError(f"its weights are not a finite table of shape {shape}")
    return tables.from_cells(cells, values, shape)
