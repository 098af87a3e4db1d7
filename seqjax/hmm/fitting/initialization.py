"""Starting models, made from the data."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.batching.lanes import pack
from seqjax.compiling import tiers
from seqjax.compiling.programs import program
from seqjax.hmm.data.batching import Layout
from seqjax.hmm.data.checking import Dataset, check, join
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Family, Observations, PerState, blank
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.guesses import first_transitions, guess
from seqjax.hmm.model import HMM, emission_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.pytrees import unstack


def check_for_family(sequences: Any, num_states: int, family: Family, **extras: Any) -> Dataset:
    """Check sequences for which there is no model yet."""
    alphabet = getattr(family, "keywords", {}).get("alphabet")
    return check(*join(sequences, None, alphabet), num_states, **extras)


def placeholder(
    checked: Dataset,
    size: int,
    family: Family,
    initial: Any = None,
    transition: Any = None,
    max_duration: int | None = None,
) -> HMM:
    """Return a model of the shape that the data need, with uniform dynamics unless given."""
    if not checked.observations.values.size:
        raise ValueError("there is nothing to fit: no sequence has an observation")
    return HMM.from_probs(
        np.full(size, 1 / size) if initial is None else initial,
        np.full((size, size), 1 / size) if transition is None else transition,
        blank(family, size, checked.observations.values),
        durations=max_duration and np.full((size, max_duration), 1 / max_duration),
    )


def starting_models(
    key: PRNGKeyArray,
    model: HMM,
    dataset: Dataset,
    count: int,
    prior: Prior | None,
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
        check_prior(prior, dtype),
        seeds,
        guesses.smoothing.astype(dtype),
    )
    starts = [model._replace(emission=emission) for emission in unstack(jax.device_get(emissions))]
    if keep_transition:
        return starts
    logs = first_transitions(guesses, dataset, model)
    return [start._replace(log_transition=x) for start, x in zip(starts, logs, strict=True)]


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
    seeds: Int[Array, " guesses"],
    smoothings: Float[Array, " guesses"],
) -> Emission:
    """Return the emission fitted to each guess, stacked."""

    def one(guessed: tuple[Array, Array, Array]) -> Emission:
        seed, states, smoothing = guessed
        shares = state_weights(emission, states, rows.weights)
        shares = (1 - smoothing) * shares + smoothing * rows.weights[:, None] / emission.num_states
        return em.refit(emission, rows.observations, shares, prior, {}).perturbed(
            jax.random.key(seed)
        )

    with missing.whole_steps(rows.layout.whole_steps):
        return jax.lax.map(one, (seeds, rows.states, smoothings))


def state_weights(emission: Emission, states: Array, weights: Array) -> PerState:
    """Put each row's weight on its state."""
    return jax.nn.one_hot(states, emission.num_states, dtype=weights.dtype) * weights[:, None]
