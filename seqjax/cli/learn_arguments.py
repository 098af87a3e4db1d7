"""The arguments of `seqjax learn`, which include those of `crf_learn`."""

import argparse

from seqjax.cli.options import add_cache_switch, add_scheme, add_separator, add_utf16, number
from seqjax.registry import TRAINERS, Entry

PROCESS = "{process}"
"""In the name of the training file, this stands for the number of the process that reads it."""


def entry(args: argparse.Namespace) -> Entry:
    """Return the registry's entry for `-a`."""
    return TRAINERS["CRF-L2" if args.algorithm == "CRF" else args.algorithm]


def flag(name: str) -> str:
    """Return the long flag that sets an argument."""
    return "--" + name.replace("_", "-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `seqjax learn`."""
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
        help="stop after three relative changes in a row below this, at a small gradient (0.0001)",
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
        choices=["CRF", *TRAINERS],
        default="CRF-L2",
        metavar="NAME",
        help=f"one of {', '.join(TRAINERS)} (CRF-L2)",
    )
    add("-p", "--thread", type=count, default=0, metavar="N", help="threads for L-BFGS (all cores)")
    add("-t", "--textmodel", action="store_true", help="also write MODEL.txt, for CRF++")
    add("-H", "--shrinking-size", type=count, help=argparse.SUPPRESS)  # tunes CRF++'s MIRA only
    add_cache_switch(parser)

    add = parser.add_argument_group("input").add_argument
    add("--encoding", default="utf-8", help="of every text file (utf-8)")
    add("--conllu", action="store_true", help="read CoNLL-U whatever the suffix")
    add(
        "--column",
        type=str.upper,
        metavar="N",
        help="the label's column, from 0 (the last); or a CoNLL-U field (UPOS)",
    )
    add(
        "--inputs",
        type=str.upper,
        metavar="N,...",
        help="the columns to read (those before the label); or CoNLL-U fields (FORM)",
    )
    add("--comments", metavar="PREFIX", help="skip the lines of a column file that start with this")
    add_separator(add)
    add("--text", action="store_true", help="read annotated text, as a tool exports it in JSON")
    add_utf16(add)
    add("--cut-spans", choices=["widen", "drop"], help="for a span that cuts a token (refuse it)")
    add("--segment", action="store_true", help="learn to split text into words")
    add("--partial", action="store_true", help="read the label ? as any, and A|B as either")

    add = parser.add_argument_group("features").add_argument
    add("--gazetteer", action="append", metavar="FILE", help="names, one to a line; may repeat")
    add("--top-features", type=number(int, 1), metavar="N", help="keep N by information gain")
    add(
        "--seen-pairs", action="store_true", help="weigh a feature for only the labels seen with it"
    )
    add("--max-weights", type=count, metavar="N", help="refuse a larger table (50000000)")

    add = parser.add_argument_group("training").add_argument
    add("--warm-start", metavar="MODEL", help="start from this model; add new features and labels")
    add_scheme(add, "always keep to well-formed labellings")
    add("--held-out", metavar="FILE", help="score this labelled file at each iteration")
    add("--l1-ratio", type=number(float, 0, 1), metavar="R", help="CRF-L1's share of L1 (1)")
    add("--learning-rate", type=positive, metavar="RATE", help="for SGD (1) and ADAM (0.02)")
    add("--batch-size", type=number(int, 1), metavar="N", help="for SGD and ADAM (32 sentences)")
    add("--seed", type=count, default=0, help="for the order of the sentences (0)")
    _add_neural_arguments(parser)
    _add_scale_arguments(parser)


def _add_neural_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "neural models",
        "-m counts epochs. --learning-rate and --batch-size have defaults that suit the encoder.\n"
        "With --held-out, the best epoch is kept.",
    )
    add, size = group.add_mutually_exclusive_group().add_argument, number(int, 1)
    add("--bilstm", action="store_true", help="train a BiLSTM-CRF")
    add("--bert", metavar="NAME", help="fine-tune BERT or RoBERTa: a folder or a Hugging Face name")
    add = group.add_argument
    add("--head", type=str.lower, choices=["crf", "softmax"], help="softmax has no transitions")
    add("--patience", type=size, metavar="N", help="stop after N epochs with no held-out gain (5)")
    add("--crf-learning-rate", type=number(float, 1e-30), metavar="RATE", help="the head's own")
    add("--vectors", metavar="FILE", help="BiLSTM: word vectors, as GloVe or word2vec text")
    add("--hidden-size", type=size, metavar="N", help="BiLSTM: of each direction (150)")
    add("--num-layers", type=size, metavar="N", help="BiLSTM: how many are stacked (2)")
    add("--dropout", type=number(float, 0, 0.99), metavar="RATE", help="BiLSTM: in training (0.5)")
    add("--freeze", action="store_true", default=None, help="BERT: train the head alone")
    add("--window", type=number(int, 3), metavar="N", help="BERT: pieces read at once (its limit)")


def _add_scale_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "scale",
        "Each process uses every device that it sees; under srun or mpirun, that is one GPU. In a\n"
        "cluster, each takes a share of the sentences of TRAIN, or a file of its own if the name\n"
        f"holds {PROCESS}. Process 0 writes the model.",
    ).add_argument
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it if it exists")
    add("--checkpoint-every", type=number(float, 0), metavar="SECONDS", help="between saves (60)")
    add("--on-disk", metavar="FOLDER", help="keep the encoded corpus there, not in memory")
    add("--distributed", action="store_true", help="join the job that Slurm or mpirun started")
    add("--coordinator", metavar="HOST:PORT", help="or join here, where process 0 listens")
    add("--num-processes", type=number(int, 1), metavar="N", help="how many join")
    add("--process-id", type=number(int, 0), metavar="I", help="this one's number, from 0")
