"""Find the GC-rich and AT-rich stretches of the lambda phage genome with a two-state HMM."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from experiments.datasets import genome
from experiments.plotting import figure
from seqjax import hmm

START = hmm.HMM.from_probs(
    [0.5, 0.5],
    [[0.999, 0.001], [0.001, 0.999]],
    hmm.Categorical.from_probs([[0.2, 0.3, 0.3, 0.2], [0.3, 0.2, 0.2, 0.3]], alphabet="ACGT"),
)


def segment(bases: str) -> tuple[hmm.Fit, np.ndarray]:
    """Return the fit, and the positions where its best path changes state."""
    fit = hmm.baum_welch(START, bases, tol=1e-8)
    return fit, np.flatnonzero(np.diff(hmm.decode(fit.model, bases))) + 1


def gc_content(bases: str, window: int) -> np.ndarray:
    """Return the share of G and C around each position."""
    return uniform_filter1d(np.isin(list(bases), ["G", "C"]).astype(float), window)


def main() -> None:
    """Fit, report and plot."""
    bases = genome("genomes/lambda_virus.fa")
    fit, boundaries = segment(bases)
    history = fit.log_likelihoods
    print(f"Log-likelihood: {history[:3].round(3)} ... {history[-1]:.3f}")
    print(f"{fit.stop_reason} after {len(history) - 1} iterations; boundaries at {boundaries}")
    with figure("lambda_phage", 2, sharex=True) as (top, bottom):
        top.plot(gc_content(bases, 500), color="grey", linewidth=0.8)
        top.set(title="Lambda phage", ylabel="GC content, 500-base window")
        bottom.plot(hmm.smooth(fit.model, bases)[:, 0], label="Posterior")
        bottom.vlines(boundaries, 0, 1, "C3", "dashed", label="Viterbi boundaries")
        bottom.set(xlabel="Position (bases)", ylabel="P(GC-rich state)", xlim=(0, len(bases)))
        bottom.legend(loc="center left", bbox_to_anchor=(0.1, 0.5))


if __name__ == "__main__":
    main()
