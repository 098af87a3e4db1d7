"""JAX's persistent cache of compiled programs, set up so that it can only save time."""

import hashlib
import os
import platform
import warnings
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from seqjax.checks import require_counts


def cache_compilations(
    folder: str | os.PathLike[str] | None = None, *, max_bytes: int = 2**28
) -> Path | None:
    """Keep what JAX compiles on disk, so that later processes only have to trace it.

    This sets JAX's own cache, for all programs of this process. Each kind of CPU gets a subfolder
    that only this user can open, since it holds machine code. A damaged or full cache is passed
    over in silence.

    Args:
        folder: By default `seqjax` in the user's cache folder, such as `~/.cache/seqjax`.
        max_bytes: The size at which the programs that were used least recently are dropped.

    Returns:
        The subfolder; or None, with no setting changed, if it cannot be made and kept private.
    """
    require_counts(1, max_bytes=max_bytes)
    try:
        root = platformdirs.user_cache_path("seqjax") if folder is None else Path(folder)
        own = root.expanduser().absolute() / f"compiled-{_cpu_fingerprint()}"
        _make_private(own)
        _remove_damaged(own)
    except (OSError, RuntimeError):  # the second is pathlib's, for a user with no home
        return None
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum cache size")
    jax.config.update("jax_compilation_cache_dir", str(own))
    jax.config.update("jax_compilation_cache_max_size", max_bytes)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether it has one
    return own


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


def _remove_damaged(folder: Path) -> None:
    """Drop each entry that was cut short or changed, which JAX would never write again.

    JAX writes a `-cache` file and then its `-atime` file, so the second is never the older.
    """
    written = {entry.name: entry.stat().st_mtime_ns for entry in os.scandir(folder)}
    for name, time in written.items():
        if name.endswith("-cache") and written.get(name[: -len("cache")] + "atime", -1) < time:
            (folder / name).unlink(missing_ok=True)
