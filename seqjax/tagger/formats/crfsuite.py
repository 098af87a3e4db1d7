"""Reading a CRFsuite model. `docs/formats.md` has the layout."""

import struct
from pathlib import Path

import numpy as np

from seqjax import crf
from seqjax.data.vocabulary import Vocabulary
from seqjax.storage.files import StrPath
from seqjax.tagger import tables
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.features import Features
from seqjax.tagger.model import TaggerModel

_WEIGHT = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("value", "<f8")])


def is_model(path: StrPath) -> bool:
    """Whether a file starts like a CRFsuite model."""
    with Path(path).open("rb") as file:
        head = file.read(12)
    return head[:4] == b"lCRF" and head[4:9] != b"\0\0\0\0{"


def read_model(path: StrPath) -> TaggerModel:
    """Read a CRFsuite model as a tagger that takes feature dicts."""
    try:
        return _parsed(Path(path).read_bytes())
    except (ValueError, struct.error) as error:
        raise ValueError(f"{path} is a truncated or damaged CRFsuite model ({error})") from None


def _parsed(content: bytes) -> TaggerModel:
    size, _, _, _, k, count, at_weights, at_labels, at_names = struct.unpack_from("<9I", content, 4)
    chunk, _, listed = struct.unpack_from("<4sII", content, at_weights)
    if size != len(content) or chunk != b"FEAT" or not k:
        raise ValueError("its header does not describe it")
    weights = np.frombuffer(content, _WEIGHT, listed, at_weights + 12)
    labels, names = _strings(content, at_labels, k), _strings(content, at_names, count)
    sources = np.where(weights["kind"] == 0, count, k)
    fits = (weights["kind"] < 2) & (weights["source"] < sources) & (weights["label"] < k)
    if not (fits & np.isfinite(weights["value"])).all():
        raise ValueError("a weight is not finite, or belongs to no feature")
    places = Vocabulary(sorted(labels)).lookup(labels).astype(int)

    def table(kind: int, rows: np.ndarray) -> tables.Table:
        own = weights[weights["kind"] == kind]
        cells = rows[own["source"]] * k + places[own["label"]]
        order = np.argsort(cells)
        return tables.from_cells(cells[order], own["value"][order], (len(rows), k))

    model = crf.CRF(table(0, np.arange(count)), tables.dense(table(1, places)))
    return TaggerModel(tuple(sorted(labels)), Features(Dicts(), Vocabulary(names)), model)


def _strings(content: bytes, start: int, count: int) -> list[str]:
    """Return the strings of a table, in order of their ids."""
    chunk, _, _, _, listed, at_index = struct.unpack_from("<4s5I", content, start)
    if chunk != b"CQDB" or listed != count:
        raise ValueError("a table of names is not where its header says")
    found, total = [], 0
    for number, offset in enumerate(
        np.frombuffer(content, "<u4", count, start + at_index).tolist()
    ):
        own, length = struct.unpack_from("<II", content, start + offset)
        if own != number or (total := total + length) > len(content):
            raise ValueError("a name is out of place")
        found.append(content[start + offset + 8 : start + offset + 7 + length].decode())
    if len(set(found)) < count:
        raise ValueError("a name is repeated")
    return found
