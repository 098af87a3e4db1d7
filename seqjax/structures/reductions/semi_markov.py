"""Semi-Markov chains, in L×K states and about 2(L×K + K²) edges.

State (0, k) is the first position of a segment with label k. The edge that leaves it chooses the
length, and carries the segment's score. State (r, k) is a later position, with r still to go.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqjax import losses
from seqjax.batching.padding import pad_to
from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, check_field, unary_shape
from seqjax.chain.trellis import Trellis, lift_chain
from seqjax.pytrees import exportable
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, repeat, select, take
from seqjax.storage.pickles import pickled_as
from seqjax.structures.base import OverChain, lifter, with_rank
from seqjax.structures.reductions.stacks import edges_of, flat, listed, tiled, times


@pickled_as("structures.SegmentPath")
@exportable
class SegmentPath(NamedTuple):
    """A label for each position, whether a segment starts there, and the unnormalised score."""

    labels: Int[Array, "*batch time"]
    starts: Bool[Array, "*batch time"]
    score: Float[Array, "*batch"]


@pickled_as("structures.SemiMarkov")
@dataclass(frozen=True, eq=False)
class SemiMarkov(OverChain):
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

    @property
    def state_labels(self) -> Int[np.ndarray, " states"]:
        longest, size = np.shape(self.segment)[-2:]
        return np.tile(np.arange(size), longest)

    def from_path(self, path: Path) -> SegmentPath:
        starts = path.labels // np.shape(self.segment)[-1] == 0
        return SegmentPath(super().from_path(path).labels, starts, path.score)

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        chains = check_chain(self.chain, elements_of=elements_of, dense=True)
        segment, shape = check_field("segment", self.segment, chains)
        *before, size = unary_shape(chains)
        fits = len(shape) >= 2 and shape[-2] and shape[-1] == size
        if not fits or list(shape[:-2]) not in ([], before):
            raise ValueError(
                f"segment has shape {shape} but unary has shape {unary_shape(chains)}; "
                f"expected (L, {size}) or ({', '.join(map(str, before))}, L, {size})"
            )
        states = shape[-2] * size
        return Batch(
            SemiMarkov(chains.value, segment),
            SemiMarkov(chains.ranks, with_rank(segment, shape, min(len(shape), 3))),
            SemiMarkov(chains.timed, len(shape) > 2),
            chain_work(states, 2 * (states + size**2)),
            None if elements_of else Widths(((shape[-2], 4),), SemiMarkov._widened, by_bans=True),
        )

    def _widened(self, longest: int) -> "SemiMarkov":
        return SemiMarkov(self.chain, pad_to(self.segment, -2, longest, -np.inf))

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        trellis = lift_chain(semiring, self.chain, lifted)
        one, zero = (make(float_dtype(trellis.unary)) for make in (semiring.one, semiring.zero))
        onward, (before, last) = edges_of(trellis), self._segments(semiring, lifted)
        longest, size = jax.tree.leaves(before)[0].shape[1:3]
        states = np.arange(longest * size).reshape(longest, size)
        first, going = states[0], states[1:]
        alone = times(semiring, take(before, np.s_[:, 0, :, None]), onward, 3)
        edges = [
            (first[:, None], first, alone),
            (first, going, take(before, np.s_[:, 1:])),
            (going[1:], going[:-1], repeat(one, 1, *going[1:].shape)),
            *[(going[0, :, None], first, onward) for _ in going[:1]],
        ]
        varying = trellis.varying or self._varies
        closing = concatenate(
            times(semiring, last, trellis.end, 1), trellis.end, repeat(zero, states.size)
        )
        return Chain(
            tiled(trellis.unary, longest, axis=1),
            listed([(*ends, flat(x, 1, 2)) for *ends, x in edges], varying),
            concatenate(trellis.start, repeat(zero, going.size)),
            take(closing, np.s_[: states.size]),
            self.chain.mask,
        )

    @property
    def _varies(self) -> bool:
        """Whether one sequence's segments have an axis of time."""
        return jax.tree.leaves(self.segment)[0].ndim > jax.tree.leaves(self.chain.unary)[0].ndim

    def _segments(self, semiring: Semiring, lifted: bool) -> tuple[Stack, Stack]:
        """Return the segments that start one position earlier, and those of length 1 at the end."""
        lift = lifter(semiring, lifted)
        if not self._varies:
            return lift(repeat(self.segment, 1)), lift(take(self.segment, 0))
        trellis, longest = Trellis(*self.chain), jax.tree.leaves(self.segment)[0].shape[1]
        room = jnp.where(trellis.live, jnp.cumsum(trellis.live[::-1])[::-1], 0)
        fits = jnp.arange(longest)[None] < room[:, None]
        ban = semiring.zero(float_dtype(self.segment)) if lifted else -jnp.inf
        cut = select(fits, self.segment, ban)
        last = (
            take(cut, (trellis.span[1], 0)) if trellis.length else repeat(ban, trellis.num_labels)
        )
        return lift(trellis.previous(cut)), lift(jax.tree.map(jnp.asarray, last))

    def _segmented_loss(self, labels: Array, starts: Bool[Array, " time"]) -> Float[Array, ""]:
        """Return the CRF loss. Labels and starts determine the states, which saves a sweep."""
        trellis, (longest, size) = Trellis(*self.chain), self.segment.shape[-2:]
        opens, passed = (starts & trellis.live) | trellis.first, trellis.live.cumsum()
        next_start = lax.cummin(jnp.where(opens, passed, trellis.live.sum() + 1), reverse=True)
        to_go = jnp.where(trellis.live, next_start - passed, 0)
        states = jnp.minimum(to_go, longest - 1) * size + labels
        known = (labels >= 0) & (labels < size)
        loss = losses.crf(self.to_chain(), jnp.where(known, states, -1))
        return jnp.where((to_go < longest).all() | jnp.isnan(loss), loss, jnp.inf)
