"""What the positions so far say about the present one: in a whole chain, or chunk by chunk."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routes.choice import Route, check_route, route_for
from seqjax.chain.routes.filters import Boundary, cross, log_filter
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain
from seqjax.checks import broadcasts, require_counts
from seqjax.pytrees import exportable
from seqjax.semirings.compensated import CompensatedLog, Pair, plus
from seqjax.semirings.elements import select
from seqjax.semirings.logspace import logsumexp, or_zero, softmax, where


def filter(chain: Chain, *, route: Route = "auto") -> Float[Array, "*batch time labels"]:
    """Return P(yₜ = k | the scores up to t), which is accurate at any length. `end` has no part.

    A row is zero at a masked position, and from the first position that no legal path reaches.

    >>> filter(Chain([[0.0, 0.0], [0.0, -jnp.inf]], jnp.log(jnp.eye(2)))).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    return over_batch(_filter, check_chain(chain), time_axis=0, route=check_route(route))


@exportable
class FilterState(NamedTuple):
    """What `filter_chunk` carries from one chunk to the next. Its size does not grow.

    Attributes:
        log_partition: log Z of all the chunks so far, with the latest chunk's `end`.
        message: The rescaled log α after those chunks, as the sum of two floats.
        log_scale: What rescaling took out of log α, also as two floats.
        started: Whether any position has been live.
    """

    log_partition: Float[Array, "*batch"]
    message: Float[Array, "*batch 2 labels"]
    log_scale: Float[Array, "*batch 2"]
    started: Bool[Array, "*batch"]

    @classmethod
    def start(cls, num_labels: int, batch: tuple[int, ...] = (), dtype: Any = float) -> Self:
        """Return the state before the first chunk. Under `lax.scan`, give it the chunks' batch."""
        require_counts(1, num_labels=num_labels)
        batch = np.broadcast_shapes(batch)
        zeros = (np.zeros(batch + own, dtype) for own in ((), (2, num_labels), (2,)))
        return cls(*jax.device_put((*zeros, np.zeros(batch, bool))))

    @property
    def log_probs(self) -> Float[Array, "*batch labels"]:
        """The log of the latest filter, which stays finite where a probability rounds to 0."""
        logs = self.message.sum(-2)
        return logs - or_zero(logsumexp(logs))[..., None]


def filter_chunk(
    state: FilterState, chunk: Chain
) -> tuple[FilterState, Float[Array, "*batch time labels"]]:
    """Go on with a chain that comes in chunks: return the next state, and this chunk's `filter`.

    `start` counts only at the first live position overall, and `end` only in the state's
    `log_partition`, so every chunk may have both. A transition that varies has T entries here, not
    T - 1: entry t leads into position t.

    >>> state, chunk = FilterState.start(2), Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2)))
    >>> for _ in range(4):
    ...     state, probs = filter_chunk(state, chunk)
    >>> round(float(state.log_partition / jnp.log(2)), 4)
    12.0
    """
    if not isinstance(state, FilterState):
        raise TypeError(
            f"state is a {type(state).__name__}; begin with FilterState.start(num_labels)"
        )
    chunks = check_chain(chunk, continues=True)
    shape, (*batch, _, size) = chunks.value.unary.shape, np.shape(state.message)
    if size != shape[-1] or not broadcasts(tuple(batch), chunks.shape):
        raise ValueError(
            f"the state has {size} labels and the batch shape {tuple(batch)}, but unary has shape "
            f"{shape}; begin with FilterState.start({shape[-1]}, {chunks.shape})"
        )
    states = Batch(state, FilterState._make([0, 2, 1, 0]))
    return over_batch(_filter_chunk, states, chunks, time_axis=(None, 0))


def _filter(chain: Chain, route: Route) -> Array:
    scores = to_trellis(chain)
    return select(scores.live, softmax(log_filter(scores, route)), 0)


def _filter_chunk(state: FilterState, chunk: Chain) -> tuple[FilterState, Array]:
    logs, dtype = CompensatedLog(), chunk.unary.dtype
    before = Boundary(Pair(*state.message.astype(dtype)), state.started)
    block = to_trellis(before.before(chunk))
    last, term, filtered = cross(block, route_for(block, "auto"))
    started = ~block.empty
    log_scale = logs.mul(Pair(*state.log_scale.astype(dtype)), where(started, term, 0))
    closing = logs.sum(last if chunk.end is None else plus(last, chunk.end))
    log_z = where(started, logs.mul(log_scale, closing).high, 0)
    message = where(started, jnp.stack(last), 0)
    probs = select(block.live, softmax(filtered), 0)[1:]
    return FilterState(log_z, message, jnp.stack(log_scale), started), probs
