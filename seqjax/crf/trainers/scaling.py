"""Improved iterative scaling.

With features f ≥ 0 and T(x) the largest total of all features on any path of x, moving each weight
by its own δ lowers the objective by at least

    Σ_weights [ δ·observed - Σₓ expected(x)·(exp(δ·T(x)) - 1)/T(x) - l2·(w·δ + δ²/2) ].

Each term is concave in its δ, and Newton's method finds its peak. Sequences are grouped by T(x),
rounded up to a power of two, which keeps the bound true and the number of tables small.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from seqjax.chain import Chain
from seqjax.chain.packing import join, join_labels, weighted_partition
from seqjax.crf.model import CRF, accumulate, scores
from seqjax.crf.packed import PackedBatch
from seqjax.crf.problem import Problem, WeightMasks
from seqjax.crf.sizes import with_gradient_test
from seqjax.crf.trainers.base import Trainer
from seqjax.crf.trainers.margin import path_indicator
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.runtime.compiling.programs import program
from seqjax.storage.pickles import pickled_as


@pickled_as("crf.IterativeScaling")
@dataclass(frozen=True, kw_only=True)
class IterativeScaling(Trainer):
    """Improved iterative scaling on the objective of `LBFGS`, without L1.

    No iteration worsens the objective, but the steps are short, and shorter for long sequences.
    Features may not be negative.
    """

    l2: float = 1.0

    _needs_whole_data = True

    def algorithm(self, problem: Problem) -> Algorithm:
        weights, [batch] = problem.weights, jax.device_put(list(problem._feed))
        values = (x for x in jax.tree.leaves(batch.features) if x.dtype.kind == "f")
        if any((np.asarray(leaf) < 0).any() for leaf in values):
            raise ValueError("iterative scaling cannot use negative features; use LBFGS")
        owners = batch.starts.cumsum().reshape(batch.mask.shape) - 1
        totals = np.bincount(owners.ravel(), np.ravel(_largest_totals(weights, batch)))
        totals += (weights.start is not None) + (weights.end is not None)
        levels, group = np.unique(np.ceil(np.log2(np.maximum(totals, 1))), return_inverse=True)
        groups = group[owners][None] == np.arange(len(levels))[:, None, None]
        bounds = (2**levels).astype(weights.state.dtype)
        constants = problem._masks, batch, _observed(weights, batch), groups, bounds, self.l2

        def evaluate(weights: CRF) -> tuple[CRF, Iterate]:
            return weights, Iterate(weights, problem.objective(weights, l2=self.l2))

        def step(weights: CRF) -> tuple[CRF, Iterate]:
            return evaluate(_step(weights, *constants, work=8 * len(levels) * problem._work))

        found = Algorithm(init=lambda: weights, evaluate=evaluate, step=step)
        return with_gradient_test(found, problem, self.l2)


@program(in_fit=True)
def _largest_totals(weights: CRF, batch: PackedBatch) -> Float[Array, "lanes time"]:
    """Return the most that each place adds to a path's total of all features."""

    def of_chunk(chunk: PackedBatch) -> Array:
        chain = scores(optax.tree.ones_like(weights), chunk.features, chunk.mask)
        edges = chain.transition.max((-2, -1))
        edges = jnp.pad(edges, ((0, 0), (1, 0))) if edges.ndim else edges
        return jnp.where(chunk.mask, chain.unary.max(-1) + edges, 0)

    return lax.map(of_chunk, batch.in_chunks(weights.num_labels)).reshape(batch.mask.shape)


@program(in_fit=True)
def _observed(weights: CRF, batch: PackedBatch) -> CRF:
    def add(counts: CRF, chunk: PackedBatch) -> tuple[CRF, None]:
        chain = scores(weights, chunk.features, chunk.mask)
        used = path_indicator(chain, join_labels(chunk.targets, chain))
        return accumulate(counts, chunk.features, used), None

    return lax.scan(add, optax.tree.zeros_like(weights), batch.in_chunks(weights.num_labels))[0]


@program(in_fit=True)
def _step(
    weights: CRF,
    masks: WeightMasks,
    batch: PackedBatch,
    observed: CRF,
    groups: Array,
    bounds: Array,
    l2: float,
) -> CRF:
    model = masks.model(weights)

    def add(counts: CRF, chunk: PackedBatch) -> tuple[CRF, None]:
        def log_z(free: Chain) -> Array:
            lanes = join(free._replace(mask=chunk.mask))
            return weighted_partition(lanes, chunk.targets).value.sum()

        used = jax.grad(log_z)(scores(model, chunk.features, None))
        return accumulate(counts, chunk.features, used), None

    def expected(members: Array) -> CRF:
        chunks = batch._replace(targets=members).in_chunks(model.num_labels)
        return lax.scan(add, optax.tree.zeros_like(weights), chunks)[0]

    peak = functools.partial(_peak, bounds=bounds, l2=l2)
    change = jax.tree.map(peak, weights, observed, lax.map(expected, groups))
    return optax.tree.add(weights, masks.project(change))


def _peak(weights: Array, observed: Array, expected: Array, bounds: Array, l2: float) -> Array:
    """Solve `Σ_groups expected · exp(δ · bound) + l2 · (w + δ) = observed` for each δ.

    The left side is convex and rising, so after one step Newton's method closes in from above.
    The root is cut to where the exponentials are safe; a shorter step still gains.
    """
    reach = 8 / bounds[-1]
    bounds = jnp.expand_dims(bounds, range(1, expected.ndim))

    def refine(_: int, delta: Array) -> Array:
        grown = expected * jnp.exp(delta[None] * bounds)
        excess = grown.sum(0) + l2 * (weights + delta) - observed
        slope = jnp.maximum((grown * bounds).sum(0) + l2, 1e-30)
        return jnp.clip(delta - excess / slope, -reach, reach)

    return lax.fori_loop(0, 14, refine, jnp.zeros_like(weights))
