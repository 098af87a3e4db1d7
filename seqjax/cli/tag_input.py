"""The sentences that `seqjax tag` reads, in any format."""

import argparse
import select
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from seqjax import data
from seqjax.cli.corpora import column_numbers
from seqjax.cli.options import uncertain
from seqjax.data import annotations, text
from seqjax.data.columns import Block, read_blocks
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.lines import name_of, numbered_lines, starts_as_json
from seqjax.data.schemes import split_label
from seqjax.data.segmentation import keep_breaks
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.templates import Templates

_BATCH_TOKENS = 50_000


class Item(NamedTuple):
    """A sentence to tag."""

    tokens: Sequence[Sequence[str]]
    forced: Sequence[Any] | None
    where: str
    original: Any = None  # a `Block`, a `ConlluSentence` or an `Annotated`


def read(path: str, model: TaggerModel, args: argparse.Namespace) -> Iterator[Item]:
    """Stream the sentences of one file."""
    options = {"encoding": args.encoding, "allow_empty": True}
    needed = model.features.num_columns

    def raw(pieces: list[str], where: str) -> Item:
        return Item(list("".join(pieces)), keep_breaks(pieces, model.labels), where)

    if args.text:
        for record in _texts(path, args.encoding):
            [tokens] = text.split_texts([record.text], model.tokenizer(None))
            yield Item([[word] for word in tokens.words], None, record.where, record)
    elif args.conllu or is_conllu(path):
        if needed >= len(model.fields):
            raise ValueError(f"the model reads {needed} columns, so it cannot tag CoNLL-U")
        for block in data.read_conllu(path, **options):
            where = f"{block.source}, line {block.line}"
            inputs = map(block.column, model.fields[:-1])
            cells = block.column(model.fields[-1]) if args.forced else []
            forced = [None if c == "_" else c if c in model.labels else uncertain(c) for c in cells]
            if not model.segments:
                yield Item(list(zip(*inputs, strict=True)), forced, where, block)
            elif block.rows:
                yield raw(_text(block), where)
    elif model.segments:
        for number, pieces in enumerate(data.read_words(path, **options), 1):
            yield raw(pieces, f"{name_of(path)}, line {number}")
    else:
        yield from _from_columns(path, model, args)


def _texts(path: str, encoding: str) -> Iterator[annotations.Annotated]:
    name = name_of(path)
    is_json, lines = starts_as_json(numbered_lines(path, encoding=encoding, arrays=True))
    if is_json:
        return annotations.from_lines(lines, name)
    return (annotations.Annotated(line, f"{name}, line {number}", {}) for number, line in lines)


def _from_columns(path: str, model: TaggerModel, args: argparse.Namespace) -> Iterator[Item]:
    needed, reading = model.features.num_columns, model.reading
    *inputs, label = reading.columns or [-1]
    if args.inputs:
        inputs, label = column_numbers("--inputs", args.inputs), -1
    blocks = read_blocks(
        numbered_lines(path, encoding=args.encoding),
        name_of(path),
        allow_empty=True,
        comments=args.comments or reading.comments,
        separator=args.separator,
        usual=reading.separator,
    )
    for number, block in enumerate(blocks):
        if not (rows := block.sentence.rows):
            yield Item([], [], block.where(), block)
            continue
        if (width := len(inputs) or len(rows[0]) - args.forced) < needed:
            raise ValueError(
                f"{block.where()}: {width + args.forced} column(s) where the model reads {needed}"
                + " and --forced one more" * args.forced
            )
        if not number and not args.inputs:
            _require_rows(block, model)
        cells = block.labels(label) if args.forced else []
        forced = [cell if cell in model.labels else uncertain(cell) for cell in cells]
        yield Item(block.chosen(inputs) if inputs else rows, forced, block.where(), block)


def _require_rows(block: Block, model: TaggerModel) -> None:
    """Refuse input that looks like lines of text or CoNLL-U, where each line would be a token."""
    rows, needed, usual = block.sentence.rows, model.features.num_columns, model.reading.width
    width, last = len(rows[0]), {row[-1] for row in rows}
    has_labels = any(
        cell in model.labels or split_label(cell)[1] or "|" in cell or cell in "?_-"
        for cell in last
    )
    numbered = width >= 10 and rows[0][0].partition("-")[0] == "1"
    # A template need not read every column, so a template model does not imply a file's width.
    is_open = isinstance(getattr(model.features, "extractor", None), Templates)
    if usual is None and (numbered or not is_open or (len(rows) == 1 and not has_labels)):
        usual = needed + 1
    if usual is not None and width > usual:
        is_unlike = True
    elif model.reading.columns:
        is_unlike = False
    elif width == usual:  # the last cell should be a label
        is_unlike = block.separator != "\t" and not has_labels
    else:  # the last cell should be an input, not a label
        are_labels = last <= set(model.labels) and any(split_label(cell)[1] for cell in last)
        is_unlike = 1 < width == needed and are_labels
    if is_unlike:
        remedy = "for CoNLL-U pass --conllu" if numbered else "for lines of text pass --text"
        raise ValueError(
            f"{block.where()}: each row would be one token with {width} columns, unlike those "
            f"that the model was trained on; {remedy}, or choose the columns with --inputs"
        )


def _text(block: ConlluSentence) -> list[str]:
    """Return a sentence's raw text split at its spaces, without the gold word boundaries."""
    joined = "".join("".join(block.column("FORM")).split())
    texts = (line.partition("=")[2].split() for line in block.lines if line.startswith("# text"))
    return next((pieces for pieces in texts if "".join(pieces) == joined), [joined])


def batches(items: Iterable[Item], path: str) -> Iterator[list[Item]]:
    """Group sentences into batches. End one early if standard input pauses, so output is prompt."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item.tokens) + 1
        if size >= _BATCH_TOKENS or (path == "-" and _input_has_paused()):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _input_has_paused() -> bool:
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # on Windows, `select` works only on sockets
        return sys.stdin.isatty()
