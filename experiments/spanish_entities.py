"""Spanish named entities from feature dicts, as one would find them with sklearn-crfsuite.

Run `python -m experiments.spanish_entities`. With `--peer` the same code runs on sklearn-crfsuite,
and with `--search` it first chooses the penalties by cross-validation on the training file.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

if "--peer" in sys.argv:
    from sklearn_crfsuite import CRF, metrics
else:
    from seqjax.tagger import CRF, metrics

from experiments.datasets import fetch


def describe(word: str, tag: str, prefix: str = "") -> dict[str, Any]:
    """Return what a token tells about itself, or with a prefix, about its neighbour."""
    found = {"lower": word.lower(), "upper": word.isupper(), "title": word.istitle()}
    found |= {"tag": tag, "class": tag[:2]}
    if not prefix:
        found |= {"bias": 1.0, "last3": word[-3:], "last2": word[-2:], "digits": word.isdigit()}
    return {prefix + name: value for name, value in found.items()}


def read(path: Path) -> tuple[list[list[dict[str, Any]]], list[list[str]]]:
    """Return the features and the labels of each sentence."""
    sentences, labels = [], []
    for block in path.read_text("utf-8").strip().split("\n\n"):
        rows = [line.split(" ") for line in block.split("\n")]
        before = [{"first": True}, *(describe(*row[:2], "-1:") for row in rows[:-1])]
        after = [*(describe(*row[:2], "+1:") for row in rows[1:]), {"last": True}]
        sentences.append(
            [describe(*r[:2]) | b | a for r, b, a in zip(rows, before, after, strict=True)]
        )
        labels.append([row[2] for row in rows])
    return sentences, labels


def searched(model: Any, X: Any, y: Any, **scoring: Any) -> Any:
    """Return the best of a few random pairs of penalties, fitted to all the data."""
    from scipy import stats
    from sklearn.metrics import make_scorer
    from sklearn.model_selection import RandomizedSearchCV

    space = {"c1": stats.expon(scale=0.5), "c2": stats.expon(scale=0.05)}
    scorer = make_scorer(metrics.flat_f1_score, **scoring)
    search = RandomizedSearchCV(model, space, n_iter=4, cv=3, scoring=scorer, random_state=0)
    search.fit(X, y)
    print(f"Chose {search.best_params_}, whose cross-validated F1 is {search.best_score_:.4f}")
    return search.best_estimator_


def main() -> None:
    """Fit, print the strongest weights, and score the test file."""
    train, (X, y) = read(fetch("conll2002/esp.train")), read(fetch("conll2002/esp.testb"))
    labels = sorted({label for row in y for label in row} - {"O"}, key=lambda label: label[::-1])
    model = CRF(
        algorithm="lbfgs", c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True
    )
    scoring = {"average": "weighted", "labels": labels}
    model = searched(model, *train, **scoring) if "--search" in sys.argv else model.fit(*train)

    found = model.predict(X)
    print(metrics.flat_classification_report(y, found, labels=labels, digits=3))
    for weights in model.transition_features_, model.state_features_:
        for (first, second), weight in Counter(weights).most_common(5):
            print(f"{weight:+7.3f}  {first} -> {second}")
    print(f"{model.num_attributes_:,} features in {model.size_ / 1e6:.2f} MB")
    print(f"F1 {metrics.flat_f1_score(y, found, **scoring):.4f}")


if __name__ == "__main__":
    main()
