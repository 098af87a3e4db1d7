"""Time fitted models and real data beside hmmlearn, and a trained chunker beside Dynamax too.

Unlike random scores, these have labels that are all but impossible at most positions.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from experiments import corpora, diphtheriae, japanese_vowels, lambda_phage
from experiments.benchmarks import contestants
from experiments.benchmarks.timing import Call, compare, describe_machine, table
from experiments.datasets import genome
from experiments.peers import hmmlearn_history, to_hmmlearn
from seqjax import crf, hmm, tagger

DIMS, ITERATIONS = 13, 10
Rows = Iterator[list[object]]


def phases(num_states: int, count: int, *, dense: bool) -> tuple[hmm.HMM, list[np.ndarray]]:
    """Return a start from equal parts, and sequences that stay 5 to 25 steps in each phase."""
    rng = np.random.default_rng(0)
    means = 1.5 * rng.standard_normal((num_states, DIMS))
    stays = rng.integers(5, 26, (count, num_states))
    data = [means.repeat(own, 0) + rng.standard_normal((own.sum(), DIMS)) for own in stays]
    parts = zip(*(np.array_split(sequence, num_states) for sequence in data), strict=True)
    pooled = [np.concatenate(part) for part in parts]
    emission = hmm.DiagonalGaussian([x.mean(0) for x in pooled], [x.var(0) for x in pooled])
    stay, onward = np.eye(num_states), np.eye(num_states, k=1)
    moves = stay + 1 / num_states if dense else stay + onward
    initial = np.full(num_states, 1 / num_states) if dense else stay[0]
    return hmm.HMM.from_probs(initial, moves / moves.sum(1, keepdims=True), emission), data


def regimes(num_states: int, length: int) -> tuple[hmm.HMM, np.ndarray]:
    """Return a model fitted to one long signal, whose regimes last about 50 steps."""
    rng = np.random.default_rng(0)
    means, uniform = 3.0 * np.arange(num_states)[:, None], np.full(num_states, 1 / num_states)
    states = rng.integers(num_states, size=length).repeat(rng.geometric(0.02, length))[:length]
    signal = means[states] + rng.standard_normal((length, 1))
    emission = hmm.DiagonalGaussian(means, np.full_like(means, 2))
    start = hmm.HMM.from_probs(uniform, (np.eye(num_states) + uniform) / 2, emission)
    return hmm.baum_welch(start, signal, max_iter=5, tol=0).model, signal


def fits() -> Rows:
    """Time ten iterations of Baum-Welch, from lists of NumPy arrays."""
    for size, count, dense in (10, 150, True), (10, 150, False), (28, 60, True), (28, 60, False):
        start = "dense" if dense else "left to right"
        yield _fit(f"{size} phases × {count}, {start}", [phases(size, count, dense=dense)])
    utterances, speakers = japanese_vowels.load("ae.train"), []
    for own in (utterances[first : first + 30] for first in range(0, 270, 30)):
        options = japanese_vowels.speech_options(hmm.DiagonalGaussian, own)
        found = hmm.fit(jax.random.key(0), own, 3, hmm.DiagonalGaussian, **options)
        speakers.append((found.model, own))
    yield _fit("Japanese Vowels, nine speakers", speakers)


def chains() -> Rows:
    """Time the marginals and the best path of one long sequence, from its observations."""
    for size, length in (3, 600_000), (12, 200_000):
        yield from _queries(f"{length:,} steps, {size} states", *regimes(size, length))
    bases = genome(diphtheriae.GENOME)
    model = hmm.baum_welch(lambda_phage.START, bases, max_iter=30, tol=0).model
    codes = np.searchsorted(list(b"ACGT"), np.frombuffer(bases.encode(), np.uint8))
    yield from _queries("*C. diphtheriae*, 2 states", model, codes)


def chunker() -> Rows:
    """Time a trained chunker's scores for the test set, cut into 64 chains of 128 tokens."""
    train, test = (corpora.columns(f"conll2000/{name}.txt") for name in ("train", "test"))
    trainer = crf.LBFGS(l2=1 / 4)
    trained = tagger.Tagger.train(*train, template=corpora.WINDOW, min_count=3, trainer=trainer)
    weights, features = trained._model.inputs(trained._model.encode(test.sentences))
    scores = crf.to_chain(weights, features.values)
    unary = np.asarray(scores.unary)[: 64 * 128].reshape(64, 128, -1)
    problem = contestants.Problem.normalised(unary, np.asarray(scores.transition))
    for query, (ours, dynamax, hmmlearn, _) in contestants.QUERIES.items():
        calls = {
            "seqjax": ours(problem),
            "Dynamax": dynamax(problem),
            "hmmlearn": hmmlearn(problem),
        }
        check = functools.partial(contestants.require_agreement, problem)
        yield _row(f"CoNLL-2000 chunker: {query}", calls, check)


def _fit(name: str, jobs: list[tuple[hmm.HMM, list[np.ndarray]]]) -> list[object]:
    def ours(model: hmm.HMM, data: list[np.ndarray]) -> np.ndarray:
        return hmm.baum_welch(model, data, max_iter=ITERATIONS, tol=0).log_likelihoods[:-1]

    calls = {
        "seqjax": lambda: [ours(*job) for job in jobs],
        "hmmlearn": lambda: [hmmlearn_history(*job, ITERATIONS) for job in jobs],
    }
    return _row(name, calls, lambda found: np.testing.assert_allclose(*found.values(), 2e-5))


def _queries(name: str, model: hmm.HMM, values: np.ndarray) -> Rows:
    peer, column = to_hmmlearn(model), values.reshape(-1, 1)
    for query, ours, theirs, agree in (
        ("marginals", hmm.smooth, peer.predict_proba, lambda a, b: abs(a - b).max() < 1e-4),
        ("Viterbi", hmm.decode, peer.predict, lambda a, b: (a != b).mean() < 1e-4),
    ):
        calls = {
            "seqjax": functools.partial(ours, model, values),
            "hmmlearn": functools.partial(theirs, column),
        }
        yield _row(f"{name}: {query}", calls, functools.partial(_require, agree))


def _require(agree: Callable[..., bool], answers: dict[str, Any]) -> None:
    if not agree(*answers.values()):
        raise SystemExit("the answers differ, so the times mean nothing")


def _row(name: str, calls: dict[str, Call], check: Callable[..., None]) -> list[object]:
    ours, *peers = compare(calls, check).values()
    peer = min(peers)
    ratio = f"{peer.seconds / ours.seconds:.2f}×"
    return [name, 1e3 * ours.seconds, 1e3 * peer.seconds, ratio, ours.first]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fits, chains, chunker)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    only = parser.parse_args().only
    describe_machine("dynamax", "hmmlearn")
    for name in [only] if only else parts:
        header = "Work", "seqjax, ms", "Fastest peer", "Speed-up", "First call, s"
        table(parts[name].__doc__ or name, header, parts[name]())
