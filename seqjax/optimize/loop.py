"""The loop around every fit: its history, stopping rule, progress bar, callback and checkpoints."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from seqjax.optimize.checkpoints import Journal, Saving, require_same
from seqjax.scale import processes

StopReason = Literal[
    "converged",
    "max_iter",
    "callback",
    "exhausted",
    "non_finite",
    "decreased",
    "increased",
    "stalled",
]
UNLIMITED = 2**62


class Step(NamedTuple):
    """What a callback is told. Iteration 0 is the start; a resumed fit repeats its latest step."""

    iteration: int
    value: float
    params: Any


class Result(NamedTuple):
    """The last good parameters, the objective from the start up to them, and why it stopped."""

    params: Any
    values: Float[np.ndarray, " iterations"]
    stop_reason: StopReason


class Iterate(NamedTuple):
    """What a method proposes. A step the wrong way by more than `rounding` is a failure."""

    params: Any
    value: float
    rounding: float = math.inf
    verdict: StopReason | None = None  # set instead of proposing a step, when there is none
    steep: bool = False  # far from an optimum, however small the step was


Callback = Callable[[Step], object]


@dataclass(frozen=True, kw_only=True)
class Loop:
    """When to stop, and whom to tell.

    Attributes:
        max_iter: The most iterations to run.
        tol: Stop once the objective's relative change is below this; 0 runs `max_iter`.
        patience: For how many iterations in a row it must be.
        callback: Called with each `Step`; returning True stops the fit.
        progress: Whether to show a bar; by default, on a terminal once a second has passed.
        maximize: Whether the objective should rise.
        checkpoint: Where to save the fit as it goes, and to resume it from.
    """

    max_iter: int
    tol: float
    patience: int = 1
    callback: Callback | None = None
    progress: bool | None = None
    maximize: bool = False
    checkpoint: Saving = None

    def __post_init__(self) -> None:
        if not isinstance(self.max_iter, int | np.integer) or self.max_iter < 0:
            raise ValueError(f"max_iter is {self.max_iter!r}; pass a whole number, 0 or more")
        if not self.tol >= 0:
            raise ValueError(f"tol is {self.tol!r}; pass 0 or more")

    def journal(self, data: Any, **options: Any) -> Journal:
        """Open the checkpoint of a fit to these data with these options, for `run` and its method.

        `max_iter` is not among them, so a fit that it stopped can be taken further.
        """
        require_same(max_iter=self.max_iter)
        return Journal(self.checkpoint, data, tol=self.tol, **options)

    def run(self, iterates: Iterable[Iterate], journal: Journal | None = None) -> Result:
        """Follow a method from its starting point, which it yields first, until it should stop."""
        return self.race(([iterate] for iterate in iterates), journal)[0]

    def race(
        self, rounds: Iterable[Sequence[Iterate]], journal: Journal | None = None
    ) -> list[Result]:
        """Follow several runs that advance together. The callback hears of the leader."""
        journal, runs, iteration = journal or Journal(), list[_Run](), 0
        first = journal.keep("iteration", lambda: iteration)
        if first > self.max_iter:
            raise journal.refuse(f"{first} iterations done, beyond the limit of {self.max_iter}")
        limit = None if self.max_iter == UNLIMITED else self.max_iter
        hidden, wait = None if self.progress is None else not self.progress, not self.progress
        with tqdm(total=limit, initial=first, disable=hidden, delay=wait, leave=False) as bar:
            for iteration, iterates in zip(itertools.count(first), rounds):
                for number, iterate in enumerate(() if runs else iterates):
                    runs.append(_Run(self))
                    runs[-1].follow(journal, number, iterate.params)
                moved = [run.take(iterate) for run, iterate in zip(runs, iterates, strict=True)]
                leader = min(runs, key=lambda run: run.cost)
                bar.set_postfix_str(f"objective {leader.values[-1]:.6g}", refresh=False)
                bar.update(iteration > first)
                news = any(moved) or iteration == first  # a resumed fit says where it stands
                latest = iteration if any(moved) else len(leader.values) - 1
                halt = news and self._tell(Step(latest, leader.values[-1], leader.params))
                over = halt or iteration == self.max_iter or all(run.reason for run in runs)
                journal.save(now=over)
                if over:
                    break
        reason: StopReason = "callback" if halt else "max_iter"
        return [Result(run.params, np.array(run.values), run.reason or reason) for run in runs]

    def _tell(self, step: Step) -> bool:
        answer = self.callback and self.callback(step)
        stop = isinstance(answer, bool | np.bool_) and bool(answer)  # a count of bytes is no "stop"
        return any(processes.gather(stop))


def shared_fit() -> contextlib.ContextDecorator:
    """Return the decorator of a fit that all processes run. An error in one is raised in all."""
    return processes.together()


def require_one_process(what: str, remedy: str) -> None:
    """Refuse a fit that would see only this process's part of the data."""
    if not processes.alone():
        raise ValueError(f"{what} cannot be shared among processes; {remedy}")


@dataclass
class _Run:
    """One run's history and its verdict."""

    loop: Loop
    params: Any = None
    values: list[float] = field(default_factory=list)
    reason: StopReason | None = None
    quiet: int = 0
    moved: bool = False  # to the latest iterate
    was_quiet: int = 0

    @property
    def cost(self) -> float:
        value = self.values[-1]
        return (-value if self.loop.maximize else value) if math.isfinite(value) else math.inf

    def take(self, iterate: Iterate) -> bool:
        """Move to an iterate unless the run has ended or the step failed; say whether it moved."""
        self.moved, self.was_quiet = False, self.quiet
        if self.reason:
            return False
        self.reason = iterate.verdict or (None if math.isfinite(iterate.value) else "non_finite")
        if self.values:
            last = self.values[-1]
            gain = iterate.value - last if self.loop.maximize else last - iterate.value
            if not self.reason and gain < -iterate.rounding:
                self.reason = "decreased" if self.loop.maximize else "increased"
            if self.reason:
                return False
            # For a method that never worsens, a step the wrong way is rounding, and no gain.
            change = gain if math.isfinite(iterate.rounding) else abs(gain)
            small = self.loop.tol > 0 and not iterate.steep and change <= self.loop.tol * abs(last)
            self.quiet = self.quiet + 1 if small else 0
            if self.quiet >= self.loop.patience:
                self.reason = "converged"
        self.params, self.moved = iterate.params, True
        self.values.append(iterate.value)
        return True

    def follow(self, journal: Journal, number: int, like: Any) -> None:
        """Go into each checkpoint, and come back from the saved one."""

        def leaves() -> list[Any]:
            if self.moved:  # the method will propose the same iterate again
                return [np.array(self.values[:-1]), self.was_quiet, None]
            return [np.array(self.values), self.quiet, self.reason, *jax.tree.leaves(self.params)]

        if saved := journal.keep_leaves(f"run {number}", leaves):
            values, self.quiet, self.reason, *params = saved
            self.values = values.tolist()
            if self.reason:
                self.params = jax.tree.unflatten(jax.tree.structure(like), params)


def total(terms: Any) -> float:
    """Add up an objective's terms in float64, where a float32 sum would hide its last gains."""
    with np.errstate(invalid="ignore"):
        return float(np.asarray(terms).sum(dtype=np.float64))


def as_floats(params: Any) -> Any:
    """Return parameters as JAX arrays of floats."""

    def converted(leaf: Any) -> Any:
        dtype = jnp.result_type(leaf, float)
        return jnp.asarray(leaf, dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, dtype)

    return jax.device_put(jax.tree.map(converted, params))
