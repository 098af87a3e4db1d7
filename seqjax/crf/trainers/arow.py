"""Adaptive regularisation of weights, after Crammer, Kulesza and Dredze (2009)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from seqjax.crf.model import CRF, accumulate, scores
from seqjax.crf.packed import PackedBatch
from seqjax.crf.problem import WeightMasks
from seqjax.crf.trainers.margin import Online, StepRule, correction, dot, rewritten
from seqjax.runtime.compiling.programs import program
from seqjax.semirings.logspace import or_zero


class _State(NamedTuple):
    weights: CRF
    variances: CRF


@dataclass(frozen=True, kw_only=True)
class AROW(Online):
    """Each weight starts with a `variance`, which shrinks as it is updated, and so do its steps.

    A larger `gamma` makes every step shorter. The objective is the summed hinge loss.
    """

    variance: float = 1.0
    gamma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.variance and self.gamma):
            raise ValueError("variance and gamma must be more than 0")

    def _step_rule(self) -> StepRule:
        return StepRule(0.0, jnp.inf, slack=float(self.gamma))

    def _begin(self, weights: CRF, batch: PackedBatch) -> _State:
        return _State(weights, optax.tree.full_like(weights, self.variance))

    def _sweep(self, state: _State, *data: Any, work: float) -> tuple[_State, CRF]:
        state = _epoch(state, float(self.gamma), *data[:3], work=work)
        return state, state.weights


@program(in_fit=True)
def _epoch(
    state: _State, gamma: float, masks: WeightMasks, batch: PackedBatch, order: Array
) -> _State:
    def shrunk(variance: Array, step: Array) -> Array:
        return variance / (1 + step**2 / (gamma * jnp.where(variance > 0, variance, 1)))

    def update(carry: tuple[CRF, CRF, CRF], index: Array) -> tuple[tuple[CRF, CRF, CRF], None]:
        (weights, variances, steps), lane = carry, jax.tree.map(lambda leaf: leaf[index], batch)
        change, lead = correction(weights, lane, 1.0)
        change = optax.tree.scale(lead > 0, change)
        steps = rewritten(jnp.multiply, lane, accumulate(steps, lane.features, change), variances)
        size = lead / (gamma + dot(change, scores(steps, lane.features, None)))
        weights = rewritten(lambda weight, step: weight + size * step, lane, weights, steps)
        variances = rewritten(shrunk, lane, variances, steps)
        return (weights, variances, rewritten(jnp.zeros_like, lane, steps)), None

    # A weight with no variance never moves.
    first = masks.model(state.weights), masks.project(state.variances)
    weights, variances, _ = lax.scan(update, (*first, optax.tree.zeros_like(first[1])), order)[0]
    return _State(jax.tree.map(or_zero, weights), variances)
