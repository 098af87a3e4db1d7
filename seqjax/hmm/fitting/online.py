"""Stepwise EM: one pass over the data, with a new model after each batch."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.batching import pooling, sums
from seqjax.batching.streams import Group, Stream
from seqjax.checks import require_counts
from seqjax.hmm import precision
from seqjax.hmm.data import frames
from seqjax.hmm.data.batching import PackedBatch, pack_batch
from seqjax.hmm.data.checking import NOTHING_TO_FIT, check_group, require_drivers
from seqjax.hmm.data.encoding import expectations, read_group, settle
from seqjax.hmm.emissions import numeric
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.calls import saved_precision, with_names
from seqjax.hmm.fitting.frozen import Freeze, restore
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.specification import Specification
from seqjax.hmm.model import HMM, check_model, named, step_work, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.identity import describe
from seqjax.optimize.loop import UNLIMITED, Callback, Loop, shared_fit
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Runner, program
from seqjax.runtime.eager import eager


@eager("hmm.em_step")
@shared_fit()
@precision.call()
def online_em(
    model: HMM,
    sequences: Iterable[Any],
    *,
    times: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    weights: Iterable[float] | None = None,
    batch_steps: int = 4096,
    decay: float = 0.7,
    prior: Prior | None = None,
    frozen: Freeze = (),
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Improve a model in one pass, in constant memory. The sequences should be in random order.

    Batch n moves the running statistics a share `n ** -decay` of the way to its own. Entry n of the
    fit's `log_likelihoods` is that of the first n batches, each scored before it was learnt from.
    Its `stop_reason` is "exhausted" once all the data are used.

    Args:
        model: Where to start.
        sequences: Any iterable of sequences, such as a generator; it may be endless.
        times: An iterable with the times of each, for a model in continuous time.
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
    require_counts(1, batch_steps=batch_steps)
    if not 0.5 < decay <= 1:
        raise ValueError(f"decay is {decay!r}; pass a number above 0.5 and up to 1")
    check_model(model)
    em.require_no_inputs(model)
    if frames.as_panel(sequences):
        raise TypeError("online_em takes one sequence at a time; fit a panel with hmm.baum_welch")
    require_drivers(model, times=times)
    stream = Stream(sequences, times=times, labels=labels, weights=weights)
    own = stream.groups(len, places=int(batch_steps))
    first = check_group(opening := next(own), model.num_states, *expectations(model))
    precision.fix(saved_precision(checkpoint))
    settle(model, first, shared=True)
    model, names = named(model, None), first.names_for(model)
    reader = named(model, names)
    dtype, restrictions = jnp.result_type(float), Restrictions.of(model, frozen)
    masks = restrictions.frozen
    prior = Prior.smoothing(0.01) if prior is None else prior
    specification = Specification.of(model, stream, prior, restrictions)
    prior = prior_for(model, prior)
    loop = Loop(UNLIMITED, 0, with_names(callback, names), progress, checkpoint, maximize=True)
    settings = {"batch_steps": batch_steps, "decay": decay, "prior": prior, "frozen": masks}
    checkpointer = loop.checkpointer(None, method="online_em", start=model, **settings)
    no_group = Group(
        0, {name: [] for name in stream.sources if name in ("sequences", "times")}, None
    )
    groups = _shared_groups(itertools.chain([opening], own), no_group, checkpoint is not None)
    tier = tiers.for_fit(batch_steps * step_work(model), iterations=1000)

    def init() -> _State:
        start, nothing = with_dtype(model, dtype), pack_batch(model, read_group(model, no_group))
        like = jax.eval_shape(em.collect, start, nothing, restrictions)[1]
        return _State(start, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))

    def report(state: _State) -> tuple[_State, Iterate]:
        current = restore(jax.device_get(state.model), model, masks) if state.batches else model
        return state, Iterate(current, state.value)

    def evaluate(state: _State) -> tuple[_State, Iterate]:
        skipped = [digest for _, _, digest in itertools.islice(groups, state.groups)]
        if skipped[-1:] != [state.digest][: state.groups]:
            raise checkpointer.refuse("different data")
        return report(state)

    def step(state: _State) -> tuple[_State, Iterate]:
        for count, group, digest in groups:
            dataset, state = read_group(reader, group), state._replace(groups=count, digest=digest)
            if any(pooling.each(dataset.has_data)):
                break
        else:
            if not state.batches:
                raise ValueError(NOTHING_TO_FIT)
            return state, Iterate(state.model, state.value, stop_reason="exhausted")
        block, number = pack_batch(model, dataset, group.shape), state.batches + 1
        likelihood, found = sums.total(
            _collect, (state.model, restrictions), [block], runner=Runner(tier)
        )
        # The statistics are sums, so a batch counts in proportion to its length.
        kept = (number**decay - 1) / max(number - 1, 1) ** decay
        new, counts = _learn(state.model, state.counts, found, kept, prior, restrictions)
        return report(_State(new, counts, state.value + float(likelihood), number, count, digest))

    [result], state = loop.run(Algorithm(init=init, evaluate=evaluate, step=step), checkpointer)
    (fitted, values, stop_reason), counts = result, jax.device_get(state.counts)
    visits = counts.starts + counts.pairs.sum(0)
    unused = tuple(np.flatnonzero(visits < 1e-6 * visits.sum()).tolist())
    fitted = named(fitted, names)
    ending = specification.ending_at(fitted)
    return Fit(fitted, values, stop_reason, values, unused, values[-1:], ending)


class _State(NamedTuple):
    model: HMM
    counts: em.Counts
    value: float = 0.0
    batches: int = 0  # batches learnt from
    groups: int = 0  # groups read, empty ones included
    digest: str = ""  # a hash of the groups read, to check the data on resuming


def _shared_groups(
    own: Iterator[Group], no_group: Group, hashing: bool
) -> Iterator[tuple[int, Group, str]]:
    """Yield a count, a group and a hash of all so far, for as long as any process has a group."""
    digest = ""
    for count, group in enumerate(itertools.chain(own, itertools.repeat(None)), 1):
        found = pooling.each(group and describe(hashing and group.columns))
        if not any(found):
            return
        digest = describe([digest, found])
        yield count, group or no_group, digest


def _collect(shared: tuple[HMM, Restrictions], data: PackedBatch) -> tuple[Array, em.Counts]:
    terms, counts = em.collect(shared[0], data, shared[1])
    return terms.ravel(), counts


@program(in_fit=True)
def _learn(
    model: HMM,
    counts: em.Counts,
    found: em.Counts,
    kept: float,
    prior: Prior,
    restrictions: Restrictions,
) -> tuple[HMM, em.Counts]:
    counts = jax.tree.map(lambda old, new: kept * old + new, counts, found)
    new = em.maximize(model, counts, prior, restrictions)
    before, after = map(restrictions.applied, (model.emission, new.emission))
    expansions = {name: numeric.carried(found) for name, found in counts.expansions.items()}
    emission = before.carried(counts.emission, after)
    return new, counts._replace(emission=emission, expansions=expansions)
