"""L-BFGS and OWL-QN, on the gradient of any loss over all the data."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from seqjax import losses
from seqjax.crf import linear
from seqjax.crf.entries import Scattered
from seqjax.crf.features import Sparse
from seqjax.crf.model import CRF
from seqjax.crf.packed import Loss, PackedBatch
from seqjax.crf.problem import Problem
from seqjax.crf.trainers.base import Trainer
from seqjax.optimize import quasi_newton
from seqjax.optimize.algorithms import Algorithm
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program
from seqjax.storage.pickles import pickled_as


@pickled_as("crf.LBFGS")
@dataclass(frozen=True, kw_only=True)
class LBFGS(Trainer):
    """L-BFGS on `Σ loss + l2/2 · Σw² + l1 · Σ|w|`; with `l1` it is OWL-QN, and gives exact zeros.

    `loss` is `losses.crf`, `losses.memm`, or a smooth one of yours that adds up over packed
    sequences. On a CPU, a large corpus is shared among up to `threads` threads; 0 means
    one for each core, up to 8.
    """

    l2: float = 1.0
    l1: float = 0.0
    loss: Loss = losses.crf
    threads: int = 0

    _allows_padded_weights = True

    def algorithm(self, problem: Problem) -> Algorithm:
        problem, once = (
            problem._threaded(self.threads),
            tiers.for_fit(problem._work / 16, iterations=1),
        )
        return quasi_newton.algorithm(
            functools.partial(problem.value_and_gradient, l2=self.l2),
            problem.weights,
            l1=self.l1,
            scale=_step_sizes(problem._feed.total(_activity, problem.weights, tier=once)[1]),
            **self._search,
        )

    @property
    def _search(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class CRFsuiteLBFGS(LBFGS):
    """`LBFGS` with two more of CRFsuite's options."""

    num_memories: int = 10
    epsilon: float = 0.0

    @property
    def _search(self) -> dict[str, Any]:
        return {"history": self.num_memories, "epsilon": self.epsilon}


def elastic_net(*, l2: float = 1.0, l1_ratio: float = 1.0, threads: int = 0) -> LBFGS:
    """Return the trainer that moves a share of the penalty `l2` to L1."""
    return LBFGS(l2=l2 - l2 * l1_ratio, l1=l2 * l1_ratio, threads=threads)


def memm(*, l2: float = 1.0, threads: int = 0) -> LBFGS:
    """Return the trainer of a maximum-entropy Markov model."""
    return LBFGS(l2=l2, loss=losses.memm, threads=threads)


def _activity(weights: CRF, batch: PackedBatch) -> tuple[Array, CRF]:
    """Return no terms, and for each row of weights the sum of its feature's squares."""
    mask = batch.mask.astype(weights.state.dtype)
    counts = jax.tree.map(lambda _: mask.sum() / weights.num_labels, weights)._asdict()
    for name, block in batch.features._asdict().items():
        if (table := getattr(weights, name)) is None:
            continue
        count = jnp.zeros(len(table), mask.dtype)
        if isinstance(block, Scattered):
            squares = replace(_squared(block), sparse=_squared(block.sparse))
            everywhere = mask[..., None].repeat(table.shape[1], -1)
            counts[name] = linear.accumulate(jnp.zeros_like(table), squares, everywhere)
            continue
        if isinstance(block, Sparse):
            count = linear.accumulate(count, _squared(block), mask)
        elif block is not None:
            count = jnp.square(block).sum(range(block.ndim - 1))
        counts[name] = jnp.expand_dims(count, range(1, table.ndim))
    return jnp.zeros(1), CRF(**counts)


def _squared(block: Any) -> Any:
    values = None if block.values is None else block.values**2
    return (
        block._replace(values=values)
        if isinstance(block, Sparse)
        else replace(block, values=values)
    )


@program(in_fit=True)
def _step_sizes(activity: CRF) -> CRF:
    """Give frequent features, along which the loss curves sharply, shorter steps."""
    return jax.tree.map(lambda count: (1 + count / 20) ** -0.25, activity)
