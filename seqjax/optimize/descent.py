"""Any Optax optimiser, over minibatches."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from seqjax.optimize.algorithms import Algorithm, Iterate, by_epoch
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, Result, as_floats, require_one_process, total
from seqjax.runtime.compiling.programs import Program, program
from seqjax.runtime.eager import eager

Tree = Any


@eager("the optimizer's own update", keeps_mesh=True)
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
    checkpoint: CheckpointLike = None,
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
    loop = Loop(max_iter, tol, callback, progress, checkpoint, patience=3)
    options = {"objective": objective, "start": params, "optimizer": optimizer}
    data = checkpoint and batches(0)
    checkpointer = loop.checkpointer(data, method="descend", **options)

    def measure(params: Tree, epoch: int) -> float:
        return sum(
            total(_terms(objective, params, batch, work=math.inf)) for batch in batches(epoch)
        )

    def learn(params: Tree, state: optax.OptState, batch: Any) -> tuple[Tree, optax.OptState]:
        return update(objective, optimizer, params, state, batch, work=math.inf)

    [result], _ = loop.run(algorithm(params, optimizer, batches, learn, measure), checkpointer)
    return result


def algorithm(
    params: Tree,
    optimizer: optax.GradientTransformation,
    batches: Callable[[int], Iterable[Any]],
    learn: Callable[[Tree, optax.OptState, Any], tuple[Tree, optax.OptState]],
    measure: Callable[[Tree, int], float],
) -> Algorithm:
    """Return descent by `learn(params, state, batch)`, with `measure(params, epoch)` to report."""
    return by_epoch(
        init=lambda: ((start := init(optimizer, params)), start[0]),
        batches=batches,
        update=lambda state, batch: learn(*state, batch),  # type: ignore[call-arg]
        end_epoch=lambda state: (state, state[0]),
        measure=lambda params, epoch: Iterate(params, measure(params, epoch)),
    )


def init(optimizer: optax.GradientTransformation, params: Tree) -> tuple[Tree, optax.OptState]:
    """Return the parameters as floats, and the optimiser's first state."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}; pass one such as optax.adam(0.01)")
    params = as_floats(params)

    def firm(leaf: Any) -> Any:  # a step makes a weak type strong, and would then compile again
        return jax.device_put(np.asarray(leaf)) if getattr(leaf, "weak_type", False) else leaf

    return params, jax.tree.map(firm, optimizer.init(params))


@program(static=1, in_fit=True, shards_itself=True)
def _terms(objective: Callable[..., Array], params: Tree, batch: Any) -> Array:
    return objective(params, batch)


@program(static=2, in_fit=True, shards_itself=True)
def update(
    objective: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    params: Tree,
    state: optax.OptState,
    batch: Any,
) -> tuple[Tree, optax.OptState]:
    """Take one step down `objective(params, batch).sum()`."""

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


apply_gradient = Program(_step, static=2, in_fit=True, shards_itself=True)
"""Takes one step along a gradient that was summed over devices or processes."""


def _no_search(params: Tree) -> Array:
    raise ValueError(
        "an optimizer with a line search runs on one device; fit under jax.default_device(...)"
    )
