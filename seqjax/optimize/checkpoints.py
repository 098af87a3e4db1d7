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
from seqjax.storage.migrations import checkpoints as earlier

Contents = dict[str, Any]
"""The pytrees that are saved, by name."""

_FORMAT = 3  # of the algorithms' states; raise it when one changes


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


@storage.register("optimize.Checkpoint")
class _File(NamedTuple):
    header: str  # JSON: the fit's identity, and each state's leaves
    arrays: list[np.ndarray]  # the bytes of those leaves that are arrays
    checksum: int


class Checkpointer:
    """One fit's use of a checkpoint. Without one, it saves nothing and restores nothing.

    `data` is this process's own. The options must be the same in every process. To read format 1,
    `first_format_data` gives the data as that hashed them, and `has_starts` is False if the
    starting model is recorded by what it was made from.
    """

    def __init__(
        self,
        checkpoint: CheckpointLike = None,
        data: Any = None,
        *,
        first_format_data: Callable[[], Any] | None = None,
        has_starts: bool = True,
        **options: Any,
    ) -> None:
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        self._checkpoint, self._last = checkpoint, time.monotonic()
        self._saved: dict[str, Any] = {}
        self._format = _FORMAT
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
            self._read(checkpoint.path, first_format_data, has_starts)

    def restore(self, first: Any) -> Any:
        """Return the saved state in place of the `first`, if there is one."""
        if not self._saved:
            return first
        named = _by_name(first)
        try:
            self._saved = earlier.upgraded(self._format, self._saved, self._identity, named)
        except ValueError as error:
            raise self.refuse(str(error)) from None
        if len(self._saved["state"]) != len(named):
            raise self.refuse("another kind of model")
        state = self.part("state", first)
        del self._saved["state"]
        return state

    def part(self, name: str, like: Any) -> Any:
        """Return what was saved under a name, as a pytree like this one; or None if nothing was."""
        if (saved := self._saved.get(name)) is None:
            return None
        names = _by_name(like)
        saved = saved if self._format > 2 else dict(zip(names, saved, strict=False))
        if not names.keys() <= saved.keys():
            raise self.refuse("another kind of model")
        return jax.tree.unflatten(jax.tree.structure(like), map(saved.get, names))

    def save(self, contents: Callable[[], Contents], *, now: bool = False) -> None:
        """Write the checkpoint if it is due."""
        if self._checkpoint is None or not processes.is_first():
            return
        if now or time.monotonic() - self._last >= self._checkpoint.every:
            arrays: list[np.ndarray] = []
            states = {
                part: {name: _packed(leaf, arrays) for name, leaf in _by_name(tree).items()}
                for part, tree in contents().items()
            }
            header = json.dumps({"identity": self._identity, "states": states})
            storage.save(self._checkpoint.path, _File(header, arrays, _checksum(header, arrays)))
            self._last = time.monotonic()

    def refuse(self, difference: str) -> ValueError:
        """Return the error for a checkpoint that turns out to be another fit's."""
        return ValueError(
            f"{self._checkpoint and self._checkpoint.path} is the checkpoint of a fit with "
            f"{difference}; run that fit again, remove the file, or name another"
        )

    def _read(self, path: StrPath, first_format_data: Any, has_starts: bool) -> None:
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
        if (version := int(before["format"])) < _FORMAT:
            self._format, ignored = version, earlier.unrecorded(version, now, has_starts)
            now |= {name: before.get(name, describe(None)) for name in ("format", *ignored)}
            if version == 1 and first_format_data:
                now["data"] = describe(processes.gather(describe(first_format_data())))
        if found := differences(before, now):
            raise self.refuse(found)
        if not processes.alone():
            arrays = [processes.gather_bytes(x)[0] for x in arrays or [b""] * count]
        for part, saved in content["states"].items():
            if self._format > 2:
                self._saved[part] = {name: _leaf(x, arrays) for name, x in saved.items()}
            else:
                self._saved[part] = [_leaf(x, arrays) for x in saved]


def recorded_options(checkpoint: CheckpointLike) -> dict[str, str] | None:
    """Return how a checkpoint describes its fit's options; None if there is none to resume."""
    path: Any = checkpoint.path if isinstance(checkpoint, Checkpoint) else checkpoint
    found = isinstance(path, str | os.PathLike) and processes.is_first() and Path(path).is_file()
    recorded = json.loads(_load(path).header)["identity"] if found else None
    return None if checkpoint is None else processes.gather(recorded)[0]


def lacks_option(checkpoint: CheckpointLike, name: str) -> bool:
    """Whether there is a checkpoint to resume, and it records no option of this name."""
    return (recorded := recorded_options(checkpoint)) is not None and name not in recorded


def discard(checkpoint: CheckpointLike) -> None:
    """Remove the checkpoint of a fit that is about to start again."""
    if checkpoint is not None and processes.is_first():
        Path(checkpoint.path if isinstance(checkpoint, Checkpoint) else checkpoint).unlink(True)


def require_same(**options: Any) -> None:
    """Refuse to go on if the processes were given different options."""
    if not processes.alone():
        everyone = processes.gather({name: describe(value) for name, value in options.items()})
        for number, theirs in enumerate(everyone):
            if found := differences(theirs, everyone[0]):
                raise ValueError(f"process {number} has {found}; start them all as process 0")


def _by_name(tree: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        while name in named:  # keys that hold dots can spell the same name twice
            name += "'"
        named[name] = leaf
    return named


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
