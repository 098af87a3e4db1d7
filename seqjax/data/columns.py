"""Column files: one token to a row, and a blank line after each sentence."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seqjax.data import cells
from seqjax.data.lines import Lines, Source, name_of, numbered_lines, without_json
from seqjax.data.schemes import split_label

_MOST_LONE = 100  # the most labels, of those that occur only once, to check for being strays
_DOCUMENT = "-DOCSTART-"
_TOKENS = re.compile(r"(?i)\W*(tokens?|words?|forms?|text|terms?|char(acter)?s?)\W*")
_LABELS = re.compile(
    r"(?i)tag|label|class|categor|target|entit|chunk|pred|\b(ner?|[ux]?pos|bio|iob2?|y)\b"
)


class Sentence(NamedTuple):
    """The rows of one sentence, and where they were read.

    Attributes:
        rows: The cells of each token.
        source: The file's name.
        line: The line of the first row; row t is on line `line + t` if no comments intervene.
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
    """A sentence; each comment, with the number of rows before it; and the file's separator."""

    sentence: Sentence
    comments: list[tuple[int, str]]
    separator: str

    def where(self, row: int = 0, column: int | None = None) -> str:
        """Name the place of a row, or of a cell."""
        rows, source, first, _ = self.sentence
        line = first + row + sum(0 < before <= row for before, _ in self.comments)
        cell = "" if column is None else f", column {column % len(rows[0])} (counted from 0)"
        return f"{source}, line {line}{cell}"

    def chosen(self, columns: Iterable[int]) -> list[list[str]]:
        """Return these columns of each row."""
        rows, columns = self.sentence.rows, list(columns)
        if max(columns, default=0) >= (width := len(rows[0])):
            remedy = cells.hint(self.sentence.column(0)) or f"the rows have {width}, counted from 0"
            raise ValueError(f"{self.where()}: there is no column {max(columns)}; {remedy}")
        return [[row[column] for column in columns] for row in rows]

    def labels(self, column: int) -> list[str]:
        """Return a column of labels, each stripped of white space and invisible characters."""
        given = [cell for [cell] in self.chosen([column])]
        return cells.labels(given, lambda row: self.where(row, column))


def read_columns(
    source: Source,
    *,
    encoding: str = "utf-8",
    allow_empty: bool = False,
    comments: str | None = None,
    separator: str | None = None,
) -> Iterator[Sentence]:
    """Stream the sentences of a column file, as CRF++ and the CoNLL shared tasks write them.

    If the first row has a tab, each tab ends a cell, which may be empty or hold spaces. Otherwise
    runs of spaces separate the cells.

    Args:
        source: A path, gzipped if it ends in `.gz`, or `-` for standard input.
        encoding: The encoding of the text.
        allow_empty: Whether a file with no tokens is accepted.
        comments: Skip the lines that start with this. Otherwise even a `#` is a token.
        separator: "tab"; "space" for any run of spaces and tabs, as in CRF++; or another
            character, such as a comma, with quoting as in CSV.

    Raises:
        ValueError: With the file and line, for a row whose width differs from the first row's, a
            header, quoted cells, an empty label, bytes that do not decode, or too long a line.
    """
    lines = numbered_lines(source, encoding=encoding)
    blocks = read_blocks(
        lines, name_of(source), allow_empty=allow_empty, comments=comments, separator=separator
    )
    for block, labels in with_labels(blocks, -1):
        for row, label in zip(block.sentence.rows, labels, strict=False):
            row[-1] = label
        yield block.sentence


def read_blocks(
    lines: Lines,
    name: str,
    *,
    allow_empty: bool = False,
    comments: str | None = None,
    separator: str | None = None,
    usual: str | None = None,
) -> Iterator[Block]:
    """Split lines into sentences and cells. Comments at the end form a block with no rows."""
    if comments is not None and not (isinstance(comments, str) and comments.strip()):
        raise ValueError(f"comments is {comments!r}; pass what such a line starts with, such as #")

    def is_row(line: str) -> bool:
        line = line if comments is None or not line.startswith(comments) else ""
        return bool(start := line.lstrip(" \t")) and not start.startswith(_DOCUMENT)

    splitter, lines = cells.Splitter.of(without_json(lines, name), name, is_row, separator, usual)
    rows: list[list[str]] = []
    notes: list[tuple[int, str]] = []
    first, starts_document, is_empty = 0, False, True
    for number, line in itertools.chain(lines, [(0, "")]):
        if is_row(line) and (row := splitter.split(number, line)):
            if not rows and (is_empty or not row[-1].isupper()) and _names_columns(row):
                raise _header(f"{name}, line {number}, column {len(row) - 1}", row)
            first, is_empty = first if rows else number, False
            rows.append(row)
        elif comments and line.startswith(comments):
            notes.append((len(rows), line))
        else:
            if rows:
                block = Block(Sentence(rows, name, first, starts_document), notes, splitter.mark)
                if not splitter.is_given:
                    cells.require_plain(rows, block.where)
                yield block
                rows, notes, starts_document = [], [], False
            starts_document |= _DOCUMENT in line
    if is_empty and not allow_empty:
        raise ValueError(f"{name} has no tokens; expected one token to a line")
    if notes:
        yield Block(Sentence([], name, first), notes, splitter.mark)


def with_labels(blocks: Iterable[Block], column: int) -> Iterator[tuple[Block, list[str]]]:
    """Yield each sentence with its labels, which are empty if it has only one column.

    At the end, refuse a label that occurs once and is unlike the others: it is a typo or a header.
    """
    firsts: dict[str, tuple[str, list[str]]] = {}
    counts, opening = collections.Counter[str](), list[str]()
    for block in (block for block in blocks if block.sentence.rows):
        rows = block.sentence.rows
        labels = block.labels(column) if len(rows[0]) > 1 or column > 0 else []
        opening = opening or rows[0].copy()
        for t, label in enumerate(labels):
            if label not in firsts:
                firsts[label] = block.where(t, column), rows[t].copy()
            elif rows[t] != opening:  # joined files repeat their header
                counts[label] += 1
        yield block, labels
    lone = [label for label in firsts if not counts[label]]
    usual = set(firsts)
    # Among span labels, leave the suspects out of `usual`, so one typo cannot excuse another.
    if any(counts[label] and _marks_spans(label) for label in firsts):
        usual -= {label for label in lone if not _marks_spans(label)}
    for label in lone[:_MOST_LONE]:
        if _is_unlike(label, usual - {label}, firsts[label][1] == opening):
            raise _header(*firsts[label])


def _names_columns(row: list[str]) -> bool:
    spaced = row[-1].replace("_", " ")
    is_numbered = len(row) > 2 and row == list(map(str, range(len(row))))
    is_name = _LABELS.search(spaced) and not _marks_spans(row[-1])
    return is_numbered or bool(is_name and any(map(_TOKENS.fullmatch, row[:-1])))


def _marks_spans(label: str) -> bool:
    return label in ("O", "?") or "|" in label or split_label(label)[0] != "O"


def _is_unlike(label: str, others: set[str], is_first: bool) -> bool:
    are_capitals = all(name.upper() == name for name in others)
    if are_capitals and label.upper() in others:
        return True
    if len(others) < 2 or _marks_spans(label):
        return False
    if all(map(_marks_spans, others)) and any(split_label(name)[1] for name in others):
        return True
    return is_first and label.upper() != label and are_capitals


def _header(where: str, row: list[str]) -> ValueError:
    return ValueError(
        f"{where}: {' '.join(row)!r:.60} is a header, or has a stray label; delete or correct it"
    )
