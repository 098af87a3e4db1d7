"""Segment the 2.46 million bases of C. diphtheriae as one sequence, in float32 and in float64."""

import time
from typing import NamedTuple

import jax
import numpy as np

from experiments.datasets import genome
from experiments.lambda_phage import START, gc_content
from experiments.plotting import figure
from seqjax import hmm

GENOME = "genomes/GCF_001457455.1_NCTC11397_genomic.fna.gz"


class Segmentation(NamedTuple):
    """What one model says about the genome."""

    log_likelihood: float
    posterior: np.ndarray  # of state 1
    path: np.ndarray


def segment(model: hmm.HMM, bases: str, *, float64: bool) -> Segmentation:
    """Run every query in one precision."""
    with jax.enable_x64(float64):
        posterior = hmm.smooth(model, bases)[:, 1]
        return Segmentation(hmm.log_likelihood(model, bases), posterior, hmm.decode(model, bases))


def main() -> None:
    """Fit in both precisions, and then query the float32 model in both."""
    bases, fits = genome(GENOME), []
    began, best = time.perf_counter(), hmm.fit(jax.random.key(0), bases, 2, hmm.Categorical)
    print(
        f"From data alone: {best.log_likelihoods[-1]:,.1f}, in {time.perf_counter() - began:.0f} s"
    )
    for float64 in (False, True):
        with jax.enable_x64(float64):
            fits.append(hmm.baum_welch(START, bases, max_iter=30, tol=0))
    drift = abs(fits[0].log_likelihoods / fits[1].log_likelihoods - 1).max()
    print(f"{len(bases):,} bases; 30 iterations reach {fits[0].log_likelihoods[-1]:,.1f}")
    print(f"The two precisions' histories differ by at most {drift:.1e}, relative")
    print(f"Shares of A, C, G and T in each state:\n{fits[0].model.emission.probs}")
    narrow, wide = (segment(fits[0].model, bases, float64=wide) for wide in (False, True))
    errors = abs(narrow.posterior - wide.posterior)
    print(f"Log-likelihood: {abs(narrow.log_likelihood / wide.log_likelihood - 1):.1e}, relative")
    print(f"Posterior: at most {errors.max():.1e}")
    segments = np.count_nonzero(np.diff(narrow.path)) + 1
    print(f"Viterbi: {segments} segments; {(narrow.path != wide.path).sum()} bases differ")

    size = 5000
    blocks = np.arange(0, len(bases), size)
    centres = (blocks + size / 2) / 1e6
    with figure("diphtheriae", 3, sharex=True) as (top, middle, bottom):
        top.plot(blocks / 1e6, gc_content(bases, size)[blocks], color="grey", linewidth=0.8)
        top.set(title=f"C. diphtheriae, in blocks of {size:,} bases", ylabel="GC content")
        middle.fill_between(centres, np.add.reduceat(narrow.path, blocks) / size, step="mid")
        middle.set(ylabel="Share decoded as state 1")
        bottom.semilogy(centres, np.maximum.reduceat(errors, blocks), linewidth=0.8)
        bottom.axhline(1e-4, color="C3", linestyle="dashed", label="The contract's bound")
        bottom.set(xlabel="Position (million bases)", ylabel="Posterior, |float32 - float64|")
        bottom.legend(loc="lower right")


if __name__ == "__main__":
    main()
