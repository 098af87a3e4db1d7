"""The estimator beside sklearn-crfsuite, as whole processes; and the time of `spans`."""

import functools
from collections.abc import Iterator

import numpy as np

from experiments.benchmarks.commands import run
from experiments.benchmarks.timing import compare, describe_machine, table
from experiments.corpora import WINDOW, columns
from seqjax.tagger import Tagger

JOBS = {
    "EWT, UPOS with FEATS": ("experiments.benchmarks.scripts.morphology", "seqjax", "peer"),
    "Spanish entities": ("experiments.spanish_entities", "", "--peer"),
}


def processes() -> Iterator[list[object]]:
    """Yield a row for each job."""
    for name, (module, *arguments) in JOBS.items():
        ours, peer = (run(module, argument) for argument in arguments)
        times = ours.seconds, peer.seconds, f"{peer.seconds / ours.seconds:.1f}×"
        yield [name, *times, ours.megabytes, peer.megabytes, ours.output[-1], peer.output[-1]]


def span_rows() -> Iterator[list[object]]:
    """Ask a chunker for spans and marginals, and then one whose types are split seven ways."""
    train, test = columns("conll2000/train.txt"), columns("conll2000/test.txt").sentences
    sentences, labels = train.sentences[:2000], train.labels[:2000]
    split = [[y if y == "O" else f"{y}{n % 7}" for y in row] for n, row in enumerate(labels)]
    long = [[token for sentence in test for token in sentence][:5000]]
    for gold in labels, split:
        tagger = Tagger.train(sentences, gold, template=WINDOW, seen_pairs=True, max_iter=30)
        for name, data in ("The test file", test), ("5,000 tokens as one", long):
            queries = {"marginals": tagger.marginals, "spans": tagger.spans}
            calls = {n: functools.partial(_joined, query, data) for n, query in queries.items()}
            marginals, spans = compare(calls, lambda _: None, rounds=3).values()
            times = 1e3 * marginals.seconds, 1e3 * spans.seconds, spans.seconds / marginals.seconds
            yield [len(tagger.labels), name, *times, spans.megabytes]


def _joined(query: object, data: list) -> np.ndarray:
    return np.fromiter(query(data), object)  # or `compare` would visit each span


if __name__ == "__main__":
    describe_machine("sklearn-crfsuite")
    header = "Work", "seqjax, s", "Peer", "Speed-up", "Peak, MB", "Peer", "Result", "Peer"
    table("Whole processes", header, processes())
    table("Spans", ["Labels", "Text", "Marginals, ms", "Spans", "Ratio", "Peak, MB"], span_rows())
