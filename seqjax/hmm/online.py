"""Stepwise EM: one pass over the data, with a new model after each batch."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.batching import pooling, sums
from seqjax.batching.streams import Group, Stream
from seqjax.compiling import tiers
from seqjax.compiling.programs import program
from seqjax.hmm import em
from seqjax.hmm.blocks import read_group
from seqjax.hmm.corpus import NOTHING_TO_FIT, Packed
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.frozen import Freeze, resolve, restore
from seqjax.hmm.model import HMM, check_model, step_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.hmm.training import Fit
from seqjax.optimize.checkpoints import Saving
from seqjax.optimize.identity import describe
from seqjax.optimize.loop import UNLIMITED, Callback, Iterate, Loop, shared_fit


@shared_fit()
def online_em(
    model: HMM,
    sequences: Iterable[Any],
    *,
    labels: Iterable[Any] | None = None,
    weights: Iterable[float] | None = None,
    batch_steps: int = 4096,
    decay: float = 0.7,
    prior: Prior | None = None,
    frozen: Freeze = (),
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: Saving = None,
) -> Fit:
    """Improve a model in one pass, in constant memory. The sequences should be in random order.

    Batch n moves the running statistics a share `n ** -decay` of the way to its own. Entry n of the
    fit's `log_likelihoods` is that of the first n batches, each scored before it was learnt from.
    Its `stop_reason` is "exhausted" once all the data are used.

    Args:
        model: Where to start.
        sequences: Any iterable of sequences, such as a generator; it may be endless.
        labels: An iterable with the states of each, as for `baum_welch`.
        weights: An iterable with the weight of each.
        batch_steps: About how many steps make a batch in each process; a sequence is never split.
        decay: Above 0.5 and up to 1. The lower it is, the sooner early batches are forgotten.
        prior: By default `Prior.smoothing(0.01)`: what the first batch lacks would otherwise be
            impossible from then on.
        frozen: As for `baum_welch`.
        callback: As for `baum_welch`; it is called after each batch.
        progress: As for `baum_welch`.
        checkpoint: As for `baum_welch`. To resume, pass the same data from their beginning.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([1.0]))
    >>> fit = online_em(start, ([2, 4] for _ in range(100)))
    >>> round(float(fit.model.emission.rates[0]), 2), fit.stop_reason
    (3.0, 'exhausted')
    """
    if not isinstance(batch_steps, int | np.integer) or batch_steps < 1:
        raise ValueError(f"batch_steps is {batch_steps!r}; pass a whole number, 1 or more")
    if not 0.5 < decay <= 1:
        raise ValueError(f"decay is {decay!r}; pass a number above 0.5 and up to 1")
    check_model(model)
    em.require_fixed_transitions(model)
    dtype, masks = jnp.result_type(float), resolve(model, frozen)
    prior = check_prior(Prior.smoothing(0.01) if prior is None else prior, dtype)
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=UNLIMITED, tol=0, maximize=True, **tell)
    settings = {"batch_steps": batch_steps, "decay": decay, "prior": prior, "frozen": masks}
    journal = loop.journal(None, method="online_em", start=model, **settings)
    stream = Stream(sequences, labels=labels, weights=weights)
    groups = _Position(stream.groups(len, places=int(batch_steps)), checkpoint is not None)

    current, value, number = with_dtype(model, dtype), 0.0, 0
    nothing = read_group(model, Group(0, {"sequences": []}, None)).packed(model)
    like = jax.eval_shape(em.collect, current, nothing)[1]
    counts = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    current, counts, value, number, done, seen = journal.keep(
        "online", lambda: (current, counts, value, number, groups.done, groups.seen)
    )
    for _ in range(done):
        groups.next()
    if groups.seen != seen:
        raise journal.refuse("different data")

    tier = tiers.for_fit(batch_steps * step_work(model), iterations=1000)

    def iterates() -> Iterator[Iterate]:
        nonlocal current, counts, value, number
        while True:
            yield Iterate(
                restore(jax.device_get(current), model, masks) if number else model, value
            )
            while (batch := groups.next()) is not None:
                corpus = read_group(model, batch)
                if any(pooling.each(corpus.has_data)):
                    break
            else:
                if not number:
                    raise ValueError(NOTHING_TO_FIT)
                yield Iterate(current, value, verdict="exhausted")
            block = corpus.packed(model, batch.shape)  # type: ignore[union-attr]
            likelihood, found = sums.total(_collect, current, [block], tier=tier)
            number, value = number + 1, value + float(likelihood)
            # The statistics are held as sums, so that a short batch counts for as little as it is.
            kept = (number**decay - 1) / max(number - 1, 1) ** decay
            current, counts = _learn(current, counts, found, kept, prior, masks)

    fitted, values, stop_reason = loop.run(iterates(), journal)
    departures = np.asarray(counts.pairs).sum(1)
    unused = tuple(np.flatnonzero(departures < 1e-6 * departures.sum()).tolist())
    return Fit(fitted, values, stop_reason, values, unused, values[-1:])


class _Position:
    """How far the processes have read, and a hash of what they read."""

    def __init__(self, groups: Iterator[Group], hashing: bool) -> None:
        self._groups, self._hashing = itertools.chain(groups, itertools.repeat(None)), hashing
        self.done, self.seen = 0, ""

    def next(self) -> Group | None:
        """Return the next group; an empty one while only other processes have any; or None."""
        group = next(self._groups)
        found = pooling.each(group and describe(self._hashing and group.columns))
        if not any(found):
            return None
        self.done, self.seen = self.done + 1, describe([self.seen, found])
        return group or Group(0, {"sequences": []}, None)


def _collect(model: HMM, data: Packed) -> tuple[Array, em.Counts]:
    terms, counts = em.collect(model, data)
    return terms.ravel(), counts


@program(in_fit=True)
def _learn(
    model: HMM, counts: em.Counts, found: em.Counts, kept: float, prior: Prior, frozen: Frozen
) -> tuple[HMM, em.Counts]:
    counts = jax.tree.map(lambda old, new: kept * old + new, counts, found)
    new = em.maximize(model, counts, prior, frozen)
    return new, counts._replace(emission=model.emission.carried(counts.emission, new.emission))
