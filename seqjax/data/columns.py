"""Column files: one token to a row, and a blank line after each sentence."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seqjax.data.lines import Source, name_of, numbered_lines

_DOCUMENT = "-DOCSTART-"
_LOOKAHEAD = 100
_QUOTED = re.compile(r'"(?:[,;]|[^"]*(?:""[^"]*)+)"')  # as a spreadsheet writes , or ; or "

Lines = Iterator[tuple[int, str]]


class Sentence(NamedTuple):
    """The rows of one sentence, and where they were read.

    Attributes:
        rows: The cells of each token.
        source: The file's name.
        line: The line of the first row; row t is on line `line + t`, but for comments.
        starts_document: Whether a `-DOCSTART-` row came just before.
    """

    rows: list[list[str]]
    source: str
    line: int
    starts_document: bool = False

    def column(self, index: int) -> list[str]:
        """Return one cell of each row; -1 gives the last, where the label usually is."""
        return [row[index] for row in self.rows]


class Block(NamedTuple):
    """A sentence, and each comment with the number of rows that come before it."""

    sentence: Sentence
    comments: list[tuple[int, str]]


def read_columns(
    source: Source,
    *,
    encoding: str = "utf-8",
    allow_empty: bool = False,
    comments: str | None = None,
) -> Iterator[Sentence]:
    """Stream the sentences of a column file, as CRF++ and the CoNLL shared tasks write them.

    Cells are separated by ASCII spaces or tabs, and in a tab-separated file they may hold spaces.

    Args:
        source: A path, gzipped if it ends in `.gz`, or `-` for standard input.
        encoding: The encoding of the text.
        allow_empty: Whether a file with no tokens is accepted.
        comments: Skip the lines that start with this. Otherwise even a `#` is a token.

    Raises:
        ValueError: With the file and line, for a row whose width differs from the first row's,
            bytes that do not decode, or a line of over a million characters.
    """
    lines = numbered_lines(source, encoding=encoding)
    blocks = read_blocks(lines, name_of(source), allow_empty=allow_empty, comments=comments)
    yield from (sentence for sentence, _ in blocks if sentence.rows)


def read_blocks(
    lines: Lines, name: str, *, allow_empty: bool = False, comments: str | None = None
) -> Iterator[Block]:
    """Do as `read_columns`, and keep the comments. Those at the end come with no rows."""
    if comments is not None and not (isinstance(comments, str) and comments.strip()):
        raise ValueError(f"comments is {comments!r}; pass what such a line starts with, such as #")
    width, lines = _find_width(lines, comments)
    if not width and not allow_empty:
        raise ValueError(f"{name} has no tokens; expected one token to a line")
    rows: list[list[str]] = []
    notes: list[tuple[int, str]] = []
    first, starts_document, spaced, opening, warned = 0, False, False, "", False
    for number, line in itertools.chain(lines, [(0, "")]):
        if comments and line.startswith(comments):
            notes.append((len(rows), line))
            continue
        cells = _by_blanks(line)
        if not cells or cells[0] == _DOCUMENT:
            if rows:
                warned = warned or _warn_of_spreadsheets(rows, f"{name}, line {first}")
                yield Block(Sentence(rows, name, first, starts_document), notes)
                rows, notes, starts_document = [], [], False
            starts_document |= bool(cells)
            continue
        opening = opening or line
        if spaced or len(cells) != width:
            # If cells can hold spaces, a line "New York" with no tab is a row that lacks its label.
            if spaced or ("\t" in line and len(_by_tabs(line)) <= width):
                cells, spaced = _by_tabs(line), True
            if len(cells) != width:
                raise ValueError(
                    f"{name}, line {number}: {len(cells)} column(s) where the first row has "
                    f"{width}: {line[:60]!r}; {_remedy(opening, line)}"
                )
        if not rows:
            first = number
        rows.append(cells)
    if notes:
        yield Block(Sentence([], name, first), notes)


def separator_hint(lines: Iterable[str]) -> str | None:
    """Name the separator, if every line has one that a column file does not use."""
    lines = list(lines)
    for mark, name in (";", "semicolons"), (",", "commas"):
        if all(mark in line[1:-1] and "\t" not in line for line in lines):
            return f"the file seems to be separated by {name}; save it with tabs, and no quoting"
    return None


def _remedy(opening: str, line: str) -> str:
    if opening.startswith("#") or line.startswith("#"):
        return (
            "if lines that start with # are comments, pass --comments '#', and choose the columns "
            "with --inputs and --column"
        )
    usual = "give every row the same columns, separated by tabs if they hold spaces"
    return separator_hint([opening, line]) or usual


def _warn_of_spreadsheets(rows: list[list[str]], where: str) -> bool:
    """Warn of cells that would be read with their quotes or separators. Return whether it did."""
    cells = [cell for row in rows for cell in row if cell[0] == '"' == cell[-1] and len(cell) > 2]
    if cells and (len(cells) >= max(len(rows), 2) or any(map(_QUOTED.fullmatch, cells))):
        fault = f"cells such as {cells[0]} keep their quotes; save the file with no quoting"
    elif len(rows) > 1 and len(rows[0]) == 1 and not any(row[0][-1].isdigit() for row in rows):
        fault = separator_hint(row[0] for row in rows) or ""
    else:
        fault = ""
    if fault:
        warnings.warn(f"{where}: {fault}", stacklevel=2)
    return bool(fault)


def _by_blanks(line: str) -> list[str]:
    cells = line.replace("\t", " ").split(" ")  # a bare split() would also cut at U+3000
    return [cell for cell in cells if cell] if "" in cells else cells


def _by_tabs(line: str) -> list[str]:
    return [stripped for cell in line.split("\t") if (stripped := cell.strip(" "))]


def _find_width(lines: Lines, comments: str | None) -> tuple[int, Lines]:
    """Return the number of columns, and the lines again.

    A row with both separators is either a token with a space in it, or a space-separated row with
    a column pasted on. It is the second only if the rows after it all look the same.
    """
    seen, widths = [], []
    for number, line in lines:
        seen.append((number, line))
        cells = _by_blanks(line)
        if not cells or cells[0] == _DOCUMENT or (comments and line.startswith(comments)):
            continue
        widths.append((len(_by_tabs(line) if "\t" in line else cells), len(cells)))
        if widths[-1][0] == len(cells) or widths[-1] != widths[0] or len(widths) == _LOOKAHEAD:
            break
    if not widths:
        return 0, iter(seen)
    by_tabs, by_blanks = widths[0]
    mixed = len(widths) > 1 and all(width == by_blanks for _, width in widths)
    too_few_to_tell = len(widths) == 2 and widths[0] == widths[1]
    return by_blanks if mixed and not too_few_to_tell else by_tabs, itertools.chain(seen, lines)
