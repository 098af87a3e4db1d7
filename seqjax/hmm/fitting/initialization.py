"""Starting models, made from the data."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.batching.lanes import pack
from seqjax.hmm import precision
from seqjax.hmm.data import reading
from seqjax.hmm.data.batching import Layout
from seqjax.hmm.data.checking import Dataset, check
from seqjax.hmm.data.diagnosis import require_scores
from seqjax.hmm.data.reading import Expected
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Family, Observations, PerState, blank
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.frozen import of_emission, restore
from seqjax.hmm.fitting.guesses import first_transitions, guess
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.model import HMM, emission_work, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.pytrees import unstack
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program


def check_for_family(sequences: Any, num_states: int, family: Family, **extras: Any) -> Dataset:
    """Check sequences for which there is no model yet."""
    return check(*reading.sequences(sequences, Expected.by_family(family)), num_states, **extras)


def count_inputs(inputs: Iterable[Any]) -> int:
    """Return how many inputs each step has, from the first sequence that has a step."""
    shapes = (np.shape(each) for each in inputs)
    return math.prod(next((shape[1:] for shape in shapes if shape[:1] != (0,)), ()))


def placeholder(
    checked: Dataset,
    size: int,
    family: Family,
    initial: Any = None,
    transition: Any = None,
    max_duration: int | None = None,
    num_inputs: int | None = None,
) -> HMM:
    """Return a model of the shape that the data need, with uniform dynamics unless given."""
    if not checked.observations.values.size:
        raise ValueError("there is nothing to fit: no sequence has an observation")
    with precision.while_undecided():
        emission = blank(family, size, checked.observations.values)
    return HMM.from_probs(
        np.full(size, 1 / size) if initial is None else initial,
        np.full((size, size), 1 / size) if transition is None else transition,
        emission,
        input_weights=None if num_inputs is None else np.zeros((size, size, num_inputs)),
        durations=max_duration and np.full((size, max_duration), 1 / max_duration),
    )


def starting_models(
    key: PRNGKeyArray,
    model: HMM,
    dataset: Dataset,
    count: int,
    prior: Prior,
    restrictions: Restrictions,
    *,
    keep_transition: bool,
) -> list[HMM]:
    """Fit the emission, and perhaps the transition, to each of some guesses at the states."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    guesses, dtype = guess(rng, model, dataset, count), jnp.result_type(float)
    seeds = rng.integers(2**31, size=count, dtype=np.int32)
    rows, tier = Rows.of(model, dataset, guesses.states)
    emissions = first_emissions.at(tier)(
        with_dtype(model, dtype).emission,
        rows,
        prior,
        restrictions,
        seeds,
        guesses.smoothing.astype(dtype),
    )
    emissions = jax.device_get(emissions)
    if not all(np.isfinite(leaf).any() for leaf in jax.tree.leaves(emissions)):
        require_scores(model.emission, dataset, possible=True)
    starts = [model._replace(emission=emission) for emission in unstack(emissions)]
    if not keep_transition:
        logs = first_transitions(guesses, dataset, model)
        starts = [start._replace(log_transition=x) for start, x in zip(starts, logs, strict=True)]
    return list(map(restrictions.followed, starts))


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
