"""Further rounds of starts, for a fit whose first ones did not agree."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from seqjax import pytrees
from seqjax.hmm.fitting.baum_welch import run_restarts
from seqjax.hmm.fitting.initialization import Starter
from seqjax.hmm.fitting.results import Fit, reached_best
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, ranges_of
from seqjax.optimize.loop import Loop, Step

ROUND = 8
"""The runs in a round. In each but the first, one is the best so far."""

_AGREED = 6  # starts in the first round; later, four in ten of the fresh ones are enough
_PATIENCE = 5  # rounds with no gain
_FRESH = 4  # of a later round's starts; the others are revisions
_WORK = 2**26  # for one step of one start in every round
_SPIKE = 1e5  # the ratio of spreads that shows a state to have shrunk onto a few values


def searched(best: Fit, starter: Starter, stepper: Stepper, loop: Loop) -> Fit:
    """Go on until enough starts have reached the best score, or several rounds have not raised it.

    Only fresh starts count, since a revision begins near the best.
    """

    def count(scores: np.ndarray) -> int:
        return int(reached_best(np.append(best.objectives[-1], scores), *scale)[1:].sum())

    scale = stepper.mean_weight, loop.tol
    scores = fresh = best.restart_scores
    if best.model.num_states == 1 or count(scores) >= _AGREED:
        return best
    rounds, idle, done = int(np.clip(_WORK / stepper.work_of_one, 2, 8)), 0, len(best.objectives)
    stepper.expect(iterations=50 * _PATIENCE)
    for _ in range(rounds):
        starts = [best.model, *starter.later(best.model, _FRESH, ROUND - _FRESH - 1)]
        callback = loop.callback and _continued(loop.callback, done)
        found, _ = run_restarts(
            starts, stepper, dataclasses.replace(loop, callback=callback, checkpoint=None)
        )
        new, done, idle = found.restart_scores[1:], done + len(found.objectives), idle + 1
        if _is_spike(found.model, best.model):
            new = np.where(new > best.objectives[-1], -np.inf, new)
        elif not reached_best(np.array([best.objectives[-1], found.objectives[-1]]), *scale)[0]:
            best, idle = found, idle * (found.restart_scores.argmax() == 0)
        new = np.minimum(new, best.objectives[-1])
        scores, fresh = np.append(scores, new), np.append(fresh, new[:_FRESH])
        if found.stop_reason == "callback":
            return best._replace(restart_scores=scores, stop_reason="callback")
        if idle >= (1 if count(fresh) >= 0.4 * len(fresh) else _PATIENCE):
            break
    return best._replace(restart_scores=scores)


def _continued(callback: Callable[[Step], Any], done: int) -> Callable[[Step], Any]:
    return lambda step: callback(step._replace(iteration=done + step.iteration))


def _is_spike(new: HMM, old: HMM) -> bool:
    """Whether some spread has collapsed. The likelihood then has no bound, and means nothing."""
    leaves = list(map(pytrees.named_leaves, (new, old)))
    for name, allowed in ranges_of(new).items():
        if allowed.is_spread:
            pair = [np.float64(each[name]) for each in leaves]
            now, before = (np.linalg.eigvalsh(x) if allowed.joint_axes else x for x in pair)
            if now.min() * _SPIKE < before.min() or now.max() > before.max() * _SPIKE:
                return True
    return False
