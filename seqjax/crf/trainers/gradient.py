"""L-BFGS and OWL-QN, on the gradient of any loss over all the data."""

import functools
from dataclasses import dataclass
from typing import Any

from seqjax import losses
from seqjax.crf.packed import Loss
from seqjax.crf.problem import Problem
from seqjax.crf.sizes import Sizes
from seqjax.crf.trainers.base import Trainer
from seqjax.optimize import quasi_newton
from seqjax.optimize.algorithms import Algorithm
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
        problem = problem._threaded(self.threads)
        sizes = Sizes.of(problem, self.l2)
        return quasi_newton.algorithm(
            functools.partial(problem.value_and_gradient, l2=self.l2),
            problem.weights,
            l1=self.l1,
            scale=sizes.steps,
            remaining_gain=sizes.remaining_gain,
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
