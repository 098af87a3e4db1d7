"""Fits that need no starting model: from the data alone, or from known states."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.batching import pooling
from seqjax.batching.lanes import pack
from seqjax.batching.streams import Stream
from seqjax.checks import check_key
from seqjax.compiling import tiers
from seqjax.compiling.programs import Program, program
from seqjax.data.ragged import Ragged
from seqjax.hmm import em, excerpt, reading
from seqjax.hmm.corpus import Corpus, Layout
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Family, Observations, PerState, blank
from seqjax.hmm.frozen import Freeze, resolve
from seqjax.hmm.guesses import first_transitions, guess, path_counts
from seqjax.hmm.model import HMM, emission_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.training import Fit, race, unstack
from seqjax.optimize.checkpoints import Saving
from seqjax.optimize.loop import Callback, Iterate, Loop, require_one_process, shared_fit, total


@shared_fit()
def fit(
    key: PRNGKeyArray,
    sequences: Any,
    num_states: int,
    family: Family,
    *,
    restarts: int = 8,
    max_duration: int | None = None,
    initial: Any = None,
    transition: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    max_iter: int = 100,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: Saving = None,
) -> Fit:
    """Start from the data several times, run Baum-Welch on all starts at once, and keep the best.

    Args:
        key: The same key gives the same fit.
        sequences: As for `baum_welch`. A stream, or several processes, start from a sample.
        num_states: K.
        family: A class such as `hmm.Gaussian`, or its `.family(...)` with options.
        restarts: How many starts to try.
        max_duration: If given, each state learns its own distribution of stays up to this long.
        initial: Probabilities to start every restart from. Their zeros stay zeros.
        transition: The same; a left-to-right one also starts the states in order of time.
        labels: As for `baum_welch`.
        weights: As for `baum_welch`.
        prior: As for `baum_welch`.
        frozen: "initial", or a "transition" that was given, as for `baum_welch`.
        max_iter: As for `baum_welch`.
        tol: As for `baum_welch`.
        callback: As for `baum_welch`; it hears of the restart that leads.
        progress: As for `baum_welch`.
        checkpoint: As for `baum_welch`.

    >>> from seqjax import hmm
    >>> found = fit(jax.random.key(0), [[2, 2, 30, 30], [2]], 2, hmm.Poisson)
    >>> hmm.sort_states(found.model).emission.rates.round(2).tolist()
    [2.0, 30.0]
    """
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=max_iter, tol=tol, maximize=True, **tell)
    if check_key(key).shape:
        raise TypeError(f"key has shape {key.shape}; pass one key, and set `restarts`")
    _require_count(restarts, "restarts")
    shape, extras = (
        (num_states, family, initial, transition),
        {"labels": labels, "weights": weights},
    )
    source: Corpus | Stream
    if callable(sequences):
        source = Stream(sequences, **extras)
        model, corpus = _prepare(False, *excerpt.of_stream(source), *shape)
    elif pooling.num_parts() == 1:
        raw, single = _gather(sequences, family)
        model, corpus = _prepare(single, raw, labels, weights, *shape)
        source = corpus
    else:
        raw, single = _gather(sequences, family)
        known = None if labels is None else reading.read_labels(labels, raw, single, num_states)
        part = raw, None if known is None else Ragged(known, raw.lengths).split(), weights
        model, corpus = _prepare(False, *excerpt.of_parts([part]), *shape)
        source = Corpus.of(model, raw, single, **extras)
    if max_duration is not None:
        _require_count(max_duration, "max_duration")
        model = model._replace(
            log_durations=np.full((num_states, max_duration), -np.log(max_duration))
        )
    masks = resolve(model, frozen)
    given = {"log_initial"} if transition is None else {"log_initial", "log_transition"}
    for name in sorted(masks.keys() - given):
        raise ValueError(
            f"cannot freeze {name.removeprefix('log_')}, which fit would only guess; give its "
            "value, as transition=... or in a starting model for hmm.baum_welch"
        )
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    states, doubt, _ = guesses = guess(rng, model, corpus, restarts)

    dtype = jnp.result_type(float)
    seeds = rng.integers(2**31, size=restarts, dtype=np.int32)
    rows, tier = _Rows.of(model, corpus, states)
    emissions = _first_emissions.at(tier)(
        with_dtype(model, dtype).emission,
        rows,
        check_prior(prior, dtype),
        seeds,
        doubt.astype(dtype),
    )
    starts = [model._replace(emission=emission) for emission in unstack(jax.device_get(emissions))]
    if transition is None:
        logs = first_transitions(guesses, corpus, model)
        starts = [s._replace(log_transition=t) for s, t in zip(starts, logs, strict=True)]
    return race(starts, source, prior, masks, loop, recipe=(model, key, restarts))


def fit_supervised(
    sequences: Any,
    labels: Any,
    num_states: int,
    family: Family,
    *,
    weights: Any = None,
    prior: Prior | None = None,
) -> HMM:
    """Count the transitions and emissions of known states. `Prior.smoothing` avoids zeros.

    A state that is never left gets uniform transitions. The arguments are as for `fit`.

    >>> from seqjax import hmm
    >>> model = fit_supervised(["aab", "b"], [[0, 0, 1], [1]], 2, hmm.Categorical)
    >>> model.transition[0].tolist(), model.emission.alphabet
    ([0.5, 0.5], ('a', 'b'))
    """
    require_one_process("fit_supervised", "use hmm.fit(..., labels=labels), or one process")
    raw, single = _gather(sequences, family)
    model, corpus = _prepare(single, raw, labels, weights, num_states, family, None, None)
    if corpus.labels is None:
        raise TypeError("labels is None; without labels, use hmm.fit")
    for row in np.flatnonzero(corpus.labels < 0)[:1]:
        raise ValueError(
            f"the label at {corpus.observations.locate(row)} is not known; for partly known "
            "labels use hmm.fit(..., labels=labels)"
        )
    dtype = jnp.result_type(float)
    model, prior = with_dtype(model, dtype), check_prior(prior, dtype)
    rows, tier = _Rows.of(model, corpus, corpus.labels[None])

    def iterates(emission: Emission) -> Iterator[Iterate]:
        # Counting is done at once, but a mixture or a missing dimension needs EM of its own.
        while True:
            following, terms = _improved.at(tier)(emission, rows, prior)
            yield Iterate(emission, total(terms))
            emission = following

    certain = np.zeros(1, np.int32), np.zeros(1, dtype)
    [first] = unstack(
        jax.device_get(_first_emissions.at(tier)(model.emission, rows, prior, *certain))
    )
    emission = Loop(max_iter=100, tol=1e-6, maximize=True).run(iterates(first)).params
    starts, pairs = (x.astype(dtype) for x in path_counts(corpus.labels, corpus, num_states))
    return jax.device_get(_counted(model._replace(emission=emission), starts, pairs, prior, {}))


def _gather(sequences: Any, family: Family) -> tuple[Ragged, bool]:
    return reading.gather(sequences, None, getattr(family, "keywords", {}).get("alphabet"))


def _prepare(
    single: bool,
    raw: Ragged,
    labels: Any,
    weights: Any,
    size: int,
    family: Family,
    initial: Any,
    transition: Any,
) -> tuple[HMM, Corpus]:
    """Return a placeholder model of the right shape, and the data checked against it."""
    _require_count(size, "num_states")
    if not raw.values.size:
        raise ValueError("there is nothing to fit: no sequence has an observation")
    model = HMM.from_probs(
        np.full(size, 1 / size) if initial is None else initial,
        np.full((size, size), 1 / size) if transition is None else transition,
        blank(family, size, raw.values),
    )
    corpus = Corpus.of(model, raw, single, labels=labels, weights=weights)
    corpus.require_data()
    return model, corpus


def _require_count(count: Any, name: str) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} is {count!r}; pass a whole number, 1 or more")


class _Rows(NamedTuple):
    """The steps of all sequences, padded with weights of zero, and some guesses at their states."""

    observations: Observations
    weights: Float[Array, " rows"]
    states: Int[Array, "guesses rows"]
    layout: Layout

    @classmethod
    def of(cls, model: HMM, corpus: Corpus, states: np.ndarray) -> tuple[Self, tiers.Tier]:
        """Return the rows, and the tier for a few passes over them."""
        values, cost = corpus.observations.values, len(states) * emission_work(model)
        lanes = pack(np.array([len(values)]), num_lanes=1, cost=cost)
        weights = lanes.lay(corpus.row_weights.astype(jnp.result_type(float)), 0)
        layout = Layout(whole_steps=missing.has_whole_steps(values))
        rows = cls(lanes.lay(values)[0], weights[0], lanes.lay(states.T)[0].T, layout)
        return rows, tiers.for_fit(len(values) * cost, iterations=4)


_counted = Program(em.counted, in_fit=True)


@program()
def _first_emissions(
    emission: Emission,
    rows: _Rows,
    prior: Prior,
    seeds: Int[Array, " guesses"],
    doubts: Float[Array, " guesses"],
) -> Emission:
    def one(guessed: tuple[Array, Array, Array]) -> Emission:
        seed, states, doubt = guessed
        shares = _shares(emission, states, rows.weights)
        shares = (1 - doubt) * shares + doubt * rows.weights[:, None] / emission.num_states
        return em.refit(emission, rows.observations, shares, prior, {}).perturbed(
            jax.random.key(seed)
        )

    with missing.whole_steps(rows.layout.whole_steps):
        return jax.lax.map(one, (seeds, rows.states, doubts))


@program()
def _improved(emission: Emission, rows: _Rows, prior: Prior) -> tuple[Emission, Array]:
    observations, weights, [states], layout = rows
    with missing.whole_steps(layout.whole_steps):
        densities = missing.log_density(emission, observations)[jnp.arange(len(states)), states]
        following = em.refit(emission, observations, _shares(emission, states, weights), prior, {})
    terms = jnp.append(jnp.where(weights > 0, weights * densities, 0), emission.log_prior(prior))
    return following, terms


def _shares(emission: Emission, states: Array, weights: Array) -> PerState:
    return jax.nn.one_hot(states, emission.num_states, dtype=weights.dtype) * weights[:, None]
