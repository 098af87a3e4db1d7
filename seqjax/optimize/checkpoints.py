"""Saving a fit as it goes, so that it can go on after a fault as if there had been none.

It holds the algorithm's state and the loop's history. On resuming, the objective is evaluated
again, and the stopping rule is applied to it and the saved history, which gives the same result.
"""

import json
import os
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seqjax import storage
from seqjax.checks import require_numbers
from seqjax.optimize.identity import describe, differences
from seqjax.runtime.arrays import is_key
from seqjax.scale import processes
from seqjax.storage.files import StrPath, remove_drafts, require_writable

Contents = dict[str, list[Any]]
"""The leaves of each thing that is saved, by its name."""

_FORMAT = 2  # of the algorithms' states; raise it when one changes


@dataclass(frozen=True)
class Checkpoint:
    """Where a fit saves its progress, and resumes from if the file is there.

    Any `checkpoint=` takes one of these, or just a path.

    Attributes:
        path: The file. It stays when the fit ends.
        every: The seconds between saves; 0 saves after every step.
        about: Any values of your own, by name, that must be the same when the fit resumes.
    """

    path: StrPath
    _: KW_ONLY
    every: float = 60.0
    about: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise TypeError(f"checkpoint is {self.path!r}; pass a path, or an optimize.Checkpoint")
        require_numbers(every=self.every)


CheckpointLike = Checkpoint | StrPath | None


class Migration(NamedTuple):
    """How a fit reads a checkpoint of format 1.

    Attributes:
        data: Returns the data in the form that such a file hashed, if that was another.
        ignored: The options that it recorded in a form that cannot be made again.
        contents: Converts the saved `"state"`, given the algorithm's first state.
    """

    data: Callable[[], Any] | None = None
    ignored: tuple[str, ...] = ()
    contents: Callable[[list[Any], Any], Contents] = lambda saved, like: {
        "state": saved[: len(jax.tree.leaves(like))]  # any further leaves are computed again
    }


@storage.register("optimize.Checkpoint")
class _File(NamedTuple):
    header: str  # JSON: the fit's identity, and each state's leaves
    arrays: list[np.ndarray]  # the bytes of those leaves that are arrays
    checksum: int


class Checkpointer:
    """One fit's use of a checkpoint. Without one, it saves nothing and restores nothing.

    `data` is this process's own. The options must be the same in every process.
    """

    def __init__(
        self,
        checkpoint: CheckpointLike = None,
        data: Any = None,
        *,
        migration: Migration | None = None,
        **options: Any,
    ) -> None:
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        self._checkpoint, self._last = checkpoint, time.monotonic()
        self._saved: Contents = {}
        self._migration: Migration | None = None
        if checkpoint is not None:
            options = {**checkpoint.about, **options}
        if options:
            options |= {"precision": jnp.result_type(float).name, "checkpoints": bool(checkpoint)}
            require_same(**options)
        if checkpoint is not None:
            if processes.is_first():
                require_writable(checkpoint.path)
            parts = processes.gather(describe(data))
            options |= {"data": parts, "number of processes": len(parts), "format": _FORMAT}
            self._identity = {name: describe(value) for name, value in options.items()}
            self._read(checkpoint.path, migration or Migration())

    def restore(self, first: Any) -> tuple[Any, Contents]:
        """Return the saved state in place of the `first`, and everything else that was saved."""
        saved, self._saved = self._saved, {}
        if not saved:
            return first, {}
        if self._migration:  # format 1 kept the state in named parts
            parts = [name for name in saved if not name.startswith(("iteration", "run "))]
            joined = [leaf for name in parts for leaf in saved.pop(name)]
            try:
                saved |= self._migration.contents(joined, first)
            except ValueError as error:
                raise self.refuse(str(error)) from None
        structure, leaves = jax.tree.structure(first), saved.pop("state")
        if len(leaves) != len(jax.tree.leaves(first)):
            raise self.refuse("another kind of model")
        return jax.tree.unflatten(structure, leaves), saved

    def save(self, contents: Callable[[], Contents], *, now: bool = False) -> None:
        """Write the checkpoint if it is due."""
        if self._checkpoint is None or not processes.is_first():
            return
        if now or time.monotonic() - self._last >= self._checkpoint.every:
            arrays: list[np.ndarray] = []
            states = {name: [_packed(x, arrays) for x in xs] for name, xs in contents().items()}
            header = json.dumps({"identity": self._identity, "states": states})
            storage.save(self._checkpoint.path, _File(header, arrays, _checksum(header, arrays)))
            self._last = time.monotonic()

    def refuse(self, difference: str) -> ValueError:
        """Return the error for a checkpoint that turns out to be another fit's."""
        return ValueError(
            f"{self._checkpoint and self._checkpoint.path} is the checkpoint of a fit with "
            f"{difference}; run that fit again, remove the file, or name another"
        )

    def _read(self, path: StrPath, migration: Migration) -> None:
        """Read the file in the first process and send it to the others, which may lack its disk."""
        header, arrays = "", list[Any]()
        if processes.is_first():
            remove_drafts(path)
            if Path(path).exists():
                header, arrays, _ = _load(path)
        header, count = processes.gather([header, len(arrays)])[0]
        if not header:
            return
        content = json.loads(header)
        before, now = content["identity"], dict(self._identity)
        if before["format"] == "1":
            self._migration = migration
            now |= {
                name: before.get(name, describe(None)) for name in ("format", *migration.ignored)
            }
            if migration.data:
                now["data"] = describe(processes.gather(describe(migration.data())))
        if found := differences(before, now):
            raise self.refuse(found)
        if not processes.alone():
            arrays = [processes.gather_bytes(x)[0] for x in arrays or [b""] * count]
        self._saved = {n: [_leaf(x, arrays) for x in xs] for n, xs in content["states"].items()}


def lacks_option(checkpoint: CheckpointLike, name: str) -> bool:
    """Whether there is a checkpoint to resume, and it records no option of this name."""
    path = checkpoint.path if isinstance(checkpoint, Checkpoint) else checkpoint
    found = isinstance(path, str | os.PathLike) and processes.is_first() and Path(path).is_file()
    lacks = found and name not in json.loads(_load(path).header)["identity"]  # type: ignore[arg-type]
    return checkpoint is not None and processes.gather(lacks)[0]


def require_same(**options: Any) -> None:
    """Refuse to go on if the processes were given different options."""
    if not processes.alone():
        everyone = processes.gather({name: describe(value) for name, value in options.items()})
        for number, theirs in enumerate(everyone):
            if found := differences(theirs, everyone[0]):
                raise ValueError(f"process {number} has {found}; start them all as process 0")


def _load(path: StrPath) -> _File:
    try:
        file = storage.load(path) if Path(path).is_file() else None
    except ValueError:
        file = None
    if not isinstance(file, _File) or file.checksum != _checksum(file.header, file.arrays):
        raise ValueError(f"{path} is not a checkpoint, or is damaged; remove it, or name another")
    return file


def _checksum(header: str, arrays: list[np.ndarray]) -> int:
    found = zlib.crc32(header.encode())
    for array in arrays:
        found = zlib.crc32(array.data, found)
    return found


def _packed(leaf: Any, arrays: list[np.ndarray]) -> Any:
    """Return JSON for a leaf, moving an array's bytes to `arrays`."""
    if not hasattr(leaf, "dtype"):
        if not isinstance(leaf, int | float | str | None):
            raise TypeError(
                f"cannot save a {type(leaf).__name__}; make the state a pytree of arrays"
            )
        return leaf
    kind = "jax" if isinstance(leaf, jax.Array) else "numpy"
    if is_key(leaf):
        kind, leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    arrays.append(np.asarray(leaf).ravel().view(np.uint8))
    return [kind, leaf.dtype.name, leaf.shape, len(arrays) - 1]


def _leaf(packed: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, dtype, shape, number = packed
    array = arrays[number].view(jnp.dtype(dtype)).reshape(shape)
    if kind == "numpy":
        return array
    copy = jax.device_put(array.copy())
    return copy if kind == "jax" else jax.random.wrap_key_data(copy, impl=kind)
