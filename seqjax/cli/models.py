"""Opening a log-linear or a neural model's file. Flax is imported only for a neural one."""

from importlib import import_module
from pathlib import Path

from seqjax.storage.files import StrPath, plain_file
from seqjax.storage.models import kind_of
from seqjax.tagger.formats import files
from seqjax.tagger.model import TaggerModel


def read(path: str, encoding: str) -> TaggerModel:
    """Return the model in a file."""
    with plain_file(path) as plain:
        if holds_network(plain):
            return import_module("seqjax.nn.files").read(plain)
        return files.read(plain, encoding)


def holds_network(path: StrPath) -> bool:
    """Whether a file's header says that it is a neural tagger."""
    # Only a regular file is checked: reading the header of a pipe would consume it.
    return Path(path).is_file() and kind_of(path) == "nn.File"
