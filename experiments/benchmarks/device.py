"""Time each query by each method, beside a plain scan and Dynamax if it is installed."""

import functools
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import seqjax as sj
from experiments.benchmarks.timing import compare, describe_machine, table

SHAPES = (32, 128, 17), (64, 128, 64), (16, 256, 256), (1, 100_000, 4)
Query = Callable[[jax.Array, jax.Array], Any]


def scaled_scan(unary: jax.Array, transition: jax.Array) -> jax.Array:
    """Return log Z by Rabiner's rescaling, which underflows where seqjax does not."""
    peaks = lax.stop_gradient(unary.max(1))
    weights, moves = jnp.exp(unary - peaks[:, None]), jnp.exp(transition)

    def step(predicted: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = (joint := predicted * weight).sum()
        return jnp.dot(joint / total, moves, precision="highest"), total

    return (jnp.log(lax.scan(step, jnp.ones(len(moves)), weights)[1]) + peaks).sum()


def max_scan(unary: jax.Array, transition: jax.Array) -> jax.Array:
    """Return the best path by stored pointers."""

    def step(best: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        extended = (best - best.max())[:, None] + transition
        return extended.max(0) + scores, extended.argmax(0)

    last, pointers = lax.scan(step, unary[0], unary[1:])
    first, rest = lax.scan(lambda y, back: (back[y], y), last.argmax(), pointers, reverse=True)
    return jnp.append(first, rest)


def contestants(query: str, size: int) -> dict[str, Query]:
    """Return each way to answer a query for a batch. K³ work is left out for large K."""
    ours, plain = {
        "log Z": (sj.log_partition, scaled_scan),
        "Marginals": (sj.marginals, jax.grad(scaled_scan)),
        "Viterbi": (lambda chain, method: sj.viterbi(chain, method=method).labels, max_scan),
    }[query]
    methods = ["auto", "sequential", *["parallel"] * (size <= 17)]
    methods += ["recompute"] * (query == "Marginals")
    found: dict[str, Query] = {"plain scan": jax.vmap(plain, (0, None))}
    for method in methods:
        found[method] = lambda *fields, method=method: ours(sj.Chain(*fields), method=method)
    if find_spec("dynamax"):
        found["Dynamax"] = jax.vmap(functools.partial(_dynamax, query), (0, None))
    return found


def rows() -> Iterator[list[object]]:
    """Time random chains, in the caller's `jit`."""
    for shape in SHAPES:
        rng, size = np.random.default_rng(0), shape[-1]
        edges = rng.standard_normal((size, size), np.float32)
        edges -= np.logaddexp.reduce(edges, 1, keepdims=True)
        fields = jax.device_put((rng.standard_normal(shape, np.float32), edges))
        for query in "log Z", "Marginals", "Viterbi":
            ways = contestants(query, size).items()
            calls = {name: functools.partial(jax.jit(way), *fields) for name, way in ways}
            check = functools.partial(_agree, sj.Chain(*fields), query)
            found = compare(calls, check, rounds=3, memory=False)
            for name, (seconds, first, _) in found.items():
                ratio = found["plain scan"].seconds / seconds
                yield [shape, query, name, 1e3 * seconds, f"{ratio:.2f}×", first]


def _dynamax(query: str, unary: jax.Array, transition: jax.Array) -> Any:
    from dynamax import hidden_markov_model as peer

    model = jnp.ones(len(transition)), jnp.exp(transition), unary
    with jax.default_matmul_precision("highest"):
        if query == "Viterbi":
            return peer.hmm_posterior_mode(*model)
        if query == "log Z":
            return peer.hmm_filter(*model).marginal_loglik
        return peer.hmm_smoother(*model, compute_trans_probs=False).smoothed_probs


def _agree(chain: sj.Chain, query: str, answers: dict[str, Any]) -> None:
    """Paths may differ at a near tie, so their scores are compared."""
    score = functools.partial(sj.score, chain) if query == "Viterbi" else np.asarray
    for name, answer in answers.items():
        np.testing.assert_allclose(score(answer), score(answers["auto"]), 1e-3, 1e-3, err_msg=name)


if __name__ == "__main__":
    describe_machine()
    header = "(B, T, K)", "Query", "By", "Warm, ms", "Speed beside the scan", "First call, s"
    table("Queries", header, rows())
