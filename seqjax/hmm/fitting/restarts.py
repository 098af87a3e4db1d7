"""`hmm.fit`: Baum-Welch from several starts that are made from the data."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax import pytrees
from seqjax.batching.streams import Stream
from seqjax.checks import check_key, require_counts
from seqjax.hmm.data import init_sample
from seqjax.hmm.data.batching import to_feed
from seqjax.hmm.data.checking import Dataset, check_group
from seqjax.hmm.data.encoding import encode, settle
from seqjax.hmm.data.reading import Expected
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.fitting import pilot
from seqjax.hmm.fitting.baum_welch import algorithm, run_restarts
from seqjax.hmm.fitting.calls import fitting, with_names
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.initialization import (
    check_for_family,
    count_inputs,
    placeholder,
    starting_models,
)
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.fitting.results import Fit, explained
from seqjax.hmm.fitting.specification import Specification
from seqjax.hmm.model import HMM, named, ranges_of
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, shared_fit
from seqjax.runtime.eager import eager

_PILOT_ITERATIONS, _PILOT_TOL, _FINALISTS = 16, 0.1, 4
_MIXED = 1e-6


@eager("hmm.em_step")
@shared_fit()
@fitting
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
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    max_iter: int = 100,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Start from the data several times, run Baum-Welch from each start, and keep the best.

    Args:
        key: The same key gives the same fit, up to rounding.
        sequences: As for `baum_welch`. A stream, or several processes, start from a sample.
        num_states: K.
        family: A class such as `hmm.Gaussian`, or its `.family(...)` with options.
        restarts: How many starts to try.
        max_duration: If given, each state learns its own distribution of stays up to this long.
        initial: Probabilities to start every restart from. Their zeros stay zeros. Or
            "stationary", which ties them to the transition.
        transition: Probabilities to start from; if they go from left to right, the states start in
            order of time.
        inputs: `[T, F]` for each sequence, on which the transitions are to depend.
        labels: As for `baum_welch`.
        weights: As for `baum_welch`.
        prior: As for `baum_welch`.
        frozen: "initial", or a "transition" or a field of the family that was given a value.
        shared: As for `baum_welch`.
        max_iter: As for `baum_welch`.
        tol: As for `baum_welch`.
        callback: As for `baum_welch`; it gets the best restart so far.
        progress: As for `baum_welch`.
        checkpoint: As for `baum_welch`.

    >>> import jax
    >>> from seqjax import hmm
    >>> found = fit(jax.random.key(0), [[2, 2, 30, 30], [2]], 2, hmm.Poisson)
    >>> hmm.sort_states(found.model).emission.rates.round(2).tolist()
    [2.0, 30.0]
    """
    if check_key(key).shape:
        raise TypeError(f"key has shape {key.shape}; pass one key, and set `restarts`")
    require_counts(1, num_states=num_states, restarts=restarts)
    if max_duration is not None:
        require_counts(1, max_duration=max_duration)

    # Check. A stream is checked as it is read, and the starts are made from a sample of it.
    source: Dataset | Stream
    if callable(sequences):
        source = Stream(sequences, inputs=inputs, labels=labels, weights=weights)
        first = check_group(source.first(), num_states, Expected())
        sample = init_sample.of_stream(
            Stream(sequences, labels=labels, weights=weights), num_states, first.source.names
        )
        num_inputs = (
            None if inputs is None else count_inputs(inputs() if callable(inputs) else inputs)
        )
    else:
        extras = {"inputs": inputs, "labels": labels, "weights": weights}
        first = source = check_for_family(sequences, num_states, family, **extras)
        sample = init_sample.of_dataset(source, num_states)
        num_inputs = None if source.inputs is None else source.inputs.shape[1]
    model = placeholder(sample, num_states, family, initial, transition, max_duration, num_inputs)
    settle(model, first, shared=True, guessed=True)
    names = first.names
    loop = Loop(max_iter, tol, with_names(callback, names), progress, checkpoint, maximize=True)
    restrictions = Restrictions.of(
        model, frozen, shared, initial if isinstance(initial, str) else None
    )
    _require_given(restrictions, family, transition)
    given_prior, prior = prior, prior_for(model, prior)

    # Encode.
    encoded = encode(model, sample)
    encoded.require_data()
    if isinstance(source, Dataset):
        source = encoded if source is sample else encode(model, source)

    # Batch.
    feed = to_feed(named(model, names), source, restarts)
    restrictions = restrictions.whitened(model, feed)

    # Fit. On long data, the starts are made and first run on a part.
    part = pilot.sample(model, encoded) if tol and source is encoded else None
    count = max(restarts, 4) if part else restarts
    starts = starting_models(
        key,
        model,
        part or encoded,
        count,
        prior,
        restrictions,
        keep_transition=transition is not None,
    )
    finalists = None
    if part:
        short = Loop(min(max_iter, _PILOT_ITERATIONS), _PILOT_TOL, progress=progress, maximize=True)
        results, state = short.run(
            algorithm(starts, to_feed(model, part, count), prior, restrictions, short)
        )
        scores = np.nan_to_num([result.values[-1] for result in results], nan=-np.inf)
        dropped = np.array([each.verdict == "dropped" for each in state.progress])
        order = np.lexsort((-scores, dropped))[:restarts]
        starts = [_reopened(results[n].params, model, restrictions) for n in order]
        finalists = min(int(np.count_nonzero(~dropped[order])), _FINALISTS)
    made_from = model, key, restarts
    found = run_restarts(starts, feed, prior, restrictions, loop, made_from, finalists=finalists)
    return explained(
        found, source, Specification.of(model, source, given_prior, restrictions), names
    )


def _require_given(restrictions: Restrictions, family: Family, transition: Any) -> None:
    given = {"log_initial", "input_weights", *_options(family)}
    given |= set() if transition is None else {"log_transition"}
    for name in restrictions.frozen:
        if name.rpartition(".")[2] not in given:
            raise ValueError(
                f"cannot freeze {name.removeprefix('log_')}, which fit would only guess; give its "
                "value, as transition=..., to the family, or in a starting model for hmm.baum_welch"
            )


def _options(family: Any) -> set[str]:
    """Return the names of the options that a family, or any within it, was given."""
    if isinstance(family, list | tuple):
        return set().union(*map(_options, family))
    keywords = getattr(family, "keywords", {})
    return set(keywords) | _options(list(keywords.values())) if keywords else set()


def _reopened(trained: HMM, blank: HMM, restrictions: Restrictions) -> HMM:
    """Mix in a little of the placeholder, since what one part of the data lacks may yet occur."""

    def mixed(name: str, new: Any, old: Any) -> Any:
        if name in restrictions.frozen or (name == "log_transition" and restrictions.input_basis):
            return new
        return ranges_of(blank)[name].reopened(new, old, _MIXED)

    return restrictions.followed(pytrees.map_named(mixed, trained, blank))
