"""Each trainer's objective and F1 against time, on CoNLL-2000 chunking with `-f 3 -c 4`.

Run `python -m experiments.trainers`. The clock includes compilation, but not the scoring.
"""

import time
from typing import NamedTuple

import numpy as np
import optax

from experiments.corpora import WINDOW, Corpus, columns
from experiments.plotting import figure
from seqjax import crf, data, losses
from seqjax.crf.trainers.base import Problem, Trainer
from seqjax.crf.trainers.gradient import annealed
from seqjax.optimize import Step
from seqjax.tagger import Tagger, training
from seqjax.tagger.templates import Templates

COST = 4.0
PATIENCE = 120  # seconds for each trainer
LIKELIHOOD = "CRF-L2", "SGD", "ADAM", "IIS"  # these share one objective


class Point(NamedTuple):
    """Where a trainer stood after one iteration."""

    seconds: float
    objective: float
    f1: float


def trainers(problem: Problem) -> dict[str, Trainer]:
    """Return what each name of `seqjax learn -a` stands for."""
    l2 = 1 / COST
    return {
        "CRF-L2": crf.LBFGS(l2=l2),
        "SGD": annealed(optax.sgd, problem, epochs=None, l2=l2),
        "ADAM": annealed(optax.adam, problem, epochs=None, rate=0.02, l2=l2),
        "IIS": crf.IterativeScaling(l2=l2),
        "PERCEPTRON": crf.Perceptron(),
        "MIRA": crf.MIRA(max_step=COST),
        "SVM": crf.StructuredSVM(l2=l2),
        "MEMM": crf.LBFGS(l2=l2, loss=losses.memm),
    }


def trace(lesson: training.Lesson, problem: Problem, trainer: Trainer, test: Corpus) -> list[Point]:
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

    lesson.solve(problem, trainer, max_iter=None, tol=1e-4, callback=record)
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
    lesson = training.prepare(*train, Templates.read(WINDOW), min_count=3)
    problem, traces = lesson.pose(), {}
    print(
        "| `-a` | Iterations | Seconds | Objective | F1 | Seconds to F1 93.5 |\n"
        + "| --- " * 6
        + "|"
    )
    for name, trainer in trainers(problem).items():
        points = traces[name] = trace(lesson, problem, trainer, test)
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
