"""Giving back the memory that reading a corpus, or compiling, has finished with."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator


@contextlib.contextmanager
def released() -> Iterator[None]:
    """Release freed memory before and after. glibc keeps it for the thread that used it last."""
    trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else int
    trim(0)
    yield
    trim(0)
