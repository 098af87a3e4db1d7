"""Training and tagging CoNLL-2000, beside python-crfsuite.

Run `python -m experiments.benchmarks.tagger`, on Linux or macOS.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments import crfsuite
from experiments.benchmarks.commands import run
from experiments.benchmarks.timing import compare, describe_machine, table
from experiments.corpora import WINDOW, columns
from experiments.datasets import fetch
from seqjax import crf, data
from seqjax.tagger import Tagger

TRAIN, TEST = "conll2000/train.txt", "conll2000/test.txt"


def processes(ours: Path, theirs: Path) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each library's training, and for the median of five runs of its tagging."""
    train, test = fetch(TRAIN), fetch(TEST)
    learnt = run("seqjax", "learn", "-f", "3", "-c", "4", WINDOW, train, ours)
    yield "Learn", "seqjax", *learnt[:3], learnt.output[-3]
    seen = run(
        "seqjax", "learn", "--seen-pairs", "-f", "3", "-c", "4", WINDOW, train, f"{ours}-seen"
    )
    yield "", "seqjax --seen-pairs", *seen[:3], seen.output[-3]
    peer = run("experiments.crfsuite", "learn", WINDOW, train, theirs)
    yield "", "python-crfsuite", *peer[:3], f"{peer.seconds / learnt.seconds:.1f} times as long"
    taggers = {
        "seqjax": ("seqjax", "tag", "-m", ours, test),
        "seqjax --seen-pairs": ("seqjax", "tag", "-m", f"{ours}-seen", test),
        "python-crfsuite": ("experiments.crfsuite", "tag", WINDOW, test, theirs),
    }
    for name, command in taggers.items():
        median = sorted(run(*command) for _ in range(5))[2]
        blocks = "\n".join(median.output).strip().split("\n\n")
        rows = [[line.split("\t") for line in block.splitlines()] for block in blocks]
        gold, found = ([[row[n] for row in block] for block in rows] for n in (-2, -1))
        yield "Tag", name, *median[:3], f"F1 {100 * data.evaluate(gold, found).f1:.2f}"


def warm(ours: Path, theirs: Path) -> Iterator[tuple[Any, ...]]:
    """Yield each library's time from rows of strings to labels, with the model already open."""
    test, expand = columns(TEST), crfsuite.expander(WINDOW)
    tagger, peer = Tagger.load(ours), crfsuite.load(theirs)
    calls = {
        "seqjax": lambda: tagger.tag(test.sentences),
        "python-crfsuite": lambda: [peer.tag(expand(rows)) for rows in test.sentences],
    }

    def check(answers: dict[str, Any]) -> None:
        for name, found in answers.items():
            if data.evaluate(test.labels, found).f1 < 0.9355:
                raise SystemExit(f"{name} tags badly, so its time means nothing")

    # Joined, since `compare` would otherwise visit each label in search of arrays to wait for.
    joined = {name: lambda call=call: np.fromiter(call(), object) for name, call in calls.items()}
    for name, measure in compare(joined, check).items():
        yield name, measure.seconds, measure.first


def iteration_seconds(copies: int) -> float:
    """Return the median time of an iteration on copies of the corpus, with the same weights."""
    train, times = columns(TRAIN), []
    Tagger.train(
        train.sentences * copies,
        train.labels * copies,
        template=WINDOW,
        min_count=3 * copies,
        trainer=crf.LBFGS(l2=copies / 4),
        max_iter=12,
        callback=lambda _: times.append(time.perf_counter()),
    )
    return statistics.median(np.diff(times))


def main() -> None:
    """Print the three tables."""
    describe_machine("python-crfsuite")
    with tempfile.TemporaryDirectory() as folder:
        models = Path(folder, "ours"), Path(folder, "theirs")
        header = "Work", "Library", "Seconds", "CPU seconds", "Peak, MB", "Result"
        table("Whole processes", header, processes(*models))
        table("Tagging once warm", ["Library", "Seconds", "First call"], warm(*models))
    once, tenfold = iteration_seconds(1), iteration_seconds(10)
    header = "The corpus", "Ten copies", "Ratio"
    table("Seconds for an iteration", header, [(once, tenfold, tenfold / once)])


if __name__ == "__main__":
    main()
