"""The features of a model: the derivative of its chain's scores with respect to its weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain
from seqjax.chain.structure import Structure
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import as_array
from seqjax.runtime.compiling.programs import Program
from seqjax.semirings import Log
from seqjax.testing.tables import is_silent, tabulated

Weights: TypeAlias = Any
"""Any pytree of float arrays."""


class Features:
    """The Jacobian J of `to_chain` at `weights`. Scores and counts are chains without a mask."""

    def __init__(self, to_chain: Callable[[Weights], Chain | Structure], weights: Weights) -> None:
        self.weights = jax.device_put(jax.tree.map(as_array, weights))
        for path, leaf in jax.tree.leaves_with_path(self.weights):
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                raise TypeError(
                    f"weights{jax.tree_util.keystr(path)} has type {leaf.dtype}; pass floats "
                    "only, and let to_chain close over everything else"
                )
        self.model, self.to_chain = to_chain(self.weights), to_chain
        self.chains = chains = _checked(self.model)
        self._scores = chains.value._replace(mask=None)
        self._work = math.prod(chains.value.unary.shape[:-1]) * chains.cost
        self._pull, self._push = self.compiled(self._pulled), self.compiled(self._pushed)
        self._curvature = self.compiled(self._curved)
        types = map(jnp.result_type, jax.tree.leaves((self.weights, self.model, self._scores)))
        self.precision = max(
            float(jnp.finfo(t).eps) for t in types if jnp.issubdtype(t, jnp.floating)
        )

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function that calls `to_chain`. If `jit` cannot trace it, it runs as it is."""
        program = Program(function)

        def call(*arguments: Any) -> Any:
            try:
                return program(*arguments, work=self._work)
            # `to_chain` may need the values of its weights, which `grad` allows and `jit` does not.
            except (TypeError, IndexError):
                return function(*arguments)

        return call

    def pull(self, counts: Chain) -> Weights:
        """Return `Jᵀ counts`: the counts of features, given those of the scores."""
        return self._pull(self.weights, self._like_scores(counts))

    def push(self, direction: Weights, at: Weights = None) -> Chain:
        """Return `J direction`, by transposing `pull` so that `custom_vjp` is allowed."""
        return self._push(self.weights if at is None else at, direction)

    def curvature(self, counts: Chain, direction: Weights) -> Weights:
        """Return the change in `pull(counts)` along a direction: zero for a linear model."""
        return self._curvature(self.weights, self._like_scores(counts), direction)

    def scores_at(self, weights: Weights) -> Chain:
        """Return the scores for any weights."""
        return _checked(self.to_chain(weights)).value._replace(mask=None)

    def _pulled(self, weights: Weights, counts: Chain) -> Weights:
        return jax.vjp(self.scores_at, weights)[1](counts)[0]

    def _pushed(self, weights: Weights, direction: Weights) -> Chain:
        zeros = jax.tree.map(jnp.zeros_like, self._scores)
        return jax.vjp(lambda counts: self._pulled(weights, counts), zeros)[1](direction)[0]

    def _curved(self, weights: Weights, counts: Chain, direction: Weights) -> Weights:
        return jax.vjp(lambda weights: self._pulled(weights, counts), weights)[1](direction)[0]

    def _like_scores(self, counts: Chain) -> Chain:
        return jax.tree.map(lambda leaf, like: np.asarray(leaf, like.dtype), counts, self._scores)


def _checked(model: Chain | Structure) -> Batch:
    chain = model.to_chain() if isinstance(model, Structure) else model
    return check_chain(tabulated(chain, Log(), True) if is_silent(chain) else chain, dense=True)
