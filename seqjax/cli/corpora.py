"""Labelled sentences from a file in any of the formats."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seqjax import data
from seqjax.cli.options import uncertain
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.lines import name_of


class Example(NamedTuple):
    """One sentence's rows, without the labels; its labels; and its file and line."""

    tokens: Sequence[Sequence[str]]
    labels: Sequence[Any]
    where: str


class Layout(NamedTuple):
    """How to read labelled files."""

    encoding: str
    fields: tuple[str, ...]  # of CoNLL-U: the inputs, and then the label
    conllu: bool = False
    segments: bool = False
    partial: bool = False

    def read(self, path: str) -> Iterator[Example]:
        """Stream the sentences of a file, which has at least one."""
        if self.conllu or is_conllu(path):
            for block in data.read_conllu(path, encoding=self.encoding):
                if block.rows:
                    yield self._from_conllu(block)
        elif self.segments:
            for line, words in enumerate(data.read_words(path, encoding=self.encoding), 1):
                if words:
                    yield Example(*data.to_bmes(words), f"{name_of(path)}, line {line}")
        else:
            for sentence in data.read_columns(path, encoding=self.encoding):
                where = f"{sentence.source}, line {sentence.line}"
                if len(sentence.rows[0]) < 2:
                    raise ValueError(
                        f"{where}: one column only; expected a token and then its label, "
                        "separated by spaces or tabs"
                    )
                labels = [row.pop() for row in sentence.rows]
                yield Example(sentence.rows, self._labels(labels), where)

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
