"""Speeding EM up by SQUAREM (Varadhan and Roland 2008), and testing for convergence.

SQUAREM extrapolates from three successive models. That jump is a leap, and its length, in EM steps,
is its stride.

Both jobs need a distance between models that does not depend on units or parametrisation. We use
half the sum of the squared changes in each step's log-likelihood. Near a maximum, that is about the
log-likelihood lost by moving that far from it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from seqjax import pytrees
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.fitting.restrictions import Restrictions
from seqjax.hmm.fitting.stepping import Evaluated
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters.ranges import Range

PLAIN = 8
"""The iterations of plain EM that come first. They settle which maximum a run is heading for."""
CYCLE = 4
"""The E-steps in each later iteration: one to recover from a leap, and three to aim the next."""

_MOST_IDLE = 6  # iterations in a row with no new high, after which only rounding errors change
_RESOLVED = 1e-3  # a distance below this share of the rounding error is not worth pursuing
_STUCK = 1e-4  # a run that ends with less than this share of Newton's step has stalled


class Progress(NamedTuple):
    """What one run remembers between iterations."""

    leap: HMM  # where the next cycle starts, if `stride` is above 1
    stride: float = 1.0  # the length of that leap; 1 is plain EM
    limit: float = 4.0  # the largest stride allowed
    moved: float = math.inf  # the distance covered in the latest iteration
    gain: float = math.inf  # the latest gain, or half the previous value if that is more
    highest: float = -math.inf  # the best objective so far
    idle: int = 0  # iterations since `highest` was reached
    calm: int = 0  # iterations in a row whose estimated distance to go was within the tolerance
    verdict: str = ""  # once it has ended: "converged", "stalled", "failed", "dropped", "follows n"

    @property
    def is_dropped(self) -> bool:
        """Whether it was stopped for being far behind another run, or for following one."""
        return self.verdict.startswith(("dropped", "follows"))


def distance(change: np.ndarray, weight: float) -> float:
    """Return the distance, in nats, for a change in log-likelihood terms of mean `weight`."""
    return float(np.square((change - change.mean()) / weight).sum()) / 2


def after_step(
    progress: Progress, old: Evaluated, new: Evaluated, tol: float, weight: float
) -> Progress:
    """Update a run's progress after one step of plain EM.

    If steps shrink by a ratio r, the way still to go is 1 / (1 - r) times the latest step.
    """
    moved = distance(new.report.terms - old.report.terms, weight)
    ratio = math.sqrt(moved / progress.moved) if progress.moved else 0
    left = moved / (1 - ratio) ** 2 if ratio < 1 else math.inf
    return _judged(progress._replace(moved=moved), old, new, min(left, 1e4 * moved), tol, weight)


def after_cycle(
    progress: Progress,
    old: Evaluated,
    cycle: Sequence[Evaluated],
    restrictions: Restrictions,
    tol: float,
    weight: float,
) -> tuple[Progress, Evaluated]:
    """Accept a cycle unless its leap clearly lowered the objective, and plan the next leap."""
    new = cycle[-1]
    if progress.stride > 1 and not new.value >= old.value - old.report.rounding / 16:
        return progress._replace(stride=1.0, limit=max(progress.stride / 4, 2.0)), old
    gains, rounding = np.diff([step.value for step in (old, *cycle)]), old.report.rounding
    if progress.stride == 1 and gains.sum() < -rounding <= gains.min():  # rounding has added up
        return progress._replace(verdict="converged"), old
    first, second = np.diff([step.report.terms for step in cycle[-3:]], axis=0)
    pace, bend = distance(second, weight), distance(second - first, weight)
    ideal = math.sqrt(pace / bend) if bend > 0 else 1.0
    limit = progress.limit * (4 if progress.stride == progress.limit else 1)
    path = cycle[-2].model, new.model, new.following
    leap, stride = _leap(path, min(ideal, limit), restrictions)
    moved = distance(new.report.terms - old.report.terms, weight)
    progress = progress._replace(leap=leap, stride=stride, limit=limit, moved=moved)
    return _judged(progress, old, new, max(moved, ideal**2 * pace), tol, weight), new


def _judged(
    progress: Progress, old: Evaluated, new: Evaluated, left: float, tol: float, weight: float
) -> Progress:
    gain, rounding = new.value - old.value, float(old.report.rounding)
    if not gain >= -rounding:
        return progress._replace(verdict="failed")
    tol = max(tol, _RESOLVED * rounding / weight)
    # As a probability tends to zero, gains can far exceed distances, so test the gain too.
    calm = progress.calm + 1 if left <= tol and gain <= 10 * tol * weight + rounding / 8 else 0
    idle = 0 if new.value > progress.highest else progress.idle + 1
    arrived = calm >= 2 or idle >= _MOST_IDLE
    verdict = ("stalled" if old.report.length < _STUCK else "converged") if arrived else ""
    recent = max(gain, progress.gain / 2 if math.isfinite(progress.gain) else 0)
    highest = max(new.value, progress.highest)
    return progress._replace(gain=recent, highest=highest, idle=idle, calm=calm, verdict=verdict)


def _leap(path: Sequence[HMM], stride: float, restrictions: Restrictions) -> tuple[HMM, float]:
    """Extrapolate three successive models, by as much of `stride` as leaves them valid."""
    allowed = ranges_of(path[0])
    while stride > 1.05:
        with np.errstate(all="ignore"):
            model = pytrees.map_named(functools.partial(_extrapolated, allowed, stride), *path)
            try:
                model.emission.check()
                dynamics(model).check()
            except ValueError:
                stride = (1 + stride) / 2
            else:
                return restrictions.followed(model), stride
    return path[-1], 1.0


def _extrapolated(allowed: dict[str, Range], stride: float, name: str, *path: Any) -> np.ndarray:
    first, second, third = path
    moving = np.isfinite(third) & ((first != second) | (second != third))
    a, b, c = (np.where(moving, np.float64(x), 0) for x in (first, second, third))
    new = a + 2 * stride * (b - a) + stride**2 * (c - 2 * b + a)
    return np.where(moving, allowed[name].rebalanced(new, c, moving), third).astype(third.dtype)
