"""L-BFGS, and its orthant-wise form for an L1 penalty, with Optax's directions."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from seqjax.checks import require_numbers
from seqjax.optimize.algorithms import Algorithm, Iterate, StopReason, has_small_gradient
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, Result, as_floats, require_one_process, total
from seqjax.runtime.compiling.programs import Program, program
from seqjax.runtime.eager import eager

Tree = Any
ValueAndGrad = Callable[[Tree], tuple[Float[ArrayLike, "..."], Tree]]

_MEMORY = 10
_TRIALS = 30
_MOST_IDLE_STEPS = 20  # in a row with no new low, after which only rounding errors change


@eager("optax.lbfgs", keeps_mesh=True)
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
    checkpoint: CheckpointLike = None,
) -> Result:
    """Minimise `objective(params, *args).sum() + l1 · Σ|params|`, by OWL-QN if `l1` is positive.

    The objective may return its terms as an array; they are then added up in float64. The fit has
    converged once the relative gain is below `tol` three times in a row, or is lost in rounding.

    >>> result = lbfgs(lambda x: (x - jnp.array([3.0, 0.2])) ** 2, jnp.zeros(2), l1=1.0)
    >>> result.params.round(3).tolist(), result.stop_reason
    ([2.5, 0.0], 'converged')
    """
    require_one_process("optimize.lbfgs", "call it in a program of one process")
    loop = Loop(max_iter, tol, callback, progress, checkpoint, patience=3)
    options = {"objective": objective, "start": params, "l1": l1}
    checkpointer = loop.checkpointer(args, method="lbfgs", **options)

    def evaluate(params: Tree) -> tuple[Array, Tree]:
        return terms_and_grad(objective, params, *args, work=math.inf)  # the work is unknown

    [result], _ = loop.run(algorithm(evaluate, params, l1=l1), checkpointer)
    return result


@program(static=1, in_fit=True, shards_itself=True)
def terms_and_grad(objective: Callable[..., Array], params: Tree, *args: Any) -> tuple[Array, Tree]:
    """Return an objective's terms and the gradient of their sum."""
    terms, pull_back = jax.vjp(lambda x: objective(x, *args), params)
    return terms, pull_back(jnp.ones_like(terms))[0]


class _Point(NamedTuple):
    params: Tree
    value: float
    gradient: Tree  # of the smooth part


class _State(NamedTuple):
    here: _Point
    memory: optax.ScaleByLBFGSState
    last_gradient: Tree
    memory_is_empty: bool = True
    lowest: float = math.inf
    steps_since_lowest: int = 0


def algorithm(
    value_and_grad: ValueAndGrad,
    params: Tree,
    *,
    l1: float = 0.0,
    scale: Tree = None,
    history: int = _MEMORY,
    epsilon: float = 0.0,
    remaining_gain: Callable[[Tree, bool], float] | None = None,
) -> Algorithm:
    """Return L-BFGS from `params`, with a memory of `history` steps.

    `scale` is a guess at the weights' relative step sizes. A gradient no longer than `epsilon`
    times the weights, or than `epsilon`, ends the fit. `remaining_gain` estimates how much the
    objective could still fall, given the gradient and whether the line search has given up.
    """
    require_numbers(l1=l1)
    params, penalty = as_floats(params), l1 or None
    scale = jax.tree.map(lambda _: 1.0, params) if scale is None else scale
    precision = max(float(jnp.finfo(x.dtype).eps) for x in jax.tree.leaves(params))

    def visit(params: Tree) -> _Point:
        terms, gradient = value_and_grad(params)
        return _Point(params, total(terms) + (l1 and l1 * float(_l1_norm(params))), gradient)

    def iterate(point: _Point, has_ended: bool = False) -> Iterate:
        def left() -> float:
            slope = _steepest(point.params, point.gradient, l1) if l1 else point.gradient
            return remaining_gain(slope, has_ended) if remaining_gain else 0.0

        return Iterate(point.params, point.value, remaining_gain=left)

    def init() -> _State:
        return _State(_Point(params, math.inf, params), _empty_memory(history, params), params)

    def evaluate(state: _State) -> tuple[_State, Iterate]:
        here = visit(state.here.params)
        state = state._replace(here=here, lowest=min(state.lowest, here.value))
        return state, iterate(here)

    def step(state: _State) -> tuple[_State, Iterate]:
        here, memory, last_gradient, memory_is_empty, lowest, idle = state
        direction, steepest, slope, memory = _direction(
            memory, here.params, here.gradient, last_gradient, scale, penalty
        )
        is_short = epsilon and _length(steepest) <= epsilon * max(float(_length(here.params)), 1)
        if is_short and has_small_gradient(iterate(here), epsilon):
            state = state._replace(memory=memory)
            return state, Iterate(here.params, here.value, stop_reason="converged")
        slope, rounding = float(slope), 16 * precision * abs(here.value)
        there = _search(visit, here, direction, steepest, slope, penalty, rounding)
        reason: StopReason | None
        if there is not None:
            lowest, idle = (there.value, 0) if there.value < lowest else (lowest, idle + 1)
            state = _State(there, memory, here.gradient, False, lowest, idle)
            reason = "converged" if idle > _MOST_IDLE_STEPS else None
        elif not memory_is_empty:  # the remembered curvature may have misled the search
            return step(state._replace(memory=_empty_memory(history, params), memory_is_empty=True))
        else:
            flat = -slope <= math.sqrt(precision) * max(abs(here.value), 1)
            state = state._replace(memory=memory, memory_is_empty=False)
            reason = "converged" if flat else "stalled"
        found = iterate(state.here, has_ended=reason is not None)
        if reason and not has_small_gradient(found, math.sqrt(precision)):
            reason = "stalled"
        return state, dataclasses.replace(found, stop_reason=reason)

    return Algorithm(init=init, evaluate=evaluate, step=step)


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
    if l1:  # its estimate of curvature can be far too low, and wild scores are slow to evaluate
        step = min(step, 4 * max(float(_length(here.params)), 1) / float(_length(direction)))
    for _ in range(_TRIALS):
        there = visit(_move(here.params, direction, step, l1))
        remaining_gaind, arriving = map(float, _slopes(here.params, there, steepest, l1))
        if not remaining_gaind < 0:  # the step is too small to change the parameters
            break
        rise = there.value - here.value
        if rise <= 1e-4 * remaining_gaind or (
            rise <= rounding and arriving <= -0.8 * remaining_gaind
        ):
            best = there
            if l1 or arriving >= 0.9 * remaining_gaind:
                break
            low, step = step, min(4 * step, (step + high) / 2)
        else:
            parabola = (
                -remaining_gaind / (2 * (rise - remaining_gaind)) if rise > remaining_gaind else 0.0
            )
            high, step = step, low + (step - low) * min(max(parabola, 0.1), 0.5)
    return best


@program(in_fit=True)
def _length(tree: Tree) -> Array:
    return optax.tree.norm(tree)


@program(static=1, in_fit=True)
def _empty_memory(history: int, params: Tree) -> optax.ScaleByLBFGSState:
    return optax.scale_by_lbfgs(history).init(params)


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
    ascent, memory = optax.scale_by_lbfgs(len(memory.weights_memory)).update(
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


_steepest = Program(_with_l1, in_fit=True)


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
