"""Baum-Welch: the EM step in a loop, from one start or from several at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax import pytrees
from seqjax.batching.feed import Feed
from seqjax.batching.streams import Stream
from seqjax.compiling import tiers
from seqjax.compiling.programs import program, size_of
from seqjax.eager import eager
from seqjax.hmm.data.batching import PackedBatch, mean_weight, to_feed
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.encoding import read
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.fitting import em
from seqjax.hmm.fitting.frozen import Freeze, resolve, restore
from seqjax.hmm.fitting.results import Fit, History
from seqjax.hmm.model import HMM, check_model, step_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import CheckpointLike, Migration
from seqjax.optimize.loop import Callback, Loop, shared_fit, total
from seqjax.pytrees import unstack

# Several steps share one call, which on a CPU would otherwise spend a third of its time mapping
# its scratch memory afresh. The size, in steps × states × restarts, keeps a call to about a second.
_BURST, _BURST_SIZE = 8, 2**24


@eager("hmm.em_step")
@shared_fit()
def baum_welch(
    model: HMM,
    sequences: Any,
    *,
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
    """Improve a model by expectation-maximisation. Its zero probabilities stay zero.

    Args:
        model: Where to start.
        sequences: One sequence, or a list of them with any lengths. For more than fits in memory,
            a function that returns an iterator over them; `labels` and `weights` may then be too.
        labels: The state at each step, or -1 where it is not known, arranged like `sequences`.
        weights: How many times each sequence counts.
        prior: By default none, which gives maximum likelihood.
        frozen: Names to leave unchanged, such as "transition", "emission" or "means"; or a dict
            from a name to booleans for its entries or its states.
        max_iter: The most iterations.
        tol: Stop once an iteration's relative gain is below this; 0 runs `max_iter` of them.
        callback: Called with an `optimize.Step` that holds the model; returning True stops.
        progress: Whether to show a bar; by default, on a terminal.
        checkpoint: A path or an `optimize.Checkpoint` to save to, and to resume from if it exists.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson([1.0, 10.0]))
    >>> fit = baum_welch(start, [[2, 2, 30, 30], [2]])
    >>> fit.model.emission.rates.round(2).tolist(), fit.stop_reason
    ([2.0, 30.0], 'converged')
    """
    loop = Loop(max_iter, tol, callback, progress, checkpoint, maximize=True)
    check_model(model)
    em.require_closed_form(model)
    extras = {"labels": labels, "weights": weights}
    source = (
        Stream(sequences, **extras) if callable(sequences) else read(model, sequences, **extras)
    )
    return run_restarts([model], to_feed(model, source), prior, resolve(model, frozen), loop)


def run_restarts(
    starts: Sequence[HMM],
    feed: Feed[PackedBatch],
    prior: Prior | None,
    frozen: Frozen,
    loop: Loop,
    made_from: Any = None,
) -> Fit:
    """Run EM from each start, all under one `vmap`, and return the best fit.

    The last bits of computed starts can vary, so a checkpoint records what they were `made_from`.
    """
    prior = check_prior(prior, jnp.result_type(float))
    options = {"starting model": made_from or starts, "prior": prior, "frozen": frozen}
    migration = Migration(None, ("starting model",), _same_shapes) if made_from else None
    checkpointer = loop.checkpointer(
        feed.source, method="baum_welch", migration=migration, **options
    )
    if feed.is_whole:
        mean_weight(feed)  # refuses empty data without a wait for the compiler
    results, state = loop.run(_algorithm(starts, feed, prior, frozen, loop), checkpointer)
    return state.history.best(results, mean_weight(feed))


@pytrees.register
@dataclass(frozen=True)
class _State:
    models: HMM  # stacked
    earlier: History
    # The report on these models with their successors, and perhaps further steps. It is not saved.
    ahead: Sequence[tuple[HMM, em.Report]] = field(default=(), metadata={"static": True})

    @property
    def history(self) -> History:
        _, report = self.ahead[0]
        return self.earlier.extended([total(terms) for terms in report.terms], report.departures)


def _algorithm(
    starts: Sequence[HMM], feed: Feed[PackedBatch], prior: Prior, frozen: Frozen, loop: Loop
) -> Algorithm:
    places = feed.source.lengths.sum() if isinstance(feed.source, Dataset) else math.inf
    work, block = places * len(starts) * step_work(starts[0]), feed.on_one_device
    tier = tiers.for_fit(work, optimistic=True)

    def look_ahead(stack: HMM, limit: int) -> list[tuple[HMM, em.Report]]:
        nonlocal tier
        if block is None:
            likelihoods, counts = feed.total(
                _collect_each, stack, tier=tier, quick=tiers.is_mid_size(work)
            )
            mean_weight(feed)  # a stream has now been counted, and may be empty
            following, report = jax.device_get(_maximize_each(stack, counts, prior, frozen))
            return [(following, report._replace(terms=likelihoods))]
        count, found = jax.device_get(
            _burst.at(tier)(stack, block, prior, frozen, limit, float(loop.tol))
        )
        if tier is tiers.Tier.OPTIMISTIC and np.isnan(found[1].terms).any():
            tier = tiers.Tier.TUNED
            return look_ahead(stack, limit)
        return unstack(found)[:count]

    def init() -> _State:
        typed = (with_dtype(start, jnp.result_type(float)) for start in starts)
        return _State(jax.tree.map(lambda *leaves: np.stack(leaves), *typed), History())

    def evaluate(state: _State) -> tuple[_State, list[Iterate]]:
        done = len(state.earlier.likelihoods)
        ahead = state.ahead or look_ahead(state.models, loop.max_iter + 1 - done)
        (_, report), iterates = ahead[0], []
        for n, (model, start) in enumerate(zip(unstack(state.models), starts, strict=True)):
            value = total(report.terms[n]) + float(report.log_prior[n])
            model = restore(model, start, frozen) if done else start
            iterates.append(Iterate(model, value, rounding=float(report.rounding[n])))
        return _State(state.models, state.earlier, ahead), iterates

    def step(state: _State) -> tuple[_State, list[Iterate]]:
        (following, _), *ahead = state.ahead
        return evaluate(_State(following, state.history, ahead))

    return Algorithm(init=init, evaluate=evaluate, step=step)


def _same_shapes(saved: list[Any], first: _State) -> dict[str, list[Any]]:
    """Check a checkpoint of format 1 by its models' shapes, for want of its starting model."""
    if [np.shape(x) for x in saved[:-2]] != [x.shape for x in jax.tree.leaves(first.models)]:
        raise ValueError("a different starting model")
    return {"state": saved}


@program()
def _burst(
    stack: HMM, data: PackedBatch, prior: Prior, frozen: Frozen, limit: int, tol: float
) -> tuple[Array, tuple[HMM, em.Report]]:
    """Take up to `limit` steps, or fewer once the gains are small. The loop decides the stop."""

    def advance(state: tuple) -> tuple:
        count, stack, before, _, kept = state
        stack, report = step = _step_each(stack, data, prior, frozen)
        value = report.terms.reshape(len(before), -1).sum(1) + report.log_prior
        going = (tol == 0) | (value - before >= tol * abs(value)).any()
        kept = jax.tree.map(lambda steps, new: steps.at[count].set(new), kept, step)
        return count + 1, stack, value, going, kept

    like = jax.eval_shape(_step_each, stack, data, prior, frozen)
    size = data.gradient_weights.size * stack.log_initial.size + size_of(like)
    room = min(max(_BURST_SIZE // size, 1), _BURST)
    kept = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), like)
    start = jnp.int32(0), stack, jnp.full_like(like[1].log_prior, -jnp.inf), True, kept
    count, *_, kept = lax.while_loop(
        lambda state: (state[0] < jnp.minimum(limit, room)) & state[3], advance, start
    )
    return count, kept


def _step_each(
    stack: HMM, data: PackedBatch, prior: Prior, frozen: Frozen
) -> tuple[HMM, em.Report]:
    return _each(lambda model: em.step(model, data, prior, frozen), stack)


def _collect_each(
    stack: HMM, data: PackedBatch
) -> tuple[Float[Array, "restarts terms"], em.Counts]:
    terms, counts = _each(lambda model: em.collect(model, data), stack)
    return terms.reshape(len(terms), -1), counts


@program(in_fit=True)
def _maximize_each(
    stack: HMM, counts: em.Counts, prior: Prior, frozen: Frozen
) -> tuple[HMM, em.Report]:
    def finish(model: HMM, counts: em.Counts) -> tuple[HMM, em.Report]:
        return em.maximize(model, counts, prior, frozen), em.assess(model, None, counts, prior)

    return _each(finish, stack, counts)


def _each(function: Callable[..., Any], stack: HMM, *others: Any) -> Any:
    if len(stack.log_initial) > 1:
        return jax.vmap(function)(stack, *others)
    # A batch of one would turn plain matrix products into slower batched ones.
    return jax.tree.map(lambda leaf: leaf[None], function(*unstack((stack, *others))[0]))
