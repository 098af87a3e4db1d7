"""Time five iterations of Baum-Welch, from lists of NumPy arrays, beside hmmlearn and Dynamax."""

import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from dynamax.hidden_markov_model import GaussianHMM

from experiments.benchmarks.timing import Call, compare, describe_machine, table
from experiments.peers import hmmlearn_history
from seqjax import hmm

DIMS, ITERATIONS = 4, 5

FIRST_FIT = """
import time
import jax, numpy as np
from seqjax import hmm
values = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([0, 3, 0], 100)[:, None]
start = time.perf_counter()
hmm.fit(jax.random.key(0), values, 2, hmm.{family})
print(time.perf_counter() - start)
"""


def problem(lengths: list[int], num_states: int) -> tuple[hmm.HMM, list[np.ndarray]]:
    """Return a starting model, and sequences from Gaussians near its own."""
    rng = np.random.default_rng(0)
    means = 2 * rng.standard_normal((num_states, DIMS))
    states = np.repeat(rng.integers(num_states, size=sum(lengths)), 5)[: sum(lengths)]
    values = means[states] + rng.standard_normal((len(states), DIMS))
    emission = hmm.Gaussian(
        means + 0.5 * rng.standard_normal(means.shape),
        np.tile(2 * np.eye(DIMS), (num_states, 1, 1)),
    )
    initial = np.full(num_states, 1 / num_states)
    model = hmm.HMM.from_probs(initial, (np.eye(num_states) + initial) / 2, emission)
    return model, np.split(values, np.cumsum(lengths)[:-1])


def dynamax_fit(model: hmm.HMM, sequence: np.ndarray) -> Call:
    """Dynamax takes no ragged data, always has priors, and compiles on every call."""
    peer = GaussianHMM(model.num_states, DIMS)
    start = peer.initialize(
        initial_probs=model.initial,
        transition_matrix=model.transition,
        emission_means=model.emission.means,
        emission_covariances=model.emission.covariances,
    )
    return lambda: peer.fit_em(*start, sequence, num_iters=ITERATIONS, verbose=False)[1]


def rows() -> Iterator[list[object]]:
    """Measure each workload."""
    ragged = np.random.default_rng(0).integers(5, 101, 2000).tolist()
    for name, lengths, num_states in (
        ("2,000 sequences of 5 to 100 steps, 8 states", ragged, 8),
        ("One sequence of 100,000 steps, 16 states", [100_000], 16),
    ):
        found = compare(_calls(*problem(lengths, num_states)), _agree, rounds=5)
        ours, theirs = found["seqjax"], found["hmmlearn"]
        times = ours.seconds, theirs.seconds, found["Dynamax"].seconds if len(found) > 2 else "-"
        ratio = f"{theirs.seconds / ours.seconds:.1f}×"
        yield [name, *times, ratio, ours.first, ours.megabytes]


def first_fit(family: str) -> float:
    """Time a small fit in a new process."""
    command = [sys.executable, "-c", FIRST_FIT.format(family=family)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def _calls(model: hmm.HMM, data: list[np.ndarray]) -> dict[str, Call]:
    calls = {
        "seqjax": lambda: hmm.baum_welch(model, data, max_iter=ITERATIONS, tol=0).log_likelihoods,
        "hmmlearn": lambda: hmmlearn_history(model, data, ITERATIONS),
    }
    return calls | {"Dynamax": dynamax_fit(model, data[0])} if len(data) == 1 else calls


def _agree(histories: dict[str, np.ndarray]) -> None:
    for name, history in histories.items():
        bound = 2e-2 if name == "Dynamax" else 2e-5  # its objective includes the priors
        np.testing.assert_allclose(history[:ITERATIONS], histories["hmmlearn"], bound, err_msg=name)


if __name__ == "__main__":
    describe_machine("dynamax", "hmmlearn")
    header = "Work", "seqjax", "hmmlearn", "Dynamax", "Against hmmlearn", "First call", "Peak MB"
    table("Five iterations, s", header, rows())
    firsts = ([family, first_fit(family)] for family in ("Gaussian", "DiagonalGaussian"))
    table("A first fit of 300 steps with 8 restarts, s", ["Family", "Time"], firsts)
