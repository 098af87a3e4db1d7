"""Numbered lines of text from a file or standard input: the one place where bytes are decoded."""

import codecs
import contextlib
import functools
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

Source = str | os.PathLike[str]
"""A path, or `-` for standard input. A name that ends in `.gz` is decompressed."""

MAX_LINE_LENGTH = 1_000_000


def name_of(source: Source) -> str:
    """Return what an error message calls this source."""
    return "<stdin>" if source == "-" else os.fspath(source)


def open_bytes(source: Source) -> contextlib.AbstractContextManager[Any]:
    """Open a source for reading. Standard input is left open afterwards."""
    if source == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    return (gzip.open if os.fspath(source).lower().endswith(".gz") else open)(source, "rb")


def numbered_lines(source: Source, *, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield each line's number, from 1, and its text without the line end or a byte-order mark."""
    name, number = name_of(source), 0
    with open_bytes(source) as binary:
        try:
            text = io.TextIOWrapper(binary, encoding)
        except LookupError:
            raise _unknown(encoding) from None
        try:
            lines = iter(functools.partial(text.readline, MAX_LINE_LENGTH + 1), "")
            for number, line in enumerate(lines, 1):
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{name}, line {number}: longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} characters; split it"
                    )
                if "\0" in line:
                    raise ValueError(
                        f"{name}, line {number}: holds a NUL, so it is not {encoding} text; "
                        "if it is text, name its encoding with --encoding"
                    )
                yield number, line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the decoder runs ahead of the lines
                number += error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{name}, line {number + 1}: not valid {encoding}; "
                "name the file's encoding with --encoding"
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name}, line {number + 1}: damaged gzip data ({error})") from None
        finally:
            if not text.closed:
                text.detach()


def encoder(encoding: str) -> Callable[[str], bytes]:
    """Return a function that encodes one piece of output after another."""
    try:
        "".encode(encoding)
    except LookupError:
        raise _unknown(encoding) from None
    state = codecs.getincrementalencoder(encoding)()  # UTF-16 marks its byte order only once

    def encode(text: str) -> bytes:
        try:
            return state.encode(text)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{text[error.start]!r} cannot be written in {encoding}; use another --encoding"
            ) from None

    return encode


def _unknown(encoding: str) -> ValueError:
    return ValueError(
        f"unknown encoding {encoding!r}; use a name such as utf-8, latin-1, euc-jp or gbk"
    )
