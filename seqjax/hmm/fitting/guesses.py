"""Guesses at the state of every step, from which fits start.

A guess assigns a state to each row of the data, and one starting model is fitted to it. Several
kinds of guess take turns, because starts that agree prove little if they all began alike.
"""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # its packages load on first use, and these three take half a second
from jaxtyping import Float, Int

from seqjax import pytrees
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.companions import firsts
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.categorical import Categorical
from seqjax.hmm.model import HMM
from seqjax.hmm.parameters.ranges import Slopes

States = Int[np.ndarray, " rows"]

_SAMPLE = 5000  # rows to cluster; the others join the nearest centre
# Values for `Guess.smoothing`. Firm guesses suit distinct states, and soft ones overlapping states.
FIRM, SOFT, _FAINT = 0.001, 0.3, 0.7


class Guess(NamedTuple):
    """An assignment of states to rows, to which one starting model is fitted.

    Attributes:
        states: One for each row, or -1 for a row that belongs to none.
        smoothing: The share of each row's weight that goes to all states alike.
        pairs: Counts of transitions, none of which is zero.
        stays: The mean length of a stay in each state.
    """

    states: States
    smoothing: float
    pairs: Float[np.ndarray, "source target"]
    stays: Float[np.ndarray, " states"]


class Guesser:
    """Makes successive guesses for a model, respecting its zeros and any known labels."""

    def __init__(self, rng: np.random.Generator, model: HMM, dataset: Dataset) -> None:
        self.rng, self.model, self.dataset, self.size = rng, model, dataset, model.num_states
        self.points = standardised(model.emission.embedding(dataset.observations.values))
        self.candidates = np.flatnonzero(dataset.row_weights)
        self._allowed = dynamics(model).allowed

        clusters, means, spreads = self._clusters, self._means, self._spreads
        in_order, random, stretches = self._in_order, self._random, self._stretches
        soft_clusters, soft_order = (functools.partial(x, SOFT) for x in (clusters, in_order))
        faint = functools.partial(random, _FAINT)
        kinds: list[Callable[[], Guess]] = [clusters, means, spreads, stretches]
        if self.size > 1 and not np.tril(self._allowed, -1).any():
            kinds = [functools.partial(in_order, evenly=True), clusters, soft_order, means]
        has_slopes = any(isinstance(x, Slopes) for x in model.emission._ranges().values())
        others: list[Any] = [faint, stretches if has_slopes else soft_clusters, random]
        # After the first eight, three in every four are of the kinds that vary the most.
        later = itertools.cycle([each for kind in kinds for each in (*others, kind)])
        self._kinds = itertools.chain(kinds, others, [faint], later)

    def fresh(self, count: int) -> list[Guess]:
        """Return the next few guesses."""
        is_long = (
            isinstance(self.model.emission, Categorical) and self.dataset.lengths.max() >= 1000
        )
        if count == 1 and is_long and self._allowed.all():
            return [self._means()]  # clusters of single symbols would only restate the alphabet
        return [kind() for kind in itertools.islice(self._kinds, count)]

    def of(self, states: States, smoothing: float, *, lasting: bool = True) -> Guess:
        """Make a `Guess`: renumber the states to suit the model, and count their transitions."""
        states = self._numbered(states)
        pairs = path_counts(states, self.dataset, self.size)[1]
        stays = (pairs.sum(1) + 1) / (pairs.sum(1) - pairs.diagonal() + 1)
        spread = 0 if lasting else smoothing * pairs.sum(1, keepdims=True)
        return Guess(states, smoothing, pairs + self.dataset.weights.mean() + spread, stays)

    def running(self, columns: np.ndarray) -> np.ndarray:
        """Return running means, over a window of random width."""
        widest = max(self.dataset.lengths.max() / (4 * self.size), 4)
        window = round(np.exp(self.rng.uniform(np.log(3), np.log(widest))))
        return scipy.ndimage.uniform_filter1d(columns, window, axis=0)

    # The kinds.

    def _clusters(self, smoothing: float = FIRM) -> Guess:
        states = clustered(self.rng, self.points, self.candidates, self.size)
        return self.of(states, smoothing, lasting=False)

    def _means(self, smoothing: float = FIRM, columns: np.ndarray | None = None) -> Guess:
        """Cluster running means, which gives states that last for many steps."""
        running = self.running(self.points if columns is None else columns)
        return self.of(clustered(self.rng, running, self.candidates, self.size), smoothing)

    def _spreads(self) -> Guess:
        return self._means(SOFT, None if self.model.emission._is_discrete else abs(self.points))

    def _in_order(self, smoothing: float = FIRM, *, evenly: bool = False) -> Guess:
        """Cut every sequence into stretches, for a model that goes from left to right."""
        lengths, size = self.dataset.lengths, self.size
        shares = np.full(size, 1 / size) if evenly else self.rng.dirichlet(np.full(size, 4.0))
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        ends = np.cumsum(shares)[:-1]
        return self.of(np.searchsorted(ends, places / lengths.repeat(lengths), "right"), smoothing)

    def _random(self, smoothing: float = FIRM) -> Guess:
        """Random emissions: each state favours values at random, and each step draws its state."""
        bounded = np.tanh(self.points)  # so that an outlier cannot dominate the scores
        tastes = self.rng.standard_normal((bounded.shape[1], self.size), np.float32)
        scores = standardised(bounded @ tastes) * self.rng.uniform(1, 3)
        scores += self.rng.gumbel(size=scores.shape)
        return self._with_long_stays(self.of(scores.argmax(1), smoothing))

    def _stretches(self) -> Guess:
        """Give each state a few short stretches of the data, and an equal share of all the rows."""
        size, rows = self.size, self.candidates
        numbers = sum(np.size(x) for x in pytrees.named_leaves(self.model.emission).values())
        wanted = min(10 * numbers // size + 20, -(-len(rows) // (2 * size)))
        length = int(np.clip(wanted // self.rng.integers(1, 4), 1, self.dataset.lengths.max()))
        states = np.full(len(self.points), -1)
        for number in range(size * -(-wanted // length)):
            states[rows[self.rng.integers(len(rows) - length + 1) :][:length]] = number % size
        return self._with_long_stays(self.of(states, 0.3 * size * wanted / len(rows)))

    def _with_long_stays(self, guess: Guess) -> Guess:
        stays = np.full(self.size, np.exp(self.rng.uniform(np.log(3), np.log(30))))
        leaving = self.rng.dirichlet(np.full(self.size, 2.0), self.size) * self._allowed + 1e-9
        pairs = leaving / leaving.sum(1, keepdims=True) + np.diag(stays - 1)
        return guess._replace(pairs=pairs, stays=stays)

    # Which cluster is which state.

    def _numbered(self, states: States) -> States:
        labels, size = self.dataset.labels, self.size
        if labels is not None and len(np.unique(labels[labels >= 0])) > 1:
            both = (labels >= 0) & (states >= 0)
            overlap = np.bincount(states[both] * size + labels[both], minlength=size * size)
            order = scipy.optimize.linear_sum_assignment(overlap.reshape(size, -1), True)[1]
        else:
            order = self._order(states)
        states = np.append(order, -1)[states]
        return states if labels is None else np.where(labels >= 0, labels, states)

    def _order(self, states: States) -> Int[np.ndarray, " states"]:
        """Number the clusters so that a path best agrees with the allowed moves and the labels.

        It is solved as a quadratic assignment. An extra state, fixed in place, comes before each
        sequence's first step and after each labelled step.
        """
        size, labels = self.size, self.dataset.labels
        counts, allowed = np.zeros((2, size + 1, size + 1))
        counts[size, :size], counts[:size, :size] = path_counts(states, self.dataset, size)
        allowed[size, :size] = np.asarray(self.model.log_initial) > -np.inf
        allowed[:size, :size] = self._allowed | np.eye(size, dtype=bool)
        if labels is not None and (known := labels >= 0).any():
            counts[:size, size] = np.bincount(states[known] + 1, minlength=size + 1)[1:]
            allowed[labels.max(), size] = 1
        elif allowed[:, :size].all():
            return np.arange(size)

        def found(**options: object) -> np.ndarray:
            options |= {"maximize": True, "partial_match": [[size, size]], "rng": self.rng}
            method = "2opt" if size <= 12 else "faq"
            return scipy.optimize.quadratic_assignment(counts, allowed, method, options).col_ind

        orders = [np.arange(size + 1), *(found() for _ in range(4 if size <= 12 else 1))]
        return max(orders, key=lambda order: (counts * allowed[np.ix_(order, order)]).sum())[:size]


def path_counts(states: States, dataset: Dataset, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the first states and the transitions along a path, skipping any state of -1."""
    first, weights, own = firsts(dataset.lengths), dataset.row_weights, states + 1
    pairs = np.bincount(own[:-1] * (size + 1) + own[1:], (weights * ~first)[1:], (size + 1) ** 2)
    starts = np.bincount(own, weights * first, size + 1)
    return starts[1:], pairs.reshape(size + 1, -1)[1:, 1:].astype(float)


def standardised(points: np.ndarray) -> Float[np.ndarray, "rows columns"]:
    """Give each column a mean of 0 and a spread of 1, with 0 for what is missing."""
    present = ~np.isnan(points)
    counts = np.maximum(present.sum(0), 1)
    centred = np.where(present, points - np.nansum(points, 0, np.float64) / counts, 0)
    spread = np.sqrt((centred**2).sum(0) / counts)
    return (centred / np.where(spread > 0, spread, 1)).astype(np.float32)


def clustered(
    rng: np.random.Generator, points: np.ndarray, candidates: np.ndarray, size: int
) -> States:
    """Run k-means on some of the candidates, and return every point's cluster."""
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
