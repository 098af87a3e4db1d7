"""CRF++'s rules applied to a text model by enumeration, with no code from the library."""

import itertools
import math
import re
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "fixtures/crfpp"


def blocks(text):
    """Return the rows of each sentence."""
    return [[row.split() for row in block.splitlines()] for block in text.strip().split("\n\n")]


TRAIN = blocks((FOLDER / "tiny.data").read_text())
SENTENCES = [[row[:-1] for row in rows] for rows in TRAIN]
LABELS = [[row[-1] for row in rows] for rows in TRAIN]
TEST = blocks((FOLDER / "tiny.test").read_text())


class TextModel:
    def __init__(self, path=FOLDER / "tiny.model.txt"):
        sections = [part.splitlines() for part in Path(path).read_text("utf-8").split("\n\n")]
        _, self.labels, self.templates, features, weights = sections
        self.offsets = {line.split(" ", 1)[1]: int(line.split()[0]) for line in features}
        self.weights = [float(weight) for weight in weights]

    def step(self, rows, t, previous, label):
        """Return what one label adds to a path's score."""

        def cell(macro):
            at = t + int(macro[1])
            if 0 <= at < len(rows):
                return rows[at][int(macro[2])]
            return f"_B{at}" if at < 0 else f"_B+{at - len(rows) + 1}"

        total = 0
        for template in self.templates:
            feature = re.sub(r"%x\[(-?\d+),(\d+)\]", cell, template)
            if feature in self.offsets and (t or feature[0] == "U"):
                row = self.labels.index(previous) if feature[0] == "B" else 0
                place = row * len(self.labels) + self.labels.index(label)
                total += self.weights[self.offsets[feature] + place]
        return total

    def distribution(self, rows, legal=lambda path: True, *, local=False, factor=1):
        """Return the probability of each legal path, the most probable first."""
        steps = {}
        for t, previous in itertools.product(range(len(rows)), self.labels):
            row = {y: math.exp(factor * self.step(rows, t, previous, y)) for y in self.labels}
            total = sum(row.values()) if local else 1
            steps[t, previous] = {label: weight / total for label, weight in row.items()}
        weights = {
            path: math.prod(steps[t, path[t - 1]][label] for t, label in enumerate(path))
            for path in filter(legal, itertools.product(self.labels, repeat=len(rows)))
        }
        total = sum(weights.values())
        return {path: weights[path] / total for path in sorted(weights, key=weights.get)[::-1]}

    def objective(self, *, l2=0, l1=0, local=False):
        """Return the penalised loss on the tiny corpus."""
        pairs = zip(SENTENCES, LABELS, strict=True)
        loss = -sum(math.log(self.distribution(x, local=local)[tuple(y)]) for x, y in pairs)
        return loss + sum(l2 / 2 * w * w + l1 * abs(w) for w in self.weights)


def marginal(distribution, t, label):
    return sum(p for path, p in distribution.items() if path[t] == label)


def is_bio(path):
    return all(b[0] != "I" or a[1:] == b[1:] for a, b in itertools.pairwise(["O", *path]))


def has_span(path, start, stop, kind):
    """Say whether conlleval would find exactly this span among BIO labels."""
    padded = ["O", *path, "O"]
    before, first, *inside, after = padded[start : stop + 2]
    opens = first == f"B-{kind}" or (first == f"I-{kind}" and before[2:] != kind)
    return opens and all(label == f"I-{kind}" for label in inside) and after != f"I-{kind}"
