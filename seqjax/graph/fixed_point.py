"""Iterating to a fixed point, and differentiating it without storing the iterations."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Tree = Any


class FixedPoint(NamedTuple):
    """Where an iteration stopped."""

    state: Tree
    converged: Bool[Array, ""]
    iterations: Int[Array, ""]


def iterate(step: Callable[[Tree], Tree], state: Tree, max_iter: int, tol: float) -> FixedPoint:
    """Repeat `step` until no number moves by `tol`, relative to its size if that is above 1."""

    def still(new: Array, old: Array) -> Array:
        close = jnp.abs(new - old) < tol * jnp.maximum(1, jnp.abs(new))
        return (close | ((new == old) & (tol > 0))).all()

    def advance(last: FixedPoint) -> FixedPoint:
        state = step(last.state)
        flags = jax.tree.leaves(jax.tree.map(still, state, last.state))
        return FixedPoint(state, jnp.array(flags, bool).all(), last.iterations + 1)

    def running(last: FixedPoint) -> Array:
        return ~last.converged & (last.iterations < max_iter)

    return lax.while_loop(running, advance, FixedPoint(state, jnp.array(False), jnp.int32(0)))


def solve(
    step: Callable[[Tree, Tree], Tree], params: Tree, start: Tree, max_iter: int, tol: float
) -> FixedPoint:
    """Iterate `step(params, state)`. Derivatives are those of the fixed point."""
    fixed, start = lax.stop_gradient((params, start))
    settled = iterate(functools.partial(step, fixed), start, max_iter, tol)
    if not jax.tree.leaves(start):
        return settled

    def residual(state: Tree) -> Tree:
        return jax.tree.map(jnp.subtract, state, step(params, state))

    def invert(matvec: Callable[[Tree], Tree], target: Tree) -> Tree:
        size = jnp.array([jnp.abs(leaf).max() for leaf in jax.tree.leaves(target)]).max()
        unit = jax.tree.map(lambda leaf: leaf / jnp.where(size > 0, size, 1), target)

        def refine(x: Tree) -> Tree:
            return jax.tree.map(lambda a, b, c: a + (b - c), x, unit, matvec(x))

        return jax.tree.map(lambda leaf: leaf * size, iterate(refine, unit, max_iter, tol).state)

    def tangent(matvec: Callable[[Tree], Tree], target: Tree) -> Tree:
        return lax.custom_linear_solve(matvec, target, invert, invert)

    return settled._replace(state=lax.custom_root(residual, settled.state, lambda _, x: x, tangent))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def stationary(value: Callable[[Tree, Tree], Array], params: Tree, state: Tree) -> Float[Array, ""]:
    """Return `value(params, state)` at a state where it is flat, so only `params` give a slope."""
    return value(params, state)


@stationary.defjvp
def _(value: Callable[..., Array], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    params, state = primals
    slope = jax.jvp(lambda params: value(params, state), (params,), tangents[:1])[1]
    return stationary(value, params, state), slope


def iterations(max_iter: int, tol: float) -> int:
    """Guess how many iterations will run, which decides how much compiling is worth."""
    return min(max_iter, 100) if tol else max_iter


def check_limits(max_iter: int, tol: float) -> None:
    """Refuse limits that make no sense."""
    if max_iter < 0 or not tol >= 0:  # either may be a float, or inf
        raise ValueError(f"max_iter is {max_iter} and tol is {tol}; pass 0 or more for each")
