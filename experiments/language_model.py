"""An HMM language model of English EWT with thousands of states, trained by Optax.

Each state has a vector, from which its transitions and its words follow. Free tables of this size
would learn the training file by heart.
"""

import argparse
import collections
import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.nn import log_softmax

import seqjax as sj
from experiments.benchmarks.timing import describe_machine, table
from experiments.corpora import ewt
from experiments.plotting import figure

WORDS, RANK, WIDTH = 2000, 64, 64  # the vocabulary; the transition's rank; a vector's length
ROWS, STEPS = 16, 64  # of a batch
END, UNKNOWN = 0, 1
SIZES, DENSE_SIZES = (64, 256, 1024, 4096), (64, 256, 1024)


class Result(NamedTuple):
    """One model's perplexities, and the time of a step of training."""

    states: int
    is_dense: bool
    development: float
    test: float
    milliseconds: float


@functools.cache
def corpus() -> dict[str, np.ndarray]:
    """Return each file as one stream of word numbers, with an `END` after every sentence."""
    texts = {name: ewt(name).sentences for name in ("train", "dev", "test")}
    counts = collections.Counter(word.lower() for words in texts["train"] for word in words)
    numbers = {word: n for n, (word, _) in enumerate(counts.most_common(WORDS - 2), 2)}

    def numbered(words: list[str]) -> list[int]:
        return [*(numbers.get(word.lower(), UNKNOWN) for word in words), END]

    return {name: np.concatenate(list(map(numbered, text))) for name, text in texts.items()}


def first_weights(key: jax.Array, size: int) -> dict[str, jax.Array]:
    """Return random vectors, and a bias for each word that starts at its log frequency."""
    shapes = dict.fromkeys(["leaving", "entering", "emitting"], (size, WIDTH))
    shapes |= {"words": (WORDS, WIDTH), "into": (RANK, WIDTH), "out of": (RANK, WIDTH)}
    keys = dict(zip(shapes, jax.random.split(key, len(shapes)), strict=True))
    weights = {name: 0.3 * jax.random.normal(keys[name], shape) for name, shape in shapes.items()}
    return weights | {"biases": jnp.log(np.bincount(corpus()["train"]))}


def to_chain(weights: dict[str, jax.Array], words: jax.Array, is_dense: bool) -> sj.Chain:
    """Return the chain whose log Z is the log probability of some words."""
    leaving, entering = weights["leaving"], weights["entering"]
    transition: Any = sj.LowRankTransition(
        log_softmax(leaving @ weights["into"].T), log_softmax(weights["out of"] @ entering.T)
    )
    if is_dense:
        transition = log_softmax(leaving @ entering.T)
    emission = log_softmax(weights["words"] @ weights["emitting"].T + weights["biases"][:, None], 0)
    return sj.Chain(emission[words], transition, jnp.full(len(leaving), -np.log(len(leaving))))


def batches(rng: np.random.Generator) -> np.ndarray:
    """Cut the training stream at a new place, and shuffle the pieces."""
    stream = np.roll(corpus()["train"], rng.integers(STEPS))
    rows = stream[: len(stream) // (ROWS * STEPS) * ROWS * STEPS].reshape(-1, STEPS)
    return rng.permutation(rows).reshape(-1, ROWS, STEPS)


@functools.partial(jax.jit, static_argnums=2)
def total_log_prob(weights: dict[str, jax.Array], stream: jax.Array, is_dense: bool) -> jax.Array:
    """Score a whole file as one chain, a chunk at a time. -1 is padding."""

    def step(state: sj.FilterState, words: jax.Array) -> tuple[sj.FilterState, None]:
        chunk = model._replace(unary=model.unary[words], mask=words >= 0)
        return sj.filter_chunk(state, chunk)[0], None

    model = to_chain(weights, jnp.arange(WORDS), is_dense)
    return jax.lax.scan(step, sj.FilterState.start(len(model.start)), stream)[0].log_partition


def perplexity(weights: dict[str, jax.Array], name: str, is_dense: bool) -> float:
    """Return a file's perplexity for each word, `END` included."""
    stream = corpus()[name]
    chunks = np.pad(stream, (0, 30_720 - len(stream)), constant_values=-1).reshape(-1, 256)
    return float(np.exp(-total_log_prob(weights, chunks, is_dense) / len(stream)))


def train(size: int, is_dense: bool, rate: float, epochs: int, *, test: bool = True) -> Result:
    """Run AdamW with a cosine schedule, one jitted call for each batch."""
    rng, weights = np.random.default_rng(0), first_weights(jax.random.key(0), size)
    schedule = optax.cosine_decay_schedule(rate, epochs * len(batches(rng)), 0.05)
    decayed = {name: name != "biases" for name in weights}
    optimizer = optax.adamw(schedule, weight_decay=0.02, mask=decayed)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(weights: Any, state: optax.OptState, words: jax.Array) -> tuple[Any, optax.OptState]:
        def loss(weights: Any) -> jax.Array:
            return -sj.log_partition(to_chain(weights, words, is_dense)).mean() / STEPS

        updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    state, times = optimizer.init(weights), []
    for words in (words for _ in range(epochs) for words in batches(rng)):
        began = time.perf_counter()
        weights, state = jax.block_until_ready(step(weights, state, words))
        times.append(time.perf_counter() - began)
    scores = [perplexity(weights, name, is_dense) for name in ("dev", "test")[: 1 + test]]
    return Result(size, is_dense, *[*scores, np.nan][:2], 1e3 * float(np.median(times)))


def bigram(name: str, discount: float) -> float:
    """Return the perplexity of a bigram model with Kneser and Ney's interpolated smoothing."""
    counts, stream = np.zeros((WORDS, WORDS)), np.append(END, corpus()["train"])
    np.add.at(counts, (stream[:-1], stream[1:]), 1)
    lower, saved = (counts > 0).sum(0) / (counts > 0).sum(), discount * (counts > 0).sum(1)
    probs = ((counts - discount).clip(0) + np.outer(saved, lower)) / counts.sum(1, keepdims=True)
    words = np.append(END, corpus()[name])
    return float(np.exp(-np.log(probs[words[:-1], words[1:]]).mean()))


def tuning(epochs: int) -> Iterator[list[object]]:
    """Try learning rates with 256 states, on the development file alone."""
    for rate in 0.02, 0.05, 0.1:
        yield [rate, *(train(256, x, rate, epochs, test=False).development for x in (False, True))]


def main(rate: float, epochs: int) -> None:
    """Train every size, and plot the perplexity and the time of a step."""
    results = [train(size, False, rate, epochs) for size in SIZES]
    results += [train(size, True, rate, epochs) for size in DENSE_SIZES]
    table("HMMs", Result._fields, results)
    discount = min(np.arange(0.5, 1, 0.05), key=functools.partial(bigram, "dev"))
    print(f"Bigrams: {bigram('dev', discount):.1f}, and {(peer := bigram('test', discount)):.1f}")
    with figure("language_model", 1, 2) as (quality, speed):
        for is_dense, label in (False, f"Rank {RANK}"), (True, "Dense table"):
            sizes, _, _, scores, times = zip(
                *(x for x in results if x.is_dense == is_dense), strict=True
            )
            quality.semilogx(sizes, scores, "o-", label=label, base=2)
            speed.loglog(sizes, times, "o-", label=label)
        quality.axhline(peer, color="black", linestyle="--", label="Smoothed bigrams")
        quality.set(xlabel="States", ylabel="Perplexity on the test file")
        speed.set(xlabel="States", ylabel=f"Milliseconds for a step on {ROWS * STEPS:,} words")
        for ax in quality, speed:
            ax.set_xticks(SIZES, map(str, SIZES))
            ax.set_xticks([], minor=True)
            ax.legend()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--tune", action="store_true", help="only compare learning rates")
    options = parser.parse_args()
    describe_machine("optax")
    if options.tune:
        table("Development perplexity", ["Rate", "Low rank", "Dense"], tuning(options.epochs))
    else:
        main(options.rate, options.epochs)
