"""Column files: one token to a row, and a blank line after each sentence."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from seqjax.data.lines import Source, name_of, numbered_lines

_DOCUMENT = "-DOCSTART-"
_LOOKAHEAD = 100


class Sentence(NamedTuple):
    """The rows of one sentence, and where they were read.

    Attributes:
        rows: The cells of each token.
        source: The file's name.
        line: The line of the first row; row t is on line `line + t`.
        starts_document: Whether a `-DOCSTART-` row came just before.
    """

    rows: list[list[str]]
    source: str
    line: int
    starts_document: bool = False

    def column(self, index: int) -> list[str]:
        """Return one cell of each row; -1 gives the last, where the label usually is."""
        return [row[index] for row in self.rows]


def read_columns(
    source: Source, *, encoding: str = "utf-8", allow_empty: bool = False
) -> Iterator[Sentence]:
    """Stream the sentences of a column file, as CRF++ and the CoNLL shared tasks write them.

    Cells are separated by ASCII spaces or tabs, and in a tab-separated file they may hold spaces.
    There are no comments: a row that starts with `#` is a token.

    Args:
        source: A path, gzipped if it ends in `.gz`, or `-` for standard input.
        encoding: The encoding of the text.
        allow_empty: Whether a file with no tokens is accepted.

    Raises:
        ValueError: With the file and line, for a row whose width differs from the first row's,
            bytes that do not decode, or a line of over a million characters.
    """
    name = name_of(source)
    width, lines = _find_width(numbered_lines(source, encoding=encoding))
    if not width and not allow_empty:
        raise ValueError(f"{name} has no tokens; expected one token to a line")
    rows: list[list[str]] = []
    first, starts_document, spaced = 0, False, False
    for number, line in itertools.chain(lines, [(0, "")]):
        cells = _by_blanks(line)
        if not cells or cells[0] == _DOCUMENT:
            if rows:
                yield Sentence(rows, name, first, starts_document)
                rows, starts_document = [], False
            starts_document |= bool(cells)
            continue
        if spaced or len(cells) != width:
            # If cells can hold spaces, a line "New York" with no tab is a row that lacks its label.
            if spaced or ("\t" in line and len(_by_tabs(line)) <= width):
                cells, spaced = _by_tabs(line), True
            if len(cells) != width:
                raise ValueError(
                    f"{name}, line {number}: {len(cells)} column(s) where the first row has "
                    f"{width}: {line[:60]!r}; give every row the same columns, separated by "
                    "tabs if they hold spaces"
                )
        if not rows:
            first = number
        rows.append(cells)


def _by_blanks(line: str) -> list[str]:
    cells = line.replace("\t", " ").split(" ")  # a bare split() would also cut at U+3000
    return [cell for cell in cells if cell] if "" in cells else cells


def _by_tabs(line: str) -> list[str]:
    return [stripped for cell in line.split("\t") if (stripped := cell.strip(" "))]


def _find_width(lines: Iterator[tuple[int, str]]) -> tuple[int, Iterator[tuple[int, str]]]:
    """Return the number of columns, and the lines again.

    A row with both separators is either a token with a space in it, or a space-separated row with
    a column pasted on. It is the second only if the rows after it all look the same.
    """
    seen, widths = [], []
    for number, line in lines:
        seen.append((number, line))
        cells = _by_blanks(line)
        if not cells or cells[0] == _DOCUMENT:
            continue
        widths.append((len(_by_tabs(line) if "\t" in line else cells), len(cells)))
        if widths[-1][0] == len(cells) or widths[-1] != widths[0] or len(widths) == _LOOKAHEAD:
            break
    if not widths:
        return 0, lines
    by_tabs, by_blanks = widths[0]
    mixed = len(widths) > 1 and all(width == by_blanks for _, width in widths)
    too_few_to_tell = len(widths) == 2 and widths[0] == widths[1]
    return by_blanks if mixed and not too_few_to_tell else by_tabs, itertools.chain(seen, lines)
