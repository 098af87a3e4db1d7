"""python-crfsuite, with CRF++ templates expanded in plain Python. It imports nothing of seqjax.

As a process, it is `python -m experiments.crfsuite learn TEMPLATE TRAIN MODEL`, or
`python -m experiments.crfsuite tag TEMPLATE TEST MODEL`.
"""

import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pycrfsuite

Rows = list[list[str]]


def expander(template: Path) -> Callable[[Rows], Rows]:
    """Return a function from a sentence to each token's features, for the `U` lines."""
    macro = re.compile(r"%x\[(-?\d+),(\d+)\]")
    lines = [line for line in template.read_text("utf-8").splitlines() if line.startswith("U")]
    rules = [(macro.sub("%s", x), [(int(r), int(c)) for r, c in macro.findall(x)]) for x in lines]
    reach = max(abs(row) for _, cells in rules for row, _ in cells)
    before = [f"_B-{n}" for n in range(reach, 0, -1)]
    after = [f"_B+{n}" for n in range(1, reach + 1)]

    def expand(rows: Rows) -> Rows:
        columns = [[*before, *column, *after] for column in zip(*rows, strict=True)]
        slots = []
        for layout, cells in rules:
            shifted = (columns[c][reach + r : reach + r + len(rows)] for r, c in cells)
            slots.append([layout % values for values in zip(*shifted, strict=True)])
        return list(map(list, zip(*slots, strict=True)))

    return expand


def train(features: Iterable[Rows], labels: Iterable[list[str]], model: Path) -> None:
    """Train with the penalty of `-c 4`, all transitions and the default stopping rule."""
    trainer = pycrfsuite.Trainer(verbose=False)
    for pair in zip(features, labels, strict=True):
        trainer.append(*pair)
    trainer.set_params({"c2": 0.125, "feature.possible_transitions": True})
    trainer.train(str(model))


def load(model: Path) -> pycrfsuite.Tagger:
    """Open a model."""
    tagger = pycrfsuite.Tagger()
    tagger.open(str(model))
    return tagger


def main(command: str, template: str, corpus: str, model: str) -> None:
    """Train on a column file, or write it out with a column of predictions."""
    blocks = Path(corpus).read_text("utf-8").strip().split("\n\n")
    sentences = [[row.split() for row in block.splitlines()] for block in blocks]
    features = map(expander(Path(template)), sentences)
    if command == "learn":
        train(features, ([row[-1] for row in rows] for rows in sentences), Path(model))
        return
    for rows, labels in zip(sentences, map(load(Path(model)).tag, features), strict=True):
        print(*("\t".join([*row, y]) for row, y in zip(rows, labels, strict=True)), "", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
