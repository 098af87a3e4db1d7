"""One step of AdamW on a network, on one device or shared among many."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from seqjax import crf, losses
from seqjax.arrays import devices
from seqjax.batching import pooling, sums
from seqjax.batching.lanes import Lanes
from seqjax.compiling.programs import program
from seqjax.compiling.tiers import Tier
from seqjax.crf.corpus import Corpus
from seqjax.nn.encoder import Reader
from seqjax.nn.supervision import Lesson

_DIRECTION = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())

Batch = tuple[Any, Corpus]


class Rates(NamedTuple):
    """The sizes of one step."""

    encoder: float
    head: float
    decay: float
    per_token: float  # the same for every batch, so that a token weighs as much in a small one


class State(NamedTuple):
    """What a step changes, in place."""

    params: Any
    moments: optax.OptState
    key: Array


class Stepper(NamedTuple):
    """What no step changes: a network's graph and fixed variables, and the sentences."""

    graph: Any
    fixed: Any
    freeze: bool
    reader: Reader
    lesson: Lesson
    tier: Tier

    def __call__(self, state: State, lanes: Lanes, rates: Rates) -> tuple[State, float]:
        """Learn from a batch in each process. Return their loss before the step."""
        if not sums.is_shared():
            batch = self._batch(lanes)
            state, loss = update.at(self.tier)(
                self.graph, self.freeze, state, self.fixed, batch, rates
            )
            return state, float(loss)
        # An encoder's inputs may index one another, so each device's are laid out apart.
        height = -(-len(lanes.rows) // len(devices()))
        spare = (0, -len(lanes.rows) % height), (0, 0)
        rows, owners = (np.pad(field, spare, constant_values=-1) for field in lanes)
        count = len(rows) // height
        parts = map(self._batch, map(Lanes, np.split(rows, count), np.split(owners, count)))
        key, noise = jax.random.split(state.key)
        keys = jax.random.split(jax.random.fold_in(noise, pooling.own_part()), count)
        block = jax.tree.map(_stacked, *parts), np.asarray(jax.random.key_data(keys))
        shared = state.params, self.fixed, rates.per_token
        loss, gradient = sums.total(
            _part, shared, [block], tier=self.tier, static=(self.graph, self.freeze)
        )
        return _moved(state._replace(key=key), gradient, rates), float(loss)

    def _batch(self, lanes: Lanes) -> Batch:
        inputs = self.reader.lay(self.lesson.text, lanes, lanes.rows.shape[1])
        return inputs, Corpus(crf.Features(), lanes.mask, lanes.lay(self.lesson.targets, 0))  # type: ignore[arg-type]


@program(in_fit=True)
def begin(params: Any, key: Array) -> State:
    """Return the state before any step, with its own copy of the weights."""
    return State(jax.tree.map(jnp.copy, params), _DIRECTION.init(params), key)


@program(static=2, donate=2)
def update(
    graph: Any, freeze: bool, state: State, fixed: Any, batch: Batch, rates: Rates
) -> tuple[State, Float[Array, ""]]:
    """Take one step in place. `optimize.descend` would copy the weights and the moments."""
    key, noise = jax.random.split(state.key)
    loss, gradient = _slope(graph, freeze, (state.params, fixed, rates.per_token), batch, noise)
    return _moved(state._replace(key=key), gradient, rates), loss


def _slope(graph: Any, freeze: bool, shared: Any, batch: Batch, noise: Array) -> tuple[Array, Any]:
    (params, fixed, per_token), (inputs, corpus) = shared, batch

    def objective(params: Any) -> tuple[Array, Array]:
        rngs = None if freeze else nnx.Rngs(noise)
        loss = corpus.loss(losses.crf, nnx.merge(graph, params, fixed)(inputs, corpus.mask, rngs))
        return loss.sum() * per_token, loss.sum()

    return jax.grad(objective, has_aux=True)(params)[::-1]


def _part(graph: Any, freeze: bool, shared: Any, block: Any) -> tuple[Array, Any]:
    batch, noise = jax.tree.map(lambda leaf: leaf[0], block)
    loss, gradient = _slope(graph, freeze, shared, batch, jax.random.wrap_key_data(noise))
    return loss[None], gradient


@program(donate=0, in_fit=True)
def _moved(state: State, gradient: Any, rates: Rates) -> State:
    def moved(path: tuple[Any, ...], weights: Array, step: Array) -> Array:
        if path[0].key != "encoder":
            return weights - rates.head * step
        return weights - rates.encoder * (step + rates.decay * weights * (weights.ndim > 1))

    steps, moments = _DIRECTION.update(gradient, state.moments)
    return State(jax.tree.map_with_path(moved, state.params, steps), moments, state.key)


def _stacked(*leaves: np.ndarray) -> np.ndarray:
    stack = np.zeros((len(leaves), max(map(len, leaves)), *leaves[0].shape[1:]), leaves[0].dtype)
    for place, leaf in zip(stack, leaves, strict=True):
        place[: len(leaf)] = leaf
    return stack
