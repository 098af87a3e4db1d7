"""The pilot: a sample of a long dataset, on which `hmm.fit` makes its starts and tries them."""

import numpy as np

from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.guesses import standardised
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.model import HMM

STEPS, ITERATIONS, TOL = 2**17, 16, 0.1  # the pilot's size, and when its fits stop
_WINDOW = 2048  # steps in each window that is cut from a sequence


def sample(model: HMM, dataset: Dataset) -> Dataset | None:
    """Return windows from all over the data, or None if that would save little.

    A quarter of the windows are the most unusual ones, so that a rare state is likely to appear.
    Sequences are cut only if the model allows every first state and every transition.
    """
    lengths = dataset.lengths * (dataset.weights > 0)
    if lengths.sum() < 4 * STEPS:
        return None
    anywhere = np.isfinite(model.log_initial).all() and dynamics(model).allowed.all()
    anywhere &= dataset.drivers.first is None
    width = _WINDOW if anywhere else int(lengths.max())
    counts = -(-lengths // width)
    owners = np.repeat(np.arange(len(lengths)), counts)
    offsets = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * width
    firsts = (np.cumsum(dataset.lengths) - dataset.lengths)[owners] + offsets
    sizes = np.minimum(lengths[owners] - offsets, width)
    wanted = round(STEPS / sizes.mean())
    if wanted < 16:
        return None

    points = standardised(model.emission.embedding(dataset.observations.values))
    sums = np.add.reduceat(points, firsts, dtype=np.float64)
    unusual = np.argsort(-np.square(sums).sum(1) / sizes)[: wanted // 4]
    spaced = np.linspace(0, len(sizes) - 1, wanted - len(unusual)).astype(int)
    chosen = np.union1d(unusual, spaced)
    rows = np.concatenate([np.arange(firsts[n], firsts[n] + sizes[n]) for n in chosen])
    return dataset.of_rows(rows, sizes[chosen], dataset.weights[owners[chosen]])


def scores(trial: Fit, final: Fit) -> np.ndarray:
    """Estimate each start's final score: the best one's, less how far it trailed in the pilot."""
    lags = trial.objectives[-1] - trial.restart_scores
    return final.objectives[-1] - np.where(lags < 10 * TOL, 0, lags)
