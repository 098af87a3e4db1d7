"""JAX's persistent cache of compiled programs, set up so that it can only save time."""

import hashlib
import numbers
import os
import platform
import warnings
from pathlib import Path

import jax

from seqjax.runtime.internals import reset_cache


def cache_compilations(
    folder: str | os.PathLike[str] | None = None, *, max_bytes: int = 2**28
) -> Path | None:
    """Keep what JAX compiles on disk, so that later processes only have to trace it.

    This sets JAX's own cache, for all programs of this process. Each kind of CPU gets a subfolder
    that only this user can open, since it holds machine code. A damaged or full cache is passed
    over in silence.

    Args:
        folder: By default `seqjax` in the user's cache folder, such as `~/.cache/seqjax`.
        max_bytes: The size of all subfolders together, at which the programs that were used least
            recently are dropped. Those of other CPUs keep at most half of it.

    Returns:
        The subfolder; or None, with no setting changed, if it cannot be made and kept private.
    """
    if not isinstance(max_bytes, numbers.Integral) or max_bytes < 1:
        raise ValueError(f"max_bytes is {max_bytes!r}; pass a whole number, 1 or more")
    try:
        root = _default_folder() if folder is None else Path(folder)
        own = root.expanduser().absolute() / f"compiled-{_cpu_fingerprint()}"
        _make_private(own)
        _remove_damaged(own)
        room = max_bytes - _trim_others(own, max_bytes // 2)
    except (OSError, ImportError, RuntimeError):  # pathlib's RuntimeError: no home folder
        return None
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum cache size")
    jax.config.update("jax_compilation_cache_dir", str(own))
    jax.config.update("jax_compilation_cache_max_size", room)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if reset_cache:
        reset_cache()  # otherwise JAX keeps the choice of cache from its first compilation
    return own


def _default_folder() -> Path:
    import platformdirs  # a bare checkout may lack it, and then runs with no cache

    return platformdirs.user_cache_path("seqjax")


def _cpu_fingerprint() -> str:
    """Name the instructions that this CPU has: code for another could crash it."""
    try:
        first = Path("/proc/cpuinfo").read_text("utf-8").partition("\n\n")[0].splitlines()
    except OSError:
        first = []
    facts = [line for line in first if line.startswith(("flags", "Features", "model", "CPU part"))]
    described = repr([platform.machine(), facts or platform.node()])
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _make_private(folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if hasattr(os, "getuid"):
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"others could have written to {folder}")


def _trim_others(own: Path, max_bytes: int) -> int:
    """Keep only the latest entries of other CPUs' subfolders, and return their size."""
    entries = [entry for entry in own.parent.glob("compiled-*/*-cache") if entry.parent != own]
    size = 0
    for entry in sorted(entries, key=_last_use, reverse=True):
        if size + entry.stat().st_size <= max_bytes:
            size += entry.stat().st_size
        else:
            entry.unlink(missing_ok=True)
            _stamp(entry).unlink(missing_ok=True)
    return size


def _stamp(entry: Path) -> Path:
    return entry.with_name(entry.name.removesuffix("cache") + "atime")


def _last_use(entry: Path) -> float:
    return _stamp(entry).stat().st_mtime if _stamp(entry).exists() else 0


def _remove_damaged(folder: Path) -> None:
    """Drop each entry that was cut short or changed, which JAX would never write again.

    JAX writes a `-cache` file and then its `-atime` file, so the second is never the older.
    """
    written = {entry.name: entry.stat().st_mtime_ns for entry in os.scandir(folder)}
    for name, time in written.items():
        if name.endswith("-cache") and written.get(name[: -len("cache")] + "atime", -1) < time:
            (folder / name).unlink(missing_ok=True)
