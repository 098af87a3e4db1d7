"""The error in float32, and the time, beside Dynamax and two scans written by hand."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_smoother
from hmmlearn import _hmmc
from jax import lax
from scipy import special

import seqjax as sj
from experiments.benchmarks.contestants import Problem
from experiments.benchmarks.timing import compare, describe_machine, table

Answer = tuple[jax.Array, jax.Array]  # log Z, and the marginals


def scaled_scan(unary: jax.Array, transition: jax.Array, start: jax.Array) -> Answer:
    """Rabiner's recursion in probabilities, with each step's largest score taken out first."""
    peaks = unary.max(1)
    weights, table = jnp.exp(unary - peaks[:, None]), jnp.exp(transition)

    def forward(predicted: jax.Array, weight: jax.Array) -> tuple[jax.Array, Any]:
        total = predicted @ weight
        alpha = predicted * weight / total
        return alpha @ table, (alpha, total)

    def backward(beta: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        earlier = table @ (weight * beta)
        return earlier / earlier.sum(), beta

    alphas, totals = lax.scan(forward, jnp.exp(start), weights)[1]
    joint = alphas * lax.scan(backward, jnp.ones_like(start), weights, reverse=True)[1]
    return (jnp.log(totals) + peaks).sum(), joint / joint.sum(1, keepdims=True)


def log_scan(unary: jax.Array, transition: jax.Array, start: jax.Array) -> Answer:
    """The same in logs. Each message is kept near zero, where a float has the most digits."""

    def forward(predicted: jax.Array, scores: jax.Array) -> tuple[jax.Array, Any]:
        total = jax.nn.logsumexp(predicted + scores)
        alpha = predicted + scores - total
        return jax.nn.logsumexp(alpha[:, None] + transition, 0), (alpha, total)

    def backward(beta: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        earlier = jax.nn.logsumexp(transition + (scores + beta)[None], 1)
        return earlier - earlier.max(), beta

    alphas, totals = lax.scan(forward, start, unary)[1]
    betas = lax.scan(backward, jnp.zeros_like(start), unary, reverse=True)[1]
    return totals.sum(), jax.nn.softmax(alphas + betas)


def dynamax(unary: jax.Array, transition: jax.Array, start: jax.Array) -> Answer:
    """Call `hmm_smoother`. Under `jit`, the pair marginals that it also returns cost nothing."""
    found = hmm_smoother(jnp.exp(start), jnp.exp(transition), unary)
    return found.marginal_loglik, found.smoothed_probs


def seqjax(unary: jax.Array, transition: jax.Array, start: jax.Array) -> Answer:
    """Differentiate `log_partition`."""
    return jax.value_and_grad(lambda x: sj.log_partition(sj.Chain(x, transition, start)))(unary)


METHODS = {"seqjax": seqjax, "Dynamax": dynamax, "Scaled scan": scaled_scan, "Log scan": log_scan}


def signal(states: np.ndarray, transition: np.ndarray, apart: float, start: Any = None) -> Problem:
    """Score Gaussian readings of some paths, whose states lie so many deviations apart."""
    size, rng = len(transition), np.random.default_rng(0)
    values = apart * states + rng.normal(size=states.shape)
    unary = -((values[..., None] - apart * np.arange(size)) ** 2 + np.log(2 * np.pi)) / 2
    with np.errstate(divide="ignore"):
        logs = map(np.log, (transition, np.full(size, 1 / size) if start is None else start))
        return Problem(*map(np.float32, (unary, *logs)))


def chains() -> Iterator[tuple[str, Problem]]:
    """Yield two ordinary kinds of chain, and three that are hard for some method."""
    rng = np.random.default_rng(1)
    yield "Random: 32 × 128 × 17", Problem.random(32, 128, 17)

    stays = rng.integers(4, size=(1, 25_000)).repeat(20, 1)
    yield "Long: 500,000 × 4", signal(stays, 0.95 * np.eye(4) + 0.05 / 4, 2)

    # Some recordings repeat an earlier phase, which a left-to-right model must explain away.
    phases = np.tile(np.arange(10).repeat(30), (32, 1))
    phases[::4, 150:190] = 1
    onward = 0.97 * np.eye(10) + 0.03 * np.eye(10, k=1)
    onward[-1, -1] = 1
    yield "Left to right: 32 × 300 × 10", signal(phases, onward, 2, np.eye(10)[0])

    sharp = Problem.random(32, 128, 17)
    edges = special.log_softmax(50 * sharp.transition, 1)
    yield "Sharp: 32 × 128 × 17", sharp._replace(unary=50 * sharp.unary, transition=edges)

    # Two hypotheses that never switch. Each has half of the data, and they end nearly level.
    halves = signal(np.arange(2).repeat(10_000)[None], np.eye(2), 1)
    halves.unary[0, -1, 1] += np.float64(halves.unary[0]).sum(0) @ [1, -1] + 0.5
    yield "Never mixing: 20,000 × 2", halves


def in_float64(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Run hmmlearn's forward-backward in logs."""
    start, transition = (np.exp(np.float64(x)) for x in (problem.start, problem.transition))
    totals, marginals = [], []
    for unary in np.float64(problem.unary):
        total, alphas = _hmmc.forward_log(start, transition, unary)
        totals.append(total)
        marginals.append(special.softmax(alphas + _hmmc.backward_log(start, transition, unary), 1))
    return np.array(totals), np.array(marginals)


def rows(name: str, problem: Problem) -> Iterator[list[object]]:
    """Yield each method's largest errors, and its time."""
    arguments, (totals, marginals), answers = jax.device_put(problem), in_float64(problem), {}

    def batched(method: Callable[..., Answer]) -> Callable[[], Answer]:
        def alone(unary: jax.Array, *others: jax.Array) -> Answer:
            return jax.tree.map(lambda x: x[None], method(unary[0], *others))

        whole = jax.vmap(method, (0, None, None)) if len(problem.unary) > 1 else alone
        return functools.partial(jax.jit(whole), *arguments)

    calls = {method: batched(function) for method, function in METHODS.items()}
    for method, measure in compare(calls, answers.update, rounds=3, memory=False).items():
        total, found = map(np.float64, answers[method])
        errors = abs(total / totals - 1).max(), abs(found - marginals).max()
        yield [name, method, *(f"{x:.0e}" for x in errors), 1e3 * measure.seconds]


if __name__ == "__main__":
    describe_machine("dynamax", "hmmlearn")
    header = "Chain", "Method", "Log Z, relative", "Marginals", "ms"
    table("Errors against float64", header, (row for case in chains() for row in rows(*case)))
