"""The commands and their arguments. Nothing here imports JAX, so that help is instant."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seqjax.cli import learn_arguments
from seqjax.cli.options import (
    SCHEMES,
    add_cache_switch,
    add_scheme,
    add_separator,
    add_utf16,
    number,
)


class Command(NamedTuple):
    """A command, whose module under `seqjax.cli` has the function `run(args)`."""

    module: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    summary: str
    example: str


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="seed for the samples (default 0)")
    parser.add_argument(
        "--figures", type=Path, metavar="FOLDER", help="save figures in this folder"
    )
    add_cache_switch(parser)


def _tag(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="*", help="the text to tag (default: standard input)")
    add("-m", "--model", required=True, help="a model of seqjax or CRF++")
    add(
        "-v",
        "--verbose",
        type=number(int, 0),
        default=0,
        metavar="LEVEL",
        help="1 adds the probability of each sentence and label; 2 that of every other label",
    )
    add(
        "-n",
        "--nbest",
        type=number(int, 0, 1000),
        default=0,
        metavar="N",
        help="the N best taggings",
    )
    add(
        "-c",
        "--cost-factor",
        type=number(float, 1e-6, 1e6),
        default=1.0,
        metavar="FACTOR",
        help="multiply the weights by this (1)",
    )
    add("-o", "--output", metavar="FILE", help="write here (default: standard output)")
    add("--encoding", default="utf-8", help="of the input, the output and a CRF++ model (utf-8)")
    add("--conllu", action="store_true", help="read CoNLL-U whatever the suffix")
    add_scheme(add, "allow only well-formed labellings")
    add("--forced", action="store_true", help="obey the label column: ? is any, A|B is either")
    add(
        "--spans",
        action="store_true",
        help="write a row for each span: sentence, start, stop, type, probability, text",
    )
    add("--text", action="store_true", help="read lines of text, or JSON, and write the entities")
    add("--jsonl", action="store_true", help="with --text, write a line of JSON for each")
    add("--comments", metavar="PREFIX", help="copy the lines that start so (as in training)")
    add("--inputs", metavar="N,...", help="the columns to read, from 0 (as in training)")
    add_separator(add)
    add_utf16(add)
    add_cache_switch(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", default="-", help="the output (default: standard input)")
    add("--strict", action="store_true", help="count only well-formed spans")
    add(
        "--scheme",
        type=str.upper,
        choices=[*SCHEMES, "PLAIN"],
        help="the tag scheme; PLAIN gives accuracy alone (default: judged from the labels)",
    )
    add("--encoding", default="utf-8", help="the encoding of the input (default utf-8)")
    add("--comments", metavar="PREFIX", help="skip the lines that start with this")
    add("--column", help="the gold labels' column, from 0; or the CoNLL-U field to score (UPOS)")
    add_separator(add)
    add("--text", action="store_true", help="read annotated text, which JSON is taken for anyway")
    add_utf16(add)
    group = parser.add_argument_group("gold labels in a file of their own")
    group.add_argument("--gold", metavar="GOLD", help="the same tokens with their true labels")
    group.add_argument("--conllu", action="store_true", help="read CoNLL-U whatever the suffix")
    group.add_argument("--segment", action="store_true", help="score FILE as segmented text")


def _inspect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model of seqjax or CRF++")
    add("--top", type=number(int, 0), default=10, metavar="N", help="rows in each list (10)")
    add("--encoding", default="utf-8", help="of the output and a CRF++ model (utf-8)")


COMMANDS = {
    "demo": Command(
        "demo",
        _demo,
        "Tour the library: decode, fit an HMM, train a CRF, compose semirings, check a gradient.",
        "seqjax demo",
    ),
    "learn": Command(
        "learn",
        learn_arguments.add_arguments,
        "Train a tagger on columns, CoNLL-U, or segmented or annotated text, as crf_learn does.",
        "seqjax learn -f 3 -c 4.0 template train.txt model\n  seqjax learn train.conllu model",
    ),
    "tag": Command(
        "tag",
        _tag,
        "Tag column files, CoNLL-U or raw text with a trained model, as crf_test does.",
        "seqjax tag -m model -v1 test.txt\n  seqjax tag -m model --text --jsonl lines.txt",
    ),
    "eval": Command(
        "evaluate",
        _evaluate,
        "Score tagged output as conlleval does: the last two columns are gold and predicted.",
        "seqjax tag -m model test.txt | seqjax eval",
    ),
    "inspect": Command(
        "inspect",
        _inspect,
        "List a model's labels, its sizes, and its strongest transitions and features.",
        "seqjax inspect --top 20 model",
    ),
}
