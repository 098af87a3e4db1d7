"""Baum-Welch: the EM step in a loop, from one start or from several at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqjax.batching.streams import Stream
from seqjax.compiling import tiers
from seqjax.compiling.programs import program
from seqjax.hmm import em
from seqjax.hmm.blocks import mean_weight, to_feed
from seqjax.hmm.corpus import Corpus, Packed
from seqjax.hmm.emissions.base import Frozen
from seqjax.hmm.frozen import Freeze, resolve, restore
from seqjax.hmm.model import HMM, check_model, step_work, with_dtype
from seqjax.hmm.prior import Prior, check_prior
from seqjax.optimize.checkpoints import Journal, Migration, Saving
from seqjax.optimize.loop import Callback, Iterate, Loop, Result, StopReason, shared_fit, total
from seqjax.pytrees import unstack

# Several steps share one call, which on a CPU would otherwise spend a third of its time mapping
# its scratch memory afresh. The size, in steps × states × restarts, keeps a call to about a second.
_BURST, _BURST_SIZE = 8, 2**24


class Fit(NamedTuple):
    """A fitted model, and how the fit went.

    Attributes:
        model: The last good model.
        log_likelihoods: From the starting model's to this one's.
        stop_reason: "converged", "max_iter", "callback" or "exhausted"; or, if an iteration failed
            and was dropped, "decreased" or "non_finite".
        objectives: What was maximised: `log_likelihoods` plus the log prior.
        unused_states: Those that the data almost never leave, so that their transitions, and
            perhaps their emissions, were not learnt.
        restart_scores: The last objective from each start.
    """

    model: HMM
    log_likelihoods: Float[np.ndarray, " iterations"]
    stop_reason: StopReason
    objectives: Float[np.ndarray, " iterations"]
    unused_states: tuple[int, ...]
    restart_scores: Float[np.ndarray, " restarts"]


class Log:
    """What a `Fit` keeps of each iteration of each run, besides its objective."""

    def __init__(self, journal: Journal) -> None:
        self.likelihoods: list[Float[np.ndarray, " runs"]] = []
        self.departures: list[Float[np.ndarray, "runs states"]] = []
        # A resumed fit makes its latest iteration again.
        saved = journal.keep("log", lambda: tuple(np.array(x[:-1]) for x in vars(self).values()))
        self.likelihoods, self.departures = map(list, saved)

    def add(self, likelihoods: Any, departures: Any) -> None:
        """Note one iteration."""
        self.likelihoods.append(np.asarray(likelihoods))
        self.departures.append(np.asarray(departures))

    def best(self, results: list[Result], mean_weight: float) -> Fit:
        """Describe the run that ended highest."""
        scores = np.array([result.values[-1] for result in results])
        winner = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
        model, objectives, stop_reason = results[winner]
        unused = np.flatnonzero(self.departures[len(objectives) - 1][winner] < 0.01 * mean_weight)
        likelihoods = np.array(self.likelihoods)[: len(objectives), winner]
        return Fit(model, likelihoods, stop_reason, objectives, tuple(unused.tolist()), scores)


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
    checkpoint: Saving = None,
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
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=max_iter, tol=tol, maximize=True, **tell)
    em.require_fixed_transitions(model)
    extras = {"labels": labels, "weights": weights}
    check_model(model)
    source = (
        Stream(sequences, **extras)
        if callable(sequences)
        else Corpus.read(model, sequences, **extras)
    )
    return race([model], source, prior, resolve(model, frozen), loop)


def race(
    starts: Sequence[HMM],
    source: Corpus | Stream,
    prior: Prior | None,
    frozen: Frozen,
    loop: Loop,
    recipe: Any = None,
) -> Fit:
    """Run EM from each start, all under one `vmap`, and return the best fit.

    A checkpoint knows starts that were computed by their `recipe`, as their last bits can vary.
    """
    dtype, feed = jnp.result_type(float), to_feed(starts[0], source, len(starts))
    prior = check_prior(prior, dtype)
    options = {"starting model": recipe or starts, "prior": prior, "frozen": frozen}
    migration = Migration(incomparable=("starting model",) if recipe else ())
    journal = loop.journal(source, method="baum_welch", migration=migration, **options)
    stack = jax.tree.map(lambda *x: np.stack(x), *(with_dtype(s, dtype) for s in starts))
    shapes = [x.shape for x in jax.tree.leaves(stack)]
    stack, log = journal.keep("models", lambda: stack), Log(journal)
    if [x.shape for x in jax.tree.leaves(stack)] != shapes:
        raise journal.refuse("a different starting model")
    places = source.lengths.sum() if isinstance(source, Corpus) else math.inf
    tier = tiers.for_fit(places * len(starts) * step_work(starts[0]), optimistic=True)
    block = feed.on_one_device
    if block is not None and tier is tiers.Tier.TUNED:  # an unused fallback still takes memory
        tier = tiers.Tier.OPTIMISTIC

    def steps() -> list[tuple[HMM, em.Report]]:
        nonlocal tier
        if block is None:
            likelihoods, counts = feed.total(_collect_each, stack, tier=tier)
            following, report = jax.device_get(_maximize_each(stack, counts, prior, frozen))
            return [(following, report._replace(terms=likelihoods))]
        left = loop.max_iter + 1 - len(log.likelihoods)
        count, found = jax.device_get(
            _burst.at(tier)(stack, block, prior, frozen, left, float(loop.tol))
        )
        if tier is tiers.Tier.OPTIMISTIC and np.isnan(found[1].terms).any():
            tier = tiers.Tier.TUNED
            return steps()
        return unstack(found)[:count]

    def rounds() -> Iterator[list[Iterate]]:
        nonlocal stack
        while True:
            for following, report in steps():
                if log.likelihoods:
                    models = [restore(*x, frozen) for x in zip(unstack(stack), starts, strict=True)]
                else:
                    models = list(starts)
                    mean_weight(feed)
                log.add([total(terms) for terms in report.terms], report.departures)
                objectives = (log.likelihoods[-1] + report.log_prior).tolist()
                yield list(map(Iterate, models, objectives, report.rounding.tolist()))
                stack = following

    if block is not None:
        mean_weight(feed)  # refuses empty data without a wait for the compiler
    return log.best(loop.race(rounds(), journal), mean_weight(feed))


@program()
def _burst(
    stack: HMM, data: Packed, prior: Prior, frozen: Frozen, limit: int, tol: float
) -> tuple[Array, tuple[HMM, em.Report]]:
    """Take up to `limit` steps, or fewer if they seem to settle; the caller decides if they did."""

    def advance(state: tuple) -> tuple:
        count, stack, before, _, kept = state
        stack, report = step = _step_each(stack, data, prior, frozen)
        value = report.terms.reshape(len(before), -1).sum(1) + report.log_prior
        going = (tol == 0) | (value - before >= tol * abs(value)).any()
        return (
            count + 1,
            stack,
            value,
            going,
            jax.tree.map(lambda a, x: a.at[count].set(x), kept, step),
        )

    like = jax.eval_shape(_step_each, stack, data, prior, frozen)
    size = data.gradient_weights.size * stack.log_initial.size + sum(
        x.size for x in jax.tree.leaves(like)
    )
    room = min(max(_BURST_SIZE // size, 1), _BURST)
    kept = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), like)
    start = jnp.int32(0), stack, jnp.full_like(like[1].log_prior, -jnp.inf), True, kept
    count, *_, kept = lax.while_loop(
        lambda state: (state[0] < jnp.minimum(limit, room)) & state[3], advance, start
    )
    return count, kept


def _step_each(stack: HMM, data: Packed, prior: Prior, frozen: Frozen) -> tuple[HMM, em.Report]:
    return _each(lambda model: em.step(model, data, prior, frozen), stack)


def _collect_each(stack: HMM, data: Packed) -> tuple[Float[Array, "restarts terms"], em.Counts]:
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
