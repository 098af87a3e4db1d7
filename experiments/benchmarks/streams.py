"""Time and peak memory of streamed fits on ten times the data, under a memory cap.

Run `python -m experiments.benchmarks.streams`, on Linux.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.benchmarks.commands import run
from experiments.benchmarks.timing import describe_machine, table
from experiments.corpora import WINDOW
from experiments.datasets import fetch
from seqjax import hmm

CAP = 1_500_000_000
STATES, LENGTH = 8, 1000


def signals(steps: int) -> Iterator[np.ndarray]:
    """Yield noisy levels that change every 20 steps; the same ones at every call."""
    rng = np.random.default_rng(0)
    for _ in range(steps // LENGTH):
        yield rng.normal(rng.integers(STATES, size=LENGTH // 20).repeat(20), 0.5)[:, None]


def baum_welch(steps: int, streamed: bool) -> None:
    """Print the log-likelihood after five iterations."""
    emission = hmm.DiagonalGaussian(np.arange(STATES)[:, None] + 0.3, np.ones((STATES, 1)))
    uniform = np.full((STATES, STATES), 1 / STATES)
    start = hmm.HMM.from_probs(uniform[0], uniform, emission)
    source = (lambda: signals(steps)) if streamed else list(signals(steps))
    print(f"{hmm.baum_welch(start, source, max_iter=5, tol=0).log_likelihoods[-1]:.0f}")


def rows(folder: Path) -> Iterator[tuple[object, ...]]:
    """Yield a tenth of the data and all of it, streamed; and then all of it in memory."""
    cases = (1, True), (10, True), (10, False)
    for copies, streamed in cases:
        arguments = str(copies * 10**6), str(int(streamed))
        found = run(__spec__.name, *arguments, cap=CAP * streamed)
        yield f"{copies} million steps", streamed, found.seconds, found.megabytes, found.output[-1]
    for copies, streamed in cases:
        (corpus := folder / "corpus").write_bytes(
            fetch("conll2000/train.txt").read_bytes() * copies
        )
        options = ["-f", str(3 * copies), "-c", str(4 / copies), "-m", "10"]
        options += ["--on-disk", str(folder)] * streamed
        found = run("seqjax", "learn", *options, WINDOW, corpus, folder / "m", cap=CAP * streamed)
        objective = found.output[-3].split()[4].removeprefix("obj=")
        yield f"{copies} × CoNLL-2000", streamed, found.seconds, found.megabytes, objective


if __name__ == "__main__" and sys.argv[1:]:
    baum_welch(int(sys.argv[1]), sys.argv[2] == "1")
elif __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as name:
        header = "Data", "Streamed", "Seconds", "Peak, MB", "Objective"
        table("Whole processes", header, rows(Path(name)))
