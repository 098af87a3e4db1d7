"""`hmm.fit`: Baum-Welch from several starts that are made from the data."""

from typing import Any

from jaxtyping import PRNGKeyArray

from seqjax.batching.streams import Stream
from seqjax.checks import check_key, require_counts
from seqjax.eager import eager
from seqjax.hmm.data import init_sample
from seqjax.hmm.data.batching import to_feed
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import encode
from seqjax.hmm.emissions.base import Family
from seqjax.hmm.fitting.baum_welch import run_restarts
from seqjax.hmm.fitting.frozen import Freeze, resolve
from seqjax.hmm.fitting.initialization import check_for_family, placeholder, starting_models
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.prior import Prior
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, shared_fit


@eager("hmm.em_step")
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
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Start from the data several times, run Baum-Welch on all starts at once, and keep the best.

    Args:
        key: The same key gives the same fit, up to rounding on a GPU.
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
        callback: As for `baum_welch`; it gets the best restart so far.
        progress: As for `baum_welch`.
        checkpoint: As for `baum_welch`.

    >>> import jax
    >>> from seqjax import hmm
    >>> found = fit(jax.random.key(0), [[2, 2, 30, 30], [2]], 2, hmm.Poisson)
    >>> hmm.sort_states(found.model).emission.rates.round(2).tolist()
    [2.0, 30.0]
    """
    loop = Loop(max_iter, tol, callback, progress, checkpoint, maximize=True)
    if check_key(key).shape:
        raise TypeError(f"key has shape {key.shape}; pass one key, and set `restarts`")
    require_counts(1, num_states=num_states, restarts=restarts)
    if max_duration is not None:
        require_counts(1, max_duration=max_duration)

    # Check. A stream is checked as it is read, and the starts are made from a sample of it.
    source: Dataset | Stream
    if callable(sequences):
        source = Stream(sequences, labels=labels, weights=weights)
        sample = init_sample.of_stream(source, num_states)
    else:
        source = check_for_family(sequences, num_states, family, labels=labels, weights=weights)
        sample = init_sample.of_dataset(source, num_states)
    model = placeholder(sample, num_states, family, initial, transition, max_duration)

    # Encode.
    encoded = encode(model, sample)
    encoded.require_data()
    if isinstance(source, Dataset):
        source = encoded if source is sample else encode(model, source)

    # Batch.
    feed = to_feed(model, source, restarts)

    # Fit.
    masks, keep_transition = resolve(model, frozen), transition is not None
    given = {"log_initial", "log_transition"} if keep_transition else {"log_initial"}
    for name in sorted(masks.keys() - given):
        raise ValueError(
            f"cannot freeze {name.removeprefix('log_')}, which fit would only guess; give its "
            "value, as transition=... or in a starting model for hmm.baum_welch"
        )
    starts = starting_models(key, model, encoded, restarts, prior, keep_transition=keep_transition)
    return run_restarts(starts, feed, prior, masks, loop, made_from=(model, key, restarts))
