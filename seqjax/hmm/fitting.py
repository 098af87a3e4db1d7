"""Fits that need no starting model: from the data alone, or from known states."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.chain.checks import check_key
from seqjax.data.batching import pack
from seqjax.data.ragged import Ragged
from seqjax.hmm import em, excerpt, reading
from seqjax.hmm.compiling import compiled
from seqjax.hmm.corpus import Corpus
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Family, Observations, PerState, blank
from seqjax.hmm.feed import Feed
from seqjax.hmm.frozen import Freeze, resolve
from seqjax.hmm.guesses import first_transitions, guess, path_counts
from seqjax.hmm.model import HMM, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.training import Fit, race, unstack
from seqjax.optimize.checkpoints import Saving
from seqjax.optimize.loop import Callback, Iterate, Loop, total
from seqjax.scale import processes
from seqjax.scale.streams import Stream


@processes.together()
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
    elif processes.alone():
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
    padded = pack(corpus.lengths.sum(keepdims=True), num_lanes=1)  # like sizes then compile once
    seeds = rng.integers(2**31, size=restarts, dtype=np.int32)
    emissions = compiled(_first_emissions, states.size * num_states)(
        with_dtype(model, dtype).emission,
        padded.lay(corpus.observations.values)[0],
        padded.lay(corpus.row_weights.astype(dtype), 0)[0],
        check_prior(prior, dtype),
        (seeds, padded.lay(states.T)[0].T, doubt.astype(dtype)),
    )
    starts = [model._replace(emission=emission) for emission in unstack(jax.device_get(emissions))]
    if transition is None:
        logs = first_transitions(guesses, corpus, model)
        starts = [s._replace(log_transition=t) for s, t in zip(starts, logs, strict=True)]
    return race(starts, Feed(starts[0], source, restarts), prior, masks, loop)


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
    processes.require_alone("fit_supervised", "use hmm.fit(..., labels=labels), or one process")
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
    rows = corpus.observations.values, corpus.row_weights.astype(dtype)
    known = np.zeros(1, np.int32), corpus.labels[None], np.zeros(1, dtype)
    size = len(corpus.labels) * num_states

    def iterates(emission: Emission) -> Iterator[Iterate]:
        # Counting is done at once, but a mixture or a missing dimension needs EM of its own.
        while True:
            following, terms = compiled(_improved, size)(emission, *rows, corpus.labels, prior)
            yield Iterate(emission, total(terms))
            emission = following

    first = unstack(compiled(_first_emissions, size)(model.emission, *rows, prior, known))[0]
    emission = Loop(max_iter=100, tol=1e-6, maximize=True).run(iterates(first)).params
    starts, pairs = (x.astype(dtype) for x in path_counts(corpus.labels, corpus, num_states))
    counted = compiled(em.counted, pairs.size)
    return jax.device_get(counted(model._replace(emission=emission), starts, pairs, prior, {}))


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


def _first_emissions(
    emission: Emission,
    observations: Observations,
    weights: Float[Array, " rows"],
    prior: Prior,
    guesses: tuple[Int[Array, " restarts"], Int[Array, "restarts rows"], Float[Array, " restarts"]],
) -> Emission:
    def one(guessed: tuple[Array, Array, Array]) -> Emission:
        seed, states, doubt = guessed
        shares = _shares(emission, states, weights)
        shares = (1 - doubt) * shares + doubt * weights[:, None] / emission.num_states
        return em.refit(emission, observations, shares, prior, {}).perturbed(jax.random.key(seed))

    return jax.lax.map(one, guesses)


def _improved(
    emission: Emission, observations: Observations, weights: Array, states: Array, prior: Prior
) -> tuple[Emission, Array]:
    densities = missing.log_density(emission, observations)[jnp.arange(len(states)), states]
    terms = jnp.append(jnp.where(weights > 0, weights * densities, 0), emission.log_prior(prior))
    return em.refit(emission, observations, _shares(emission, states, weights), prior, {}), terms


def _shares(emission: Emission, states: Array, weights: Array) -> PerState:
    return jax.nn.one_hot(states, emission.num_states, dtype=weights.dtype) * weights[:, None]
