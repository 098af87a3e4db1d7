"""How large each feature is, which sets the steps of its weights and when they have converged."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from seqjax.crf import linear
from seqjax.crf.entries import Scattered
from seqjax.crf.features import Sparse
from seqjax.crf.model import CRF
from seqjax.crf.packed import PackedBatch
from seqjax.crf.problem import Problem
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.runtime.compiling.programs import Runner, program


class Sizes(NamedTuple):
    """What the sizes of the features imply for each row of weights.

    Attributes:
        steps: The relative length of its steps.
        least: A low guess at the square root of the loss's curvature along it, in which no feature
            counts as larger than 1. Convergence is tested with this, because a large feature can
            hide a gain behind its mean, or behind another feature that nearly cancels it.
        usual: The same guess from the feature's true size. It serves only when rounding has ended
            the fit, to tell "converged" from "stalled".
    """

    steps: CRF
    least: CRF
    usual: CRF

    @classmethod
    def of(cls, problem: Problem, l2: float) -> Self:
        """Measure the features, in one pass."""
        once = Runner.for_fit(problem._work / 16, iterations=1)
        sums = problem._feed.total(_sums, problem.weights, runner=once)[1]
        return cls(*_from_sums(*sums, l2))

    def remaining_gain(self, gradient: CRF, has_ended: bool = False) -> float:
        """Return the most that moving one weight could gain."""
        return float(_remaining_gain(gradient, self.usual if has_ended else self.least))


def with_gradient_test(algorithm: Algorithm, problem: Problem, l2: float) -> Algorithm:
    """Let a method that never sees the whole gradient converge only where that is small."""
    sizes = functools.cache(lambda: Sizes.of(problem, l2))

    def tested(advance: Callable[[Any], tuple[Any, Iterate | None]], state: Any) -> Any:
        state, found = advance(state)
        if found is None:
            return state, None

        def remaining_gain() -> float:
            return sizes().remaining_gain(problem.value_and_gradient(found.params, l2=l2)[1])

        return state, dataclasses.replace(found, remaining_gain=remaining_gain)

    evaluate, step = (functools.partial(tested, x) for x in (algorithm.evaluate, algorithm.step))
    return Algorithm(init=algorithm.init, evaluate=evaluate, step=step)


def _sums(weights: CRF, batch: PackedBatch) -> tuple[Array, tuple[CRF, CRF]]:
    """Return a loss of 0, and each feature's count and the sum of its values' fourth roots."""
    counts = roots = _summed(weights, batch, lambda x: (x != 0).astype(x.dtype))
    if any(leaf.dtype.kind == "f" for leaf in jax.tree.leaves(batch.features)):
        roots = _summed(weights, batch, lambda x: jnp.sqrt(jnp.sqrt(abs(x))))
    return jnp.zeros(1), (counts, roots)


def _summed(weights: CRF, batch: PackedBatch, function: Callable[[Array], Array]) -> CRF:
    mask = batch.mask.astype(weights.state.dtype)
    sums = jax.tree.map(lambda _: mask.sum() / weights.num_labels, weights)._asdict()
    for name, given in batch.features._asdict().items():
        if (table := getattr(weights, name)) is None:
            continue
        block = jax.tree.map(lambda x: function(x) if x.dtype.kind == "f" else x, given)
        total = jnp.zeros(len(table), mask.dtype)
        if isinstance(block, Scattered):
            everywhere = mask[..., None].repeat(table.shape[1], -1)
            sums[name] = linear.accumulate(jnp.zeros_like(table), block, everywhere)
            continue
        if isinstance(block, Sparse):
            total = linear.accumulate(total, block, mask)
        elif block is not None:
            total = block.sum(range(block.ndim - 1))
        sums[name] = jnp.expand_dims(total, range(1, table.ndim))
    return CRF(**sums)


@program(in_fit=True)
def _from_sums(counts: CRF, roots: CRF, l2: float) -> tuple[CRF, ...]:
    # A size is the mean fourth root, to the fourth power: outliers and tiny values hardly move it.
    sizes = jax.tree.map(lambda n, root: jnp.where(n > 0, root / n, 1) ** 4, counts, roots)

    def root_of(count: Array, size: Any) -> Array:
        return jnp.hypot(jnp.sqrt(l2), size * jnp.sqrt(count))

    def step(count: Array, size: Array) -> Array:
        # Frequent features, along which the loss curves sharply, get shorter steps.
        units = jnp.where(size == 1, 1, root_of(count / 20, 1.0) / root_of(count / 20, size))
        return (1 + count / 20) ** -0.25 * units

    each = step, lambda n, size: root_of(n / 4, size.clip(max=1)), lambda n, x: root_of(n / 4, x)
    return tuple(jax.tree.map(function, counts, sizes) for function in each)


@program(in_fit=True)
def _remaining_gain(gradient: CRF, roots: CRF) -> Array:
    def most(slope: Array, root: Array) -> Array:
        return jnp.where(root > 0, (slope / root) ** 2 / 2, 0).max(initial=0)

    return jnp.stack(jax.tree.leaves(jax.tree.map(most, gradient, roots))).max()
