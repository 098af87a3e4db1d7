"""First guesses at the state of every step, different for each restart. NumPy and SciPy only."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy  # its packages load on first use, and these three take half a second
from jaxtyping import Bool, Float, Int

from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.model import HMM
from seqjax.hmm.parameters import simplex

_SAMPLE = 5000  # rows to cluster; the others join the nearest centre


class Guesses(NamedTuple):
    """A state for each row, and the share of its weight that goes to the other states."""

    states: Int[np.ndarray, "restarts rows"]
    smoothing: Float[np.ndarray, " restarts"]
    lasting: Bool[np.ndarray, " restarts"]  # whether running means were clustered


def guess(rng: np.random.Generator, model: HMM, dataset: Dataset, restarts: int) -> Guesses:
    """Cluster the observations; or their running means or spreads, which finds states that last."""
    size, lengths = model.num_states, dataset.lengths
    points = standardised(model.emission.embedding(dataset.observations.values))
    candidates = np.flatnonzero(dataset.row_weights)
    ordered = (
        size > 1 and (np.asarray(model.log_transition)[np.tril_indices(size, -1)] == -np.inf).all()
    )
    is_continuous = not model.emission._is_discrete
    widest = max(lengths.max() / (4 * size), 4)
    each, lasting = [], np.resize([False, True], restarts)
    if restarts == 1 and isinstance(model.emission, Categorical) and lengths.max() >= 1000:
        lasting[0] = True  # clusters of single symbols would only restate the alphabet
    for restart in range(restarts):
        if ordered:
            states = _in_order(rng, lengths, size, evenly=restart < 2)
        else:
            window = (
                round(np.exp(rng.uniform(np.log(3), np.log(widest)))) if lasting[restart] else 1
            )
            columns = abs(points) if restart % 4 == 3 and is_continuous else points
            running = scipy.ndimage.uniform_filter1d(columns, window, axis=0)
            states = _clustered(rng, running, candidates, size)
        each.append(states if dataset.labels is None else _agreeing(states, dataset.labels, size))
    # Firm guesses suit states that lie far apart, and soft ones suit states that overlap.
    return Guesses(np.array(each, np.int32), np.resize([0.001, 0.001, 0.3, 0.3], restarts), lasting)


def first_transitions(guesses: Guesses, dataset: Dataset, model: HMM) -> list[np.ndarray]:
    """Return each restart's log transition, from the pairs along its guess."""
    tables, size = [], model.num_states
    for states, smoothing, lasting in zip(*guesses, strict=True):
        pairs = path_counts(states, dataset, size)[1]
        # No pair starts at zero. The rows are smoothed too, unless the states are meant to last.
        pairs += dataset.weights.mean() + (
            0 if lasting else smoothing * pairs.sum(1, keepdims=True)
        )
        pairs = dynamics(model).first_pairs(pairs)
        tables.append(simplex.to_logs(pairs / pairs.sum(1, keepdims=True), "transition"))
    return tables


def path_counts(states: np.ndarray, dataset: Dataset, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the first states and the pairs along a path through every sequence."""
    first, weights = np.zeros(len(states), bool), dataset.row_weights
    first[(np.cumsum(dataset.lengths) - dataset.lengths)[dataset.lengths > 0]] = True
    pairs = np.bincount(states[:-1] * size + states[1:], (weights * ~first)[1:], size * size)
    return np.bincount(states, weights * first, size), pairs.reshape(size, size).astype(float)


def standardised(points: np.ndarray) -> Float[np.ndarray, "rows columns"]:
    """Give each column a mean of 0 and a spread of 1, with 0 for what is missing."""
    present = ~np.isnan(points)
    counts = np.maximum(present.sum(0), 1)
    centred = np.where(present, points - np.nansum(points, 0, np.float64) / counts, 0)
    spread = np.sqrt((centred**2).sum(0) / counts)
    return (centred / np.where(spread > 0, spread, 1)).astype(np.float32)


def _clustered(
    rng: np.random.Generator, points: np.ndarray, candidates: np.ndarray, size: int
) -> Int[np.ndarray, " rows"]:
    # A little noise lets there be more clusters than distinct points.
    chosen = rng.choice(
        candidates, max(min(len(candidates), _SAMPLE), size), len(candidates) < size
    )
    sample = points[chosen] + 1e-4 * rng.standard_normal((len(chosen), points.shape[1]), np.float32)
    with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
        centres = scipy.cluster.vq.kmeans2(
            sample, size, minit="++" if size <= 64 else "points", rng=rng
        )[0]
    return scipy.cluster.vq.vq(points, centres, check_finite=False)[0]


def _in_order(
    rng: np.random.Generator, lengths: np.ndarray, size: int, *, evenly: bool
) -> Int[np.ndarray, " rows"]:
    """Cut every sequence into stretches, for a model that goes from left to right."""
    shares = np.full(size, 1 / size) if evenly else rng.dirichlet(np.full(size, 4.0))
    positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.searchsorted(np.cumsum(shares)[:-1], positions / np.repeat(lengths, lengths), "right")


def _agreeing(states: np.ndarray, labels: np.ndarray, size: int) -> Int[np.ndarray, " rows"]:
    """Renumber the clusters to match the known labels, and use the labels where known."""
    known = labels >= 0
    overlap = np.bincount(states[known] * size + labels[known], minlength=size * size)
    names = scipy.optimize.linear_sum_assignment(overlap.reshape(size, size), maximize=True)[1]
    return np.where(known, labels, names[states])
