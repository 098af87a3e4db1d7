"""The compiled programs that a process keeps: those used most recently, within two bounds."""

import collections
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

MOST = 256  # the most programs that are kept
_FEWEST = 16  # this many are kept even when memory maps run short

_programs = collections.OrderedDict[Hashable, Callable[..., Any]]()
_lock = threading.RLock()


def find(key: Hashable) -> Callable[..., Any] | None:
    """Return the program kept under a key, if there is one."""
    with _lock:
        if (found := _programs.get(key)) is not None:
            _programs.move_to_end(key)
        return found


def keep(key: Hashable, program: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a program and return it. JAX frees one that is dropped, since nothing else holds it."""
    with _lock:
        _drop_down_to(MOST - 1)
        if len(_programs) > _FEWEST and _is_short_of_maps():
            _drop_down_to(max(len(_programs) // 2, _FEWEST))
        _programs[key] = program
    return program


def _drop_down_to(count: int) -> None:
    while len(_programs) > count:
        _programs.popitem(last=False)


def _is_short_of_maps() -> bool:
    """Whether over half of Linux's allowance of memory maps is in use.

    Each program takes hundreds, and XLA crashes when they run out.
    """
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
        return 2 * Path("/proc/self/maps").read_bytes().count(b"\n") > limit
    except OSError:
        return False
