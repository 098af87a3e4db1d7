"""Online trainers that move the weights from a rival path towards the true one.

Each update uses one lane of a few sequences, and touches only the features that fire there.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array

from seqjax import losses
from seqjax.chain import Chain, score, viterbi
from seqjax.chain.packing import join, join_labels
from seqjax.crf import linear
from seqjax.crf.model import CRF, accumulate, scores
from seqjax.crf.packed import PackedBatch
from seqjax.crf.problem import Problem, WeightMasks
from seqjax.crf.trainers.base import Trainer
from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.runtime.compiling.programs import Program, program
from seqjax.semirings.logspace import or_zero
from seqjax.storage.pickles import pickled_as


class _State(NamedTuple):
    weights: CRF
    lag: CRF  # Σ update × its weight of earlier steps, from which the average follows
    scratch: CRF  # zeros
    anchors: Any  # for each lane, the mix of paths that the update starts from; None for the truth


class StepRule(NamedTuple):
    """A step is the rival's lead over the update's squared length, within these limits."""

    least: float
    most: float
    l2: float = 0.0  # the objective's penalty, and how far an anchor moves for a step of 1
    slack: float = 0.0  # added to the squared length
    averaged: float = 1.0  # or 0 to keep the last weights


@dataclass(frozen=True, kw_only=True)
class Online(Trainer):
    """One update for each lane, in random order. The model is an average over all the steps."""

    seed: int = 0

    max_iter = 20
    _allows_padded_weights = _needs_whole_data = True
    loss = losses.structured_hinge
    _margin: ClassVar[float] = 1.0  # the score that a rival path gains for each wrong label
    _power: ClassVar[int] = 1  # steps up to n have a weight of n ** power in the average

    @abstractmethod
    def _step_rule(self) -> StepRule:
        """Return the limits on how far to move along an update."""

    def _begin(self, weights: CRF, batch: PackedBatch) -> Any:
        """Return the state before the first update."""
        zeros = _zeros_like(weights)
        return _State(weights, zeros, zeros, None)

    def _sweep(self, state: Any, *data: Any, work: float) -> tuple[Any, CRF]:
        """Return the state after an epoch, and its model."""
        return _epoch(self._margin, self._power, self._step_rule(), state, *data, work=work)

    def algorithm(self, problem: Problem) -> Algorithm:
        [batch], rule = jax.device_put(list(problem._feed)), self._step_rule()
        num_lanes = len(batch.mask)

        def init() -> tuple[_State, CRF, int]:
            state = self._begin(problem.weights, batch)
            return state, state.weights, 0

        def evaluate(whole: tuple[_State, CRF, int]) -> tuple[Any, Iterate]:
            _, average, _ = whole
            return whole, Iterate(average, problem.objective(average, l2=rule.l2))

        def step(whole: tuple[_State, CRF, int]) -> tuple[Any, Iterate]:
            state, _, epoch = whole
            order = np.random.default_rng([self.seed, epoch]).permutation(num_lanes)
            data = problem._masks, batch, order, float(epoch * num_lanes)
            state, average = self._sweep(state, *data, work=problem._work)
            return evaluate((state, average, epoch + 1))

        return Algorithm(init=init, evaluate=evaluate, step=step)


@losses.built_in(local=False)
def _perceptron_loss(chain: Chain, labels: Array) -> Array:
    return losses.structured_hinge(chain, labels, cost=0.0)


@pickled_as("crf.Perceptron")
@dataclass(frozen=True, kw_only=True)
class Perceptron(Online):
    """The averaged perceptron. Its objective is how far the best paths lead the true ones."""

    loss = _perceptron_loss  # type: ignore[assignment]
    _margin = 0.0

    def _step_rule(self) -> StepRule:
        return StepRule(1.0, 1.0)


@pickled_as("crf.MIRA")
@dataclass(frozen=True, kw_only=True)
class MIRA(Online):
    """Averaged MIRA: the least change, up to `max_step`, that wins by the number of errors.

    Its objective is the summed `losses.structured_hinge`.
    """

    max_step: float = 1.0

    def _step_rule(self) -> StepRule:
        return StepRule(0.0, float(self.max_step))


@dataclass(frozen=True, kw_only=True)
class PassiveAggressive(MIRA):
    """`MIRA` whose `max_step` is unused (type 0), a limit (1) or a penalty (2), as in CRFsuite."""

    pa_type: int = 1
    averaging: bool = True

    def _step_rule(self) -> StepRule:
        if self.pa_type not in (0, 1, 2):
            raise ValueError(f"pa_type is {self.pa_type!r}; pass 0, 1 or 2")
        most = float(self.max_step) if self.pa_type == 1 else np.inf
        slack = 1 / (2 * self.max_step) if self.pa_type == 2 else 0.0
        return StepRule(0.0, most, slack=slack, averaged=float(self.averaging))


@pickled_as("crf.StructuredSVM")
@dataclass(frozen=True, kw_only=True)
class StructuredSVM(Online):
    """Block-coordinate Frank-Wolfe on `Σ losses.structured_hinge + l2/2 · Σw²`.

    It needs no learning rate. It works on the dual, and so always starts from zero weights.
    """

    l2: float = 1.0

    max_iter = 50
    _power = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.l2:
            raise ValueError("l2 is 0, but the structured SVM needs a penalty; pass more than 0")

    def _step_rule(self) -> StepRule:
        return StepRule(0.0, 1 / self.l2, float(self.l2))

    def _begin(self, weights: CRF, batch: PackedBatch) -> _State:
        zeros = _zeros_like(weights)
        return _State(zeros, zeros, zeros, _true_paths(zeros, batch))


_zeros_like = Program(optax.tree.zeros_like, in_fit=True)


@program(static=2, in_fit=True)
def _epoch(
    margin: float,
    power: int,
    rule: StepRule,
    state: _State,
    masks: WeightMasks,
    batch: PackedBatch,
    order: Array,
    done: float,
) -> tuple[_State, CRF]:
    # Bans go into the running weights once: an update never touches them, and -inf + 0 stays.
    def update(state: _State, step: tuple[Array, Array]) -> tuple[_State, None]:
        (weights, lag, scratch, anchors), (index, earlier) = state, step
        lane, anchor = jax.tree.map(lambda leaf: leaf[index], (batch, anchors))
        change, lead = correction(masks.project(weights), lane, margin, anchor)

        # Features repeat within a lane, so the update's length is read back from a table.
        scratch = accumulate(scratch, lane.features, change)
        squared_norm = dot(change, scores(masks.project(scratch), lane.features, None)) + rule.slack
        size = jnp.clip(lead / jnp.maximum(squared_norm, 1e-12), rule.least, rule.most)
        size = jnp.where(jnp.isinf(rule.most) & (squared_norm < 1e-6), 0, size)  # nothing can move
        change = optax.tree.scale(size, change)
        if anchor is not None:
            moved = optax.tree.add_scale(anchor, -rule.l2, change)
            anchors = jax.tree.map(lambda stack, new: stack.at[index].set(new), anchors, moved)
        weights = accumulate(weights, lane.features, change)
        lag = accumulate(lag, lane.features, optax.tree.scale(earlier**power, change))
        return _State(weights, lag, rewritten(jnp.zeros_like, lane, scratch), anchors), None

    earlier = done + jnp.arange(len(order), dtype=state.weights.state.dtype)
    state = state._replace(weights=masks.model(state.weights))
    state = lax.scan(update, state, (order, earlier))[0]
    state = state._replace(weights=jax.tree.map(or_zero, state.weights))
    share = rule.averaged / (done + len(order)) ** power
    return state, masks.project(optax.tree.add_scale(state.weights, -share, state.lag))


def correction(
    weights: CRF, lane: PackedBatch, margin: float, anchor: Any = None
) -> tuple[Chain, Array]:
    """Return the true path, or an anchor, less the best rival; and how far that rival leads."""
    chain = scores(weights, lane.features, lane.mask)
    truth = path_indicator(chain, join_labels(lane.targets, chain))
    costly = chain._replace(unary=chain.unary + margin * (1 - truth.unary))
    rival = path_indicator(chain, viterbi(join(costly)).labels)
    change = optax.tree.sub(truth if anchor is None else anchor, rival)
    return change, -dot(change, costly)


def path_indicator(chain: Chain, path: Array) -> Chain:
    """Return how often a path through `join(chain)` uses each of the chain's scores."""
    zeros = optax.tree.zeros_like(chain._replace(mask=None))
    return jax.grad(lambda free: score(join(free._replace(mask=chain.mask)), path).sum())(zeros)


@program(in_fit=True)
def _true_paths(weights: CRF, batch: PackedBatch) -> Chain:
    def true_path(lane: PackedBatch) -> Chain:
        chain = scores(weights, lane.features, lane.mask)
        return path_indicator(chain, join_labels(lane.targets, chain))

    return jax.vmap(true_path)(batch)


def dot(amounts: Chain, chain: Chain) -> Array:
    """Return the sum of each score times its amount."""
    products = jax.tree.map(lambda a, s: (a * or_zero(s)).sum(), amounts[:4], chain[:4])
    return optax.tree.sum(products)


def rewritten(rule: Callable[..., Array], lane: PackedBatch, *models: CRF) -> CRF:
    """Do as `linear.rewritten` for each table, with the features of a lane."""
    blocks = lane.features._asdict()
    return CRF._make(
        None if tables[0] is None else linear.rewritten(rule, blocks.get(name), *tables)
        for name, *tables in zip(CRF._fields, *models, strict=True)
    )
