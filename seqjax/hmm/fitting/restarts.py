"""`hmm.fit`: Baum-Welch from several starts that are made from the data."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from seqjax import pytrees
from seqjax.batching.streams import Stream
from seqjax.checks import check_key, require_counts
from seqjax.hmm.data import init_sample
from seqjax.hmm.data.batching import merged_feed, to_feed
from seqjax.hmm.data.checking import Dataset, check_group
from seqjax.hmm.data.encoding import encode, settle
from seqjax.hmm.data.reading import Expected
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.fitting import pilot
from seqjax.hmm.fitting.baum_welch import run_restarts
from seqjax.hmm.fitting.calls import fitting, with_names
from seqjax.hmm.fitting.frozen import Freeze
from seqjax.hmm.fitting.initialization import Starter
from seqjax.hmm.fitting.placeholders import Given, check_for_family, placeholder
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.fitting.results import Fit, explained
from seqjax.hmm.fitting.search import ROUND, Watched, searched
from seqjax.hmm.fitting.specification import Specification
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, named, ranges_of
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.queries.filtering import filtered
from seqjax.hmm.queries.running import by_position
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, shared_fit
from seqjax.runtime.eager import eager

_FINALISTS = 4  # how many of the pilot's best runs continue on all the data
# The default `max_iter`, and the share of the placeholder that `_reopened` mixes in.
_ITERATIONS, _MIXED = 100, 1e-6


@eager("hmm.em_step")
@shared_fit()
@fitting
def fit(
    key: PRNGKeyArray,
    sequences: Any,
    num_states: int,
    family: Family,
    *,
    restarts: int | None = None,
    max_duration: int | None = None,
    durations: Family = None,
    initial: Any = None,
    transition: Any = None,
    intensities: Any = None,
    exact: Iterable[int] = (),
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    max_iter: int = _ITERATIONS,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Start from the data several times, run Baum-Welch from each start, and keep the best.

    Args:
        key: The same key gives the same fit, up to rounding.
        sequences: As for `baum_welch`. With a stream or several processes, the starts are made
            from a sample.
        num_states: The number of hidden states, K.
        family: A class such as `hmm.Gaussian`, or its `.family(...)` with options.
        restarts: How many starts to try. By default there are eight, and if they disagree, up to
            64 in all.
        max_duration: If given, each state learns its own distribution of stays up to this long.
        durations: `hmm.Poisson` or `hmm.NegativeBinomial`, if those stays are to follow a law.
        initial: Probabilities to start from, whose zeros stay zeros; or True for each state that
            is allowed. Or "stationary", which ties them to the transition.
        transition: Probabilities that two of the starts use, and whose zeros stay zeros in every
            start; or True for each move that is allowed.
        intensities: Like `transition`, in continuous time: a generator, or True for each move.
        exact: As for `HMM.from_intensities`.
        inputs: `[T, F]` for each sequence, on which the transitions are to depend.
        initial_inputs: A row for each sequence, on which its first state is to depend.
        times: `[T]` for each sequence, for a model in continuous time.
        labels: As for `baum_welch`.
        weights: As for `baum_welch`.
        prior: As for `baum_welch`.
        frozen: What to keep fixed: "initial"; or "transition", "intensities" or a field of the
            family, if its value was given.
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
    require_counts(
        1, num_states=num_states, restarts=(count := ROUND if restarts is None else restarts)
    )
    if max_duration is not None:
        require_counts(1, max_duration=max_duration)

    # Check. A stream is checked as it is read, and the starts are made from a sample of it.
    source: Dataset | Stream
    known = {"labels": labels, "weights": weights}
    extras = known | {"inputs": inputs, "initial_inputs": initial_inputs, "times": times}
    if callable(sequences):
        source = Stream(sequences, **extras)
        first = check_group(source.first(), num_states, Expected())
        sample = init_sample.of_stream(Stream(sequences, **known), num_states, first.source.names)
    else:
        first = source = check_for_family(sequences, num_states, family, **extras)
        sample = init_sample.of_dataset(source, num_states)
    exact = list(exact) if isinstance(exact, Iterator) else exact  # it is read more than once
    given = Given(initial, transition, intensities, exact, max_duration, durations)
    model = placeholder(sample, num_states, family, given, first.drivers)
    settle(model, first, shared=True, guessed=True)
    names = first.names
    loop = Loop(
        max_iter, tol, Watched(with_names(callback, names)), progress, checkpoint, maximize=True
    )
    restrictions = Restrictions.of(
        model, frozen, shared, initial if isinstance(initial, str) else None
    )
    _require_given(restrictions, family, given)
    given_prior, prior = prior, prior_for(model, prior)

    # Encode.
    encoded = encode(model, sample)
    encoded.require_data()
    if isinstance(source, Dataset):
        source = encoded if source is sample else encode(model, source)

    # Batch.
    feed = merged_feed(named(model, names), source, count)
    restrictions = restrictions.whitened(model, feed)

    def improved(found: Fit, starter: Starter, stepper: Stepper, loop: Loop) -> Fit:
        is_cut_short = found.stop_reason == "callback" or (
            found.stop_reason == "max_iter" and max_iter < _ITERATIONS
        )
        is_final = restarts is not None or not tol or is_cut_short
        return found if is_final else searched(found, starter, stepper, loop)

    # Fit. On long data, the starts are made and first run on a part.
    made_from = model, key, count
    if part := pilot.sample(model, encoded) if tol and source is encoded else None:
        short = Loop(
            min(max_iter, pilot.ITERATIONS), pilot.TOL, Watched(None), progress, maximize=True
        )
        tried = max(count, _FINALISTS)
        stepper = Stepper(
            model, tried, to_feed(model, part, tried), prior, restrictions, may_end=True
        )
        starter = Starter(key, model, part, stepper, given)
        found, ranked = run_restarts(starter.first(tried), stepper, short)
        best = improved(found, starter, stepper, short)
        ranked = ranked if best.model is found.model else [best.model, *ranked]
        starts = [_reopened(trained, starter.model, restrictions) for trained in ranked]
        starts, finalists = (starts * count)[:count], min(len(starts), _FINALISTS, count)
        stepper = Stepper(model, count, feed, prior, restrictions, may_end=True)
        found, _ = run_restarts(starts, stepper, loop, made_from, finalists=finalists)
        found = found._replace(restart_scores=pilot.scores(best, found)[:restarts])
    else:
        stepper = Stepper(model, count, feed, prior, restrictions, may_end=bool(tol))
        starter = Starter(key, model, encoded, stepper, given)
        found, _ = run_restarts(starter.first(count), stepper, loop, made_from)
        found = improved(found, starter, stepper, loop)
    specification = Specification.of(model, source, given_prior, restrictions)
    found = explained(found, source, specification, names)
    if found.log_likelihoods[0] == -np.inf and isinstance(source, Dataset):
        _require_possible(found.model, source)
    return found


def _require_possible(start: HMM, dataset: Dataset) -> None:
    """Raise if the start makes the data impossible. Its zeros were given, so no fit can help."""
    is_ruled_out = ~by_position(filtered, start, dataset).any(1) & (dataset.row_weights > 0)
    if is_ruled_out.any():
        raise ValueError(
            f"no allowed path reaches {dataset.observations.locate(is_ruled_out.argmax())}; "
            "check the zeros of initial, of the moves and of probs against the data and the labels"
        )


def _require_given(restrictions: Restrictions, family: Family, given: Given) -> None:
    known = {"log_initial", "input_weights", "initial_weights", "is_exact"}
    known |= _options([family, given.durations])
    known |= {"log_transition", "log_intensities"} if given.has_values else set()
    known |= {"log_probs"} if "probs" in known else set()
    for name in restrictions.frozen:
        if name.rpartition(".")[2] not in known:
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
    """Mix a little of the placeholder in, so that what the pilot never saw stays possible."""
    linked = {link.slopes.of for link in dynamics(blank).links}

    def mixed(name: str, new: Any, old: Any) -> Any:
        if name in restrictions.frozen or name in linked:
            return new
        return ranges_of(blank)[name].reopened(new, old, _MIXED)

    return restrictions.followed(pytrees.map_named(mixed, trained, blank))
