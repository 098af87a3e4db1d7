"""Opening a model file of either kind. Flax is imported only for a neural one."""

import json
from importlib import import_module
from pathlib import Path

import safetensors

from seqjax.tagger import files
from seqjax.tagger.model import TaggerModel


def read(path: str, encoding: str) -> TaggerModel:
    """Return the model in a file."""
    if holds_network(path):
        return import_module("seqjax.nn.files").read(path)
    return files.read(path, encoding)


def holds_network(path: str) -> bool:
    """Whether a file's header says that it is a neural tagger."""
    if not Path(path).is_file():  # looking into a pipe would use it up
        return False
    try:
        with safetensors.safe_open(path, framework="np") as file:
            return json.loads(file.metadata()["seqjax"])["model"]["class"] == "nn.File"
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError):
        return False  # the usual reader says what is wrong with it
