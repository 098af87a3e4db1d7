"""Writing a file so that a failure leaves the old one as it was, and reading one in any form."""

import contextlib
import functools
import gzip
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
    if is_stream(path):
        with named(path), path.open("ab") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(_draft_name(target, secrets.token_hex(6)))
    try:
        with named(path):
            # Only the owner may read a draft until it has the group and mode of what it replaces.
            opener = functools.partial(os.open, mode=0o600 if target.exists() else 0o666)
            with open(draft, "xb", opener=opener) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                with contextlib.suppress(PermissionError, AttributeError):  # Windows has no chown
                    os.chown(draft, -1, target.stat().st_gid)
                shutil.copymode(target, draft)
            draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def plain_file(path: StrPath) -> Iterator[StrPath]:
    """Yield a path that can be mapped and read twice: `path`, or a copy of a pipe or a `.gz`."""
    if Path(path).is_dir() or (Path(path).is_file() and not has_gzip_name(path)):
        Path(path).open("rb").close()  # raises a clearer error than safetensors would
        yield path
        return
    if Path(path).is_char_device():
        raise ValueError(f"{path} is a device; name a model file")
    with Path(path).open("rb") as file, tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model")
        try:
            with copy.open("wb") as out:
                # The first release wrote a model uncompressed whatever its name.
                is_packed = file.peek(3)[:3] == b"\x1f\x8b\x08"
                shutil.copyfileobj(gzip.GzipFile(fileobj=file) if is_packed else file, out)
            yield copy
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error})") from None
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), os.fspath(path))) from None


def is_stream(path: StrPath) -> bool:
    """Whether a name stands for a device, a pipe or an open file, none of which may be replaced."""
    name = Path(path)
    if name.exists() and not name.is_file():
        return True
    while name.parent.resolve() != Path("/dev/fd").resolve():
        if not (name.exists() and name.is_symlink()):
            return False
        name = name.parent / name.readlink()
    return True


@contextmanager
def named(path: StrPath) -> Iterator[None]:
    """Make an `OSError` name `path`. It would name a temporary file, or for a full disk nothing."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = os.fspath(path)
            del error.filename2
        raise


def require_writable(path: StrPath, size: int = 1) -> None:
    """Check that `atomic` could write `size` bytes to `path`, by writing a temporary file there."""
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"{path} is a folder; name a file")
    try:
        if not is_stream(path):
            with tempfile.TemporaryFile(dir=target.parent) as probe:
                for done in range(0, size, 2**20):
                    probe.write(bytes(min(size - done, 2**20)))
    except OSError as error:
        raise ValueError(
            f"cannot write {path} ({error.strerror}); check that its folder exists, is writable "
            "and has room" + f" for {size / 1e6:.3g} MB" * (size > 1)
        ) from None


def remove_drafts(path: StrPath) -> None:
    """Delete the temporary files that `atomic` left beside `path` in processes that were killed."""
    target = Path(path).resolve()
    for draft in target.parent.glob(_draft_name(target, "*")):
        draft.unlink(missing_ok=True)


def has_gzip_name(path: StrPath) -> bool:
    """Whether a name ends in `.gz`."""
    return os.fspath(path).lower().endswith(".gz")


def _draft_name(target: Path, token: str) -> str:
    return f".seqjax-{zlib.crc32(os.fsencode(target.name)):08x}-{token}.tmp"
