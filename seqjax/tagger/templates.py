"""CRF++ feature templates."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seqjax.data.lines import Source, name_of, numbered_lines
from seqjax.data.tokens import Column, Positions, join, lengths_of, read_column
from seqjax.storage.pickles import pickled_as
from seqjax.tagger.extractor import Extracted

MAX_ROW = 1000
_CRFPP_ROWS = 8

_MACRO = re.compile(r"%x\[(-?[0-9]+),([0-9]+)\]")
_COMMENT = re.compile(r"(^|[ \t])#.*")


@pickled_as("tagger._Template")
class _Template(NamedTuple):
    """One line: `prefix`, then for each macro its cell and the text that follows it."""

    text: str
    where: str
    prefix: str
    macros: list[tuple[int, int, str]]


@pickled_as("tagger.Templates")
class Templates:
    """The extractor for CRF++ templates: `U` lines give state features, `B` lines edge features.

    Each `%x[row,column]` is replaced by a cell and all other text is literal. `Templates.parse`
    and `Templates.read` also drop blank lines and comments; the constructor takes lines verbatim.

    Attributes:
        lines: The templates.
        num_columns: How many columns a token needs.
        plain: The line, usually just `B`, that stands for the shared transition, if there is one.
    """

    def __init__(self, lines: Sequence[str], *, origins: Sequence[str] | None = None) -> None:
        self.lines = list(lines)
        origins = origins or [f"template {n + 1}" for n in range(len(self.lines))]
        self._templates = [_parse(*pair) for pair in zip(self.lines, origins, strict=True)]
        self._readers: dict[int, _Template] = {}
        for template in self._templates:
            for _, column, _ in template.macros:
                self._readers.setdefault(column, template)
        self.num_columns = max(self._readers, default=-1) + 1
        self.plain = next((t.text for t in self._templates if self._is_plain(t)), None)

    @classmethod
    def parse(cls, text: str, *, source: str = "template") -> "Templates":
        r"""Return the templates in the text of a template file.

        >>> Templates.parse("# Words\nU0:%x[0,0]  # this one\nB\n").lines
        ['U0:%x[0,0]', 'B']
        """
        lines = [_COMMENT.sub("", line).strip(" \t") for line in re.split(r"\r\n?|\n", text)]
        kept = {f"{source}, line {n}": line for n, line in enumerate(lines, 1) if line}
        if not kept:
            raise ValueError(f"{source} has no templates; expected lines such as U00:%x[0,0]")
        # Checked here and not in the constructor, so that a saved model with such text still loads.
        for where, line in kept.items():
            if found := re.search(r"%[A-Za-z\[(]", _MACRO.sub(" ", line)):
                raise ValueError(
                    f"{where}: {line} has a malformed macro at {found[0]}; the only one is "
                    "%x[row,column], as in %x[-1,0]"
                )
        return cls(list(kept.values()), origins=list(kept))

    @classmethod
    def read(cls, source: Source, *, encoding: str = "utf-8") -> "Templates":
        """Return the templates in a file."""
        text = "\n".join(line for _, line in numbered_lines(source, encoding=encoding))
        return cls.parse(text, source=name_of(source))

    @property
    def transition(self) -> bool:
        return self.plain is not None

    def check_columns(self, num_columns: int) -> None:
        """Refuse a template that reads past the `num_columns` that come before the label."""
        for column, template in self._readers.items():
            if column >= num_columns:
                what = "is the label" if column == num_columns else "does not exist"
                raise ValueError(
                    f"{template.where}: {template.text} reads column {column}, which {what}; "
                    f"the data has {num_columns} column(s) before the label, counted from 0"
                )

    def crfpp_faults(self) -> Iterator[str]:
        """Say which lines CRF++ would not read as seqjax does."""
        for template in self._templates:
            if any(abs(row) > _CRFPP_ROWS for row, _, _ in template.macros):
                yield f"{template.where} reads beyond {_CRFPP_ROWS} rows either way"
            if "%" in _MACRO.sub("", template.text):
                yield f"{template.where} has a % that is no macro"

    def extract(self, sentences: Sequence[Sequence[Any]], first: int) -> Extracted:
        positions = Positions.of(lengths := lengths_of(sentences))
        columns = {
            index: read_column(sentences, index, first=first, reader=f"{t.where}: {t.text}")
            for index, t in self._readers.items()
        }

        @functools.cache
        def cells(row: int, column: int) -> Column:
            return positions.shift(columns[column], row)

        def expand(template: _Template) -> Column:
            if not template.macros:
                return Column.of([template.text] * len(positions.before))
            parts: list[Column | str] = []
            for row, column, text in template.macros:
                parts += cells(row, column), text
            return join(template.prefix, *parts)

        entered = positions.before > 0
        state = (expand(t) for t in self._templates if t.text[0] == "U")
        edge = (expand(t) for t in self._templates if t.text[0] == "B" and t.text != self.plain)
        return Extracted.of(lengths, state, (column.take(entered) for column in edge))

    def settings(self) -> dict[str, Any]:
        return {"lines": self.lines}

    def _is_plain(self, template: _Template) -> bool:
        """Return whether this is a constant `B` line whose string no other line can produce."""
        text = template.text
        rivals = (t.prefix for t in self._templates if t.macros and t.prefix != text)
        alone = self.lines.count(text) == 1 and not text.startswith(tuple(rivals))
        return text[0] == "B" and not template.macros and alone


def _parse(text: str, where: str) -> _Template:
    if not text.startswith(("U", "B")):
        raise ValueError(f"{where}: {text[:60]!r} is not a template, which starts with U or B")
    pieces = _MACRO.split(text)
    if any(re.search(r"%[xX] *\[", literal) for literal in pieces[::3]):
        raise ValueError(f"{where}: {text} has a malformed macro; write it as in %x[-1,0]")
    macros = list(zip(map(int, pieces[1::3]), map(int, pieces[2::3]), pieces[3::3], strict=True))
    if any(abs(row) > MAX_ROW for row, _, _ in macros):
        raise ValueError(f"{where}: {text} reads beyond the limit of {MAX_ROW} rows either way")
    return _Template(text, where, pieces[0], macros)
