"""Any Optax optimiser, over minibatches."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from seqjax.optimize.loop import Callback, Iterate, Loop, Result, total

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
) -> Result:
    """Minimise the sum of `objective(params, batch)` over `batches(epoch)`, a batch at a time.

    An iteration is one epoch. Its value is measured afterwards, in a second pass, so that it is
    the objective of the parameters that it is reported with.

    >>> rows = [jnp.array(1.0), jnp.array(3.0)]
    >>> result = descend(lambda x, row: (x - row) ** 2, 0.0, optax.sgd(0.02), lambda _: rows)
    >>> round(float(result.params), 1)
    2.0
    """
    loop = Loop(max_iter=max_iter, tol=tol, patience=3, callback=callback, progress=progress)

    def measure(params: Tree, epoch: int) -> float:
        return sum(total(_terms(objective, params, batch)) for batch in batches(epoch))

    return loop.run(iterates(objective, params, optimizer, batches, measure))


def iterates(
    objective: Callable[[Tree, Any], Array],
    params: Tree,
    optimizer: optax.GradientTransformation,
    batches: Callable[[int], Iterable[Any]],
    measure: Callable[[Tree, int], float],
) -> Iterator[Iterate]:
    """Yield the start and the end of each epoch, valued by `measure`."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}; pass one such as optax.adam(0.01)")
    params = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), params)
    state = optimizer.init(params)
    for epoch in itertools.count():
        yield Iterate(params, measure(params, epoch))
        for batch in batches(epoch):
            params, state = _update(objective, optimizer, params, state, batch)


@functools.partial(jax.jit, static_argnums=0)
def _terms(objective: Callable[..., Array], params: Tree, batch: Any) -> Array:
    return objective(params, batch)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _update(
    objective: Callable[..., Array],
    optimizer: optax.GradientTransformation,
    params: Tree,
    state: optax.OptState,
    batch: Any,
) -> tuple[Tree, optax.OptState]:
    def value_fn(params: Tree) -> Array:
        return objective(params, batch).sum()

    value, grad = jax.value_and_grad(value_fn)(params)
    updates, state = optax.with_extra_args_support(optimizer).update(
        grad, state, params, value=value, grad=grad, value_fn=value_fn
    )
    return optax.apply_updates(params, updates), state
