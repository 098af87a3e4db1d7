"""`seqjax eval`: score tagged output."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import NamedTuple

from seqjax import data
from seqjax.data import evaluate, read_columns
from seqjax.data.conllu import is_conllu
from seqjax.data.lines import name_of

_BOUNDARY = "-X-"  # conlleval's own sentence separator


class _Labelled(NamedTuple):
    where: str
    tokens: list[str]
    labels: list[str]


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    pairs = list(_from_one_file(args) if args.gold is None else _from_two_files(args))
    gold, predicted = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    scheme = "BMES" if args.segment else args.scheme
    report = evaluate(gold, predicted, scheme=scheme, strict=args.strict).report()
    sys.stdout.buffer.write(report.encode(args.encoding))


def _from_one_file(args: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    if args.conllu or args.segment or is_conllu(args.file):
        raise ValueError("this format has no room for gold labels; name their file with --gold")
    for sentence in read_columns(args.file, encoding=args.encoding):
        if len(sentence.rows[0]) < 2:
            raise ValueError(
                f"{sentence.source}, line {sentence.line}: one column only; expected the gold and "
                "predicted labels as the last two, separated by spaces or tabs"
            )
        for boundary, group in itertools.groupby(sentence.rows, lambda row: row[0] == _BOUNDARY):
            if not boundary:
                rows = list(group)
                yield [row[-2] for row in rows], [row[-1] for row in rows]


def _from_two_files(args: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    if args.gold == args.file == "-":
        raise ValueError("GOLD and FILE cannot both be standard input")
    conllu = args.conllu or is_conllu(args.gold)
    gold = _read(args.gold, args, conllu=conllu)
    predicted = _read(args.file, args, conllu=is_conllu(args.file) or (conllu and not args.segment))
    for truth, guess in itertools.zip_longest(gold, predicted):
        if truth is None or guess is None:
            raise ValueError(f"{(truth or guess).where}: the other file ends before this sentence")
        if truth.tokens != guess.tokens:
            raise ValueError(f"{guess.where}: the sentence's tokens differ from {truth.where}")
        yield truth.labels, guess.labels


def _read(path: str, args: argparse.Namespace, *, conllu: bool) -> Iterator[_Labelled]:
    name = name_of(path)
    if conllu:
        for block in data.read_conllu(path, encoding=args.encoding):
            forms = block.column("FORM")
            pair = data.to_bmes(forms) if args.segment else (forms, block.column(args.column))
            if forms:
                yield _Labelled(f"{name}, line {block.line}", *pair)
    elif args.segment:
        for number, words in enumerate(data.read_words(path, encoding=args.encoding), 1):
            if words:
                yield _Labelled(f"{name}, line {number}", *data.to_bmes(words))
    else:
        for each in data.read_columns(path, encoding=args.encoding):
            yield _Labelled(f"{name}, line {each.line}", each.column(0), each.column(-1))
