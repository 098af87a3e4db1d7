"""Time the tracing and compiling of log Z and its gradient, beside Dynamax, in new processes."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.timing import describe_machine, table

SHAPES = (32, 128, 17), (64, 128, 64), (16, 256, 256)
CONTESTANTS = "Dynamax", "auto", "fast", "exact"


def seconds(name: str, shape: list[int]) -> float:
    """Return the time to trace and compile, with imports and JAX's own start left out."""
    if name == "Dynamax":
        from dynamax.hidden_markov_model import hmm_filter

        def log_z(unary, edges):
            return hmm_filter(jnp.ones(len(edges)), jnp.exp(edges), unary).marginal_loglik
    else:
        from seqjax import Chain, log_partition

        def log_z(unary, edges):
            return log_partition(Chain(unary, edges), route=name)

    total = jax.value_and_grad(lambda *x: jax.vmap(log_z, (0, None))(*x).sum(), (0, 1))
    scores = np.zeros(shape, np.float32), np.zeros((shape[-1],) * 2, np.float32)
    jax.jit(jnp.sin)(1.0).block_until_ready()
    start = time.perf_counter()
    jax.jit(total).lower(*scores).compile()
    return time.perf_counter() - start


def rows() -> Iterator[list[object]]:
    """Let the contestants take turns, and give the median of three."""
    for shape in SHAPES:
        times: dict[str, list[float]] = {name: [] for name in CONTESTANTS}
        for name in CONTESTANTS * 3:
            command = [sys.executable, "-m", __spec__.name, json.dumps([name, shape])]
            times[name].append(float(subprocess.check_output(command)))
        peer, *own = map(statistics.median, times.values())
        yield [shape, peer, *(f"{x:.2f} ({x / peer:.1f}×)" for x in own)]


if __name__ == "__main__":
    if sys.argv[1:]:
        print(seconds(*json.loads(sys.argv[1])))
    else:
        describe_machine("dynamax")
        table("Tracing and compiling, s", ["(B, T, K)", *CONTESTANTS], rows())
