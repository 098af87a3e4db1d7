"""One step of AdamW, with its own rates for the encoder and the head."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from seqjax import losses
from seqjax.crf.packed import PackedBatch
from seqjax.runtime.compiling.programs import program

_WARM_UP = 0.05
_SCHEDULE = optax.join_schedules(
    [optax.linear_schedule(0, 1, _WARM_UP), optax.linear_schedule(1, 0, 1 - _WARM_UP)], [_WARM_UP]
)
"""Maps the fraction of training that is done to the fraction of the peak rates to use."""

Batch = tuple[Any, PackedBatch]


class Rates(NamedTuple):
    """What sets the size of one step. The fields are traced, so new values need no compiling."""

    encoder: float = 0.0
    head: float = 0.0
    decay: float = 0.0
    done: float = 0.0
    # The loss's scale. It is the same for all batches, so a token counts no more in a small batch.
    per_token: float = 0.0


class State(NamedTuple):
    """What a step changes, in place."""

    params: Any
    optimizer: optax.OptState
    key: Array


@program(in_fit=True)
def init(params: Any, key: Array) -> State:
    """Return the state before any step, with its own copy of the weights."""
    return State(jax.tree.map(jnp.copy, params), _optimizer(Rates()).init(params), key)


@program(static=2, donate=2)
def update(
    graph: Any, freeze: bool, state: State, fixed: Any, batch: Batch, rates: Rates
) -> tuple[State, Float[Array, ""]]:
    """Take one step in place. `optimize.descend` would copy the weights and the moments."""
    key, noise = jax.random.split(state.key)
    loss, gradient = _loss_and_gradient(
        graph, freeze, (state.params, fixed, rates.per_token), batch, noise
    )
    return apply_gradient(state._replace(key=key), gradient, rates), loss


def _loss_and_gradient(
    graph: Any, freeze: bool, shared: Any, batch: Batch, noise: Array
) -> tuple[Array, Any]:
    (params, fixed, per_token), (inputs, packed) = shared, batch

    def objective(params: Any) -> tuple[Array, Array]:
        rngs = None if freeze else nnx.Rngs(noise)
        loss = packed.loss(losses.crf, nnx.merge(graph, params, fixed)(inputs, packed.mask, rngs))
        return loss.sum() * per_token, loss.sum()

    return jax.grad(objective, has_aux=True)(params)[::-1]


def on_one_device(graph: Any, freeze: bool, shared: Any, block: Any) -> tuple[Array, Any]:
    """Return the loss and the gradient of one device's part of a batch, for `sums.total`."""
    batch, noise = jax.tree.map(lambda leaf: leaf[0], block)
    loss, gradient = _loss_and_gradient(
        graph, freeze, shared, batch, jax.random.wrap_key_data(noise)
    )
    return loss[None], gradient


@program(donate=0, in_fit=True)
def apply_gradient(state: State, gradient: Any, rates: Rates) -> State:
    """Move the weights by AdamW."""
    updates, optimizer = _optimizer(rates).update(gradient, state.optimizer, state.params)
    return State(optax.apply_updates(state.params, updates), optimizer, state.key)


def _optimizer(rates: Rates) -> optax.GradientTransformation:
    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda weights: weights.ndim > 1, params)

    share = _SCHEDULE(rates.done)
    encoder = optax.adamw(share * rates.encoder, weight_decay=rates.decay, mask=matrices)
    groups = {"encoder": encoder, "head": optax.adam(share * rates.head)}
    return optax.chain(optax.clip_by_global_norm(1.0), optax.partition(groups, groups_of))


def groups_of(params: Any) -> Any:
    """Name each weight's group: "encoder" or "head"."""
    return jax.tree.map_with_path(
        lambda path, _: "encoder" if path[0].key == "encoder" else "head", params
    )
