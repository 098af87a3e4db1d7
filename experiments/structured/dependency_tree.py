"""English EWT part-of-speech tags, joined along the gold dependency tree or along the sentence."""

import functools

import jax
import numpy as np

from experiments.corpora import ewt
from experiments.datasets import fetch
from experiments.structured.text import Task, token_scores
from seqjax import data, graph
from seqjax.tagger.builtin import Builtin


def parents(split: str) -> np.ndarray:
    """Return the number of each token's head among all tokens, or -1 at a root."""
    found: list[int] = []
    for sentence in data.read_conllu(fetch(f"ud_english_ewt/en_ewt-ud-{split}.conllu")):
        found += [
            len(found) + int(head) - 1 if int(head) else -1 for head in sentence.column("HEAD")
        ]
    return np.array(found)


def main() -> None:
    """Print both accuracies. On a forest, belief propagation is exact."""
    task, heads = Task.of(ewt("train"), ewt("test"), Builtin()), parents("train")
    exact = functools.partial(graph.belief_propagation, tol=1e-4)

    def loss(weights: dict, unary: jax.Array, labels: jax.Array) -> jax.Array:
        return graph.crf_loss(graph.tree(unary, heads, weights["pairs"]), labels, method=exact)

    start = {"state": task.baseline.state, "pairs": 0 * task.baseline.transition}
    weights = task.minimise(loss, start, [task.train.whole()])
    unary = token_scores(weights["state"], task.test.ids)
    forest = graph.tree(unary, parents("test"), weights["pairs"])
    on_tree = task.names[graph.max_product(forest).labels]
    for name, tags in ("Chain", np.concatenate(task.baseline_tags())), ("Tree", on_tree):
        print(f"{name}: accuracy {(tags == task.names[task.test.labels]).mean():.2%}")


if __name__ == "__main__":
    main()
