"""Beam search, for label sets too large for a K×K transition."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.trellis import to_trellis
from seqjax.checks import require_counts
from seqjax.runtime.arrays import as_array
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings.elements import float_dtype

__all__ = ["LowRank", "search"]

Step = Callable[[Int[Array, ""], Any], Float[Array, " labels"]]


class LowRank(NamedTuple):
    """The transition `source @ target.T`, from two `[K, R]` factors, which is never built."""

    source: Any
    target: Any

    def __call__(self, previous: Int[Array, ""], context: Any) -> Float[Array, " labels"]:
        """Return the score of each label after `previous`."""
        dtype = float_dtype(self)
        row, target = self.source[previous].astype(dtype), self.target.astype(dtype)
        return jnp.einsum("r,kr->k", row, target, precision="highest")


def search(
    unary: Float[ArrayLike, "*batch time labels"],
    transition: LowRank | Step,
    *,
    width: int,
    start: Float[ArrayLike, "*batch labels"] | None = None,
    end: Float[ArrayLike, "*batch labels"] | None = None,
    mask: Bool[ArrayLike, "*batch time"] | None = None,
    context: Any = None,
) -> Path:
    """Return the best path that survives when only `width` labels are kept at each position.

    Paths that meet at a label are merged, so with `width >= K` this is Viterbi. If every kept path
    runs into `-inf`, the labels are -1 and the score is `-inf`, though a wider beam may find one.

    Args:
        unary: The score of each label at each position.
        transition: `LowRank` factors, or a function `step(previous, context)` that returns the K
            scores of what may follow one label. It is traced at each call, and compiled again
            only if it computes something new.
        width: The size of the beam. A step takes time and memory of order `width` × K.
        start: As in a `Chain`.
        end: As in a `Chain`.
        mask: As in a `Chain`.
        context: A pytree of `[*batch, T, ...]` arrays. `step` gets the entry of the position that
            it leads into; by default, that position's index.

    >>> stay = LowRank(2 * jnp.eye(2), jnp.eye(2))
    >>> [search([[1.0, 0.0], [0.0, 3.0]], stay, width=w).labels.tolist() for w in (1, 2)]
    [[0, 1], [1, 1]]
    """
    require_counts(1, width=width)
    chains = check_chain(Chain(unary, None, start, end, mask), edges=False)
    *batch, length, num_labels = chains.value.unary.shape
    leading = (*batch, length)
    context = jax.tree.map(as_array, context)
    for leaf in jax.tree.leaves(context):
        if leaf.shape[: len(leading)] != leading:
            raise ValueError(f"context has shape {leaf.shape}; it must begin with {leading}")
    contexts = Batch(
        context, jax.tree.map(lambda leaf: leaf.ndim - len(batch), context), timed=True
    )
    step = _check_transition(transition, num_labels)
    steps = Batch(step, jax.tree.map(jnp.ndim, step))
    width = min(int(width), num_labels)
    chains = chains._replace(cost=chain_work(num_labels, width * num_labels))
    return over_batch(_search, chains, steps, contexts, time_axis=0, width=width)


def _search(chain: Chain, step: Step, context: Any, width: int) -> Path:
    (length, k), dtype = chain.unary.shape, chain.unary.dtype
    if not length:
        return Path(jnp.zeros(0, jnp.int32), jnp.zeros((), dtype))
    # The 1×1 transition is a placeholder, since `step` gives the real scores.
    scores = to_trellis(chain._replace(transition=jnp.zeros((1, 1), dtype)))
    context = scores.times if context is None else context

    def edges(previous: Array, context: Any) -> Float[Array, " labels"]:
        row = jnp.asarray(step(previous, context))
        if row.shape != (k,):
            raise ValueError(f"transition returned shape {row.shape}; expected ({k},)")
        return row.astype(dtype)

    def advance(beam: tuple[Array, Array], position: tuple[Any, ...]) -> tuple[tuple, tuple]:
        (labels, weights), (unary, context, live, first, last) = beam, position
        rows = lax.stop_gradient(jax.vmap(edges, (0, None))(labels, context))
        extended = weights[:, None] + rows
        arriving = jnp.where(first, fixed.start, extended.max(0))
        totals = arriving + _rescaled(unary) + jnp.where(last, fixed.end, 0)
        best, kept = lax.top_k(totals, width)
        parents = jnp.where(live, lax.argmax(extended[:, kept], 0, jnp.int32), slots)
        beam = jnp.where(live, kept, labels), jnp.where(live, _rescaled(best), weights)
        # On the CPU, `max` over many entries may drop a NaN, so check the rows as well.
        has_nan = jnp.isnan(totals).any() | (~first & jnp.isnan(rows).any())
        return beam, (beam[0], parents, live & has_nan)

    def retreat(slot: Array, position: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, parents = position
        return parents[slot], kept[slot]

    fixed, slots = lax.stop_gradient(scores), jnp.arange(width, dtype=jnp.int32)
    positions = fixed.unary, context, fixed.live, fixed.first, fixed.last
    opening = slots, jnp.zeros(width, dtype)
    (_, weights), (kept, parents, has_nan) = lax.scan(advance, opening, positions)
    labels = lax.scan(retreat, slots[0], (kept, parents), reverse=True)[1]

    @jax.checkpoint
    def edge(position: tuple[Any, ...]) -> Array:
        previous, label, context, entered = position
        # Where no edge leads in, the context may be padding, whose NaN would reach the gradient.
        context = jax.tree.map(lambda leaf: jnp.where(entered, leaf, 0).astype(leaf.dtype), context)
        return jnp.where(entered, edges(previous, context)[label], 0)

    score = (
        scores.unary[scores.times, labels]
        + lax.map(edge, (scores.previous(labels), labels, context, scores.entered))
        + jnp.where(scores.first, scores.start[labels], 0)
        + jnp.where(scores.last, scores.end[labels], 0)
    ).sum()
    found = (weights[0] > -jnp.inf) & ~has_nan.any()
    score = jnp.where(found, score, jnp.where(has_nan.any(), jnp.nan, -jnp.inf))
    return Path(jnp.where(scores.live & found, labels, -1), score)


def _rescaled(scores: Float[Array, " n"]) -> Float[Array, " n"]:
    peak = scores.max()
    return scores - jnp.where(jnp.isfinite(peak), peak, 0)


def _check_transition(transition: Any, num_labels: int) -> Any:
    """Return the transition as a callable pytree of arrays."""
    if not callable(transition):
        raise TypeError(
            f"transition is a {type(transition).__name__}; pass LowRank(source, target) or a "
            "function step(previous, context). For a K×K matrix, use viterbi"
        )
    if isinstance(transition, LowRank):
        transition = LowRank(*map(as_array, transition))
        source, target = transition.source.shape, transition.target.shape
        if source != target or source[:-1] != (num_labels,):
            raise ValueError(
                f"the factors have shapes {source} and {target} but unary has {num_labels} labels; "
                f"expected ({num_labels}, R) for both"
            )
    if any(map(callable, jax.tree.leaves(transition))):
        return jax.tree_util.Partial(transition)
    return jax.tree.map(as_array, transition)
