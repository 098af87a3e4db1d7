"""CoNLL-2000 chunks: second-order and semi-Markov CRFs beside the first-order one.

Run `python -m experiments.structured.chunks`, or name one of the two models after it. Both start
from the first-order weights. They train in float64, where scores this sharp stay on the fast route.
"""

import sys
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from experiments.corpora import WINDOW, columns
from experiments.structured.text import Split, Task, token_scores
from seqjax import Chain, data, structures
from seqjax.tagger.templates import Templates

BATCH, LONGEST, ITERATIONS = 16, 15, 50


def batches(split: Split) -> Iterator[np.ndarray]:
    """Yield the tokens' numbers for sentences of like length, padded with -1."""
    firsts, order = split.lengths.cumsum() - split.lengths, np.argsort(split.lengths)
    for chosen in np.split(order, range(BATCH, len(order), BATCH)):
        lengths, tops = (
            np.pad(x[chosen], (0, BATCH - len(chosen))) for x in (split.lengths, firsts)
        )
        times = np.arange(next(size for size in (16, 28, 40, 80) if size >= lengths.max()))
        yield np.where(times < lengths[:, None], tops[:, None] + times, -1)


def decoded(build: Callable, weights: dict, split: Split) -> list[np.ndarray]:
    """Return each field of the best outcome, for every token."""
    best = jax.jit(lambda *arguments: structures.viterbi(build(*arguments))[:-1])
    unary = np.asarray(token_scores(weights["state"], split.ids))
    fields = np.zeros((2, len(unary)), int)
    for rows in batches(split):
        for field, found in zip(fields, best(weights, unary[rows], rows >= 0), strict=False):
            field[rows[rows >= 0]] = np.asarray(found)[rows >= 0]
    return list(fields)


def second_order(task: Task) -> np.ndarray:
    """Add a weight for each run of three labels."""

    def build(weights: dict, unary: jax.Array, mask: jax.Array) -> structures.HigherOrder:
        chain = Chain(unary, weights["pairs"], mask=mask)
        return structures.HigherOrder(chain, [weights["triples"]])

    def loss(weights: dict, unary: jax.Array, mask: jax.Array, labels: jax.Array) -> jax.Array:
        return structures.crf_loss(build(weights, unary, mask), labels)

    state, pairs = task.baseline[:2]
    start = {"state": state, "pairs": pairs, "triples": np.zeros((len(pairs),) * 3)}
    known = [(rows, rows >= 0, task.train.labels[rows]) for rows in batches(task.train)]
    start, labels = jax.tree.map(np.float64, start), task.train.labels
    counts = {"triples": np.zeros(start["triples"].shape)}
    np.add.at(counts["triples"], (labels[:-2], labels[1:-1], labels[2:]), 1)
    weights = task.minimise(loss, start, known, max_iter=ITERATIONS, counts=counts)
    return task.names[decoded(build, weights, task.test)[0]]


def like_the_chain(task: Task, type_of: np.ndarray) -> dict:
    """Return semi-Markov weights that score chunks nearly as the first-order CRF does."""
    state, pairs = map(np.float64, task.baseline[:2])
    begin, go_on = np.array([np.flatnonzero(type_of == k)[[0, -1]] for k in np.unique(type_of)]).T
    counts = np.full(pairs.shape, 1e-9)
    np.add.at(counts, tuple(task.train.labels[task.train.neighbours()].T), 1)

    # The chain leaves a chunk of one token from its B, and a longer one from its I. Blend the two.
    short, long = (counts[np.ix_(last, begin)] for last in (begin, go_on))
    extra = pairs[np.ix_(begin, begin)] - pairs[np.ix_(go_on, begin)]
    share, mean = short.sum(1) / (short + long).sum(1), np.average(extra, 1, short + long)
    second, further = pairs[begin, go_on], pairs[go_on, go_on]
    inside = state[:, go_on]
    return {
        "state": np.hstack([inside, state[:, begin] - inside, np.zeros_like(inside)]),
        "pairs": pairs[np.ix_(go_on, begin)] + share[:, None] * extra,
        "lengths": np.vstack([mean, *[second - further] * (LONGEST - 1)]) - share * mean,
        "further": further,  # for each token after the first
    }


def semi_markov(task: Task) -> np.ndarray:
    """Score a chunk by its length, and by the features of its tokens, its first and its last."""
    types, type_of = np.unique([name.split("-")[-1] for name in task.names], return_inverse=True)
    opens = ~np.char.startswith(task.names, "I-")
    bans = np.where((np.arange(LONGEST)[:, None] > 0) & (types == "O"), -np.inf, 0)

    def build(weights: dict, unary: jax.Array, mask: jax.Array) -> structures.SemiMarkov:
        inside, first, last = jnp.split(unary, 3, -1)
        closing = jnp.stack([jnp.roll(last, -extra, 1) for extra in range(LONGEST)], 2)
        lengths = weights["lengths"] + np.arange(LONGEST)[:, None] * weights["further"] + bans
        segment = first[:, :, None] + closing + lengths
        return structures.SemiMarkov(Chain(inside, weights["pairs"], mask=mask), segment)

    def loss(weights: dict, unary: jax.Array, mask: jax.Array, *gold: jax.Array) -> jax.Array:
        return structures.crf_loss(build(weights, unary, mask), gold[0], starts=gold[1])

    labels = task.train.labels
    known = [(r, r >= 0, type_of[labels[r]], opens[labels[r]]) for r in batches(task.train)]
    weights = task.minimise(loss, like_the_chain(task, type_of), known, max_iter=ITERATIONS)
    found, starts = decoded(build, weights, task.test)
    return np.where(types[found] == "O", "O", np.where(starts, "B-", "I-") + types[found])


MODELS = {"semi-markov": semi_markov, "second-order": second_order}


def main(names: list[str]) -> None:
    """Print each model's F1 on the test file."""
    train, test = columns("conll2000/train.txt"), columns("conll2000/test.txt")
    task = Task.of(train, test, Templates.read(WINDOW), min_count=3)
    print(f"First order: F1 {data.evaluate(test.labels, task.baseline_tags()).f1:.2%}", flush=True)
    for name in names or MODELS:
        with jax.enable_x64(True):
            f1 = data.evaluate(test.labels, task.test.sentences(MODELS[name](task))).f1
        print(f"{name}: F1 {f1:.2%}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
