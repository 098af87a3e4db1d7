"""When a fit should stop: by the change in its objective, or by a held-out score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from seqjax.optimize.algorithms import Iterate, StopReason, has_small_gradient
from seqjax.scale import processes


class _SavedRun(NamedTuple):
    values: Any = 0
    small_steps: int = 0
    reason: str = ""
    params: Any = None


class _SavedBest(NamedTuple):
    params: Any
    scores: Any


@dataclass
class Run:
    """The history of one run, its last good parameters, and why it stopped if it has."""

    tol: float
    patience: int
    maximize: bool
    period: int = 0
    params: Any = None
    values: list[float] = field(default_factory=list)
    reason: StopReason | None = None
    small_steps: int = 0  # in a row
    small_steps_before: int = 0
    moved: bool = False  # whether it took the latest iterate

    @property
    def cost(self) -> float:
        """The latest objective, with the sign that makes lower better."""
        value = self.values[-1]
        return (-value if self.maximize else value) if math.isfinite(value) else math.inf

    def take(self, iterate: Iterate) -> bool:
        """Move to an iterate unless the run has ended or the step failed; say whether it moved."""
        self.moved, self.small_steps_before = False, self.small_steps
        if self.reason:
            return False
        value = float(iterate.value)
        self.reason = iterate.stop_reason or (None if math.isfinite(value) else "non_finite")
        if self.values:
            last = self.values[-1]
            gain = value - last if self.maximize else last - value
            if not self.reason and gain < -iterate.rounding:
                self.reason = "decreased" if self.maximize else "increased"
            if self.reason:
                return False
            # For a method that never worsens, a step the wrong way is rounding, and no gain.
            change = gain if math.isfinite(iterate.rounding) else abs(gain)
            if self.period:
                recent = [*self.values[-self.period :], value]
                change = max(recent) - min(recent) if len(recent) > self.period else math.inf
            small = change <= self.tol * abs(last) if iterate.small is None else iterate.small
            self.small_steps = self.small_steps + 1 if small and self.tol > 0 else 0
            if self.small_steps >= self.patience and has_small_gradient(iterate, self.tol):
                self.reason = "converged"
        self.params, self.moved = iterate.params, True
        self.values.append(value)
        return True

    def saved(self) -> _SavedRun:
        """Return what a checkpoint saves. A resumed run takes its latest iterate again."""
        if self.moved:
            return _SavedRun(np.array(self.values[:-1]), self.small_steps_before)
        return _SavedRun(np.array(self.values), self.small_steps, self.reason or "", self.params)

    def restore(self, read: Callable[[Any], Any], like: Any) -> None:
        """Undo `saved`, given what fills a pytree from the checkpoint, and any parameters."""
        values, self.small_steps, reason, _ = read(_SavedRun())
        self.values, self.reason = values.tolist(), reason or None
        if self.reason:
            self.params = read(_SavedRun(params=like)).params

    def relative_change(self, before: float, now: float) -> float:
        """Compare a saved objective with its value now. One that was not finite has no change."""
        if not math.isfinite(before) or now == before:
            return 0.0
        size = max(abs(before), abs([*self.values, before][0]) / 100)  # it may have fallen to 0
        return abs(now - before) / size if size else math.inf

    def reopen(self) -> None:
        """Require the run to converge again."""
        if self.reason in (None, "converged"):
            self.small_steps, self.reason = 0, None


@dataclass
class EarlyStopping:
    """Scores each iterate on held-out data, and keeps the best one after the start.

    Attributes:
        score: From parameters to a number, 0 or more; higher is better.
        patience: Stop after this many iterations with no higher score.
        scores: That of the start and of each iteration.
        best: The parameters with the highest score; the latest among equals.
    """

    score: Callable[[Any], float]
    patience: int
    scores: list[float] = field(default_factory=list)
    best: Any = None

    def update(self, iteration: int, params: Any) -> None:
        """Score an iterate, unless the checkpoint already held its score."""
        if iteration == len(self.scores):
            self.scores.append(processes.gather(self.score(params))[0])  # so that all agree
            if not iteration or self.scores[-1] == max(self.scores[1:]):
                self.best = params

    @property
    def has_stalled(self) -> bool:
        """Whether to stop. A tagger of rare spans often scores 0 at first, which does not count."""
        trained = self.scores[1:]
        return any(trained) and len(trained) - 1 - int(np.argmax(trained)) >= self.patience

    def saved(self) -> _SavedBest:
        """Return what a checkpoint saves."""
        return _SavedBest(self.best, np.array(self.scores))

    def restore(self, read: Callable[[Any], Any], like: Any) -> None:
        """Undo `saved`, as `Run.restore` does."""
        self.best, scores = read(_SavedBest(like, 0))
        self.scores = scores.tolist()
