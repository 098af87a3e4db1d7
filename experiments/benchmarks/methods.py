"""Time sparse transitions beside dense ones, each `method`, and a temperature."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import seqjax as sj
from experiments.benchmarks.timing import compare, describe_machine, table
from seqjax import semirings as sr

STATES, LENGTH = 2000, 500
QUERIES = {
    "log Z": sj.log_partition,
    "Marginals": sj.marginals,
    "Viterbi": lambda chain, **options: sj.viterbi(chain, **options).score,
}


def sparse_rows() -> Iterator[list[object]]:
    """Give each state three edges: a ring's band, or one along the ring and two at random."""
    rng, sources = np.random.default_rng(0), np.arange(STATES).repeat(3)
    far = rng.integers(2, STATES // 2, (STATES, 3)) * [0, 1, -1] + [1, 0, 0]
    for name, steps in ("Band", np.tile([0, 1, 2], STATES)), ("Random", far.ravel()):
        targets, scores = (sources + steps) % STATES, rng.standard_normal(len(sources), np.float32)
        full = np.full((STATES, STATES), -np.inf, np.float32)
        full[sources, targets] = scores
        unary = rng.standard_normal((LENGTH, STATES), np.float32)
        edges = {"sparse": sj.SparseTransition(sources, targets, scores), "dense": full}
        chains = {kind: jax.device_put(sj.Chain(unary, each)) for kind, each in edges.items()}
        for query, function in QUERIES.items():
            calls = {kind: functools.partial(function, chain) for kind, chain in chains.items()}
            sparse, dense = (found.seconds for found in compare(calls, _agree, rounds=3).values())
            yield [name, query, 1e3 * sparse, 1e3 * dense, f"{dense / sparse:.0f}×"]


def method_rows() -> Iterator[list[object]]:
    """Find the marginals of a million steps. On a CPU, K³ work for 16 states takes too long."""
    for size in (4,) if jax.default_backend() == "cpu" else (4, 16):
        rng = np.random.default_rng(0)
        chain = jax.device_put(
            sj.Chain(*(rng.standard_normal((n, size), np.float32) for n in (10**6, size)))
        )
        methods = "sequential", "parallel", "recompute"
        calls = {
            method: functools.partial(sj.marginals, chain, method=method) for method in methods
        }
        for method, found in compare(calls, _agree, rounds=1).items():
            yield [size, method, found.seconds, found.megabytes]


def temperature_rows() -> Iterator[list[object]]:
    """Differentiate log Z, and a tempered sum by its temperature too, in the caller's `jit`."""
    plain = jax.jit(jax.value_and_grad(lambda chain: sj.log_partition(chain).sum()))
    tempered = jax.jit(jax.value_and_grad(lambda *pair: sj.path_sum(*pair).sum(), (0, 1)))
    for shape in (32, 128, 17), (64, 128, 64), (16, 256, 256), (1, 100_000, 4):
        rng = np.random.default_rng(0)
        fields = (rng.standard_normal(s, np.float32) for s in (shape, shape[-1:] * 2))
        chain, semiring = jax.device_put((sj.Chain(*fields), sr.Tempered(0.5)))
        calls = {
            "plain": functools.partial(plain, sj.scaled(chain, 2)),
            "tempered": functools.partial(tempered, chain, semiring),
        }
        found = compare(calls, lambda x: _agree({0: x["plain"][0] / 2, 1: x["tempered"][0]}))
        before, after = (1e3 * each.seconds for each in found.values())
        yield [shape, before, after, f"{after / before:.2f}"]


def _agree(answers: dict) -> None:
    first, *others = answers.values()
    for other in others:
        np.testing.assert_allclose(other, first, 1e-5, 1e-4)


if __name__ == "__main__":
    describe_machine()
    table("2,000 states, ms", ["Edges", "Query", "Sparse", "Dense", "Speed-up"], sparse_rows())
    table("Marginals of a million steps", ["K", "Method", "Time, s", "Peak MB"], method_rows())
    table("Value and gradient, ms", ["(B, T, K)", "Log Z", "Tempered", "Ratio"], temperature_rows())
