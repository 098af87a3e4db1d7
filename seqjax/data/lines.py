"""Numbered lines of text from a file or standard input: the one place where bytes are decoded."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

Source = str | os.PathLike[str]
"""A path, or `-` for standard input. A name that ends in `.gz` is decompressed."""

Lines = Iterator[tuple[int, str]]

MAX_LINE_LENGTH = 1_000_000

# How annotated JSON starts, after any brackets: an object's first key, or a [text, spans] pair.
_JSON = re.compile(r"""\ufeff?[\s\[]*(\{\s*"[^"]*"\s*:|\[\s*"([^"\\]|\\.)*"\s*,\s*[\[{])""")


def name_of(source: Source) -> str:
    """Return what an error message calls this source."""
    return "<stdin>" if source == "-" else os.fspath(source)


def open_bytes(source: Source) -> contextlib.AbstractContextManager[Any]:
    """Open a source for reading. Standard input is left open afterwards."""
    if source == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    return (gzip.open if os.fspath(source).lower().endswith(".gz") else open)(source, "rb")


def numbered_lines(source: Source, *, encoding: str = "utf-8", arrays: bool = False) -> Lines:
    """Yield each line's number, from 1, and its text without the line end or a byte-order mark.

    With `arrays`, a line of JSON may have any length, since it can be a whole export.
    """
    name, number = name_of(source), 0
    with open_bytes(source) as binary:
        try:
            text = io.TextIOWrapper(binary, encoding)
        except LookupError:
            raise _unknown(encoding) from None
        try:
            lines = iter(functools.partial(text.readline, MAX_LINE_LENGTH + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line := line.removesuffix("\n")) > MAX_LINE_LENGTH:
                    is_json = _JSON.match(line)
                    if not (arrays and is_json):
                        raise ValueError(
                            f"{name}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} "
                            f"characters; {'for JSON pass --text' if is_json else 'split it'}"
                        )
                    line += text.readline().removesuffix("\n")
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


def starts_as_json(lines: Lines) -> tuple[bool, Lines]:
    """Return whether the lines start as annotated JSON, and an iterator over all the same lines."""
    seen, start = [], ""
    for number, line in lines:
        seen.append((number, line))
        start += line
        # Where JSON is indented, its first lines hold only brackets, and perhaps a text.
        if len(seen) > 8 or not re.fullmatch(r'[\s\[{]*|[\s\[]*\[\s+".*",', start):
            break
    return bool(_JSON.match(start)), itertools.chain(seen, lines)


def without_json(lines: Lines, name: str) -> Lines:
    """Return the lines, or raise an error if they are JSON."""
    is_json, lines = starts_as_json(lines)
    if is_json:
        raise ValueError(f"{name}, line 1: this is JSON; for annotated text pass --text")
    return lines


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
