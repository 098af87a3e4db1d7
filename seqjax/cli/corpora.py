"""Labelled sentences from a file in any of the formats."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seqjax import data
from seqjax.cli.options import uncertain
from seqjax.data import cells, offsets
from seqjax.data.annotations import read_annotated
from seqjax.data.columns import Block, read_blocks, with_labels
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.labels import Gold
from seqjax.data.lines import name_of, numbered_lines


class Example(NamedTuple):
    """One sentence's rows, without the labels; its labels; and its file and line."""

    tokens: Sequence[Sequence[str]]
    labels: Sequence[Any]
    where: str
    width: int | None = None  # the number of columns, if it came from a column file


class Layout(NamedTuple):
    """How to read labelled files."""

    encoding: str
    fields: tuple[str, ...]  # the CoNLL-U fields to read: the inputs, and then the label
    conllu: bool = False
    segments: bool = False
    partial: bool = False
    columns: tuple[int, ...] = ()  # the same for a column file, as column numbers
    comments: str | None = None
    separator: str | None = None
    text: dict[str, Any] | None = None  # for annotated text, the options of `offsets.labelled`

    def held_out(self, path: str) -> tuple[list[Example], Gold]:
        """Return the sentences of a file, and what to score them against."""
        if self.text is not None:
            return self._from_text(path, for_scores=True)
        examples = list(self.read(path))
        return examples, Gold(list(example.labels) for example in examples)

    def read(self, path: str) -> Iterator[Example]:
        """Stream the sentences of a file. A file with no sentence is an error."""
        if self.text is not None:
            yield from (example for example in self._from_text(path)[0] if example.tokens)
        elif self.conllu or is_conllu(path):
            for block in data.read_conllu(path, encoding=self.encoding):
                if block.rows:
                    yield self._from_conllu(block)
        elif self.segments:
            for line, words in enumerate(data.read_words(path, encoding=self.encoding), 1):
                if words:
                    yield Example(*data.to_bmes(words), f"{name_of(path)}, line {line}")
        else:
            lines = numbered_lines(path, encoding=self.encoding)
            blocks = read_blocks(
                lines, name_of(path), comments=self.comments, separator=self.separator
            )
            for pair in with_labels(blocks, self.columns[-1] if self.columns else -1):
                yield self._from_columns(*pair)

    def _from_columns(self, block: Block, labels: list[str]) -> Example:
        if (width := len(block.sentence.rows[0])) < 2:
            usual = "expected a token and then its label, separated by spaces or tabs"
            hint = cells.hint(block.sentence.column(0))
            raise ValueError(f"{block.where()}: one column only; {hint or usual}")
        rows = block.chosen(inputs := self.columns[:-1] or range(width - 1))
        if not all(words := [row[0] for row in rows]):
            place = block.where(words.index(""), inputs[0])
            raise ValueError(f"{place}: the token is empty; fill it in, or choose other --inputs")
        return Example(rows, self._labels(labels), block.where(), width)

    def _from_text(self, path: str, for_scores: bool = False) -> tuple[list[Example], Gold]:
        records = read_annotated(path, encoding=self.encoding)
        found = offsets.labelled(records, None, for_scores=for_scores, **self.text or {})
        if not any(found.words):
            raise ValueError(f"{name_of(path)} has no text that was annotated and accepted")
        rows = ([[word] for word in words] for words in found.words)
        return list(map(Example, rows, found.labels, found.places)), found.labels

    def _from_conllu(self, block: ConlluSentence) -> Example:
        where = f"{block.source}, line {block.line}"
        if self.segments:
            return Example(*data.to_bmes(block.column("FORM")), where)
        *inputs, labels = map(block.column, self.fields)
        given = self._labels(labels)
        if self.fields[-1] == "UPOS":  # in other fields, such as FEATS, `_` can be a real label
            given = [None if label == "_" else label for label in given]
        return Example(list(zip(*inputs, strict=True)), given, where)

    def _labels(self, given: list[str]) -> Sequence[Any]:
        return [uncertain(cell) for cell in given] if self.partial else given


def column_numbers(flag: str, given: str) -> list[int]:
    """Read the value of `--column` or `--inputs` for a column file."""
    if not all(cell.strip().isdecimal() for cell in given.split(",")):
        raise ValueError(
            f"{flag} is {given}; give column numbers from 0, or pass --conllu if it names "
            "CoNLL-U fields"
        )
    return list(map(int, given.split(",")))
