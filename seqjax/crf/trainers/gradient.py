"""Trainers that follow the gradient of any loss."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from seqjax import losses
from seqjax.crf import linear
from seqjax.crf.compiling import compiled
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

    @property
    def takes_partial_labels(self) -> bool:
        return self.loss is losses.crf

    def iterates(self, problem: Problem) -> Iterator[Iterate]:
        weights, limits, corpus, _ = problem
        shards = _shards(corpus, self.threads)
        small = corpus.mask.size * weights.num_labels**2 <= 100_000
        differentiate = compiled(terms_and_gradient, "hasty" if small else "full", static=1)

        def evaluate(weights: CRF) -> tuple[Array, CRF]:
            # XLA gives a scan or a scatter one core, but runs separate calls side by side.
            l2 = self.l2 / len(shards)
            parts = [differentiate(self.loss, weights, limits, s, l2) for s in shards]
            return _combined(parts) if len(parts) > 1 else parts[0]

        return quasi_newton.iterates(
            evaluate, weights, l1=self.l1, scale=_step_sizes(weights, corpus)
        )


@dataclass(frozen=True)
class Minibatch(Trainer):
    """Any Optax optimiser on the objective of `LBFGS`, without L1; an iteration is an epoch.

    A batch holds about `batch_size` sequences. The optimiser sees the objective per sequence, so a
    learning rate suits data sets of any size.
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
    def takes_partial_labels(self) -> bool:
        return self.loss is losses.crf

    def iterates(self, problem: Problem) -> Iterator[Iterate]:
        weights, limits, corpus, lanes = problem
        num_lanes, num_sequences = len(lanes.rows), len(np.unique(lanes.owners))
        size = lanes_per_batch(problem, self.batch_size)
        share = size / num_lanes

        def batches(epoch: int) -> Iterator[Any]:
            order = np.random.default_rng([self.seed, epoch]).permutation(num_lanes)
            for chosen in order.reshape(-1, size):
                yield corpus, limits, chosen, self.l2 * share, share * num_sequences

        def measure(weights: CRF, _: int) -> float:
            return problem.objective(self.loss, weights, self.l2)

        return descent.iterates(
            _per_sequence(self.loss), weights, self.optimizer, batches, measure, Journal()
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
    size = lanes_per_batch(problem, settings.get("batch_size", Minibatch.batch_size))
    steps = (epochs or Minibatch.max_iter) * len(problem.lanes.rows) // size
    return Minibatch(method(optax.cosine_decay_schedule(rate, steps)), **settings)


def lanes_per_batch(problem: Problem, batch_size: int) -> int:
    """Return the power of two whose lanes hold the nearest to `batch_size` sequences."""
    num_lanes, num_sequences = len(problem.lanes.rows), len(np.unique(problem.lanes.owners))
    wanted = max(batch_size * num_lanes / num_sequences, 1)
    return min(1 << round(np.log2(wanted)), num_lanes)


def _shards(corpus: Corpus, threads: int) -> list[Corpus]:
    """Split the lanes into equal parts, none so small that its own gradient is a waste."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = min(threads or min(cores or 1, 8), len(corpus.mask), corpus.mask.size // 8192)
    if wanted < 2 or jax.default_backend() != "cpu":
        return [corpus]
    groups = jax.device_get(corpus).grouped(len(corpus.mask) >> (wanted.bit_length() - 1))
    return [jax.device_put(jax.tree.map(itemgetter(n), groups)) for n in range(len(groups.mask))]


@jax.jit
def _combined(parts: list[tuple[Array, CRF]]) -> tuple[Array, CRF]:
    terms, gradients = zip(*parts, strict=True)
    return jnp.concatenate(terms), functools.reduce(optax.tree.add, gradients)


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


@jax.jit
def _step_sizes(weights: CRF, corpus: Corpus) -> CRF:
    """Give frequent features, along which the loss curves sharply, shorter steps."""
    tokens, dtype = corpus.mask.sum(), weights.state.dtype
    counts = jax.tree.map(lambda _: (tokens / weights.num_labels).astype(dtype), weights)._asdict()
    for name, block in corpus.features._asdict().items():
        table = getattr(weights, name)
        if isinstance(block, Sparse):
            squares = Sparse(block.ids, None if block.values is None else block.values**2)
            count = linear.accumulate(
                jnp.zeros(len(table), dtype), squares, corpus.mask.astype(dtype)
            )
        elif block is not None:
            count = jnp.square(block).sum(range(block.ndim - 1))
        else:
            continue
        counts[name] = jnp.expand_dims(count, range(1, table.ndim))
    return jax.tree.map(lambda count: (1 + count / 20) ** -0.25, CRF(**counts))
