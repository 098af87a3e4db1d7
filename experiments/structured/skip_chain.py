"""WNUT-17 entities: a chain beside a skip-chain that links repeated capitalised words."""

import functools
import itertools

import jax
import numpy as np

from experiments.corpora import Corpus, columns
from experiments.structured.text import Split, Task, token_scores
from seqjax import data, graph
from seqjax.tagger.builtin import Builtin

LIMITS = {"max_iter": 100, "tol": 1e-3}


def links(corpus: Corpus) -> np.ndarray:
    """Join each capitalised word to its last use. The corpus marks no documents."""
    latest, pairs = {}, []
    for place, (word, *_) in enumerate(itertools.chain(*corpus.sentences)):
        if word.istitle() and len(word) > 1:
            if word in latest and latest[word] < place - 1:
                pairs.append((latest[word], place))
            latest[word] = place
    return np.array(pairs)


def build(weights: dict, unary: jax.Array, split: Split, skips: np.ndarray) -> graph.FactorGraph:
    """Make one graph of a whole split."""
    skip = weights["skip"]
    factors = [
        (np.arange(len(unary))[:, None], unary),
        (split.neighbours(), weights["pairs"]),
        (skips, skip + skip.T),
    ]
    return graph.FactorGraph(np.full(len(unary), len(skip)), factors)


def main() -> None:
    """Train on the Bethe likelihood, decode by max-product, and print both models' scores."""
    train, test = columns("wnut17/wnut17train.conll"), columns("wnut17/emerging.test.annotated")
    task, seen, unseen = Task.of(train, test, Builtin()), links(train), links(test)
    bethe = functools.partial(graph.belief_propagation, **LIMITS)

    def loss(weights: dict, unary: jax.Array, labels: jax.Array) -> jax.Array:
        return graph.crf_loss(build(weights, unary, task.train, seen), labels, method=bethe)

    state, pairs = task.baseline[:2]
    start = {"state": state, "pairs": pairs, "skip": 0 * pairs}
    weights = task.minimise(loss, start, [task.train.whole()])
    unary = token_scores(weights["state"], task.test.ids)
    best = graph.max_product(build(weights, unary, task.test, unseen), **LIMITS)
    print(f"Links: {len(seen):,} in training and {len(unseen):,} in the test")
    print(f"Max-product converged: {best.converged}")
    linked = task.test.sentences(task.names[best.labels])
    for name, tags in ("Chain", task.baseline_tags()), ("Skip-chain", linked):
        found = data.evaluate(test.labels, tags).spans
        print(
            f"{name}: precision {found.precision:.2%}, recall {found.recall:.2%}, F1 {found.f1:.2%}"
        )


if __name__ == "__main__":
    main()
