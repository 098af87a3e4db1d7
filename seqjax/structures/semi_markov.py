"""Semi-Markov chains, in L×K states and about 2(L×K + K²) edges.

State (0, k) is the first position of a segment with label k. The edge that leaves it chooses the
length, and carries the segment's score. State (r, k) is a later position, with r still to go.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax import losses
from seqjax.arrays import as_array, cast
from seqjax.chain import Chain, Path, SparseTransition
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain
from seqjax.chain.sums import lift, lift_chain
from seqjax.chain.trellis import Trellis
from seqjax.compiling.tiers import chain_work
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, repeat, take
from seqjax.structures.base import Reducible
from seqjax.structures.stacks import edges_of, flat, joined, tiled, times


class SegmentPath(NamedTuple):
    """A label for each position, whether a segment starts there, and the unnormalised score."""

    labels: Int[Array, "*batch time"]
    starts: Bool[Array, "*batch time"]
    score: Float[Array, "*batch"]


@dataclass(frozen=True, eq=False)
class SemiMarkov(Reducible):
    """A sequence cut into labelled segments of 1 to L live positions. A step costs L×K + K².

    Attributes:
        chain: Its `unary` scores each position under its segment's label, and its `transition`
            each pair of neighbouring segments, which may have the same label.
        segment: `[L, K]`, or `[..., T, L, K]`: `[t, l, k]` scores a segment with label k that
            starts at position t and has length l + 1. Entries that overrun the end are ignored.

    >>> from seqjax import structures
    >>> only_pairs = jnp.array([[-jnp.inf], [0.0]])
    >>> structure = SemiMarkov(Chain(jnp.zeros((4, 1)), jnp.zeros((1, 1))), only_pairs)
    >>> structures.viterbi(structure).starts.tolist()
    [True, False, True, False]
    """

    chain: Chain
    segment: Any

    def _checked(self) -> Batch:
        chain, ranks, timed, _ = check_chain(self.chain, dense=True)
        segment, (*before, size) = as_array(self.segment), chain.unary.shape
        fits = segment.ndim >= 2 and segment.shape[-2] and segment.shape[-1] == size
        if not fits or list(segment.shape[:-2]) not in ([], before):
            raise ValueError(
                f"segment has shape {segment.shape} but unary has shape {chain.unary.shape}; "
                f"expected (L, {size}) or ({', '.join(map(str, before))}, L, {size})"
            )
        states = segment.shape[-2] * size
        return Batch(
            SemiMarkov(chain, cast(segment, chain.unary.dtype)),
            SemiMarkov(ranks, min(segment.ndim, 3)),
            SemiMarkov(timed, segment.ndim > 2),
            chain_work(states, 2 * (states + size**2)),
        )

    @property
    def _num_labels(self) -> int:
        return self.chain.unary.shape[-1]

    def _reduced(self, semiring: Semiring) -> Chain:
        trellis, (longest, size) = lift_chain(semiring, self.chain), self.segment.shape[-2:]
        one, zero = (make(self.segment.dtype) for make in (semiring.one, semiring.zero))
        onward, (before, last) = edges_of(trellis), self._segments(semiring)
        states = np.arange(longest * size).reshape(longest, size)
        first, going = states[0], states[1:]
        alone = times(semiring, take(before, np.s_[:, 0, :, None]), onward, 3)
        edges = [
            (first[:, None], first, alone),
            (first, going, take(before, np.s_[:, 1:])),
            (going[1:], going[:-1], repeat(one, 1, *going[1:].shape)),
            *[(going[0, :, None], first, onward) for _ in going[:1]],
        ]
        sources, targets = np.hstack(
            [np.reshape(np.broadcast_arrays(*e[:2]), (2, -1)) for e in edges]
        )
        varying = trellis.varying or self.segment.ndim == 3
        closing = concatenate(
            times(semiring, last, trellis.end, 1), trellis.end, repeat(zero, states.size)
        )
        return Chain(
            tiled(trellis.unary, longest, axis=1),
            SparseTransition(sources, targets, joined([flat(x, 1, 2) for *_, x in edges], varying)),
            concatenate(trellis.start, repeat(zero, going.size)),
            take(closing, np.s_[: states.size]),
            self.chain.mask,
        )

    def _segments(self, semiring: Semiring) -> tuple[Stack, Stack]:
        """Return the segments that start just before each position, and the shortest at the end."""
        if self.segment.ndim == 2:
            return lift(semiring, self.segment[None]), lift(semiring, self.segment[0])
        trellis = Trellis(*self.chain)
        room = jnp.where(trellis.live, jnp.cumsum(trellis.live[::-1])[::-1], 0)
        fits = jnp.arange(self.segment.shape[1])[None] < room[:, None]
        scores = jnp.where(fits[..., None], self.segment, -jnp.inf)
        last = jnp.where(trellis.last[:, None], scores[:, 0], 0).sum(0)
        return lift(semiring, trellis.previous(scores)), lift(semiring, last)

    def _owners(self) -> Int[Array, " states"]:
        return jnp.tile(jnp.arange(self._num_labels, dtype=jnp.int32), self.segment.shape[-2])

    def _outcome(self, path: Path) -> SegmentPath:
        starts = path.labels // self._num_labels == 0
        return SegmentPath(self._labels(path.labels), starts, path.score)

    def _segmented_loss(self, labels: Array, starts: Bool[Array, " time"]) -> Float[Array, ""]:
        """The labels and the starts fix the states, which saves a sweep."""
        trellis, (longest, size) = Trellis(*self.chain), self.segment.shape[-2:]
        opens, passed = (starts & trellis.live) | trellis.first, trellis.live.cumsum()
        next_start = lax.cummin(jnp.where(opens, passed, trellis.live.sum() + 1), reverse=True)
        to_go = jnp.where(trellis.live, next_start - passed, 0)
        states = jnp.minimum(to_go, longest - 1) * size + labels
        known = (labels >= 0) & (labels < size)
        loss = losses.crf(self._reduced(Log()), jnp.where(known, states, -1))
        return jnp.where((to_go < longest).all() | jnp.isnan(loss), loss, jnp.inf)
