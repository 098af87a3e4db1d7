"""`seqjax learn`: train a tagger, with the flags of `crf_learn`."""

import argparse

from seqjax.cli import neural, scale
from seqjax.cli.options import add_cache_switch, number, use_cache

SUMMARY = "Train a tagger on a column file, CoNLL-U or segmented text, as crf_learn does."
EXAMPLE = "seqjax learn -f 3 -c 4.0 template train.txt model\n  seqjax learn train.conllu model"

ALGORITHMS = (
    *("CRF", "CRF-L2", "CRF-L1", "SGD", "ADAM", "IIS"),
    *("PERCEPTRON", "MIRA", "SVM", "MEMM", "LOGISTIC"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.usage = "%(prog)s [options] [TEMPLATE] TRAIN MODEL"
    count, positive = number(int, 0), number(float, 1e-30)
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="[TEMPLATE] TRAIN MODEL",
        help="CRF++ templates (default: built-in features), the labelled file, the model to write",
    )
    add("-f", "--freq", type=count, default=1, metavar="N", help="keep features seen N times (1)")
    add(
        "-c",
        "--cost",
        type=positive,
        metavar="C",
        help="the inverse of the penalty (1; with built-in features, 4)",
    )
    add(
        "-e",
        "--eta",
        type=number(float, 0),
        default=1e-4,
        help="stop after three relative changes in a row below this (0.0001)",
    )
    add(
        "-m",
        "--maxiter",
        type=count,
        metavar="N",
        help="the most iterations (100000; from 20 to 50 epochs for the online trainers)",
    )
    add(
        "-a",
        "--algorithm",
        type=str.upper,
        choices=ALGORITHMS,
        default="CRF-L2",
        metavar="NAME",
        help=f"one of {', '.join(ALGORITHMS[1:])} (CRF-L2)",
    )
    add("-p", "--thread", type=count, default=0, metavar="N", help="threads for L-BFGS (all cores)")
    add("-t", "--textmodel", action="store_true", help="also write MODEL.txt, for CRF++")
    add("-H", "--shrinking-size", type=count, help=argparse.SUPPRESS)  # tunes CRF++'s MIRA only
    add_cache_switch(parser)

    add = parser.add_argument_group("input").add_argument
    add("--encoding", default="utf-8", help="of every text file (utf-8)")
    add("--conllu", action="store_true", help="read CoNLL-U whatever the suffix")
    add("--column", type=str.upper, metavar="FIELD", help="the CoNLL-U field to predict (UPOS)")
    add("--inputs", type=str.upper, metavar="FIELD,...", help="the CoNLL-U fields to read (FORM)")
    add("--segment", action="store_true", help="learn to split text into words")
    add("--partial", action="store_true", help="read the label ? as any, and A|B as either")

    add = parser.add_argument_group("features").add_argument
    add("--gazetteer", action="append", metavar="FILE", help="names, one to a line; may repeat")
    add("--top-features", type=number(int, 1), metavar="N", help="keep N by information gain")
    add("--max-weights", type=count, metavar="N", help="refuse a larger table (50000000)")

    add = parser.add_argument_group("training").add_argument
    add("--warm-start", metavar="MODEL", help="start from this model; add new features and labels")
    add("--held-out", metavar="FILE", help="score this labelled file at each iteration")
    add("--l1-ratio", type=number(float, 0, 1), metavar="R", help="CRF-L1's share of L1 (1)")
    add("--learning-rate", type=positive, metavar="RATE", help="for SGD (1) and ADAM (0.02)")
    add("--batch-size", type=number(int, 1), metavar="N", help="for SGD and ADAM (32 sentences)")
    add("--seed", type=count, default=0, help="for the order of the sentences (0)")
    neural.add_arguments(parser)
    scale.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    if len(args.files) not in (2, 3):
        raise ValueError(f"got {len(args.files)} file name(s); expected [TEMPLATE] TRAIN MODEL")
    use_cache(args)
    scale.join(args)
    from seqjax.cli.learning import learn

    learn(args)
