"""What the loop runs: an algorithm is a few functions over an explicit state."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seqjax import pytrees

State = Any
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


@dataclass(frozen=True)
class Iterate:
    """What an algorithm reports of its state.

    Attributes:
        params: The parameters.
        value: Their objective.
        rounding: For a method that never worsens, a bound on the error in `value`. The fit stops
            at a larger step the wrong way.
        small: Whether the step to here was small enough for convergence. By default, its relative
            change in `value` decides.
        remaining_gain: A function that estimates, from the gradient, how much the objective could
            still improve. That must be small too. It is called only once the steps are small.
        stop_reason: Set when there is no further step. The fit then ends at the iterate before.
    """

    params: Any
    value: float
    _: KW_ONLY
    rounding: float = math.inf
    small: bool | None = None
    remaining_gain: Callable[[], float] = lambda: 0.0
    stop_reason: StopReason | None = None


def has_small_gradient(iterate: Iterate, tol: float) -> bool:
    """Whether the gain that remains is at most `tol`, relative to the objective."""
    return iterate.remaining_gain() <= tol * max(abs(iterate.value), 1)


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """An iterative method. Its state is a pytree of arrays and numbers, which checkpoints save.

    Attributes:
        init: `() -> state`.
        evaluate: `state -> (state, iterate)`. It computes the objective without taking a step, and
            is called once, on the first state or on the one that a checkpoint held.
        step: `state -> (state, iterate)`, for the new state. The iterate is None if the iteration
            has more steps to come, as within an epoch.
    """

    init: Callable[[], State]
    evaluate: Callable[[State], tuple[State, Any]]
    step: Callable[[State], tuple[State, Any]]


@pytrees.register
@dataclass(frozen=True)
class _EpochState:
    inner: State
    epoch: int
    batches_done: int
    snapshot: Any
    remaining: Iterator[Any] | None = field(default=None, metadata={"static": True})  # not saved


def by_epoch(
    init: Callable[[], tuple[State, Any]],
    batches: Callable[[int], Iterable[Any]],
    update: Callable[[State, Any], State],
    end_epoch: Callable[[State], tuple[State, Any]],
    measure: Callable[[Any, int], Iterate],
) -> Algorithm:
    """Return the algorithm whose step is one batch, and whose iteration is one epoch.

    `init` and `end_epoch` return the state and a snapshot of it, which `measure(snapshot, epoch)`
    turns into an iterate. `batches(epoch)` must give the same batches in every run.
    """

    def start() -> _EpochState:
        inner, snapshot = init()
        return _EpochState(inner, 0, 0, snapshot)

    def evaluate(state: _EpochState) -> tuple[_EpochState, Iterate]:
        return state, measure(state.snapshot, state.epoch)

    def step(state: _EpochState) -> tuple[_EpochState, Iterate | None]:
        done = state.batches_done
        remaining = state.remaining or itertools.islice(batches(state.epoch), done, None)
        for batch in remaining:
            moved = {"inner": update(state.inner, batch), "batches_done": done + 1}
            return dataclasses.replace(state, **moved, remaining=remaining), None
        inner, snapshot = end_epoch(state.inner)
        return evaluate(_EpochState(inner, state.epoch + 1, 0, snapshot))

    return Algorithm(init=start, evaluate=evaluate, step=step)
