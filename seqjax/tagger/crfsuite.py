"""Importing a CRFsuite model, through python-crfsuite."""

import importlib.util
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from seqjax import crf
from seqjax.data.vocabulary import Vocabulary
from seqjax.storage.files import StrPath
from seqjax.tagger import tables
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.features import Features
from seqjax.tagger.model import TaggerModel

# CRFsuite trusts its files, and a damaged one can crash it, so it reads in a process of its own.
_DUMP = """
import json, sys, pycrfsuite
tagger = pycrfsuite.Tagger()
tagger.open(sys.argv[1])
info = tagger.info()
assert len(info.labels) == int(info.header["num_labels"]) > 0
assert len(info.attributes) == int(info.header["num_attrs"])
weights = [list(table.items()) for table in (info.state_features, info.transitions)]
json.dump([sorted(info.labels), list(info.attributes), *weights], sys.stdout)
"""


def is_model(path: StrPath) -> bool:
    """Whether a file starts like a CRFsuite model."""
    with Path(path).open("rb") as file:
        head = file.read(12)
    return head[:4] == b"lCRF" and head[4:9] != b"\0\0\0\0{"


def read_model(path: StrPath) -> TaggerModel:
    """Return the tagger of feature dicts with the same weights, to CRFsuite's six decimals."""
    if importlib.util.find_spec("pycrfsuite") is None:
        raise ImportError(f"{path} is a CRFsuite model; to read it, pip install python-crfsuite")
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        if file.read(8)[4:] != struct.pack("<I", size % 2**32):
            raise ValueError(f"{path} is a truncated or damaged CRFsuite model")
    command = sys.executable, "-P", "-c", _DUMP, os.fspath(path)
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=10 + size / 1e5)
    except subprocess.SubprocessError:
        raise ValueError(
            f"python-crfsuite cannot list the weights of {path}: it is damaged, or a feature's "
            "name has a line break in it"
        ) from None
    labels, names, state, transitions = json.loads(done.stdout)
    label_ids, feature_ids = Vocabulary(labels), Vocabulary(names)

    def table(weights: list, rows: Vocabulary) -> tables.Table:
        first, second = ([pair[n] for pair, _ in weights] for n in (0, 1))
        cells = rows.lookup(first).astype(int) * len(labels) + label_ids.lookup(second)
        values, order = np.array([weight for _, weight in weights]), np.argsort(cells)
        return tables.from_cells(cells[order], values[order], (len(rows), len(labels)))

    weights = crf.CRF(table(state, feature_ids), tables.dense(table(transitions, label_ids)))
    return TaggerModel(tuple(labels), Features(Dicts(), feature_ids), weights)
