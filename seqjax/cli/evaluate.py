"""`seqjax eval`: score tagged output."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from seqjax import data
from seqjax.data import evaluate
from seqjax.data.annotations import Annotated, from_lines, read_annotated
from seqjax.data.columns import Block, read_blocks, with_labels
from seqjax.data.conllu import conllu_in, is_conllu
from seqjax.data.lines import Lines, name_of, numbered_lines, starts_as_json, without_json
from seqjax.data.metrics import Evaluation, evaluate_spans
from seqjax.data.offsets import checked
from seqjax.data.schemes import respelt, split_label
from seqjax.data.text import split_texts

_BOUNDARY = "-X-"  # conlleval's own sentence separator
_OTHER_LAYOUTS = [
    (r"# \d\.\d{6}", "-v", "tag without that flag"),
    (r"# \d+ \d\.\d{6}", "-n", "tag without that flag"),
    (r"(\d+\t){3}.+\t\d\.\d{6}\t.+", "--spans", "drop that flag, or with --text, add --jsonl"),
]


class _Labelled(NamedTuple):
    where: str
    tokens: list[str]
    labels: list[str]


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    if args.gold == args.file == "-":
        raise ValueError("GOLD and FILE cannot both be standard input")
    if args.gold is None and (args.conllu or args.segment or is_conllu(args.file)):
        raise ValueError("this format has no room for gold labels; name their file with --gold")
    is_json, lines = starts_as_json(numbered_lines(args.file, encoding=args.encoding, arrays=True))
    if is_json or args.text:
        result = _of_texts(from_lines(_without_rows(lines, args.file), name_of(args.file)), args)
    else:
        pairs = list((_from_one_file if args.gold is None else _from_two_files)(lines, args))
        gold, predicted = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        _require_labels(*(set(itertools.chain(*side)) for side in (gold, predicted)))
        scheme = "BMES" if args.segment else args.scheme
        result = evaluate(gold, predicted, scheme=scheme, strict=args.strict)
    sys.stdout.buffer.write(result.report().encode(args.encoding))


def _require_labels(gold: set[str], predicted: set[str]) -> None:
    """Refuse a gold column that holds words or plain tags when the predicted labels mark spans."""

    def has_types(labels: set[str]) -> bool:
        return any(split_label(label)[1] for label in labels) or bool(respelt(labels))

    if has_types(predicted) and not has_types(gold) and "O" not in gold:
        raise ValueError(
            f"the gold column holds {min(gold)!r:.40} and no label of a span; name it with "
            "--column, or its file with --gold"
        )


def _of_texts(records: Iterator[Annotated], args: argparse.Namespace) -> Evaluation:
    found = list(records)
    if args.gold is None:
        gold = [record.gold for record in found]
    elif len(gold := list(read_annotated(args.gold, encoding=args.encoding))) != len(found):
        gold = [record for record in gold if record.mentions() is not None]
    if not found or len(gold) != len(found):
        raise ValueError(f"{name_of(args.file)} has {len(found)} texts, and the gold {len(gold)}")
    texts, pairs = [], []
    for truth, guess in zip(gold, found, strict=True):
        if truth.text != guess.text:
            raise ValueError(f"{guess.where}: the text differs from {truth.where}")
        [tokens] = split_texts([truth.text], None)
        if (spans := checked(truth, tokens, args.utf16)) is not None:
            texts.append(tokens)
            pairs.append((spans, checked(guess, tokens, args.utf16) or []))
    return evaluate_spans(texts, pairs)


def _from_one_file(lines: Lines, args: argparse.Namespace) -> Iterator[tuple[list[str], list[str]]]:
    for block, gold in with_labels(_blocks(lines, args.file, args), _gold_column(args, -2)):
        if not gold:
            raise ValueError(
                f"{block.where()}: one column only; expected the gold and predicted labels as the "
                "last two, separated by spaces or tabs"
            )
        rows = zip(block.sentence.column(0), gold, block.labels(-1), strict=True)
        for boundary, group in itertools.groupby(rows, lambda row: row[0] == _BOUNDARY):
            if not boundary:
                _, truth, predicted = map(list, zip(*group, strict=True))
                yield truth, predicted


def _blocks(lines: Lines, path: str, args: argparse.Namespace) -> Iterator[Block]:
    options = {"comments": args.comments, "separator": args.separator}
    return read_blocks(_without_rows(lines, path), name_of(path), **options)


def _without_rows(lines: Lines, path: str) -> Lines:
    """Return the lines. Refuse the output of `tag -v`, `-n` or `--spans`, which is not scorable."""
    opening = list(itertools.islice(lines, 4))
    for (number, line), (pattern, flag, remedy) in itertools.product(opening, _OTHER_LAYOUTS):
        if re.fullmatch(pattern, line):
            raise ValueError(
                f"{name_of(path)}, line {number}: this is the output of `tag {flag}`, which cannot "
                f"be scored; {remedy}"
            )
    return itertools.chain(opening, lines)


def _gold_column(args: argparse.Namespace, usual: int) -> int:
    is_number = args.column is not None and args.column.isdecimal()
    return int(args.column) if is_number else usual


def _from_two_files(
    lines: Lines, args: argparse.Namespace
) -> Iterator[tuple[list[str], list[str]]]:
    conllu, theirs = (
        args.conllu or is_conllu(args.gold),
        numbered_lines(args.gold, encoding=args.encoding),
    )
    gold = _read(theirs, args.gold, args, conllu=conllu)
    is_too = is_conllu(args.file) or (conllu and not args.segment)
    predicted = _read(lines, args.file, args, conllu=is_too)
    for truth, guess in itertools.zip_longest(gold, predicted):
        if truth is None or guess is None:
            raise ValueError(f"{(truth or guess).where}: the other file ends before this sentence")
        if truth.tokens != guess.tokens:
            raise ValueError(f"{guess.where}: the sentence's tokens differ from {truth.where}")
        yield truth.labels, guess.labels


def _read(
    lines: Lines, path: str, args: argparse.Namespace, *, conllu: bool
) -> Iterator[_Labelled]:
    name = name_of(path)
    if conllu:
        for block in conllu_in(lines, name):
            forms = block.column("FORM")
            pair = (
                data.to_bmes(forms)
                if args.segment
                else (forms, block.column(args.column or "UPOS"))
            )
            if forms:
                yield _Labelled(f"{name}, line {block.line}", *pair)
    elif args.segment:
        for number, line in without_json(lines, name):
            if words := line.split():
                yield _Labelled(f"{name}, line {number}", *data.to_bmes(words))
    else:
        column = _gold_column(args, -1) if path == args.gold else -1
        for each, labels in with_labels(_blocks(lines, path, args), column):
            yield _Labelled(each.where(), each.sentence.column(0), labels or each.labels(column))
