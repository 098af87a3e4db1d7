"""`seqjax tag`: label text, as `crf_test` does."""

import argparse
import contextlib
import itertools
import select
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from seqjax import data
from seqjax.cli import models
from seqjax.cli.options import uncertain, use_cache
from seqjax.data.conllu import ConlluSentence, is_conllu
from seqjax.data.labels import SentenceError
from seqjax.data.lines import encoder, name_of
from seqjax.data.segmentation import keep_breaks
from seqjax.storage import atomic
from seqjax.tagger import Tagger
from seqjax.tagger.model import TaggerModel

_BATCH_TOKENS = 50_000


class _Item(NamedTuple):
    """A sentence to tag."""

    tokens: Sequence[Sequence[str]]
    forced: Sequence[Any] | None
    where: str
    original: Any = None


def run(args: argparse.Namespace) -> None:
    """Read, tag and write, a batch at a time."""
    if args.spans and (args.nbest or args.verbose):
        raise ValueError("--spans has its own layout; drop -n and -v")
    use_cache(args)
    encode, model = encoder(args.encoding), models.read(args.model, args.encoding)
    paths = args.files or ["-"]
    _check_options(args, model, paths)
    model = model._replace(weights=jax.tree.map(lambda w: w * args.cost_factor, model.weights))
    writer = _Writer(Tagger(model), model, args)
    with atomic(args.output) if args.output else contextlib.nullcontext(sys.stdout.buffer) as out:
        for path in paths:
            for batch in _batches(_read(path, model, args), path):
                try:
                    out.write(encode("".join(writer.lines(batch))))
                except SentenceError as error:
                    where = batch[error.number].where
                    raise ValueError(f"{where}: this sentence {error.fault}") from None
                out.flush()


def _check_options(args: argparse.Namespace, model: TaggerModel, paths: list[str]) -> None:
    if model.features.num_columns is None:
        raise ValueError(f"{args.model} takes feature dicts; use it from Python")
    if args.scheme:
        data.constraints(model.labels, scheme=args.scheme)
    if (args.nbest or args.verbose) and (args.conllu or any(map(is_conllu, paths))):
        raise ValueError("CoNLL-U has no room for the output of -n or -v; tag a column file")
    if model.segments and args.forced:
        raise ValueError("raw text has no label column for --forced; a space forces a break")
    if args.output and Path(args.output).exists() and Path(args.output).samefile(args.model):
        raise ValueError(f"{args.output} is the model; give the output another name")


def _read(path: str, model: TaggerModel, args: argparse.Namespace) -> Iterator[_Item]:
    options = {"encoding": args.encoding, "allow_empty": True}
    needed = model.features.num_columns

    def raw(pieces: list[str], where: str) -> _Item:
        return _Item(list("".join(pieces)), keep_breaks(pieces, model.labels), where)

    if args.conllu or is_conllu(path):
        if needed >= len(model.fields):
            raise ValueError(f"the model reads {needed} columns, so it cannot tag CoNLL-U")
        for block in data.read_conllu(path, **options):
            where = f"{block.source}, line {block.line}"
            *inputs, cells = map(block.column, model.fields)
            forced = [None if c == "_" else c if c in model.labels else uncertain(c) for c in cells]
            if not model.segments:
                yield _Item(list(zip(*inputs, strict=True)), forced, where, block)
            elif block.rows:
                yield raw(_text(block), where)
    elif model.segments:
        for line, pieces in enumerate(data.read_words(path, **options), 1):
            yield raw(pieces, f"{name_of(path)}, line {line}")
    else:
        for sentence in data.read_columns(path, **options):
            where, width = f"{sentence.source}, line {sentence.line}", len(sentence.rows[0])
            if width < needed + args.forced:
                raise ValueError(
                    f"{where}: {width} column(s) where the model reads {needed}"
                    + " and --forced one more" * args.forced
                )
            cells = sentence.column(-1) if args.forced else []
            forced = [cell if cell in model.labels else uncertain(cell) for cell in cells]
            yield _Item(sentence.rows, forced, where, sentence)


def _text(block: ConlluSentence) -> list[str]:
    """Return the pieces of a sentence's raw text, which do not give its words away."""
    joined = "".join("".join(block.column("FORM")).split())
    texts = (line.partition("=")[2].split() for line in block.lines if line.startswith("# text"))
    return next((pieces for pieces in texts if "".join(pieces) == joined), [joined])


def _batches(items: Iterable[_Item], path: str) -> Iterator[list[_Item]]:
    """Group sentences, but hold none back while a pipe or a person has nothing more to say."""
    batch: list[_Item] = []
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


class _Writer:
    """Tags batches, and lays the results out."""

    def __init__(self, tagger: Tagger, model: TaggerModel, args: argparse.Namespace) -> None:
        self.tagger, self.model, self.args = tagger, model, args
        self.numbers = itertools.count()

    def lines(self, batch: list[_Item]) -> Iterator[str]:
        """Yield the text for some sentences."""
        args, segments = self.args, self.model.segments
        sentences = [item.tokens for item in batch]
        rules: dict[str, Any] = {
            "scheme": "BMES" if segments else args.scheme,
            "forced": [item.forced for item in batch] if args.forced or segments else None,
        }
        if args.spans:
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

    def _spans(self, sentences: list[Any], rules: dict[str, Any]) -> Iterator[str]:
        space = "" if self.model.segments else " "
        for tokens, spans in zip(sentences, self.tagger.spans(sentences, **rules), strict=True):
            number = next(self.numbers)
            for start, stop, kind, probability in spans:
                text = space.join(token[0] for token in tokens[start:stop])
                yield f"{number}\t{start}\t{stop}\t{kind or '_'}\t{probability:f}\t{text}\n"

    def _with_probabilities(self, batch: list[_Item], rules: dict[str, Any]) -> Iterator[str]:
        nbest, verbose, names = self.args.nbest, self.args.verbose, self.tagger.labels
        sentences = [item.tokens for item in batch]
        ranked = self.tagger.top_k(sentences, nbest or 1, **rules)
        tables = self.tagger.marginals(sentences, **rules) if verbose else []

        def cell(label: str, row: list[float]) -> str:
            shown = [(label, row[names.index(label)])]
            shown += zip(names, row, strict=True) if verbose > 1 else ()
            return "\t".join(f"{name}/{probability:f}" for name, probability in shown)

        for number, item in enumerate(batch):
            yield _boundary(item)
            for rank, (labels, probability) in enumerate(ranked[number]):
                yield f"# {rank} {probability:f}\n" if nbest else f"# {probability:f}\n"
                yield _rows(item, map(cell, labels, tables[number].tolist()) if verbose else labels)


def _rows(item: _Item, cells: Iterable[str]) -> str:
    pairs = zip(item.tokens, cells, strict=True)
    return "".join(["\t".join(row) + f"\t{cell}\n" for row, cell in pairs]) + "\n"


def _boundary(item: _Item) -> str:
    if not getattr(item.original, "starts_document", False):
        return ""
    return "-DOCSTART-" + "\tO" * len(item.tokens[0]) + "\n\n"
