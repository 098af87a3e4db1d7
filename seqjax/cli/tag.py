"""`seqjax tag`: label text, with the flags of `crf_test`."""

import argparse

from seqjax.cli.options import add_cache_switch, number, use_cache

SUMMARY = "Tag column files, CoNLL-U or raw text with a trained model, as crf_test does."
EXAMPLE = "seqjax tag -m model -v1 test.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("files", metavar="FILE", nargs="*", help="the text to tag (default: standard input)")
    add("-m", "--model", required=True, help="a seqjax model, or a CRF++ text model")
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
    add(
        "--scheme",
        type=str.upper,
        choices=["BIO", "BIOES", "BMES"],
        help="allow only well-formed spans",
    )
    add("--forced", action="store_true", help="obey the label column: ? is any, A|B is either")
    add(
        "--spans",
        action="store_true",
        help="write a row for each span: sentence, start, stop, type, probability, text",
    )
    add_cache_switch(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    if args.spans and (args.nbest or args.verbose):
        raise ValueError("--spans has its own layout; drop -n and -v")
    from seqjax.cli.tagging import tag

    use_cache(args)
    tag(args)
