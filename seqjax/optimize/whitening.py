"""Maximising a log-likelihood by L-BFGS, in coordinates in which its information is the identity.

The information is the sum of the outer products of the terms' slopes (Berndt, Hall, Hall and
Hausman 1974), by finite differences. It is measured again every few steps, and before a verdict.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqjax.optimize import quasi_newton
from seqjax.optimize.algorithms import Algorithm, Iterate

Vector = Float[np.ndarray, " parameters"]
Likelihood = Callable[[Vector], tuple[Float[np.ndarray, " terms"], Vector]]
"""Returns the terms of a log-likelihood, and the gradient of their sum."""

_ROUND = 20  # steps in one set of coordinates
_MOST_PARAMETERS = 256  # beyond which they are taken as they come
_PROBE = 0.05  # the sum of the squared changes in the terms that a finite difference aims for
_UNRESOLVED = 0.01  # a promised gain that rounding can hide from a line search


class _State(NamedTuple):
    origin: Vector
    widths: Vector  # of the finite differences
    axes: Any  # the parameters are `origin + axes @ z`
    search: Any  # the state of L-BFGS over z
    age: int  # the steps since the axes were measured


def algorithm(likelihood: Likelihood, start: np.ndarray, tol: float, weight: float) -> Algorithm:
    """Return the method. `weight` is how many times each term counts, on average."""

    def search(origin: Vector, axes: Any) -> Algorithm:
        def value_and_grad(z: Any) -> tuple[Any, Any]:
            terms, gradient = likelihood(origin + np.dot(axes, np.float64(z)))
            return -terms / weight, -np.dot(gradient, axes).astype(start.dtype) / weight

        return quasi_newton.algorithm(value_and_grad, np.zeros_like(start))

    def renewed(origin: Vector, widths: Vector) -> _State:
        axes: Any = 1.0
        if len(origin) <= _MOST_PARAMETERS:
            axes, widths = _axes(lambda x: likelihood(x)[0] / weight, origin, widths)
        inner = search(origin, axes)
        return _State(origin, widths, axes, inner.evaluate(inner.init())[0], 0)

    def position(state: _State) -> Vector:
        return state.origin + np.dot(state.axes, np.float64(state.search.here.params))

    def promised(state: _State) -> float:
        return float(np.square(np.float64(state.search.here.gradient)).sum()) / 2

    def report(state: _State, **verdict: Any) -> tuple[_State, Iterate]:
        value, small = -state.search.here.value * weight, not state.age and promised(state) <= tol
        return state, Iterate(position(state), value, small=small, **verdict)

    def step(state: _State) -> tuple[_State, Iterate]:
        inner, found = search(state.origin, state.axes).step(state.search)
        moved = state._replace(search=inner, age=state.age + 1)
        if found.stop_reason and not state.age:
            return report(
                state, stop_reason="converged" if promised(state) <= _UNRESOLVED else "stalled"
            )
        if found.stop_reason or moved.age >= _ROUND or promised(moved) <= tol:
            moved = renewed(position(moved), moved.widths)
        return report(moved)

    def evaluate(state: _State) -> tuple[_State, Iterate]:
        inner, _ = search(state.origin, state.axes).evaluate(state.search)
        return report(state._replace(search=inner))

    def init() -> _State:
        return renewed(
            start.astype(float), np.where(start == 0, 1e-3, 1e-3 * abs(np.float64(start)))
        )

    return Algorithm(init=init, evaluate=evaluate, step=step)


def _axes(terms: Callable[[Vector], Any], origin: Vector, widths: Vector) -> tuple[Any, Vector]:
    """Return directions along which a step of 1 is one standard error, and the probes' widths."""
    here = terms(origin)
    if not np.isfinite(here).all():
        return np.eye(len(origin)), widths

    def difference(direction: Vector, width: float) -> tuple[Any, float]:
        """Widen or narrow a probe until it changes the terms a little."""
        for attempt in range(16):
            sides = [sign * (terms(origin + sign * width * direction) - here) for sign in (1, -1)]
            sides = [side for side in sides if np.isfinite(side).all()]
            size = max((float(side @ side) for side in sides), default=math.inf)
            if _PROBE / 10 < size < 10 * _PROBE:
                break
            factor = np.clip(math.sqrt(_PROBE / size) if size else math.inf, 0.01, 10)
            width *= math.sqrt(factor) if size and attempt > 3 else factor  # so as not to cycle
        return (np.mean(sides, 0) if sides else 0 * here), width

    columns, widths = map(np.array, zip(*map(difference, np.eye(len(origin)), widths), strict=True))
    values, vectors = np.linalg.eigh(columns @ columns.T)
    return widths[:, None] * vectors / np.sqrt(np.maximum(values, 1e-6 * _PROBE)), widths
