"""The rule that splits a row into cells, and what a cell may hold."""

import csv
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Self

from seqjax.data.lines import Lines

_NAMED = {"tab": "\t", r"\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
# How many later rows are examined when the first could be split at tabs alone or at spaces too.
_MOST_IN_DOUBT = 10_000
# A cell that a spreadsheet has quoted, because it is a comma or a semicolon, or holds a quote.
_ESCAPED = re.compile(r'"(?:[,;]|[^"]*(?:""[^"]*)+)"')
_PADDING = re.compile(r"^[\s\u200b-\u200f\u2060\ufeff]+|[\s\u200b-\u200f\u2060\ufeff]+$")
_EMPTY = "is empty; give it one, or if every row ends in a spare tab, name the --column"
_NO_QUOTING = "save the file with no quoting"


@dataclasses.dataclass
class Splitter:
    """Splits the rows of one file, which must all be as wide as the first."""

    name: str
    mark: str
    is_given: bool
    width: int = 0
    opening: str = ""

    @classmethod
    def of(
        cls,
        lines: Lines,
        name: str,
        is_row: Callable[[str], bool],
        separator: str | None,
        usual: str | None,
    ) -> tuple[Self, Lines]:
        """Choose the splitter for some lines. Return it, and an iterator over all the same lines.

        With no `separator`, the `usual` one is taken if the first row has it.
        """
        if separator is not None:
            return cls(name, _mark(separator), True), lines
        lines, ahead = itertools.tee(lines)
        rows = ((number, line) for number, line in ahead if is_row(line))
        number, first = next(rows, (0, ""))
        if usual and (mark := _mark(usual)) in first.strip(mark):
            return cls(name, mark, True), lines
        if "\t" not in first.strip("\t ") and not first.endswith("\t"):
            return cls(name, " ", False), lines
        # In a file with tabs, spaces belong to the cells. But if splitting at spaces too would give
        # every row the same larger width, the file is ambiguous.
        cells, words = _by_tabs(first), len(_by_blanks(first))
        later = itertools.islice(rows, _MOST_IN_DOUBT)
        has_spaces = all(cells) and words > len(cells)
        if has_spaces and all(len(_by_blanks(line)) == words for _, line in later):
            raise ValueError(
                f"{name}, line {number}: {first[:60]!r} and the rows after it could have "
                f"{len(cells)} columns or {words}; pass --separator tab if cells hold spaces, or "
                "--separator space to split at spaces too"
            )
        return cls(name, "\t", False), lines

    def split(self, number: int, line: str) -> list[str]:
        """Return the cells of a row; none if it has nothing but separators."""
        if self.mark == " ":
            cells = _by_blanks(line)
            if "\t" in line and not self.is_given and self._has_cell_tab(line, len(cells)):
                raise ValueError(
                    f"{self.name}, line {number}: {line[:60]!r} has a tab between columns, but the "
                    f"first row, {self.opening[:60]!r}, has none; use one separator, or pass "
                    "--separator space to split at both"
                )
        else:
            cells = _by_tabs(line) if self.mark == "\t" else self._by_csv(number, line)
            if not any(cells):
                return []
            while len(cells) > self.width > 0 and not cells[-1]:
                cells.pop()
        if not self.width:
            self.width, self.opening = len(cells), line
        if len(cells) != self.width:
            raise ValueError(
                f"{self.name}, line {number}: {len(cells)} column(s) where the first row has "
                f"{self.width}: {line[:60]!r}; {self._remedy(line)}"
            )
        return cells

    def _has_cell_tab(self, line: str, count: int) -> bool:
        return count == self.width and "\t" in line.strip(" \t")

    def _by_csv(self, number: int, line: str) -> list[str]:
        try:
            [cells] = csv.reader([line], delimiter=self.mark, skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise ValueError(f"{self.name}, line {number}: bad quoting ({error})") from None
        return [cell.strip(" ") for cell in cells]

    def _remedy(self, line: str) -> str:
        if self.opening.startswith("#") or line.startswith("#"):
            return (
                "if lines that start with # are comments, pass --comments '#', and choose the "
                "columns with --inputs and --column"
            )
        other = "for tokens with spaces pass --separator tab, and for lines of text, --text"
        if self.mark != " ":
            other = "to split at any run of spaces and tabs pass --separator space"
        return hint([self.opening, line]) or f"give every row the same columns; {other}"


def hint(lines: Iterable[str]) -> str | None:
    """Suggest `--separator` if every line has a semicolon, or every line a comma."""
    lines = list(lines)
    for mark, name in (";", "semicolons"), (",", "commas"):
        if all(mark in line[1:-1] and "\t" not in line for line in lines):
            return f"the file seems to be separated by {name}; pass --separator '{mark}'"
    return None


def require_plain(rows: list[list[str]], where: Callable[[int, int], str]) -> None:
    """Refuse a sentence whose cells seem to hold a spreadsheet's quotes or separators."""
    quoted = [
        (t, n, cell)
        for t, row in enumerate(rows)
        if '"' in "".join(row)
        for n, cell in enumerate(row)
        if _is_quoted(cell)
    ]
    for t, n, cell in quoted:
        if len(quoted) >= max(len(rows), 2) or _ESCAPED.fullmatch(cell):
            remedy = hint([cell]) if len(rows[0]) == 1 else None
            raise ValueError(
                f"{where(t, n)}: the cell {cell:.60} would keep its quotes; "
                + (remedy or f"{_NO_QUOTING}, or if they are text, name the --separator")
            )
    is_one_column = len(rows) > 1 and len(rows[0]) == 1
    words = [row[0] for row in rows] if is_one_column else []
    if words and not any(word[-1].isdigit() for word in words) and (remedy := hint(words)):
        raise ValueError(f"{where(0, 0)}: {remedy}")


def labels(cells: list[str], where: Callable[[int], str]) -> list[str]:
    """Return labels in NFC and without padding. Refuse one that is empty or quoted."""
    clean = {cell: unicodedata.normalize("NFC", _PADDING.sub("", cell)) for cell in set(cells)}
    if faulty := [cells.index(cell) for cell, y in clean.items() if not y or _is_quoted(y)]:
        label = clean[cells[min(faulty)]]
        fault = f"{label:.60} has quotes; {_NO_QUOTING}" if label else _EMPTY
        raise ValueError(f"{where(min(faulty))}: the label {fault}")
    return list(map(clean.__getitem__, cells))


def _is_quoted(cell: str) -> bool:
    return len(cell) > 2 and cell[0] == '"' == cell[-1]


def _mark(separator: str) -> str:
    mark = _NAMED.get(separator.lower(), separator) if isinstance(separator, str) else ""
    if len(mark) != 1 or mark in '"\r\n':
        raise ValueError(f"the separator is {separator!r}; pass tab, space, or one character")
    return mark


def _by_blanks(line: str) -> list[str]:
    cells = line.replace("\t", " ").split(" ")  # a bare split() would also cut at U+3000
    return [cell for cell in cells if cell] if "" in cells else cells


def _by_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    if " " not in line:
        return cells
    return [cells[0].strip(" ") or cells[0][:1], *(cell.strip(" ") for cell in cells[1:])]
