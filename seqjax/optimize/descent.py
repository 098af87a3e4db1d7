"""Any Optax optimiser, over minibatches."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import optax
from jaxtyping import Array, Float

from seqjax.compiling.programs import Program, program
from seqjax.optimize.checkpoints import Journal, Saving
from seqjax.optimize.loop import (
    Callback,
    Iterate,
    Loop,
    Result,
    as_floats,
    require_one_process,
    total,
)

Tree = Any


def descend(
    objective: Callable[[Tree, Any], Float[Array, "..."]],
    params: Tree,
    optimizer: optax.GradientTransformation,
    batches: Callable[[int], Iterable[Any]],
    *,
    max_iter: int = 100,
    tol: float = 0.0,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: Saving = None,
) -> Result:
    """Minimise the sum of `objective(params, batch)` over `batches(epoch)`, a batch at a time.

    An iteration is one epoch. Its value is measured afterwards, in a second pass, so that it is
    the objective of the parameters that it is reported with. To resume from a `checkpoint`,
    `batches(epoch)` must give the same batches each time.

    >>> rows = [1.0, 3.0]
    >>> result = descend(lambda x, row: (x - row) ** 2, 0.0, optax.sgd(0.02), lambda _: rows)
    >>> round(float(result.params), 1)
    2.0
    """
    require_one_process("optimize.descend", "call it in a program of one process")
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=max_iter, tol=tol, patience=3, **tell)
    options = {"objective": objective, "start": params, "optimizer": optimizer}
    journal = loop.journal(checkpoint and batches(0), method="descend", **options)

    def measure(params: Tree, epoch: int) -> float:
        return sum(
            total(_terms(objective, params, batch, work=math.inf)) for batch in batches(epoch)
        )

    return loop.run(iterates(objective, params, optimizer, batches, measure, journal), journal)


def iterates(
    objective: Callable[[Tree, Any], Array],
    params: Tree,
    optimizer: optax.GradientTransformation,
    batches: Callable[[int], Iterable[Any]],
    measure: Callable[[Tree, int], float],
    journal: Journal,
    *,
    evaluate: Callable[[Tree, Any], tuple[Any, Tree]] | None = None,
    work: float = math.inf,
) -> Iterator[Iterate]:
    """Yield the start and the end of each epoch, valued by `measure`.

    `evaluate`, if given, finds a batch's objective and gradient outside `jit`, as a sum over
    devices and processes must. `work` is that of an epoch, if it is known.
    """
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}; pass one such as optax.adam(0.01)")
    params = as_floats(params)
    state, epoch, done = optimizer.init(params), 0, 0
    latest = params, 0.0 if journal.resumed else measure(params, 0)
    params, state, epoch, done, latest = journal.keep(
        "descent", lambda: (params, state, epoch, done, latest)
    )
    while True:
        yield Iterate(*latest)
        for batch in itertools.islice(batches(epoch), done, None):
            if done:
                journal.save()
            if evaluate is None:
                params, state = _update(objective, optimizer, params, state, batch, work=work)
            else:
                params, state = _apply(optimizer, None, params, state, *evaluate(params, batch))
            done += 1
        epoch, done = epoch + 1, 0
        latest = params, measure(params, epoch)


@program(static=1, in_fit=True)
def _terms(objective: Callable[..., Array], params: Tree, batch: Any) -> Array:
    return objective(params, batch)


@program(static=2, in_fit=True)
def _update(
    objective: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    params: Tree,
    state: optax.OptState,
    batch: Any,
) -> tuple[Tree, optax.OptState]:
    def value_fn(params: Tree) -> Array:
        return objective(params, batch).sum()

    return _step(optimizer, value_fn, params, state, *jax.value_and_grad(value_fn)(params))


def _step(
    optimizer: optax.GradientTransformation,
    value_fn: Callable[[Tree], Array] | None,
    params: Tree,
    state: optax.OptState,
    value: Array,
    grad: Tree,
) -> tuple[Tree, optax.OptState]:
    updates, state = optax.with_extra_args_support(optimizer).update(
        grad, state, params, value=value, grad=grad, value_fn=value_fn or _no_search
    )
    return optax.apply_updates(params, updates), state


_apply = Program(_step, static=2, in_fit=True)


def _no_search(params: Tree) -> Array:
    raise ValueError(
        "an optimizer with a line search runs on one device; fit under jax.default_device(...)"
    )
