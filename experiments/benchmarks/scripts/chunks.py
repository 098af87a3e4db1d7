"""Fit a chunker to the first 300 sentences of a CoNLL-2000 file, and tag the next 100.

Run `python -m experiments.benchmarks.scripts.chunks LIBRARY FILE [CACHE]`.
"""

import sys
from pathlib import Path
from typing import Any


def features(rows: list[list[str]], t: int) -> dict[str, Any]:
    """Describe a word, its shape, and its two neighbours."""
    word, tag, _ = rows[t]
    found = {"bias": 1.0, "word": word.lower(), "suffix": word[-3:], "tag": tag, "kind": tag[:2]}
    found |= {"upper": word.isupper(), "title": word.istitle(), "digits": word.isdigit()}
    for side, place in ("before", t - 1), ("after", t + 1):
        word, tag, _ = rows[place] if 0 <= place < len(rows) else ("", "", "")
        found |= {f"word {side}": word.lower(), f"tag {side}": tag, f"title {side}": word.istitle()}
    return found


def corpus(path: str | Path) -> tuple[list[Any], list[Any]]:
    """Return the features and the labels of 400 sentences."""
    blocks = Path(path).read_text("utf-8").split("\n\n")[:400]
    sentences = [[line.split() for line in block.splitlines()] for block in blocks]
    described = [[features(rows, t) for t in range(len(rows))] for rows in sentences]
    return described, [[row[-1] for row in rows] for rows in sentences]


def estimator(library: str, cache: str | None = None) -> Any:
    """Return either library's estimator, with the same options."""
    if library == "seqjax":
        import seqjax as sj
        from seqjax.tagger import CRF

        if cache:
            sj.cache_compilations(cache)
    else:
        from sklearn_crfsuite import CRF
    return CRF(algorithm="lbfgs", c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True)


if __name__ == "__main__":
    library, path, *options = sys.argv[1:]
    x, y = corpus(path)
    found = estimator(library, *options).fit(x[:300], y[:300]).predict(x[300:])
    pairs = [pair for rows in zip(found, y[300:], strict=True) for pair in zip(*rows, strict=True)]
    print(sum(a == b for a, b in pairs) / len(pairs))
