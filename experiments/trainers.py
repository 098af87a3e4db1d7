"""Each trainer's objective and F1 against time, on CoNLL-2000 chunking with `-f 3 -c 4`.

Run `python -m experiments.trainers`. The clock includes compilation, but not the scoring.
"""

import time
from typing import NamedTuple

import numpy as np

from experiments.corpora import WINDOW, Corpus, columns
from experiments.plotting import figure
from seqjax import crf, data
from seqjax.crf.fitting import make_loop
from seqjax.optimize import Step
from seqjax.registry import TRAINERS
from seqjax.tagger import Tagger, training
from seqjax.tagger.templates import Templates

COST = 4.0
PATIENCE = 120  # seconds for each trainer
LIKELIHOOD = "CRF-L2", "SGD", "ADAM", "IIS"  # these share one objective
NAMES = *LIKELIHOOD, "PERCEPTRON", "MIRA", "SVM", "MEMM"


class Point(NamedTuple):
    """Where a trainer stood after one iteration."""

    seconds: float
    objective: float
    f1: float


def trace(training_set: training.TrainingSet, trainer: crf.Trainer, test: Corpus) -> list[Point]:
    """Train until the default rule stops it, or the time is up."""
    points: list[Point] = []
    origin = time.perf_counter()

    def record(step: Step) -> bool:
        nonlocal origin
        seconds = time.perf_counter() - origin
        found = Tagger(step.params).tag(test.sentences)
        points.append(Point(seconds, step.value, 100 * data.evaluate(test.labels, found).f1))
        origin = time.perf_counter() - seconds
        return seconds > PATIENCE

    training_set.train(trainer, make_loop(trainer, None, 1e-4, record))
    return points


def plot(traces: dict[str, list[Point]]) -> None:
    """Draw the two curves of each trainer."""
    with figure("trainers", 1, 2) as (left, right):
        for number, (name, points) in enumerate(traces.items()):
            seconds, objective, f1 = np.transpose(points)
            if name in LIKELIHOOD:
                left.semilogy(seconds, objective, f"C{number}", label=name)
            right.plot(seconds, f1, f"C{number}", label=name)
        left.set(xlabel="Seconds", ylabel="Penalised negative log-likelihood")
        right.set(xlabel="Seconds", ylabel="Test F1", ylim=(92, 94))
        left.legend()
        right.legend(ncols=2, loc="lower right")


def main() -> None:
    """Print a row for each trainer, and plot."""
    train, test = columns("conll2000/train.txt"), columns("conll2000/test.txt")
    training_set = training.prepare(*train, Templates.read(WINDOW), min_count=3)
    traces = {}
    print(f"{training_set.feed.counts['sequences']:,} sentences\n")
    print(
        "| `-a` | Iterations | Seconds | Objective | F1 | Seconds to F1 93.5 |\n"
        + "| --- " * 6
        + "|"
    )
    for name in NAMES:
        trainer = TRAINERS[name].make(l2=1 / COST, max_step=COST)
        points = traces[name] = trace(training_set, trainer, test)
        seconds, objective, f1 = points[-1]
        good = next((f"{point.seconds:.0f}" for point in points if point.f1 >= 93.5), "")
        cells = (
            f"`{name}`",
            len(points) - 1,
            f"{seconds:.0f}",
            f"{objective:,.0f}",
            f"{f1:.2f}",
            good,
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    plot(traces)


if __name__ == "__main__":
    main()
