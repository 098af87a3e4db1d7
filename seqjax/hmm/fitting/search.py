"""Further rounds of starts, for a fit whose first ones did not agree."""

import dataclasses

import numpy as np

from seqjax import pytrees
from seqjax.batching import pooling
from seqjax.hmm.fitting.baum_welch import run_restarts
from seqjax.hmm.fitting.initialization import Starter
from seqjax.hmm.fitting.results import Fit, reached_best
from seqjax.hmm.fitting.stepping import Stepper
from seqjax.hmm.model import HMM, ranges_of
from seqjax.optimize.loop import Callback, Loop, Step, is_stop

ROUND = 8
"""The number of runs in a round. In later rounds, one of them continues the best fit so far."""

# There is no search if this many first-round starts reach the best score. Later, it ends once 40%
# of the fresh starts have, and the latest round gained nothing.
_AGREED = 6
_PATIENCE = 5  # the search also ends after this many rounds in a row with no gain
_FRESH = 4  # fresh starts in each later round; the other new starts are revisions
_WORK = 2**26  # divided by the work of one E-step, this gives the most rounds, from 2 to 8
_SPIKE = 1e5  # a spread that changes by this factor means a state has collapsed onto a few values


class Watched:
    """Wraps a user's callback, to number iterations across rounds and note a request to stop."""

    def __init__(self, callback: Callback | None) -> None:
        self._callback, self._before, self._latest, self._says_stop = callback, 0, -1, False

    def __call__(self, step: Step) -> bool:
        self._latest = self._before + step.iteration
        answer = self._callback and self._callback(step._replace(iteration=self._latest))
        self._says_stop = is_stop(answer)
        return self._says_stop

    def ends_the_search(self) -> bool:
        """Note that a round is over, and say whether any process's callback asked to stop."""
        self._before = self._latest + 1
        return any(pooling.each(self._says_stop))


def searched(best: Fit, starter: Starter, stepper: Stepper, loop: Loop) -> Fit:
    """Go on until enough starts have reached the best score, or several rounds have not raised it.

    Only fresh starts count, since a revision begins near the best.
    """

    def count(scores: np.ndarray) -> int:
        return int(reached_best(np.append(best.objectives[-1], scores), *scale)[1:].sum())

    scale, watched = (stepper.mean_weight, loop.tol), loop.callback
    scores = fresh = best.restart_scores
    assert isinstance(watched, Watched)
    if best.model.num_states == 1 or count(scores) >= _AGREED:
        return best
    if watched.ends_the_search():
        return best._replace(stop_reason="callback")
    stepper.expect(iterations=50 * _PATIENCE)
    idle, loop = 0, dataclasses.replace(loop, checkpoint=None)
    for _ in range(int(np.clip(_WORK / stepper.work_of_one, 2, 8))):
        starts = [best.model, *starter.later(best.model, _FRESH, ROUND - _FRESH - 1)]
        found, _ = run_restarts(starts, stepper, loop)
        new, idle = found.restart_scores[1:], idle + 1
        if _is_spike(found.model, best.model):
            new = np.where(new > best.objectives[-1], -np.inf, new)
        elif not reached_best(np.array([best.objectives[-1], found.objectives[-1]]), *scale)[0]:
            best, idle = found, idle * (found.restart_scores.argmax() == 0)
        new = np.minimum(new, best.objectives[-1])
        scores, fresh = np.append(scores, new), np.append(fresh, new[:_FRESH])
        if watched.ends_the_search():
            return best._replace(restart_scores=scores, stop_reason="callback")
        if idle >= (1 if count(fresh) >= 0.4 * len(fresh) else _PATIENCE):
            break
    return best._replace(restart_scores=scores)


def _is_spike(new: HMM, old: HMM) -> bool:
    """Whether some spread has collapsed, which makes the likelihood unbounded and meaningless."""
    leaves = list(map(pytrees.named_leaves, (new, old)))
    for name, allowed in ranges_of(new).items():
        if allowed.is_spread:
            pair = [np.float64(each[name]) for each in leaves]
            now, before = (np.linalg.eigvalsh(x) if allowed.joint_axes else x for x in pair)
            if now.min() * _SPIKE < before.min() or now.max() > before.max() * _SPIKE:
                return True
    return False
