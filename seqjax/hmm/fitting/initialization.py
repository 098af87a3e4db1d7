"""Starting models, made from the data."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax import pytrees
from seqjax.batching import pooling
from seqjax.batching.feed import Feed
from seqjax.batching.lanes import pack
from seqjax.hmm.data.batching import Layout, PackedBatch
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.diagnosis import require_scores
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Observations, PerState
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.frozen import of_emission, restore
from seqjax.hmm.fitting.guesses import Guess, Guesser
from seqjax.hmm.fitting.placeholders import Given
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.revisions import Reviser
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, emission_work, with_dtype
from seqjax.hmm.parameters import simplex
from seqjax.hmm.parameters.prior import Prior
from seqjax.pytrees import unstack
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program


class Starter:
    """Makes starting models: it guesses at the states, and fits each model to a guess.

    Args:
        key: The random key for all the guesses.
        model: A placeholder model, with the right shapes and zeros.
        dataset: The data to guess from.
        stepper: The fit's stepper, for its prior and its restrictions.
        given: The user's options that the placeholder was made from.
    """

    def __init__(
        self, key: PRNGKeyArray, model: HMM, dataset: Dataset, stepper: Stepper, given: Given
    ) -> None:
        size = model.num_states
        if given.max_duration and given.moves is None and size > 1:  # a stay ends with a change
            table = simplex.evenly(~np.eye(size, dtype=bool))
            model = model._replace(log_transition=simplex.to_logs(table, "transition"))
        self.model, self._dataset, self._stepper = model, dataset, stepper
        self._rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        self._guesser = Guesser(self._rng, model, dataset)
        self._reviser: Reviser | None = None
        is_held = bool(stepper.restrictions.frozen.keys() & {"log_transition", "log_intensities"})
        self._num_as_given = math.inf if is_held else 2 * given.has_values
        self._gaps = _typical_gaps(stepper.feed) if dynamics(model).is_timed else np.ones(1)

    def first(self, count: int) -> list[HMM]:
        """Return the first round's starts. Some of them use any values that the user gave."""
        starts = self._fitted(self._guesser.fresh(count), self._num_as_given)
        emission = self.model.emission
        if _differs_by_state(emission):
            starts[-1] = starts[-1]._replace(emission=emission)
        return starts

    def later(self, best: HMM, fresh: int, revised: int) -> list[HMM]:
        """Return some fresh starts, and then some revisions of a model."""
        guesses = self._guesser.fresh(fresh)
        is_driven = bool(dynamics(best).links)
        if is_driven and not jax.tree.leaves(self._dataset.drivers):  # a stream's sample has none
            guesses += self._guesser.fresh(revised)
        else:
            if self._reviser is None or self._reviser.model is not best:
                self._reviser = Reviser(self._guesser, best)
            guesses += [self._reviser.revised() for _ in range(revised)]
        # Pad with one more guess, to have the first round's shape and reuse its compiled program.
        kept = self._num_as_given if self._num_as_given == math.inf else 0
        return self._fitted([*guesses, guesses[0]], kept)[:-1]

    def _fitted(self, guesses: list[Guess], num_as_given: float) -> list[HMM]:
        model, restrictions, dtype = self.model, self._stepper.restrictions, jnp.result_type(float)
        seeds = self._rng.integers(2**31, size=len(guesses), dtype=np.int32)
        rows, tier = Rows.of(model, self._dataset, np.array([x.states for x in guesses], np.int32))
        smoothings = np.array([guess.smoothing for guess in guesses], dtype)
        arguments = rows, self._stepper.prior, restrictions, seeds, smoothings
        found = jax.device_get(
            first_emissions.at(tier)(with_dtype(model, dtype).emission, *arguments)
        )
        if not all(np.isfinite(leaf).any() for leaf in jax.tree.leaves(found)):
            require_scores(model.emission, self._dataset, possible=True)
        starts = []
        for number, (guess, emission) in enumerate(zip(guesses, unstack(found), strict=True)):
            start = dynamics(model).guessed(
                guess.pairs, guess.stays, self._gaps[number % len(self._gaps)]
            )
            start = start._replace(stays=restore(start, model, restrictions.frozen).stays)
            if number < num_as_given:
                start = model._replace(stays=start.stays)
            starts.append(restrictions.followed(start._replace(emission=emission)))
        return starts


def _differs_by_state(emission: Emission) -> bool:
    leaves, allowed = pytrees.named_leaves(emission), emission._ranges()
    return any((x != x[:1]).any() for name, x in leaves.items() if allowed[name].state_axes)


def _typical_gaps(feed: Feed[PackedBatch]) -> np.ndarray:
    """Return the median and the quartiles of the gaps, for starts of several speeds."""
    gaps = (block.steps.drivers.gaps[block.steps.mask] for block in feed)  # type: ignore[index]
    own = [np.quantile(x[x > 0], [0.5, 0.25, 0.75]).tolist() for x in gaps if x.any()]
    return np.median([x for each in pooling.each(own) for x in each] or [[1.0]], 0)


class Rows(NamedTuple):
    """The steps of all sequences, padded with weights of zero, and some guesses at their states."""

    observations: Observations
    weights: Float[Array, " rows"]
    states: Int[Array, "guesses rows"]
    layout: Layout

    @classmethod
    def of(cls, model: HMM, dataset: Dataset, states: np.ndarray) -> tuple[Self, tiers.Tier]:
        """Return the rows, and the tier for a few passes over them."""
        values, cost = dataset.observations.values, len(states) * emission_work(model)
        lanes = pack(np.array([len(values)]), num_lanes=1, cost=cost)
        weights = lanes.lay(dataset.row_weights.astype(jnp.result_type(float)), 0)
        layout = Layout(whole_steps=missing.has_whole_steps(values))
        rows = cls(lanes.lay(values)[0], weights[0], lanes.lay(states.T)[0].T, layout)
        return rows, tiers.for_fit(len(values) * cost, iterations=4)


@program()
def first_emissions(
    emission: Emission,
    rows: Rows,
    prior: Prior,
    restrictions: Restrictions,
    seeds: Int[Array, " guesses"],
    smoothings: Float[Array, " guesses"],
) -> Emission:
    """Return the emission fitted to each guess, stacked."""

    def one(guessed: tuple[Array, Array, Array]) -> Emission:
        seed, states, smoothing = guessed
        shares = state_weights(emission, states, rows.weights)
        shares = (1 - smoothing) * shares + smoothing * rows.weights[:, None] / emission.num_states
        found = em.refit(emission, rows.observations, shares, prior, restrictions)
        held = of_emission({**restrictions.frozen, **restrictions.shared})
        return restore(found.perturbed(jax.random.key(seed)), found, held)

    with missing.whole_steps(rows.layout.whole_steps):
        return jax.lax.map(one, (seeds, rows.states, smoothings))


def state_weights(emission: Emission, states: Array, weights: Array) -> PerState:
    """Put each row's weight on its state."""
    return jax.nn.one_hot(states, emission.num_states, dtype=weights.dtype) * weights[:, None]
