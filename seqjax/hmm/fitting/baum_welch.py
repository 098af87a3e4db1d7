"""Baum-Welch: the EM step in a loop, from one start or from several at once."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from seqjax import pytrees
from seqjax.batching.streams import Stream
from seqjax.hmm import precision
from seqjax.hmm.data.batching import mean_weight, to_feed
from seqjax.hmm.data.encoding import first_of
from seqjax.hmm.fitting import acceleration
from seqjax.hmm.fitting.acceleration import Progress
from seqjax.hmm.fitting.calls import fitting, with_names
from seqjax.hmm.fitting.frozen import Freeze, restore
from seqjax.hmm.fitting.results import Fit, History, explained
from seqjax.hmm.fitting.specification import problem
from seqjax.hmm.fitting.stepping import Evaluated, Stepper
from seqjax.hmm.model import HMM, named, with_dtype
from seqjax.hmm.parameters.prior import Prior
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, shared_fit
from seqjax.pytrees import stack, unstack
from seqjax.runtime.eager import eager

_HORIZON = 50  # a run is dropped if this many times its latest gain would still leave it behind
_TRAINED_HORIZON = 3  # the same, for starts already trained on part of the data
_BLURRED = 1e-4  # a float32 fit is redone in float64 if a step's rounding error exceeds this
_TWINS = 0.1  # the distance within which two runs have found the same maximum


@eager("hmm.em_step")
@shared_fit()
@fitting
def baum_welch(
    model: HMM | Fit,
    sequences: Any,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    labels: Any = None,
    weights: Any = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
    shared: Freeze = (),
    initial: Literal["stationary"] | None = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: CheckpointLike = None,
) -> Fit:
    """Improve a model by expectation-maximisation. Its zero probabilities stay zero.

    Args:
        model: Where to start; or a fit, to continue it with its own options.
        sequences: One sequence, or a list of them with any lengths. For data too large for memory,
            a function that returns an iterator over them; `labels` and the rest may then be such
            functions too.
        inputs: `[T, F]` for each sequence, if the model has `input_weights`.
        initial_inputs: A row of G covariates for each sequence, if it has `initial_weights`.
        times: `[T]` for each sequence, if it is in continuous time.
        labels: The state at each step, or -1 where it is not known, arranged like `sequences`.
        weights: How many times each sequence counts.
        prior: By default none, which gives maximum likelihood.
        frozen: Names to leave unchanged, such as "transition", "emission" or "means"; or a dict
            from a name to booleans for its entries or its states.
        shared: Fields of the emission that are equal in all states, such as "variances"; or a dict
            from a name to booleans for one state's entries.
        initial: "stationary" ties the initial distribution to the transition.
        max_iter: The most iterations. After the eighth, each is a SQUAREM cycle of four E-steps.
        tol: Stop once the model is within about this much log-likelihood of where EM is taking it.
            0 takes `max_iter` steps of plain EM.
        callback: Called with an `optimize.Step` that holds the model; returning True stops.
        progress: Whether to show a bar; by default, on a terminal.
        checkpoint: A path or an `optimize.Checkpoint` to save to, and to resume from if it exists.

    >>> from seqjax import hmm
    >>> start = HMM.from_probs([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Poisson([1.0, 10.0]))
    >>> fit = baum_welch(start, [[2, 2, 30, 30], [2]])
    >>> fit.model.emission.rates.round(2).tolist(), fit.stop_reason
    ([2.0, 30.0], 'converged')
    """
    extras = {
        "inputs": inputs,
        "initial_inputs": initial_inputs,
        "times": times,
        "labels": labels,
        "weights": weights,
        "prior": prior,
    }
    asked = problem(
        model, sequences, frozen=frozen, shared=shared, initial=initial, streams=True, **extras
    )
    start, source, _, restrictions, _ = asked
    first = first_of(start, source) if isinstance(source, Stream) else source
    start = restrictions.start(named(start, first.names_for(start)))
    loop = Loop(
        max_iter, tol, with_names(callback, start.names), progress, checkpoint, maximize=True
    )
    feed = to_feed(start, source)
    restrictions = restrictions.whitened(start, feed)
    stepper = Stepper(start, 1, feed, asked.prior, restrictions, may_end=bool(tol))
    if not tol and max_iter > 100:  # every one of them will be taken
        stepper.expect(iterations=max_iter)
    found, _ = run_restarts([restrictions.centred(start)], stepper, loop)
    return explained(found, source, asked.specification(), start.names)


def run_restarts(
    starts: Sequence[HMM],
    stepper: Stepper,
    loop: Loop,
    made_from: Any = None,
    *,
    finalists: int | None = None,
) -> tuple[Fit, list[HMM]]:
    """Run EM from each start. Return the best fit, and the models not dropped, best first.

    If the starts were trained on part of the data, only the first `finalists` of them continue.
    Computed starts can differ by rounding between runs, so a checkpoint records `made_from`, the
    inputs that made them, instead.
    """
    starts = [named(start, None) for start in starts]  # so that names do not cause recompiling
    options = {"starting model": made_from or starts, "prior": stepper.prior}
    checkpointer = loop.checkpointer(
        stepper.feed.source,
        method="baum_welch",
        has_starts=not made_from,
        **options | stepper.restrictions.options,
    )
    if stepper.feed.is_whole:
        mean_weight(stepper.feed)  # refuses empty data without a wait for the compiler
    results, state = loop.run(algorithm(starts, stepper, loop, finalists), checkpointer)
    dropped = [progress.is_dropped for progress in state.progress]
    found = state.history.best(results, stepper.mean_weight, dropped, _leaders(state.progress))
    if precision.may_widen() and not found.model.emission._is_symbolic:
        now = next(
            x[0] for x, own in zip(state.ahead, results, strict=True) if own.params is found.model
        )
        has_failed = found.stop_reason in ("stalled", "decreased", "non_finite")
        if has_failed or now.report.rounding > _BLURRED * now.report.visits.sum():
            raise precision.TooNarrowError
    order = np.argsort(-found.restart_scores, stable=True)
    return found, [results[n].params for n in order if not dropped[n]]


def _leaders(progress: list[Progress]) -> list[int]:
    """Return, for each run, the run that it ended up following, or else its own number."""

    def leader(number: int) -> int:
        verb, _, other = progress[number].verdict.partition(" ")
        return leader(int(other)) if verb == "follows" else number

    return list(map(leader, range(len(progress))))


@pytrees.register
@dataclass(frozen=True)
class _State:
    models: HMM  # stacked
    earlier: History
    progress: list[Progress]
    # For each run, its evaluated model and any steps computed in advance. Checkpoints omit them.
    ahead: Sequence[Sequence[Evaluated]] = field(default=(), metadata={"static": True})

    @property
    def history(self) -> History:
        now = [steps[0] for steps in self.ahead]
        return self.earlier.extended([x.likelihood for x in now], [x.report.visits for x in now])


def algorithm(
    starts: Sequence[HMM], stepper: Stepper, loop: Loop, finalists: int | None = None
) -> Algorithm:
    """Return EM from several starts at once."""
    tol, apart, restrictions = loop.tol, stepper.apart, stepper.restrictions
    plain = min(1 if finalists else acceleration.PLAIN, loop.max_iter) if tol else loop.max_iter

    def init() -> _State:
        typed = [jax.device_get(with_dtype(start, jnp.result_type(float))) for start in starts]
        verdicts = [""] * (finalists or len(starts)) + ["dropped"] * len(starts)
        progress = [Progress(x, verdict=v) for x, v in zip(typed, verdicts, strict=False)]
        return _State(stack(typed), History(), progress)

    def look_ahead(models: Sequence[HMM | None], done: int) -> list[list[Evaluated]]:
        most = max(plain + 1 - done, 1)
        return stepper.advance(models, min(most, 1 if apart else 5) if tol else most)

    def evaluate(state: _State) -> tuple[_State, list[Iterate]]:
        done = len(state.earlier.likelihoods)
        ahead, iterates = state.ahead or look_ahead(unstack(state.models), done), []
        for (now, *_), progress, start in zip(ahead, state.progress, starts, strict=True):
            has_stopped = progress.verdict == "stalled" or progress.is_dropped
            iterates.append(
                Iterate(
                    restore(now.model, start, restrictions.frozen) if done else start,
                    now.value,
                    rounding=float(now.report.rounding),
                    small=progress.verdict == "converged",
                    stop_reason="stalled" if has_stopped else None,
                )
            )
        return dataclasses.replace(state, ahead=ahead), iterates

    def step(state: _State) -> tuple[_State, list[Iterate]]:
        history, progress, ahead = state.history, list(state.progress), list(state.ahead)
        done, now, weight = len(history.likelihoods), [x[0] for x in ahead], stepper.mean_weight
        live = [n for n, x in enumerate(now) if not progress[n].verdict and math.isfinite(x.value)]
        origins: list[HMM | None] = [None] * len(now)
        for n in live:
            origins[n] = progress[n].leap if progress[n].stride > 1 else now[n].following
        if done <= plain:
            waiting = [steps[1:] for steps in ahead]
            steps = waiting if all(waiting[n] for n in live) else look_ahead(origins, done)
            for n in live:
                ahead[n] = steps[n]
                if tol:
                    progress[n] = acceleration.after_step(
                        progress[n], now[n], steps[n][0], tol, weight
                    )
        else:
            cycles = stepper.advance(origins, acceleration.CYCLE, acceleration.CYCLE)
            for n in live:
                progress[n], *ahead[n] = acceleration.after_cycle(
                    progress[n], now[n], cycles[n], restrictions, tol, weight
                )
        now = [steps[0] for steps in ahead]
        if tol and stepper.are_rivals and done >= plain + (1 if finalists else 2 if apart else 4):
            progress = _without_losers(
                progress, now, weight, _TRAINED_HORIZON if finalists else _HORIZON, early=apart
            )
        return evaluate(_State(stack([x.model for x in now]), history, progress, ahead))

    return Algorithm(init=init, evaluate=evaluate, step=step)


def _without_losers(
    progress: list[Progress],
    now: Sequence[Evaluated],
    weight: float,
    horizon: float,
    *,
    early: bool,
) -> list[Progress]:
    """Drop runs that cannot catch up with the best, or that duplicate a better run.

    Without `early`, nothing is dropped until the best run has ended.
    """
    order = [n for n in np.argsort([-x.value for x in now]) if not progress[n].is_dropped]
    order = [n for n in order if progress[n].verdict != "failed" and math.isfinite(now[n].value)]
    for place, n in enumerate(order):
        if not place or progress[n].verdict or not (early or progress[order[0]].verdict):
            continue
        ahead = [other for other in order[:place] if not progress[other].is_dropped]
        gaps = {other: now[n].report.terms - now[other].report.terms for other in ahead}
        if twins := [x for x, gap in gaps.items() if acceleration.distance(gap, weight) < _TWINS]:
            progress[n] = progress[n]._replace(verdict=f"follows {twins[0]}")
        elif now[n].value + horizon * progress[n].gain < now[order[0]].value:
            progress[n] = progress[n]._replace(verdict="dropped")
    return progress
