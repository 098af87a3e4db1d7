"""Revisions: guesses made from a fit by merging two of its states and splitting another.

They escape local maxima where two states model one regime while another state has to model two.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.chain import Chain, packing
from seqjax.hmm.data.companions import firsts
from seqjax.hmm.fitting.guesses import Guess, Guesser, States, clustered
from seqjax.hmm.model import HMM
from seqjax.hmm.queries.running import by_position
from seqjax.hmm.unfolding import fold_probs

_SMOOTHING = 0.02  # the `Guess.smoothing` of every revision


class Reviser:
    """Makes successive revisions of a model's most probable state at each step."""

    def __init__(self, guesser: Guesser, model: HMM) -> None:
        found = by_position(_explained, model, guesser.dataset)
        self.model, self._guesser, self._rng = model, guesser, guesser.rng
        self._states, self._terms = found[:, 0].astype(int), np.nan_to_num(found[:, 1])
        self._pairs = _alike(guesser, self._states)

    def revised(self) -> Guess:
        """Return a guess that merges two states, and reuses the freed state for other rows."""
        guesser, rng = self._guesser, self._rng
        chances = 1 / np.arange(1, len(self._pairs) + 1) ** 1.5
        kept, freed = rng.permutation(rng.choice(self._pairs, p=chances / chances.sum()))
        states = np.where(self._states == freed, kept, self._states)
        sizes = np.sqrt(np.bincount(states[guesser.candidates], minlength=guesser.size))
        sizes[kept] /= 4  # splitting it again would mostly undo the merge
        rows = np.flatnonzero(states == rng.choice(guesser.size, p=sizes / sizes.sum()))
        match rng.integers(6):
            case 0 | 1 | 2 as way:
                points = guesser.points if way < 2 else guesser.running(guesser.points)
                chosen = rows[clustered(rng, points[rows], np.arange(len(rows)), 2) == 1]
            case 3:
                chosen = rows[self._is_late(states)[rows]]
            case 4:
                chosen = self._worst(rows, rng.uniform(0.1, 0.5))
            case _:  # a rare state may lie anywhere
                chosen = self._worst(guesser.candidates, rng.uniform(0.01, 0.05))
        states[chosen] = freed
        return guesser.of(states, _SMOOTHING)

    def _worst(self, rows: np.ndarray, share: float) -> np.ndarray:
        """Return the given share of `rows` where the model's log-likelihood is lowest."""
        terms = self._guesser.running(self._terms) if self._rng.random() < 0.7 else self._terms
        return rows[np.argsort(terms[rows], stable=True)[: max(int(share * len(rows)), 3)]]

    def _is_late(self, states: States) -> np.ndarray:
        """Mark the second half of every stay."""
        begins = firsts(self._guesser.dataset.lengths) | (np.diff(states, prepend=-1) != 0)
        starts = np.flatnonzero(begins)
        lengths = np.diff(starts, append=len(states))
        return np.arange(len(states)) >= (starts + lengths / 2).repeat(lengths)


def _alike(guesser: Guesser, states: States) -> np.ndarray:
    """Return all pairs of states, sorted by how little merging them adds to the sum of squares."""
    size, points = guesser.size, guesser.points
    points = points if guesser.model.emission._is_discrete else np.hstack([points, abs(points)])
    counts = np.bincount(states, minlength=size) + 1e-9
    means = np.transpose([np.bincount(states, column, size) / counts for column in points.T])
    i, j = np.triu_indices(size, 1)
    costs = np.square(means[i] - means[j]).sum(1) / (1 / counts[i] + 1 / counts[j])
    return np.column_stack([i, j])[np.argsort(costs, stable=True)]


def _explained(lanes: Chain, size: int, gaps: bool) -> tuple[Float[Array, "lanes time 2"], Array]:
    """The query for each step's likeliest state, and its term of the log-likelihood."""

    def total(unary: Array) -> tuple[Array, tuple[Array, Array]]:
        chain = lanes._replace(unary=unary)
        weights = jnp.ones(unary.shape[:-1])
        found = packing.weighted_partition(packing.join(chain) if gaps else chain, weights)
        return found.value.sum(), (found.terms, found.value > -jnp.inf)

    probs, (terms, legal) = jax.grad(total, has_aux=True)(lanes.unary)
    return jnp.stack([fold_probs(probs, size).argmax(-1).astype(terms.dtype), terms], -1), legal
