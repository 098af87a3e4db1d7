"""Newton's method for an objective that is a sum over states, and perhaps over columns too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool, Float

Step = Float[Array, "states columns coordinates"]

TRIES = 12
"""How many lengths a step is tried at. Each is a quarter of the one before, and the last is 0."""

_FLAT = 1e-6  # a curvature, for each observation, that is lost in rounding


class Quadratic(NamedTuple):
    """An objective to second order about a step of zero. Those of different data add up.

    Attributes:
        gradient: Its slope.
        curvature: Minus its Hessian, in one block for each state and column.
        weight: How many observations each state has.
        length: The share of Newton's step to take, if not all of it.
    """

    gradient: Step
    curvature: Float[Array, "states columns coordinates coordinates"]
    weight: Float[Array, " states"]
    length: Float[Array, ""] | None = None

    def plus(self, objective: Callable[[Step], Any]) -> "Quadratic":
        """Add another objective, such as a log prior."""
        other = expand(lambda step: jnp.asarray(objective(step), step.dtype), self.gradient, None)
        return self._replace(
            gradient=self.gradient + other.gradient, curvature=self.curvature + other.curvature
        )


def expand(objective: Callable[[Step], Array], like: Step, weight: Any) -> Quadratic:
    """Differentiate twice. No term may depend on two blocks, so one product serves them all."""
    gradient, hessian_times = jax.linearize(jax.grad(objective), jnp.zeros_like(like))
    return Quadratic(gradient, -jax.vmap(hessian_times, out_axes=-1)(unit_steps(like)), weight)


def unit_steps(like: Step) -> Float[Array, "coordinates states columns coordinates"]:
    """Return, for each coordinate, the step that moves it by 1 in every block."""
    size = like.shape[-1]
    return jnp.broadcast_to(jnp.eye(size, dtype=like.dtype)[:, None, None], (size, *like.shape))


def step(
    quadratic: Quadratic,
    reach: Float[Any, " coordinates"],
    frozen: Bool[Array, "states columns coordinates"],
    shared: Bool[Array, "states columns coordinates"] | None = None,
) -> Step:
    """Return a step uphill, which is Newton's near a maximum and does not depend on the units.

    No coordinate moves much beyond its `reach`, which is infinite for one that has units.
    A `shared` coordinate moves alike in all states.
    """
    gradient, curvature, weight, length = quadratic
    reach = jnp.broadcast_to(jnp.asarray(reach, gradient.dtype), gradient.shape)
    flat = _FLAT * weight[:, None, None] / reach**2
    if shared is None:
        found = jax.vmap(jax.vmap(_solve))(gradient, curvature, reach, flat, frozen)
    else:
        found = jax.vmap(_solve_shared, 1, 1)(gradient, curvature, reach, flat, frozen, shared)
    return found if length is None else length * found


def is_inexact(statistics: Any) -> bool:
    """Whether a pytree holds a `Quadratic`, whose step may overshoot."""
    return any(map(_is_quadratic, jax.tree.leaves(statistics, _is_quadratic)))


def shortened(statistics: Any, length: Array) -> Any:
    """Ask every `Quadratic` in a pytree for this share of its step."""
    return jax.tree.map(
        lambda node: node._replace(length=length) if _is_quadratic(node) else node,
        statistics,
        is_leaf=_is_quadratic,
    )


def length_at(attempt: Any, dtype: Any) -> Any:
    """Return the share of the step to take at an attempt, counted from 0."""
    return (attempt < TRIES - 1).astype(dtype) * 0.25 ** attempt.astype(dtype)


def backtrack(
    propose: Callable[[Array], Any], improves: Callable[[Any], Array], old: Any
) -> tuple[Any, Array]:
    """Return the first `propose(length)` that improves on `old`, and that length."""
    dtype = jnp.result_type(*jax.tree.leaves(old))

    def attempt(state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        new = propose(length_at(state[0], dtype))
        return state[0] + 1, new, improves(new)

    count, new, _ = jax.lax.while_loop(
        lambda state: ~state[2] & (state[0] < TRIES), attempt, (jnp.int32(0), old, jnp.array(False))
    )
    return new, length_at(count - 1, dtype)


def _is_quadratic(node: Any) -> bool:
    return isinstance(node, Quadratic)


def _solve(gradient: Array, curvature: Array, reach: Array, flat: Array, frozen: Array) -> Array:
    gradient = jnp.where(frozen, 0, gradient)
    curvature = jnp.where(frozen[:, None] | frozen[None], 0, (curvature + curvature.T) / 2)
    damping = abs(gradient) / reach + flat
    sizes = abs(curvature.diagonal()) + damping
    unit = jnp.where(sizes < jnp.finfo(sizes.dtype).tiny ** 0.8, 0, jax.lax.rsqrt(sizes))
    scaled = curvature * unit[:, None] * unit[None]
    return unit * _uphill(scaled, damping * unit * unit + _FLAT, gradient * unit)


@sequential_vmap  # on a CPU, several batched factorisations at once can wait for ever
def _uphill(curvature: Array, damping: Array, gradient: Array) -> Array:
    """Solve with each eigenvalue's size, so that a saddle repels."""
    values, vectors = jnp.linalg.eigh(curvature)
    positive = jnp.dot(vectors * abs(values)[None], vectors.T, precision="highest")
    return jnp.linalg.solve(positive + jnp.diag(damping), gradient)


def _solve_shared(
    gradient: Array, curvature: Array, reach: Array, flat: Array, frozen: Array, shared: Array
) -> Array:
    """Solve for all states at once, with each shared coordinate held in the first state's place."""
    own = jnp.arange(gradient.size).reshape(gradient.shape)
    place = jnp.where(shared, own[:1], own)

    def gathered(values: Array) -> Array:
        return jnp.zeros(own.size, values.dtype).at[place].add(values)

    whole = jnp.zeros((own.size, own.size), curvature.dtype)
    whole = whole.at[place[:, :, None], place[:, None]].add(curvature)
    held = gathered(frozen.astype(jnp.int32)) > 0
    return _solve(gathered(gradient), whole, reach.ravel(), gathered(flat), held)[place]
