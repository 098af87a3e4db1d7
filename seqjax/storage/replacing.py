"""The rule for which existing files a new file may overwrite."""

import contextlib
import gzip
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from seqjax.storage.files import StrPath, atomic, has_gzip_name, is_stream

Kind = Literal["model", "checkpoint", "text"]

_OTHERS_MODELS = re.compile(
    rb"lCRF....FOMC"  # CRFsuite's
    rb"|d\0\0\0.\0\0\0"  # CRF++'s, in binary
    rb"|(\xef\xbb\xbf)?version: *[0-9]+\s*[\r\n]cost-factor:",  # and in text
    re.DOTALL,
)


@contextlib.contextmanager
def writing(path: StrPath, kind: Kind, inputs: Iterable[StrPath] = ()) -> Iterator[Any]:
    """Check `require_replaceable`, then write with `atomic`. A `.gz` file is compressed."""
    require_replaceable(path, kind, inputs)
    with atomic(path) as file:
        if not has_gzip_name(path):
            yield file
            return
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
            yield packed


def require_replaceable(path: StrPath, kind: Kind, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse to write over an input, or over a file of another kind that is not empty."""
    target = Path(path)
    if is_stream(target) or not target.exists():
        return
    if any(_is_same(target, source) for source in inputs):
        raise ValueError(f"{path} is one of the inputs; name another file to write")
    if not os.access(target, os.W_OK):
        raise ValueError(f"cannot write {path}, which is read-only; name another file")
    if target.stat().st_size and (found := _kind_in(target)) != kind:
        fault = f"is a {found}" if kind == "text" else f"is not a {kind}"
        raise ValueError(f"{path} exists and {fault}, so it is left alone; name another file")


def _is_same(target: Path, source: StrPath) -> bool:
    with contextlib.suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
        return os.path.samestat(target.stat(), status)
    return False


def _kind_in(path: Path) -> Kind:
    """Tell a file's kind from its first bytes, so that a truncated model can still be replaced."""
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"\x1f\x8b\x08"):
        with contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error), gzip.open(path) as packed:
            head = packed.read(256)
    if head[8:9] == b"{" and b'"__metadata__":{"seqjax"' in head:
        return "checkpoint" if b"optimize.Checkpoint" in head else "model"
    return "model" if _OTHERS_MODELS.match(head) else "text"
