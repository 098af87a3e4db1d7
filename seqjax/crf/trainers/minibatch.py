"""Any Optax optimiser, on the gradient of any loss over a few sequences at a time."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import optax
from jaxtyping import Array

from seqjax import losses
from seqjax.batching import pooling, sums
from seqjax.batching.feed import Feed
from seqjax.crf.model import CRF
from seqjax.crf.packed import Loss, PackedBatch
from seqjax.crf.problem import Problem, terms_and_gradient
from seqjax.crf.sizes import with_gradient_test
from seqjax.crf.trainers.base import Trainer
from seqjax.optimize import descent
from seqjax.optimize.algorithms import Algorithm
from seqjax.storage.pickles import pickled_as


@pickled_as("crf.Minibatch")
@dataclass(frozen=True)
class Minibatch(Trainer):
    """Any Optax optimiser on the objective of `LBFGS`, without L1; an iteration is an epoch.

    A batch holds about `batch_size` sequences from each process. The optimiser sees the objective
    per sequence, so a learning rate suits data sets of any size.
    """

    optimizer: optax.GradientTransformation
    _: KW_ONLY
    batch_size: int = 32
    l2: float = 1.0
    loss: Loss = losses.crf
    seed: int = 0

    max_iter = 30

    def algorithm(self, problem: Problem) -> Algorithm:
        feed, masks, shared = problem._feed, problem._masks, sums.is_shared()
        heights, steps = _plan(feed, self.batch_size)
        l2, count = self.l2 / steps, problem.num_sequences / steps

        def batches(epoch: int) -> Iterator[tuple[PackedBatch, Any]]:
            """Yield a block and some of its lanes; then blanks, while another process has more."""
            rng, left = np.random.default_rng([self.seed, epoch]), steps
            for block, height in zip(feed, heights, strict=True):
                placed = block if shared else jax.device_put(block)
                order = rng.permutation(len(block.mask))
                for top in range(0, len(order), height):
                    left -= 1
                    yield placed, order[top : top + height]
            blank = jax.tree.map(lambda leaf: np.zeros_like(leaf[:1]), block)
            yield from itertools.repeat((blank, [0]), left)

        def learn(weights: CRF, state: optax.OptState, batch: Any) -> tuple[CRF, optax.OptState]:
            (block, lanes), moving = batch, (weights, state)
            if not shared:
                objective, data = _per_sequence(problem._loss), (block, masks, lanes, l2, count)
                return descent.update(objective, self.optimizer, *moving, data, work=problem._work)
            value, gradient = problem._on_batch(
                weights, l2, jax.tree.map(lambda x: x[lanes], block)
            )
            mean = value / count, optax.tree.scale(1 / count, gradient)
            return descent.apply_gradient(self.optimizer, None, *moving, *mean)

        def measure(weights: CRF, _: int) -> float:
            return problem.objective(weights, l2=self.l2)

        found = descent.algorithm(problem.weights, self.optimizer, batches, learn, measure)
        return with_gradient_test(found, problem, self.l2)


@dataclass(frozen=True, kw_only=True)
class SGD(Trainer):
    """`Minibatch` by plain descent, with a rate that falls along a cosine to 0 over the epochs."""

    learning_rate: float = 1.0
    epochs: int = Minibatch.max_iter
    batch_size: int = Minibatch.batch_size
    l2: float = 1.0
    seed: int = 0

    max_iter = Minibatch.max_iter
    _optimizer: ClassVar[Any] = staticmethod(optax.sgd)

    def algorithm(self, problem: Problem) -> Algorithm:
        steps = max(self.epochs, 1) * _plan(problem._feed, self.batch_size)[1]
        optimizer = self._optimizer(optax.cosine_decay_schedule(self.learning_rate, steps))
        trainer = Minibatch(optimizer, batch_size=self.batch_size, l2=self.l2, seed=self.seed)
        return trainer.algorithm(problem)


@dataclass(frozen=True, kw_only=True)
class Adam(SGD):
    """The same by Adam."""

    learning_rate: float = 0.02

    _optimizer = staticmethod(optax.adam)


def _plan(feed: Feed, batch_size: int) -> tuple[list[int], int]:
    """Return each block's lanes in a batch, a power of two; and the steps in an epoch."""
    heights, steps = [], 0
    for counts in feed.block_counts:
        num_lanes, num_sequences = int(counts["lanes"]), counts["sequences"]
        wanted = max(batch_size * num_lanes / max(num_sequences, 1), 1)
        heights.append(min(1 << round(np.log2(wanted)), num_lanes))
        steps += -(-num_lanes // heights[-1])
    return heights, pooling.largest(steps)


@functools.cache
def _per_sequence(loss: Loss) -> Any:
    """Return a batch's objective, with `terms_and_gradient` as its derivative, which is quicker."""

    def evaluate(weights: CRF, batch: Any) -> tuple[Array, CRF]:
        block, masks, lanes, l2, count = batch
        part = jax.tree.map(lambda leaf: leaf[lanes], block)
        terms, gradient = terms_and_gradient(loss, weights, masks, part, l2)
        return terms.sum() / count, optax.tree.scale(1 / count, gradient)

    objective = jax.custom_vjp(lambda weights, batch: evaluate(weights, batch)[0])
    objective.defvjp(evaluate, lambda gradient, weight: (optax.tree.scale(weight, gradient), None))
    return objective
