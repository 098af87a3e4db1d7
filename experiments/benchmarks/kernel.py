"""Time log Z with its gradient, and Viterbi, beside Dynamax, hmmlearn and pytorch-crf."""

import argparse
import functools
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from experiments.benchmarks.contestants import QUERIES, Problem, require_agreement
from experiments.benchmarks.timing import compare, describe_machine, table

SHAPES = (32, 128, 17), (48, 128, 32), (64, 128, 64), (32, 192, 128), (16, 256, 256)
LIBRARIES = ("seqjax", "Dynamax", "hmmlearn", "pytorch-crf")[: 4 if find_spec("torchcrf") else 3]


def peers() -> None:
    """Compare every library at each shape."""
    for query, makers in QUERIES.items():
        results = {}
        for shape in SHAPES:
            problem = Problem.random(*shape)
            calls = {name: make(problem) for name, make in zip(LIBRARIES, makers, strict=False)}
            calls["own vmap"] = makers[0](problem, own_vmap=True)
            results[shape] = compare(calls, functools.partial(require_agreement, problem))
        times, costs = [], []
        for shape, found in results.items():
            fastest = min(found[name].seconds for name in LIBRARIES[1:])
            ratios = (f"{fastest / found[name].seconds:.2f}×" for name in ("seqjax", "own vmap"))
            times.append([shape, *(1e3 * found[name].seconds for name in LIBRARIES), *ratios])
            firsts = (found[name].first for name in LIBRARIES[:2])
            costs.append([shape, *firsts, *(found[name].megabytes for name in LIBRARIES)])
        table(f"{query}, ms", ["(B, T, K)", *LIBRARIES, "Speed-up", "Under own vmap"], times)
        header = [f"{name}, s" for name in LIBRARIES[:2]] + [f"{name}, MB" for name in LIBRARIES]
        table(f"{query}: first call and peak memory", ["(B, T, K)", *header], costs)


def constraints() -> None:
    """Compare masks and BIO bans with the plain chain."""

    def rows() -> Iterator[list[object]]:
        for query, (make, *_) in QUERIES.items():
            for batch, length, labels in SHAPES[::2]:
                problem = Problem.random(batch, length, labels)
                mask = np.arange(length) < np.linspace(1, length, batch)[:, None]
                calls = {
                    "plain": make(problem),
                    "mask": make(problem, mask=mask),
                    "BIO": make(_with_bio_bans(problem)),
                    "both": make(_with_bio_bans(problem), mask=mask),
                }
                plain, *others = (found.seconds for found in compare(calls, _finite).values())
                yield [query, problem.unary.shape, *(f"{x / plain:.2f}×" for x in others)]

    table("Time against the plain chain", ["Query", "(B, T, K)", "Mask", "BIO", "Both"], rows())


def scaling() -> None:
    """Compare a chain with one ten times as long."""

    def rows() -> Iterator[list[object]]:
        for query, (make, *_) in QUERIES.items():
            for batch, length, labels in (*SHAPES[::2], (1, 100_000, 16)):
                calls = {str(n): make(Problem.random(batch, n * length, labels)) for n in (1, 10)}
                short, long = compare(calls, _finite, rounds=5).values()
                ratios = long.seconds / short.seconds, long.megabytes / short.megabytes
                yield [query, (batch, length, labels), *(f"{x:.1f}×" for x in ratios)]

    table("Ten times the length", ["Query", "(B, T, K)", "Time", "Memory"], rows())


def million() -> None:
    """Time one chain of a million steps; pytorch-crf, a Python loop, would take minutes."""

    def rows() -> Iterator[list[object]]:
        for query, makers in QUERIES.items():
            for labels in (2, 16):
                problem = Problem.random(1, 1_000_000, labels)
                pairs = zip(LIBRARIES[:3], makers[:3], strict=True)
                calls = {name: make(problem) for name, make in pairs}
                found = compare(
                    calls, functools.partial(require_agreement, problem, but="Dynamax"), rounds=3
                )
                yield [query, labels, *(1e3 * each.seconds for each in found.values())]

    table("A million steps, ms", ["Query", "K", *LIBRARIES[:3]], rows())


def _with_bio_bans(problem: Problem) -> Problem:
    """Read the labels as O, B-1, I-1, B-2, I-2 and so on."""
    source, target = np.indices(problem.transition.shape)
    inside = (target > 0) & (target % 2 == 0)
    banned = inside & (source != target) & (source != target - 1)
    return problem._replace(
        transition=np.where(banned, -np.inf, problem.transition),
        start=np.where(inside[0], -np.inf, problem.start),
    )


def _finite(answers: dict) -> None:
    for answer in answers.values():
        assert all(np.isfinite(part).all() for part in answer)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, constraints, scaling, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    only = parser.parse_args().only
    describe_machine(*map(str.lower, LIBRARIES[1:]))
    for name in [only] if only else parts:
        parts[name]()
