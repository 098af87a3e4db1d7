"""What a trained tagger is made of, and how that is written to a file."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from seqjax import crf, storage
from seqjax.data.lines import Source
from seqjax.data.ragged import Ragged
from seqjax.storage.files import StrPath
from seqjax.tagger import crfpp
from seqjax.tagger.features import Encoded, Features


class Parts(NamedTuple):
    """A CRF, and the strings that its numbers stand for.

    Attributes:
        labels: The name of each label.
        features: The extractor, and the name of each feature.
        model: The weights. It has no start or end, and `edge` is None without edge features.
        local: Whether it was trained as an MEMM.
        fields: The CoNLL-U fields that it reads, and then the one that it predicts.
        segments: Whether it splits text into words.
    """

    labels: tuple[str, ...]
    features: Features
    model: crf.CRF
    local: bool = False
    fields: tuple[str, ...] = ("FORM", "UPOS")
    segments: bool = False

    def inputs(self, encoded: Encoded) -> Ragged:
        """Return encoded sentences as the CRF takes them."""
        edge = None if self.model.edge is None else crf.Sparse(encoded.edge_ids)
        return Ragged(crf.Features(crf.Sparse(encoded.ids, encoded.values), edge), encoded.lengths)

    def blank(self, lengths: np.ndarray) -> Ragged:
        """Return sentences of these lengths in which no feature fires, as the CRF takes them."""
        nothing = crf.Sparse(np.zeros((lengths.sum(), 0), np.int32))
        return Ragged(crf.Features(nothing, None if self.model.edge is None else nothing), lengths)

    def pruned(self) -> Self:
        """Drop the features whose weights are all zero."""
        model = jax.device_get(self.model)
        state = model.state.any(1)
        edge = np.zeros(len(self.features.edge), bool)
        if model.edge is not None:
            edge = model.edge.any((1, 2))
        model = model._replace(
            state=model.state[state], edge=model.edge[edge] if any(edge) else None
        )
        return self._replace(features=self.features.select(state=state, edge=edge), model=model)


@storage.register("tagger.File")
class _File(NamedTuple):
    labels: Sequence[str]
    extractor: str
    strings: dict[str, np.ndarray]
    tables: dict[str, dict[str, np.ndarray]]  # which weights are not zero, as bits; and those
    local: bool
    fields: Sequence[str]
    segments: bool


def write(path: StrPath, parts: Parts) -> None:
    """Write a model file."""
    strings, settings = parts.features.to_arrays()
    tables = {
        name: {"present": np.packbits(table != 0), "values": table[table != 0]}
        for name, table in jax.device_get(parts.model)._asdict().items()
        if table is not None
    }
    reading = parts.local, parts.fields, parts.segments
    storage.save(path, _File(parts.labels, settings["extractor"], strings, tables, *reading))


def read(path: Source, encoding: str) -> Parts:
    """Read a model file, or a CRF++ text model."""
    if crfpp.is_model(path):
        labels, features, state, edge, transition = crfpp.read_model(path, encoding=encoding)
        model = crf.CRF(state, transition, edge=edge if len(edge) else None)
        return Parts(tuple(labels), features, model)
    file = storage.load(path)
    if not isinstance(file, _File):
        raise ValueError(f"{path} holds a {type(file).__name__}, not a tagger; use storage.load")
    try:
        features = Features.from_arrays(file.strings, {"extractor": file.extractor})
        k = len(file.labels)
        shapes = {"state": (len(features.state), k), "edge": (len(features.edge), k, k)}
        tables = {n: _unpacked(shapes.get(n, (k, k)), **t) for n, t in file.tables.items()}
        model = crf.CRF(**tables)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return Parts(tuple(file.labels), features, model, file.local, tuple(file.fields), file.segments)


def export(path: StrPath, parts: Parts, encoding: str) -> None:
    """Write a CRF++ text model."""
    if parts.local:
        raise ValueError("CRF++ cannot decode an MEMM; train a CRF, or save it as a seqjax model")
    k, model = len(parts.labels), jax.device_get(parts.model)
    edge = np.zeros((len(parts.features.edge), k, k)) if model.edge is None else model.edge
    transition = np.zeros((k, k)) if model.transition is None else model.transition
    text = crfpp.TextModel(list(parts.labels), parts.features, model.state, edge, transition)
    crfpp.write_model(path, text, encoding=encoding)


def _unpacked(shape: tuple[int, ...], present: Any, values: Any) -> np.ndarray:
    table = np.zeros(shape, values.dtype)
    if len(present) != -(-table.size // 8) or not np.isfinite(values).all():
        raise ValueError(f"its weights are not a finite table of shape {shape}")
    table[np.unpackbits(present, count=table.size).view(bool).reshape(shape)] = values
    return table
