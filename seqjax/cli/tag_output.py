"""The text that `seqjax tag` writes."""

import argparse
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from seqjax import data
from seqjax.cli.tag_input import Item
from seqjax.data import offsets
from seqjax.data.annotations import Annotated
from seqjax.data.columns import Block
from seqjax.data.conllu import ConlluSentence
from seqjax.data.schemes import detect_scheme
from seqjax.data.text import split_texts
from seqjax.tagger import Tagger
from seqjax.tagger.model import TaggerModel

_BREAK = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029]")
_NO_JSON_LINE = re.compile(r"[\x85\u2028\u2029\ud800-\udfff]")
_FORMULA = re.compile(r"[=@]|[-+](?![\d.,]*$)")


class Writer:
    """Tags batches, and lays the results out."""

    def __init__(self, tagger: Tagger, model: TaggerModel, args: argparse.Namespace) -> None:
        self.tagger, self.model, self.args = tagger, model, args
        self.numbers = itertools.count()

    def lines(self, batch: list[Item]) -> Iterator[str]:
        """Yield the text for some sentences."""
        args, segments = self.args, self.model.segments
        sentences = [item.tokens for item in batch]
        rules: dict[str, Any] = {
            "scheme": "BMES" if segments else args.scheme,
            "forced": [item.forced for item in batch]
            if args.forced or (segments and not args.text)
            else None,
        }
        has_entities = args.spans or args.jsonl or detect_scheme(self.model.labels)
        if args.text and has_entities and not (args.nbest or args.verbose):
            yield from self._entities([item.original for item in batch], rules["scheme"])
        elif args.spans:
            yield from self._spans(sentences, rules)
        elif args.nbest or args.verbose:
            yield from self._with_probabilities(batch, rules)
        else:
            for item, labels in zip(batch, self.tagger.tag(sentences, **rules), strict=True):
                if segments:
                    yield " ".join(data.from_bmes(item.tokens, labels)) + "\n"  # type: ignore[arg-type]
                elif isinstance(item.original, ConlluSentence):
                    yield item.original.with_column(self.model.fields[-1], labels)
                else:
                    yield _boundary(item) + _rows(item, labels)

    def _entities(self, records: list[Annotated], scheme: str | None) -> Iterator[str]:
        found = self.tagger.entities([record.text for record in records], scheme=scheme)
        for record, entities in zip(records, found, strict=True):
            number = next(self.numbers)
            if self.args.jsonl:
                own = [e._asdict() | {"probability": round(e.probability, 6)} for e in entities]
                fields = {"text": record.text, "entities": own} | _gold(record, self.args.utf16)
                line = json.dumps(fields, ensure_ascii=False)
                yield _NO_JSON_LINE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) + "\n"
            else:
                yield from (
                    _span_row(number, e.start, e.stop, e.type, e.probability, e.text)
                    for e in entities
                )

    def _spans(self, sentences: list[Any], rules: dict[str, Any]) -> Iterator[str]:
        space = "" if self.model.segments else " "
        for tokens, spans in zip(sentences, self.tagger.spans(sentences, **rules), strict=True):
            number = next(self.numbers)
            for start, stop, kind, probability in spans:
                text = space.join(token[0] for token in tokens[start:stop])
                yield _span_row(number, start, stop, kind, probability, text)

    def _with_probabilities(self, batch: list[Item], rules: dict[str, Any]) -> Iterator[str]:
        nbest, verbose, names = self.args.nbest, self.args.verbose, self.tagger.labels
        sentences = [item.tokens for item in batch]
        ranked = self.tagger.top_k(sentences, nbest or 1, **rules)
        tables = self.tagger.marginals(sentences, **rules) if verbose else []

        def cell(label: str, row: list[float]) -> str:
            shown = [(label, row[names.index(label)])]
            shown += zip(names, row, strict=True) if verbose > 1 else ()
            return "\t".join(f"{name}/{probability:f}" for name, probability in shown)

        for number, item in enumerate(batch):
            yield _boundary(item) + ("" if item.tokens or self.model.segments else _rows(item, []))
            for rank, (labels, probability) in enumerate(
                ranked[number] if item.tokens or self.model.segments else []
            ):
                yield f"# {rank} {probability:f}\n" if nbest else f"# {probability:f}\n"
                yield _rows(item, map(cell, labels, tables[number].tolist()) if verbose else labels)


def _gold(record: Annotated, utf16: bool | None) -> dict[str, Any]:
    """Return the input record's spans as a `gold` field, for `seqjax eval` to score against."""
    try:
        mentions = record.mentions()
    except ValueError:  # a text to be tagged need not come with spans
        return {}
    if mentions is None:
        return {"gold": None}
    if utf16:
        spans = offsets.checked(record, split_texts([record.text], None)[0], utf16)
        return {"gold": [span._asdict() | {"unit": "character"} for span in spans or ()]}
    return {"gold": [{"start": a, "end": b, "label": y, "text": x} for a, b, y, x, _ in mentions]}


def _span_row(number: int, start: int, stop: int, kind: str, probability: float, text: str) -> str:
    return f"{number}\t{start}\t{stop}\t{_cell(kind or '_')}\t{probability:f}\t{_cell(text)}\n"


def _cell(text: str) -> str:
    """Escape text so that pandas and spreadsheets read it as one cell, and not as a formula."""
    text = _BREAK.sub(" ", text)
    text = f"'{text}" if _FORMULA.match(text) else text
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text


def _rows(item: Item, cells: Iterable[str]) -> str:
    """Return each row as it was read, with a cell added, and the comments in their places."""
    is_block = isinstance(item.original, Block)
    rows, comments = (
        (item.original.sentence.rows, item.original.comments) if is_block else (item.tokens, [])
    )
    lines = ["\t".join(row) + f"\t{cell}\n" for row, cell in zip(rows, cells, strict=True)]
    for place, comment in reversed(comments):
        lines.insert(place, f"{comment}\n")
    return "".join(lines) + ("" if is_block and not rows else "\n")


def _boundary(item: Item) -> str:
    if not isinstance(item.original, Block) or not item.original.sentence.starts_document:
        return ""
    return "-DOCSTART-" + "\tO" * len(item.original.sentence.rows[0]) + "\n\n"
