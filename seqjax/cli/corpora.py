"""Labelled sentences from a file in any of the formats."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seqjax import data
from seqjax.cli.options import uncertain
from seqjax.data import text
from seqjax.data.columns import Sentence, separator_hint
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.labels import SentenceError
from seqjax.data.lines import name_of, numbered_lines


class Example(NamedTuple):
    """One sentence's rows, without the labels; its labels; and its file and line."""

    tokens: Sequence[Sequence[str]]
    labels: Sequence[Any]
    where: str
    width: int | None = None  # of its rows in a column file


class Layout(NamedTuple):
    """How to read labelled files."""

    encoding: str
    fields: tuple[str, ...]  # of CoNLL-U: the inputs, and then the label
    conllu: bool = False
    segments: bool = False
    partial: bool = False
    columns: tuple[int, ...] = ()  # of a column file, in the order of `fields`
    comments: str | None = None
    text_scheme: str | None = None  # in which to label raw text, if that is what the file has

    def read(self, path: str) -> Iterator[Example]:
        """Stream the sentences of a file, which has at least one."""
        if self.text_scheme:
            yield from _from_json(path, self.encoding, self.text_scheme)
        elif self.conllu or is_conllu(path):
            for block in data.read_conllu(path, encoding=self.encoding):
                if block.rows:
                    yield self._from_conllu(block)
        elif self.segments:
            for line, words in enumerate(data.read_words(path, encoding=self.encoding), 1):
                if words:
                    yield Example(*data.to_bmes(words), f"{name_of(path)}, line {line}")
        else:
            for sentence in data.read_columns(path, encoding=self.encoding, comments=self.comments):
                where, width = f"{sentence.source}, line {sentence.line}", len(sentence.rows[0])
                if width < 2:
                    usual = "expected a token and then its label, separated by spaces or tabs"
                    hint = separator_hint(sentence.column(0))
                    raise ValueError(f"{where}: one column only; {hint or usual}")
                rows = chosen(sentence, self.columns)
                yield Example(rows, self._labels([row.pop() for row in rows]), where, width)

    def _from_conllu(self, block: ConlluSentence) -> Example:
        where = f"{block.source}, line {block.line}"
        if self.segments:
            return Example(*data.to_bmes(block.column("FORM")), where)
        *inputs, labels = map(block.column, self.fields)
        given = self._labels(labels)
        if self.fields[-1] == "UPOS":  # elsewhere, as in FEATS, `_` can be an answer
            given = [None if label == "_" else label for label in given]
        return Example(list(zip(*inputs, strict=True)), given, where)

    def _labels(self, cells: list[str]) -> Sequence[Any]:
        return [uncertain(cell) for cell in cells] if self.partial else cells


def chosen(sentence: Sentence, columns: Sequence[int]) -> list[list[str]]:
    """Return these columns of each row; all of them if none are named."""
    if not columns:
        return sentence.rows
    if max(columns) >= (width := len(sentence.rows[0])):
        remedy = separator_hint(sentence.column(0)) or f"the rows have {width}, counted from 0"
        raise ValueError(
            f"{sentence.source}, line {sentence.line}: there is no column {max(columns)}; {remedy}"
        )
    return [[row[column] for column in columns] for row in sentence.rows]


def column_numbers(flag: str, given: str) -> list[int]:
    """Read the value of `--column` or `--inputs` for a column file."""
    if not all(cell.strip().isdecimal() for cell in given.split(",")):
        raise ValueError(
            f"{flag} is {given}; give column numbers from 0, or pass --conllu if it names "
            "CoNLL-U fields"
        )
    return list(map(int, given.split(",")))


def _from_json(path: str, encoding: str, scheme: str) -> Iterator[Example]:
    places, texts, spans = [], [], []
    for number, line in numbered_lines(path, encoding=encoding):
        if line.strip():
            places.append(f"{name_of(path)}, line {number}")
            match _parsed(line):
                case {"text": str(own), "entities": list(entities)}:
                    texts.append(own)
                    spans.append(entities)
                case _:
                    raise ValueError(
                        f'{places[-1]}: expected JSON such as {{"text": "in Rome", "entities": '
                        '[[3, 7, "LOC"]]}'
                    )
    tokens = text.split_texts(texts, None)
    if not any(each.words for each in tokens):
        raise ValueError(f"{name_of(path)} has no text; expected a JSON object on each line")
    try:
        labels = text.to_labels(tokens, spans, scheme, places.__getitem__)
    except SentenceError as error:
        raise ValueError(f"{places[error.number]}: this text {error.fault}") from None
    for each, row, where in zip(tokens, labels, places, strict=True):
        if row:
            yield Example([[word] for word in each.words], row, where)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
