"""Writing a file so that a failure leaves the old one as it was."""

import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextmanager
def atomic(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block ends without error."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with named(path), path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(_draft_name(target, secrets.token_hex(6)))
    try:
        with named(path):
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def named(path: StrPath) -> Iterator[None]:
    """Give a failure the name that the user knows. That of a full disk has none of its own."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = os.fspath(path)
            del error.filename2
        raise


def require_writable(path: StrPath) -> None:
    """Refuse now a file that `atomic` could not write later. Only trying is proof."""
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"{path} is a folder; name a file")
    try:
        if target.is_file() or not target.exists():
            with tempfile.TemporaryFile(dir=target.parent, buffering=0) as probe:
                probe.write(b"\0")
    except OSError as error:
        raise ValueError(
            f"cannot write {path} ({error.strerror}); check that its folder exists, is writable "
            "and has room"
        ) from None


def remove_drafts(path: StrPath) -> None:
    """Delete what killed writers of this file left beside it."""
    target = Path(path).resolve()
    for draft in target.parent.glob(_draft_name(target, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(target: Path, token: str) -> str:
    return f".seqjax-{zlib.crc32(os.fsencode(target.name)):08x}-{token}.tmp"
