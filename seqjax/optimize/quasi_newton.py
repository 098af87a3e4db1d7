"""L-BFGS, and its orthant-wise form for an L1 penalty, with Optax's directions."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from seqjax.compiling.programs import program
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
ValueAndGrad = Callable[[Tree], tuple[Float[ArrayLike, "..."], Tree]]

_MEMORY = 10
_TRIALS = 30
_WANDERING = 20  # steps in a row with no new low: they only trade one rounding error for another


def lbfgs(
    objective: Callable[..., Float[Array, "..."]],
    params: Tree,
    *,
    args: tuple[Any, ...] = (),
    l1: float = 0.0,
    max_iter: int = 500,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool | None = None,
    checkpoint: Saving = None,
) -> Result:
    """Minimise `objective(params, *args).sum() + l1 · Σ|params|`, by OWL-QN if `l1` is positive.

    The objective may return its terms as an array; they are then added up in float64. The fit has
    converged once the relative gain is below `tol` three times in a row, or is lost in rounding.

    >>> result = lbfgs(lambda x: (x - jnp.array([3.0, 0.2])) ** 2, jnp.zeros(2), l1=1.0)
    >>> result.params.round(3).tolist(), result.stop_reason
    ([2.5, 0.0], 'converged')
    """
    require_one_process("optimize.lbfgs", "call it in a program of one process")
    tell: dict[str, Any] = {"callback": callback, "progress": progress, "checkpoint": checkpoint}
    loop = Loop(max_iter=max_iter, tol=tol, patience=3, **tell)
    journal = loop.journal(args, method="lbfgs", objective=objective, start=params, l1=l1)

    def evaluate(params: Tree) -> tuple[Array, Tree]:
        return terms_and_grad(objective, params, *args, work=math.inf)  # its data are out of sight

    steps = iterates(evaluate, params, l1=l1, journal=journal)
    return loop.run(steps, journal)


@program(static=1, in_fit=True)
def terms_and_grad(objective: Callable[..., Array], params: Tree, *args: Any) -> tuple[Array, Tree]:
    """Return an objective's terms and the gradient of their sum."""
    terms, pull_back = jax.vjp(lambda x: objective(x, *args), params)
    return terms, pull_back(jnp.ones_like(terms))[0]


class _Point(NamedTuple):
    params: Tree
    value: float
    gradient: Tree  # of the smooth part


def iterates(
    evaluate: ValueAndGrad,
    params: Tree,
    *,
    l1: float = 0.0,
    scale: Tree = None,
    journal: Journal | None = None,
) -> Iterator[Iterate]:
    """Yield the start and each step. `scale` is a guess at the weights' relative step sizes."""
    if not l1 >= 0:
        raise ValueError(f"l1 is {l1!r}; pass 0 or more")
    params = as_floats(params)
    scale = jax.tree.map(lambda _: 1.0, params) if scale is None else scale
    penalty = l1 or None

    def visit(params: Tree) -> _Point:
        terms, gradient = evaluate(params)
        return _Point(params, total(terms) + (l1 and l1 * float(_l1_norm(params))), gradient)

    journal = journal or Journal()
    here = _Point(params, 0.0, params) if journal.resumed else visit(params)
    memory, before, fresh = _forget(params), here.gradient, True
    lowest, idle = here.value, 0
    here, memory, before, fresh, lowest, idle = journal.keep(
        "lbfgs", lambda: (here, memory, before, fresh, lowest, idle)
    )
    yield Iterate(here.params, here.value)
    precision = max(float(jnp.finfo(x.dtype).eps) for x in jax.tree.leaves(params))
    while True:
        rounding = 16 * precision * abs(here.value)
        direction, steepest, slope, memory = _direction(
            memory, here.params, here.gradient, before, scale, penalty
        )
        slope = float(slope)
        there = _search(visit, here, direction, steepest, slope, penalty, rounding)
        if there is not None:
            before, here, fresh = here.gradient, there, False
            lowest, idle = (here.value, 0) if here.value < lowest else (lowest, idle + 1)
            yield Iterate(
                here.params, here.value, verdict="converged" if idle > _WANDERING else None
            )
        elif not fresh:  # the remembered curvature may be to blame
            memory, fresh = _forget(params), True
        else:
            flat = -slope <= math.sqrt(precision) * max(abs(here.value), 1)
            yield Iterate(here.params, here.value, verdict="converged" if flat else "stalled")


def _search(
    visit: Callable[[Tree], _Point],
    here: _Point,
    direction: Tree,
    steepest: Tree,
    slope: float,
    l1: float | None,
    rounding: float,
) -> _Point | None:
    """Find a step that meets Wolfe's conditions, or only the first of them under L1.

    Where the gain is lost in the objective's rounding, the slope at the new point decides.
    """
    if not slope < 0:
        return None
    step, low, high, best = 1.0, 0.0, math.inf, None
    for _ in range(_TRIALS):
        there = visit(_move(here.params, direction, step, l1))
        promised, arriving = map(float, _slopes(here.params, there, steepest, l1))
        if not promised < 0:  # the step is too small to change the parameters
            break
        rise = there.value - here.value
        if rise <= 1e-4 * promised or (rise <= rounding and arriving <= -0.8 * promised):
            best = there
            if l1 or arriving >= 0.9 * promised:
                break
            low, step = step, min(4 * step, (step + high) / 2)
        else:
            parabola = -promised / (2 * (rise - promised)) if rise > promised else 0.0
            high, step = step, low + (step - low) * min(max(parabola, 0.1), 0.5)
    return best


@program(in_fit=True)
def _forget(params: Tree) -> optax.ScaleByLBFGSState:
    return optax.scale_by_lbfgs(_MEMORY).init(params)


@program(donate=0, in_fit=True)
def _direction(
    memory: optax.ScaleByLBFGSState,
    params: Tree,
    gradient: Tree,
    before: Tree,
    scale: Tree,
    l1: float | None,
) -> tuple[Tree, Tree, Array, optax.ScaleByLBFGSState]:
    """Return a direction of descent, the gradient with L1's share, and the slope."""
    steepest = _with_l1(params, gradient, l1)
    # Optax learns curvature from the change in what it is given, which must be the smooth part's.
    earlier = jax.tree.map(lambda s, g, b, c: (s - g + b) * c, steepest, gradient, before, scale)
    ascent, memory = optax.scale_by_lbfgs(_MEMORY).update(
        jax.tree.map(jnp.multiply, steepest, scale),
        memory._replace(updates=earlier),
        jax.tree.map(jnp.divide, params, scale),
    )
    direction = jax.tree.map(lambda a, c: -a * c, ascent, scale)
    if l1 is not None:  # a weight at zero may leave it only downhill
        direction = jax.tree.map(
            lambda d, s, x: jnp.where((x == 0) & (d * s >= 0), 0, d), direction, steepest, params
        )
    return direction, steepest, optax.tree.vdot(direction, steepest), memory


def _with_l1(params: Tree, gradient: Tree, l1: float | None) -> Tree:
    """Return the smallest subgradient of the penalised objective."""
    if l1 is None:
        return gradient
    return jax.tree.map(
        lambda x, g: jnp.where(x == 0, g - g.clip(-l1, l1), g + l1 * jnp.sign(x)), params, gradient
    )


@program(in_fit=True)
def _move(params: Tree, direction: Tree, step: float, l1: float | None) -> Tree:
    moved = jax.tree.map(lambda x, d: x + step * d, params, direction)
    if l1 is None:
        return moved
    return jax.tree.map(lambda x, y: jnp.where(x * y < 0, 0, y), params, moved)  # stop at zero


@program(in_fit=True)
def _slopes(origin: Tree, there: _Point, steepest: Tree, l1: float | None) -> tuple[Array, Array]:
    """Return the slope along the whole move, at its start and at its end."""
    move = optax.tree.sub(there.params, origin)
    arriving = _with_l1(there.params, there.gradient, l1)
    return optax.tree.vdot(move, steepest), optax.tree.vdot(move, arriving)


@program(in_fit=True)
def _l1_norm(params: Tree) -> Array:
    return optax.tree.norm(params, ord=1)
