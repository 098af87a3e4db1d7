"""F1 against the model's size on CoNLL-2000, under L1, information gain and the cut-off.

Run `python -m experiments.model_size`. Unless it is what varies, the setting is `-f 3 -c 4`.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.corpora import WINDOW, Corpus, columns
from experiments.plotting import figure
from seqjax import crf, data
from seqjax.tagger import Tagger

SETTINGS = {
    "L1": {f"-a CRF-L1 -c {c}": {"trainer": crf.LBFGS(l1=1 / c, l2=0)} for c in (0.05, 0.25, 1, 4)},
    "Information gain": {f"--top-features {n}": {"top_features": n} for n in (300, 3000, 20000)},
    "Frequency": {f"-f {n}": {"min_count": n} for n in (1000, 100, 10, 3)},
}


class Point(NamedTuple):
    """One trained model."""

    weights: int  # that are not zero
    kilobytes: float
    f1: float


def measure(train: Corpus, test: Corpus, **options: Any) -> Point:
    """Train, save and score a model."""
    usual = {"template": WINDOW, "min_count": 3, "trainer": crf.LBFGS(l2=1 / 4)}
    tagger = Tagger.train(*train, **usual | options)
    with tempfile.TemporaryDirectory() as folder:
        tagger.save(path := Path(folder, "model"))
        size = path.stat().st_size
    weights = sum(np.count_nonzero(table) for table in tagger.model if table is not None)
    return Point(
        weights, size / 1e3, 100 * data.evaluate(test.labels, tagger.tag(test.sentences)).f1
    )


def plot(curves: dict[str, list[Point]]) -> None:
    """Draw F1 against both measures of size."""
    with figure("model_size", 1, 2, sharey=True) as (left, right):
        for name, points in curves.items():
            weights, kilobytes, f1 = np.transpose(points)
            left.semilogx(weights, f1, "o-", label=name)
            right.semilogx(kilobytes, f1, "o-")
        left.set(xlabel="Weights that are not zero", ylabel="Test F1")
        right.set(xlabel="Model file, kB")
        left.legend()


def main() -> None:
    """Print a row for each model, and plot."""
    train, test = columns("conll2000/train.txt"), columns("conll2000/test.txt")
    curves: dict[str, list[Point]] = {name: [] for name in SETTINGS}
    print("| Flags | Weights that are not zero | File, kB | F1 |\n| --- | --- | --- | --- |")
    for name, settings in SETTINGS.items():
        for flags, options in settings.items():
            curves[name].append(point := measure(train, test, **options))
            print("| `{}` | {:,} | {:,.0f} | {:.2f} |".format(flags, *point), flush=True)
    plot(curves)


if __name__ == "__main__":
    main()
