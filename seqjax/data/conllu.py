"""CoNLL-U and CoNLL-U Plus, read so that it can be written back with one column changed."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seqjax.data import cells
from seqjax.data.lines import Lines, Source, name_of, numbered_lines

FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_FREE_TEXT = "FORM", "LEMMA", "MISC"
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*)")


class _Rows(list[list[str]]):
    """Rows that know the names of their fields."""

    fields: tuple[str, ...] = FIELDS


class ConlluSentence(NamedTuple):
    """The words of one sentence, and the text that they came from.

    Attributes:
        rows: The fields of each word. Comments, ranges and empty nodes are not words.
        source: The file's name.
        line: The number of the first of `lines`.
        lines: Every line since the previous sentence.
        word_lines: The place of each word in `lines`.
    """

    rows: list[list[str]]
    source: str
    line: int
    lines: list[str]
    word_lines: list[int]

    def column(self, field: int | str) -> list[str]:
        """Return one field of each word, by its name (such as `"UPOS"`) or its place from 0.

        Except for FORM, LEMMA and MISC, a field is read as a label: stripped, and never empty.
        """
        index, given = self._index(field), self.as_written(field)
        if (name := getattr(self.rows, "fields", FIELDS)[index]) in _FREE_TEXT:
            return given
        lines = [self.line + place for place in self.word_lines]
        return cells.labels(given, lambda t: f"{self.source}, line {lines[t]}, column {name}")

    def as_written(self, field: int | str) -> list[str]:
        """Return one field of each word, just as it was written."""
        index = self._index(field)
        return [row[index] for row in self.rows]

    def with_column(self, field: int | str, values: Sequence[str]) -> str:
        """Return the sentence's text, closing blank line included, with one field replaced."""
        if len(values) != len(self.rows):
            raise ValueError(
                f"{self.source}, line {self.line}: the sentence has {len(self.rows)} words "
                f"but {len(values)} values were given"
            )
        index, lines = self._index(field), list(self.lines)
        for place, row, value in zip(self.word_lines, self.rows, values, strict=True):
            lines[place] = "\t".join([*row[:index], value, *row[index + 1 :]])
        return "\n".join(lines) + "\n\n"

    def _index(self, field: int | str) -> int:
        fields = getattr(self.rows, "fields", FIELDS)
        if isinstance(field, str) and field.upper() in fields:
            return fields.index(field.upper())
        if isinstance(field, int) and 0 <= field < len(fields):
            return field
        raise ValueError(f"{self.source} has no field {field!r}; choose from {', '.join(fields)}")


def read_conllu(
    source: Source, *, encoding: str = "utf-8", allow_empty: bool = False
) -> Iterator[ConlluSentence]:
    """Stream the sentences of a CoNLL-U file. The options are those of `read_columns`.

    Comments after the last word of the file come as a final sentence with no rows. A comment
    `# global.columns = ...` declares the fields of the sentences after it.
    """
    return conllu_in(numbered_lines(source, encoding=encoding), name_of(source), allow_empty)


def conllu_in(lines: Lines, name: str, allow_empty: bool = False) -> Iterator[ConlluSentence]:
    """Do as `read_conllu`, on lines that are already open."""
    empty = True
    fields: tuple[str, ...] = FIELDS
    sentence = ConlluSentence(_Rows(), name, 1, [], [])
    for number, line in itertools.chain(lines, [(0, "")]):
        if not line.strip(" \t"):
            if sentence.rows:
                yield sentence
                sentence, empty = ConlluSentence(_Rows(), name, 1, [], []), False
            elif sentence.lines:
                sentence.lines.append("")
            continue
        if not sentence.lines:
            sentence = sentence._replace(line=number)
        if declared := _DECLARATION.match(line):
            fields = tuple(declared[1].upper().split())
        vars(sentence.rows)["fields"] = fields
        if not line.startswith("#") or (
            fields[:1] != ("ID",) and line.count("\t") == len(fields) - 1 > 0
        ):
            row, word = line.split("\t"), str(len(sentence.rows) + 1)
            if len(row) != len(fields):
                raise ValueError(
                    f"{name}, line {number}: {len(row)} tab-separated field(s) where CoNLL-U "
                    f"has {len(fields)}: {line[:60]!r}; other fields need a first line such as "
                    "# global.columns = ID FORM UPOS"
                )
            own = row[fields.index("ID")] if "ID" in fields else word
            if own == word:
                sentence.rows.append(row)
                sentence.word_lines.append(len(sentence.lines))
            elif not _RANGE_OR_EMPTY_NODE.fullmatch(own):
                raise ValueError(
                    f"{name}, line {number}: ID {own!r} where {word} was "
                    "expected; words count from 1, and a blank line ends each sentence"
                )
        sentence.lines.append(line)
    if empty and not allow_empty:
        raise ValueError(f"{name} has no words; expected CoNLL-U")
    if sentence.lines:
        while not sentence.lines[-1]:
            sentence.lines.pop()
        yield sentence


def is_conllu(source: Source) -> bool:
    """Return whether a file's name ends in `.conllu`, `.conllup` or `.cupt`, before any `.gz`."""
    return name_of(source).lower().removesuffix(".gz").endswith((".conllu", ".conllup", ".cupt"))
