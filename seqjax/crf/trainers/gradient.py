"""Trainers that follow the gradient of any loss."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from seqjax import losses
from seqjax.batching import pooling, sums
from seqjax.batching.feed import Feed
from seqjax.compiling import tiers
from seqjax.compiling.programs import program
from seqjax.crf import linear
from seqjax.crf.corpus import Corpus, Loss
from seqjax.crf.features import Sparse
from seqjax.crf.model import CRF
from seqjax.crf.trainers.base import Problem, Trainer, terms_and_gradient
from seqjax.optimize import descent, quasi_newton
from seqjax.optimize.checkpoints import Journal
from seqjax.optimize.loop import Iterate


@dataclass(frozen=True, kw_only=True)
class LBFGS(Trainer):
    """L-BFGS on `Σ loss + l2/2 · Σw² + l1 · Σ|w|`; with `l1` it is OWL-QN, and gives exact zeros.

    `loss` is `losses.crf`, `losses.memm`, or a smooth one of yours that adds up over independent
    stretches of a chain. On a CPU, a large corpus is shared among up to `threads` threads; 0 means
    one for each core, up to 8.
    """

    l2: float = 1.0
    l1: float = 0.0
    loss: Loss = losses.crf
    threads: int = 0

    max_iter = 1000
    tol = 1e-5
    _takes_spare_features = True

    @property
    def _takes_partial_labels(self) -> bool:
        return self.loss is losses.crf

    def _iterates(self, problem: Problem, journal: Journal) -> Iterator[Iterate]:
        problem = problem._replace(feed=problem.feed.threaded(self.threads))
        once = tiers.for_fit(problem.work / 16, iterations=1)
        return quasi_newton.iterates(
            lambda weights: problem.value_and_gradient(self.loss, weights, self.l2),
            problem.weights,
            l1=self.l1,
            scale=_step_sizes(problem.feed.total(_activity, problem.weights, tier=once)[1]),
            journal=journal,
        )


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
    tol = 1e-5

    @property
    def _takes_partial_labels(self) -> bool:
        return self.loss is losses.crf

    def _iterates(self, problem: Problem, journal: Journal) -> Iterator[Iterate]:
        weights, limits, feed = problem
        heights, steps = _plan(feed, self.batch_size)
        l2, count, shared = self.l2 / steps, problem.num_sequences / steps, sums.is_shared()

        def batches(epoch: int) -> Iterator[Any]:
            rng, left = np.random.default_rng([self.seed, epoch]), steps
            for block, height in zip(feed, heights, strict=True):
                corpus = block if shared else jax.device_put(block)
                order = rng.permutation(len(block.mask))
                for top in range(0, len(order), height):
                    left -= 1
                    yield corpus, limits, order[top : top + height], l2, count
            blank = jax.tree.map(lambda leaf: np.zeros_like(leaf[:1]), block)
            yield from itertools.repeat((blank, limits, [0], l2, count), left)  # others have more

        def measure(weights: CRF, _: int) -> float:
            return problem.objective(self.loss, weights, self.l2)

        def evaluate(weights: CRF, batch: Any) -> tuple[float, CRF]:
            corpus, _, chosen, *_ = batch
            lanes = jax.tree.map(lambda leaf: leaf[chosen], corpus)
            value, gradient = problem.value_and_gradient(self.loss, weights, l2, lanes)
            return value / count, optax.tree.scale(1 / count, gradient)

        arguments = _per_sequence(self.loss), weights, self.optimizer, batches, measure, journal
        return descent.iterates(
            *arguments, evaluate=evaluate if shared else None, work=problem.work
        )


def annealed(
    method: Callable[[optax.Schedule], optax.GradientTransformation],
    problem: Problem,
    *,
    epochs: int | None,
    rate: float = 1.0,
    **settings: Any,
) -> Minibatch:
    """Return a trainer whose learning rate falls from `rate` to 0 over the epochs."""
    _, steps = _plan(problem.feed, settings.get("batch_size", Minibatch.batch_size))
    schedule = optax.cosine_decay_schedule(rate, (epochs or Minibatch.max_iter) * steps)
    return Minibatch(method(schedule), **settings)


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
    """Return a batch's objective, whose gradient is the corpus's own, slot by slot."""

    def evaluate(weights: CRF, batch: Any) -> tuple[Array, CRF]:
        corpus, limits, chosen, l2, count = batch
        part = jax.tree.map(lambda leaf: leaf[chosen], corpus)
        terms, gradient = terms_and_gradient(loss, weights, limits, part, l2)
        return terms.sum() / count, optax.tree.scale(1 / count, gradient)

    objective = jax.custom_vjp(lambda weights, batch: evaluate(weights, batch)[0])
    objective.defvjp(evaluate, lambda gradient, weight: (optax.tree.scale(weight, gradient), None))
    return objective


def _activity(weights: CRF, corpus: Corpus) -> tuple[Array, CRF]:
    """Return no terms, and for each row of weights the sum of its feature's squares."""
    mask = corpus.mask.astype(weights.state.dtype)
    counts = jax.tree.map(lambda _: mask.sum() / weights.num_labels, weights)._asdict()
    for name, block in corpus.features._asdict().items():
        if (table := getattr(weights, name)) is None:
            continue
        count = jnp.zeros(len(table), mask.dtype)
        if isinstance(block, Sparse):
            squares = Sparse(block.ids, None if block.values is None else block.values**2)
            count = linear.accumulate(count, squares, mask)
        elif block is not None:
            count = jnp.square(block).sum(range(block.ndim - 1))
        counts[name] = jnp.expand_dims(count, range(1, table.ndim))
    return jnp.zeros(1), CRF(**counts)


@program(in_fit=True)
def _step_sizes(activity: CRF) -> CRF:
    """Give frequent features, along which the loss curves sharply, shorter steps."""
    return jax.tree.map(lambda count: (1 + count / 20) ** -0.25, activity)
