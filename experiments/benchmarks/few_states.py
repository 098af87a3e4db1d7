"""Time chains with few states: small fits in a loop, batches, and one long chain."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from hmmlearn import _hmmc

import seqjax as sj
from experiments.benchmarks import contestants
from experiments.benchmarks.timing import Call, compare, describe_machine, table
from experiments.peers import hmmlearn_history
from seqjax import hmm

ITERATIONS, WARM_UP, ROUNDS = 30, 10, 7
Rows = Iterator[list[object]]


def sticky(size: int) -> np.ndarray:
    """Return a transition that stays nine times in ten."""
    return 0.9 * np.eye(size) + 0.1 / size


def path(rng: np.random.Generator, size: int, length: int) -> np.ndarray:
    """Return states whose stays last about 20 steps."""
    return rng.integers(size, size=length).repeat(rng.geometric(0.05, length))[:length]


def symbols(rng: np.random.Generator) -> tuple[Callable[[], Any], np.ndarray]:
    """Return a maker of random emissions for 3 states, and 10,000 symbols."""
    table = rng.dirichlet(np.ones(6), 3).cumsum(1)
    drawn = (rng.random((10_000, 1)) > table[path(rng, 3, 10_000), :-1]).sum(1)
    return lambda: hmm.Categorical.from_probs(rng.dirichlet(np.ones(6), 3)), drawn


def signal(rng: np.random.Generator) -> tuple[Callable[[], Any], np.ndarray]:
    """Return a maker of random emissions for 4 states, and 1,000 steps in two dimensions."""
    values = 3 * rng.normal(size=(4, 2))[path(rng, 4, 1000)] + rng.normal(size=(1000, 2))
    spread = np.tile(np.cov(values.T), (4, 1, 1))
    return lambda: hmm.Gaussian(rng.choice(values, 4, replace=False), spread), values


def loops() -> Rows:
    """Time 30 iterations of Baum-Welch from a new start, after ten such fits."""
    for name, make, size in ("10,000 symbols", symbols, 3), ("1,000 Gaussian steps", signal, 4):
        emission, data = make(np.random.default_rng(0))
        starts = [
            hmm.HMM.from_probs(np.full(size, 1 / size), sticky(size), emission())
            for _ in range(WARM_UP + 5)
        ]
        for start in starts[:WARM_UP]:
            _history(start, data)
        column = [data.reshape(len(data), -1)]
        calls = {
            "seqjax": lambda s=starts, x=data: [_history(each, x) for each in s[WARM_UP:]],
            "hmmlearn": lambda s=starts, x=column: [
                hmmlearn_history(each, x, ITERATIONS) for each in s[WARM_UP:]
            ],
        }
        yield _row(f"{name}, {size} states: five fits", calls, _close(2e-5, 0))


def holes() -> Rows:
    """Time ten iterations in 16 dimensions with some cells missing, beside the same with none."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(4, 16))
    values = means[path(rng, 4, 20_000)] + rng.normal(size=(20_000, 16))
    emission = hmm.Gaussian(means + 0.3, np.tile(np.eye(16), (4, 1, 1)))
    start = hmm.HMM.from_probs(np.full(4, 1 / 4), sticky(4), emission)
    few, channel = values.copy(), values.copy()
    few[rng.integers(20_000, size=20), rng.integers(16, size=20)] = np.nan
    channel[5000:15_000, 3] = np.nan
    for name, data in ("20 cells", few), ("Half of one column", channel):
        calls = {
            "seqjax": functools.partial(_history, start, data, 10),
            "whole": functools.partial(_history, start, values, 10),
        }
        yield _row(name, calls, _close(0.05, 0))


def batches() -> Rows:
    """Time log Z with its gradient, and Viterbi, beside the faster of Dynamax and hmmlearn."""
    shapes = (256, 200, 2), (256, 200, 4), (128, 128, 8), (64, 128, 12), (32, 128, 17)
    for query, makers in contestants.QUERIES.items():
        for shape in (*shapes, (48, 128, 24), (48, 90, 37)):
            problem = contestants.Problem.random(*shape)
            names = "seqjax", "Dynamax", "hmmlearn"
            calls = {name: make(problem) for name, make in zip(names, makers, strict=False)}
            check = functools.partial(contestants.require_agreement, problem)
            yield _row(f"{query} at {shape}", calls, check)


def chains() -> Rows:
    """Time one chain of half a million steps, from its scores, beside hmmlearn's compiled core."""
    for size in 3, 12:
        rng = np.random.default_rng(0)
        values = 2.0 * path(rng, size, 500_000) + rng.normal(size=500_000)
        unary = -(np.subtract.outer(values, 2 * np.arange(size)) ** 2) / 2
        given = np.full(size, 1 / size), sticky(size), unary
        chain = jax.device_put(sj.Chain(np.float32(unary), np.float32(np.log(sticky(size)))))
        calls = {
            "seqjax": functools.partial(jax.jit(sj.marginals), chain),
            "hmmlearn": functools.partial(_core_marginals, *given),
        }
        yield _row(f"{size} states: marginals", calls, _close(0, 1e-4))
        calls = {
            "seqjax": functools.partial(jax.jit(lambda x: sj.viterbi(x).labels), chain),
            "hmmlearn": lambda given=given: _hmmc.viterbi(*given)[1],
        }
        yield _row(f"{size} states: Viterbi", calls, _same_path)


def _history(start: hmm.HMM, data: np.ndarray, iterations: int = ITERATIONS) -> np.ndarray:
    return hmm.baum_welch(start, data, max_iter=iterations, tol=0).log_likelihoods[:-1]


def _core_marginals(start: np.ndarray, transition: np.ndarray, unary: np.ndarray) -> np.ndarray:
    _, past, scales = _hmmc.forward_scaling(start, transition, weights := np.exp(unary))
    return past * _hmmc.backward_scaling(start, transition, weights, scales) / scales[:, None]


def _close(relative: float, absolute: float) -> Callable[[dict[str, Any]], None]:
    return lambda found: np.testing.assert_allclose(*found.values(), relative, absolute)


def _same_path(found: dict[str, Any]) -> None:
    np.testing.assert_array_less(np.not_equal(*map(np.asarray, found.values())).mean(), 1e-4)


def _row(name: str, calls: dict[str, Call], check: Callable[..., None]) -> list[object]:
    ours, *peers = compare(calls, check, rounds=ROUNDS, memory=False).values()
    peer = min(peers).seconds
    return [name, 1e3 * ours.seconds, 1e3 * peer, f"{peer / ours.seconds:.2f}×", ours.first]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loops, holes, batches, chains)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts, help="run some parts")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    ROUNDS = options.rounds
    describe_machine("dynamax", "hmmlearn")
    for name in options.only:
        header = "Work", "seqjax, ms", "Peer", "Speed-up", "First call, s"
        table(parts[name].__doc__ or name, header, parts[name]())
