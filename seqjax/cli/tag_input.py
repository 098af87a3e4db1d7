"""The sentences that `seqjax tag` reads, in any format."""

import argparse
import select
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from seqjax import data
from seqjax.cli.corpora import chosen
from seqjax.cli.options import uncertain
from seqjax.data import text
from seqjax.data.columns import Sentence, read_blocks
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.lines import name_of, numbered_lines
from seqjax.data.segmentation import keep_breaks
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.model import TaggerModel

_BATCH_TOKENS = 50_000


class Item(NamedTuple):
    """A sentence to tag."""

    tokens: Sequence[Sequence[str]]
    forced: Sequence[Any] | None
    where: str
    original: Any = None  # a `Block`, a `ConlluSentence` or a line of text


def read(path: str, model: TaggerModel, args: argparse.Namespace) -> Iterator[Item]:
    """Stream the sentences of one file."""
    options = {"encoding": args.encoding, "allow_empty": True}
    needed = model.features.num_columns

    def raw(pieces: list[str], where: str) -> Item:
        return Item(list("".join(pieces)), keep_breaks(pieces, model.labels), where)

    if args.text:
        for number, line in numbered_lines(path, encoding=args.encoding):
            words = (model.tokenizer(None) or text.tokenize)(line)
            yield Item([[word] for word in words], None, f"{name_of(path)}, line {number}", line)
    elif args.conllu or is_conllu(path):
        if needed >= len(model.fields):
            raise ValueError(f"the model reads {needed} columns, so it cannot tag CoNLL-U")
        for block in data.read_conllu(path, **options):
            where = f"{block.source}, line {block.line}"
            *inputs, cells = map(block.column, model.fields)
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


def _from_columns(path: str, model: TaggerModel, args: argparse.Namespace) -> Iterator[Item]:
    needed, (columns, comments, *_) = model.features.num_columns, model.reading
    lines, is_first = numbered_lines(path, encoding=args.encoding), True
    for block in read_blocks(
        lines, name_of(path), allow_empty=True, comments=args.comments or comments
    ):
        sentence = block.sentence
        where = f"{sentence.source}, line {sentence.line}"
        if not sentence.rows:
            yield Item([], [], where, block)
            continue
        if not columns and (width := len(sentence.rows[0])) < needed + args.forced:
            raise ValueError(
                f"{where}: {width} column(s) where the model reads {needed}"
                + " and --forced one more" * args.forced
            )
        if is_first:
            _warn_if_wider(sentence, model, where)
        is_first = False
        cells = [cell for [cell] in chosen(sentence, columns[-1:] or [-1])] if args.forced else []
        forced = [cell if cell in model.labels else uncertain(cell) for cell in cells]
        yield Item(chosen(sentence, columns[:-1]), forced, where, block)


def _warn_if_wider(sentence: Sentence, model: TaggerModel, where: str) -> None:
    """Rows wider than in training may be lines of text, or CoNLL-U, of which one cell is tagged."""
    rows, needed = sentence.rows, model.features.num_columns
    numbered = len(rows[0]) >= 10 and rows[0][0].partition("-")[0] == "1"
    usual = model.reading.width
    if usual is None and (
        numbered
        or len(rows) == 1
        or isinstance(getattr(model.features, "extractor", None), Builtin)
    ):  # the model does not say
        usual = needed + 1
    if usual is not None and len(rows[0]) > usual:
        remedy = "for CoNLL-U pass --conllu" if numbered else "for lines of text pass --text"
        warnings.warn(
            f"{where}: each row is read as one token with {len(rows[0])} columns, more than the "
            f"model was trained on; {remedy}",
            stacklevel=1,
        )


def _text(block: ConlluSentence) -> list[str]:
    """Return the pieces of a sentence's raw text, which do not give its words away."""
    joined = "".join("".join(block.column("FORM")).split())
    texts = (line.partition("=")[2].split() for line in block.lines if line.startswith("# text"))
    return next((pieces for pieces in texts if "".join(pieces) == joined), [joined])


def batches(items: Iterable[Item], path: str) -> Iterator[list[Item]]:
    """Group sentences, but hold none back while a pipe or a person has nothing more to say."""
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
    except (OSError, ValueError):  # Windows can ask this of sockets only
        return sys.stdin.isatty()
