"""Accuracy and time against the width of the beam, on draws from a low-rank HMM.

Run `python -m experiments.beam_width`. At 2,000 labels Viterbi gives the exact answer to compare
with; at 50,000 its transition would take 10 GB.
"""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp, softmax

import seqjax as sj
from experiments.plotting import figure
from seqjax import beam

BATCH, LENGTH, RANK, DIMENSIONS, NOISE = 16, 32, 16, 16, 0.9
WIDTHS = 1, 2, 4, 8, 16, 32, 64, 128


class Problem(NamedTuple):
    """Log-likelihoods of what was observed, the true transition, and the true labels."""

    unary: np.ndarray
    transition: beam.LowRank
    labels: np.ndarray


def draw(num_labels: int) -> Problem:
    """Let each label emit a noisy copy of its own random vector."""
    rng = np.random.default_rng(0)
    source, target = rng.standard_normal((2, num_labels, RANK), np.float32)
    blocks = np.split(source, num_labels // 500)
    normalisers = np.concatenate([logsumexp(block @ target.T, axis=1) for block in blocks])
    # One more column of each factor makes every row a distribution.
    source, target = np.c_[source, -normalisers], np.c_[target, np.ones_like(normalisers)]
    labels = rng.integers(num_labels, size=(BATCH, LENGTH))
    for row, t in np.ndindex(BATCH, LENGTH - 1):
        following = softmax((target @ source[labels[row, t]]).astype(float))
        labels[row, t + 1] = rng.choice(num_labels, p=following)
    means = rng.standard_normal((num_labels, DIMENSIONS), np.float32)
    seen = means[labels] + NOISE * rng.standard_normal((BATCH, LENGTH, DIMENSIONS), np.float32)
    unary = (seen @ means.T - (means**2).sum(1) / 2) / NOISE**2
    return Problem(unary, beam.LowRank(source, target), labels)


def measure(decode: Callable[[], sj.Path], truth: np.ndarray) -> tuple[float, float]:
    """Return the percentage of labels that are right, and the milliseconds for one sequence."""
    accuracy, times = 100 * np.mean(decode().labels == truth), []
    for _ in range(3):
        began = time.perf_counter()
        jax.block_until_ready(decode())
        times.append(time.perf_counter() - began)
    return float(accuracy), 1000 * min(times) / len(truth)


def main() -> None:
    """Print the table and draw the plot."""
    print("| Labels | Width | Accuracy | ms per sequence |\n| --- | --- | --- | --- |")
    with figure("beam_width", 1, 2) as panels:
        for num_labels, colour in (2_000, "C0"), (50_000, "C1"):
            unary, factors, truth = jax.device_put(draw(num_labels))
            calls = {w: functools.partial(beam.search, unary, factors, width=w) for w in WIDTHS}
            if num_labels <= 2_000:
                dense = sj.Chain(unary, factors.source @ factors.target.T)
                calls["Viterbi"] = functools.partial(sj.viterbi, dense)
            results = {name: measure(call, truth) for name, call in calls.items()}
            for name, (accuracy, cost) in results.items():
                print(f"| {num_labels:,} | {name} | {accuracy:.1f}% | {cost:.1f} |", flush=True)
            for n, axes in enumerate(panels):
                values = [results[width][n] for width in WIDTHS]
                axes.plot(WIDTHS, values, f"o-{colour}", label=f"{num_labels:,} labels")
                if "Viterbi" in results:
                    axes.axhline(results["Viterbi"][n], c=colour, ls="--", label="Viterbi")
        for axes, title in zip(panels, ("Labels right (%)", "ms per sequence"), strict=True):
            axes.set_xscale("log", base=2)
            axes.set(xlabel="Width of the beam", ylabel=title)
        panels[1].set_yscale("log")
        panels[0].legend()


if __name__ == "__main__":
    main()
