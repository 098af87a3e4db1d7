"""A tagger's model file, and CRF++'s text models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from seqjax import crf, storage
from seqjax.data.lines import Source
from seqjax.storage.files import StrPath
from seqjax.tagger import crfpp
from seqjax.tagger.features import Features
from seqjax.tagger.model import TaggerModel


@storage.register("tagger.File")
class _File(NamedTuple):
    labels: Sequence[str]
    extractor: str
    strings: dict[str, np.ndarray]
    tables: dict[str, dict[str, np.ndarray]]  # which weights are not zero, as bits; and those
    local: bool
    fields: Sequence[str]
    segments: bool


def write(path: StrPath, model: TaggerModel) -> None:
    """Write a model file."""
    strings, settings = model.features.to_arrays()
    tables = {
        name: {"present": np.packbits(table != 0), "values": table[table != 0]}
        for name, table in jax.device_get(model.weights)._asdict().items()
        if table is not None
    }
    reading = model.local, model.fields, model.segments
    storage.save(path, _File(model.labels, settings["extractor"], strings, tables, *reading))


def read(path: Source, encoding: str) -> TaggerModel:
    """Read a model file, or a CRF++ text model."""
    if crfpp.is_model(path):
        labels, features, state, edge, transition = crfpp.read_model(path, encoding=encoding)
        weights = crf.CRF(state, transition, edge=edge if len(edge) else None)
        return TaggerModel(tuple(labels), features, weights)
    file = storage.load(path)
    if not isinstance(file, _File):
        raise ValueError(f"{path} holds a {type(file).__name__}, not a tagger; use storage.load")
    try:
        features = Features.from_arrays(file.strings, {"extractor": file.extractor})
        k = len(file.labels)
        shapes = {"state": (len(features.state), k), "edge": (len(features.edge), k, k)}
        tables = {n: _unpacked(shapes.get(n, (k, k)), **t) for n, t in file.tables.items()}
        weights = crf.CRF(**tables)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return TaggerModel(
        tuple(file.labels), features, weights, file.local, tuple(file.fields), file.segments
    )


def export(path: StrPath, model: TaggerModel, encoding: str) -> None:
    """Write a CRF++ text model."""
    if model.local:
        raise ValueError("CRF++ cannot decode an MEMM; train a CRF, or save it as a seqjax model")
    k, weights = len(model.labels), jax.device_get(model.weights)
    edge = np.zeros((len(model.features.edge), k, k)) if weights.edge is None else weights.edge
    transition = np.zeros((k, k)) if weights.transition is None else weights.transition
    text = crfpp.TextModel(list(model.labels), model.features, weights.state, edge, transition)
    crfpp.write_model(path, text, encoding=encoding)


def _unpacked(shape: tuple[int, ...], present: Any, values: Any) -> np.ndarray:
    table = np.zeros(shape, values.dtype)
    if len(present) != -(-table.size // 8) or not np.isfinite(values).all():
        raise ValueError(f"its weights are not a finite table of shape {shape}")
    table[np.unpackbits(present, count=table.size).view(bool).reshape(shape)] = values
    return table
