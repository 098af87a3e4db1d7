"""The features of a model: the derivative of its chain's scores with respect to its weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.arrays import as_array
from seqjax.chain.checks import check_chain
from seqjax.chain.types import Chain
from seqjax.compiling.programs import Program

Weights: TypeAlias = Any
"""Any pytree of float arrays."""

# No one step size suits both high curvature and float32 rounding, so each score uses its best.
_STEPS = 2.0 ** -np.arange(2, 15, 3)
_TOLERANCE = 0.05


class Features:
    """The Jacobian J of `to_chain` at `weights`. Scores and counts are chains without a mask."""

    def __init__(self, to_chain: Callable[[Weights], Chain], weights: Weights) -> None:
        self.weights = jax.device_put(jax.tree.map(as_array, weights))
        for path, leaf in jax.tree.leaves_with_path(self.weights):
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                raise TypeError(
                    f"weights{jax.tree_util.keystr(path)} has type {leaf.dtype}; pass floats "
                    "only, and let to_chain close over everything else"
                )
        self.chain = to_chain(self.weights)
        self._to_chain = to_chain
        chains = check_chain(self.chain, dense=True)
        self._scores = chains.value._replace(mask=None)
        self._work = math.prod(chains.value.unary.shape[:-1]) * chains.cost
        self._pull, self._push = self.compiled(self._pulled), self.compiled(self._pushed)
        self._curvature = self.compiled(self._curved)
        types = map(jnp.result_type, jax.tree.leaves((self.weights, self.chain[:4], self._scores)))
        self.precision = max(
            float(jnp.finfo(t).eps) for t in types if jnp.issubdtype(t, jnp.floating)
        )

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that calls `to_chain` as one program, if `jit` can trace it."""
        program = Program(function)

        def call(*arguments: Any) -> Any:
            try:
                return program(*arguments, work=self._work)
            except (TypeError, IndexError):  # it reads the values of its weights, as `grad` allows
                return function(*arguments)

        return call

    def pull(self, counts: Chain) -> Weights:
        """Return `Jᵀ counts`: the counts of features, given those of the scores."""
        return self._pull(self.weights, self._like_scores(counts))

    def push(self, direction: Weights) -> Chain:
        """Return `J direction`, by transposing `pull` so that `custom_vjp` is allowed."""
        return self._push(self.weights, direction)

    def curvature(self, counts: Chain, direction: Weights) -> Weights:
        """Return the change in `pull(counts)` along a direction: zero for a linear model."""
        return self._curvature(self.weights, self._like_scores(counts), direction)

    def check(self, direction: Weights) -> None:
        """Compare J with central differences, moving one array of weights at a time."""
        leaves, structure = jax.tree.flatten_with_path(jax.device_get(self.weights))
        for n, ((path, leaf), noise) in enumerate(
            zip(leaves, jax.tree.leaves(direction), strict=True)
        ):
            moves = [np.zeros_like(other) for _, other in leaves]
            moves[n] = np.where(np.isfinite(leaf), noise * np.maximum(abs(leaf), 1), 0).astype(
                leaf.dtype
            )
            move = jax.tree.unflatten(structure, moves)
            self._check_along(move, f"weights{jax.tree_util.keystr(path)}")

    def _check_along(self, move: Weights, name: str) -> None:
        start = jax.device_get(self.weights)

        def moved(step: float) -> Float[np.ndarray, " scores"]:
            weights = jax.tree.map(lambda w, m: (w + step * m).astype(w.dtype), start, move)
            return _flat(self._scores_at(jax.device_put(weights)))

        scores, slopes = _flat(self._scores), _flat(self.push(move))
        with np.errstate(invalid="ignore"):  # bans, padding, and steps out of the domain give NaN
            differences = [(moved(step) - moved(-step)) / (2 * step) for step in _STEPS]
            errors = np.fmin.reduce(np.abs(np.stack(differences) - slopes))
        usable = np.isfinite(errors)
        rounding = self.precision * (1 + np.abs(scores[usable])) / _STEPS[1]
        error = np.linalg.norm(np.maximum(errors[usable] - rounding, 0))
        if error > _TOLERANCE * (size := np.linalg.norm(slopes[usable])):
            raise AssertionError(
                f"the derivative of to_chain with respect to {name} disagrees with finite "
                f"differences: it has norm {size:.3g} along a random direction, and is off by "
                f"{error:.3g}; look for a stop_gradient or a wrong custom derivative"
            )

    def _pulled(self, weights: Weights, counts: Chain) -> Weights:
        return jax.vjp(self._scores_at, weights)[1](counts)[0]

    def _pushed(self, weights: Weights, direction: Weights) -> Chain:
        zeros = jax.tree.map(jnp.zeros_like, self._scores)
        return jax.vjp(lambda counts: self._pulled(weights, counts), zeros)[1](direction)[0]

    def _curved(self, weights: Weights, counts: Chain, direction: Weights) -> Weights:
        return jax.vjp(lambda weights: self._pulled(weights, counts), weights)[1](direction)[0]

    def _scores_at(self, weights: Weights) -> Chain:
        return check_chain(self._to_chain(weights), dense=True).value._replace(mask=None)

    def _like_scores(self, counts: Chain) -> Chain:
        return jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), counts, self._scores)


def _flat(scores: Chain) -> Float[np.ndarray, " scores"]:
    return np.concatenate(
        [np.asarray(leaf, np.float64).ravel() for leaf in jax.tree.leaves(scores)]
    )
