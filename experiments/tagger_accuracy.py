"""The tagger's defaults on four tasks, beside python-crfsuite with the very same features.

Run `python -m experiments.tagger_accuracy`, or name some of the tasks after it.
"""

import sys
import tempfile
from pathlib import Path

from experiments import crfsuite
from experiments.corpora import Corpus, columns, ewt, gsdsimp
from seqjax import data
from seqjax.data.ragged import Ragged
from seqjax.tagger import Tagger
from seqjax.tagger.builtin import Builtin

TASKS = {
    "ewt": lambda: (ewt("train"), ewt("test")),
    "wnut17": lambda: (
        columns("wnut17/wnut17train.conll"),
        columns("wnut17/emerging.test.annotated"),
    ),
    "gsdsimp-words": lambda: (gsdsimp("dev"), gsdsimp("test")),
    "gsdsimp-upos": lambda: (gsdsimp("dev", words=True), gsdsimp("test", words=True)),
}


def score(test: Corpus, found: list[list[str]]) -> float:
    """Return F1 where the labels mark spans, and otherwise accuracy, as a percentage."""
    result = data.evaluate(test.labels, found)
    return 100 * (result.f1 if result.scheme else result.accuracy)


def with_seqjax(train: Corpus, test: Corpus) -> float:
    """Score the default tagger. Words are found under BMES constraints, as `seqjax tag` does."""
    tagger = Tagger.train(*train)
    scheme = "BMES" if set(tagger.labels) == set("BMES") else None
    return score(test, tagger.tag(test.sentences, scheme=scheme))


def with_crfsuite(train: Corpus, test: Corpus) -> float:
    """Score python-crfsuite, given the built-in features and the same penalty."""

    def features(corpus: Corpus) -> list[list[list[str]]]:
        encoded, names, _ = Builtin().extract(corpus.sentences, 0)
        rows = [[names[place] for place in row if place >= 0] for row in encoded.ids]
        return Ragged(rows, list(map(len, corpus.sentences))).split()

    with tempfile.TemporaryDirectory() as folder:
        crfsuite.train(features(train), train.labels, model := Path(folder, "model"))
        return score(test, list(map(crfsuite.load(model).tag, features(test))))


def main(names: list[str]) -> None:
    """Print a row for each task."""
    print("| Task | seqjax | python-crfsuite |\n| --- | --- | --- |")
    for name in names or TASKS:
        split = TASKS[name]()
        print(f"| {name} | {with_seqjax(*split):.2f} | {with_crfsuite(*split):.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
