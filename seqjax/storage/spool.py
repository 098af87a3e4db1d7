"""Arrays kept on disk for as long as they are needed, and no longer."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from seqjax.storage.files import StrPath, named


class Spool:
    """A list of pytrees of arrays in a file that has no name, so that not even a kill leaves it.

    >>> spool = Spool(tempfile.gettempdir())
    >>> spool.append({"ids": np.arange(3)})
    >>> [item["ids"].tolist() for item in spool]
    [[0, 1, 2]]
    """

    def __init__(self, folder: StrPath) -> None:
        self._folder, self._size = folder, 0
        self._items: list[tuple[int, Any]] = []
        with named(folder):
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, tree: Any) -> None:
        """Write an item after the others."""
        arrays, start = jax.tree.map(np.asarray, tree), self._size
        self._file.seek(start)
        with named(self._folder):
            for array in jax.tree.leaves(arrays):
                rest = array.ravel().view(np.uint8)
                while len(rest):
                    rest = rest[self._file.write(rest.data) :]
        self._size = self._file.tell()
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
        self._items.append((start, shapes))

    def __iter__(self) -> Iterator[Any]:
        for start, shapes in self._items:
            self._file.seek(start)
            yield jax.tree.map(self._read, shapes)

    def _read(self, like: jax.ShapeDtypeStruct) -> np.ndarray:
        # Mapping the file instead would count all of it as this process's memory.
        return np.fromfile(self._file, like.dtype, like.size).reshape(like.shape)
