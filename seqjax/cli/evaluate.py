"""`seqjax eval`: score tagged output."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from seqjax import data
from seqjax.cli.corpora import chosen
from seqjax.data import evaluate
from seqjax.data.columns import Sentence, read_blocks
from seqjax.data.conllu import is_conllu
from seqjax.data.lines import name_of, numbered_lines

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
    for sentence in _sentences(args.file, args):
        if len(sentence.rows[0]) < 2:
            raise ValueError(
                f"{sentence.source}, line {sentence.line}: one column only; expected the gold and "
                "predicted labels as the last two, separated by spaces or tabs"
            )
        rows = chosen(sentence, [0, _gold_column(args, -2), -1])
        for boundary, group in itertools.groupby(rows, lambda row: row[0] == _BOUNDARY):
            if not boundary:
                _, gold, predicted = map(list, zip(*group, strict=True))
                yield gold, predicted


def _sentences(path: str, args: argparse.Namespace) -> Iterator[Sentence]:
    lines = numbered_lines(path, encoding=args.encoding)
    opening = list(itertools.islice(lines, 4))
    for number, line in opening:
        if found := re.fullmatch(r"# (\d+ )?\d\.\d{6}", line):
            raise ValueError(
                f"{name_of(path)}, line {number}: this is the output of `tag "
                f"{'-n' if found[1] else '-v'}`, which cannot be scored; tag without that flag"
            )
    blocks = read_blocks(itertools.chain(opening, lines), name_of(path), comments=args.comments)
    return (sentence for sentence, _ in blocks if sentence.rows)


def _gold_column(args: argparse.Namespace, usual: int) -> int:
    is_number = args.column is not None and args.column.isdecimal()
    return int(args.column) if is_number else usual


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
            pair = (
                data.to_bmes(forms)
                if args.segment
                else (forms, block.column(args.column or "UPOS"))
            )
            if forms:
                yield _Labelled(f"{name}, line {block.line}", *pair)
    elif args.segment:
        for number, words in enumerate(data.read_words(path, encoding=args.encoding), 1):
            if words:
                yield _Labelled(f"{name}, line {number}", *data.to_bmes(words))
    else:
        column = _gold_column(args, -1) if path == args.gold else -1
        for each in _sentences(path, args):
            tokens, labels = map(list, zip(*chosen(each, [0, column]), strict=True))
            yield _Labelled(f"{name}, line {each.line}", tokens, labels)
