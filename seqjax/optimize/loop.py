"""The loop around every fit: history, stopping rules, progress bar, callback and checkpoints."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from seqjax.checks import require_counts
from seqjax.optimize.algorithms import Algorithm, Iterate, State, StopReason
from seqjax.optimize.checkpoints import Checkpointer, CheckpointLike, Contents, require_same
from seqjax.optimize.stopping import EarlyStopping, Run
from seqjax.runtime.compiling import users
from seqjax.scale import processes
from seqjax.storage.pickles import pickled_as

UNLIMITED = 2**62
# How far a saved objective can move by rounding, on the same machine and on another.
_ROUNDING, _OTHER_MACHINE = 3e-7, 1e-4


class Step(NamedTuple):
    """What a callback gets. Iteration 0 is the start; a resumed fit repeats its latest step."""

    iteration: int
    value: float
    params: Any


@pickled_as("optimize.Result")
class Result(NamedTuple):
    """The last good parameters, the objective from the start up to them, and why it stopped."""

    params: Any
    values: Float[np.ndarray, " iterations"]
    stop_reason: StopReason


Callback = Callable[[Step], object]


@dataclass(frozen=True)
class Loop:
    """The options that every fit shares.

    Attributes:
        max_iter: The most iterations to run.
        tol: Stop once the objective's relative change is below this; 0 runs `max_iter`.
        callback: Called with each `Step`; returning True stops the fit.
        progress: Whether to show a bar; by default, on a terminal once a second has passed.
        checkpoint: Where to save the fit as it goes, and to resume it from.
        patience: For how many iterations in a row the change must be below `tol`.
        period: If not 0, the change is that over so many iterations.
        maximize: Whether the objective should rise.
    """

    max_iter: int
    tol: float
    callback: Callback | None = None
    progress: bool | None = None
    checkpoint: CheckpointLike = None
    _: KW_ONLY
    patience: int = 1
    period: int = 0
    maximize: bool = False

    def __post_init__(self) -> None:
        require_counts(0, max_iter=self.max_iter)
        if not self.tol >= 0:
            raise ValueError(f"tol is {self.tol!r}; pass 0 or more")

    def checkpointer(self, data: Any, **options: Any) -> Checkpointer:
        """Open the checkpoint of a fit to these data with these options.

        `max_iter` is not among them, so a fit that it stopped can be taken further.
        """
        require_same(max_iter=self.max_iter)
        return Checkpointer(self.checkpoint, data, tol=self.tol, **options)

    @users.one_call()
    def run(
        self,
        algorithm: Algorithm,
        checkpointer: Checkpointer | None = None,
        early_stopping: EarlyStopping | None = None,
    ) -> tuple[list[Result], State]:
        """Step until the fit should stop. Return the result of each run, and the last state.

        There is one run, unless the algorithm advances several restarts together and reports a
        list of iterates. The callback then gets the best of them.
        """
        checkpointer = checkpointer or Checkpointer()
        state = checkpointer.restore(algorithm.init())
        resumed = checkpointer.part("iteration", 0)
        first = resumed or 0
        if first > self.max_iter:
            raise checkpointer.refuse(
                f"{first} iterations done, beyond the limit of {self.max_iter}"
            )
        state, found = algorithm.evaluate(state)
        iteration, iterates = first, _listed(found)
        runs = [Run(self.tol, self.patience, self.maximize, self.period) for _ in iterates]
        parts: dict[str, Any] = {f"run {number}": run for number, run in enumerate(runs)}
        if early_stopping:
            parts["early stopping"] = early_stopping
        if resumed is not None:
            for name, part in parts.items():
                part.restore(functools.partial(checkpointer.part, name), iterates[0].params)
            objectives = checkpointer.part("objectives", [0.0] * len(runs)) or []
            for before, now, run in zip(objectives, iterates, runs, strict=False):
                change = run.relative_change(before, float(now.value))
                if not change <= _OTHER_MACHINE:
                    difference = f"an objective of {before:.6g} rather than {now.value:.6g}"
                    raise checkpointer.refuse(f"{difference} at its last step")
                if change > _ROUNDING and len(runs) == 1:  # it may be a small edit
                    run.reopen()

        def contents() -> Contents:
            own = {"iteration": iteration, "state": state}
            own["objectives"] = [float(iterate.value) for iterate in iterates]
            return own | {name: part.saved() for name, part in parts.items()}

        limit = None if self.max_iter == UNLIMITED else self.max_iter
        with progress_bar(self.progress, total=limit, initial=first) as bar:
            while True:
                moved = [run.take(iterate) for run, iterate in zip(runs, iterates, strict=True)]
                best = min(runs, key=lambda run: run.cost)
                bar.set_postfix_str(f"objective {best.values[-1]:.6g}", refresh=False)
                bar.update(iteration > first)
                if early_stopping and any(moved):
                    early_stopping.update(iteration, best.params)
                number = iteration if any(moved) else len(best.values) - 1
                latest = Step(number, best.values[-1], best.params)
                reason: Any = None
                if (any(moved) or iteration == first) and self._callback_stops(latest):
                    reason = "callback"
                elif iteration == self.max_iter:
                    reason = "max_iter"
                elif early_stopping and early_stopping.has_stalled:
                    reason = "stalled"
                over = bool(reason) or all(run.reason for run in runs)
                checkpointer.save(contents, now=over)
                if over:
                    break
                state, found = algorithm.step(state)
                while found is None:
                    checkpointer.save(contents)
                    state, found = algorithm.step(state)
                iteration, iterates = iteration + 1, _listed(found)
        return [
            Result(run.params, np.array(run.values), run.reason or reason) for run in runs
        ], state

    def _callback_stops(self, step: Step) -> bool:
        with users.between_calls():
            answer = self.callback and self.callback(step)
        return any(processes.gather(is_stop(answer)))


def is_stop(answer: object) -> bool:
    """Whether a callback asked to stop. Only True does, since `file.write` returns a number."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def _listed(iterates: Iterate | list[Iterate]) -> list[Iterate]:
    return iterates if isinstance(iterates, list) else [iterates]


def progress_bar(progress: bool | None, *arguments: Any, **options: Any) -> tqdm:
    """Return a bar that follows a fit's `progress` option."""
    hidden = None if progress is None else not progress
    return tqdm(*arguments, disable=hidden, delay=not progress, leave=False, **options)


def converting(callback: Callback | None, convert: Callable[[Any], Any]) -> Callback | None:
    """Return a callback that passes each step on, with its `params` converted."""
    return callback and (lambda step: callback(step._replace(params=convert(step.params))))


def shared_fit() -> contextlib.ContextDecorator:
    """Return the decorator of a fit that all processes run. An error in one is raised in all."""
    return processes.together()


def require_one_process(what: str, remedy: str) -> None:
    """Refuse a fit that would see only this process's part of the data."""
    if not processes.alone():
        raise ValueError(f"{what} cannot be shared among processes; {remedy}")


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
