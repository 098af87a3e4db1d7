"""Pairwise alignment with affine gaps (Gotoh 1982).

Row i of the chain reads item i of the first sequence. It is matched with item j of the second, or
faces a gap after j of them. The second's own unmatched items are silent steps between two rows.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch
from seqjax.chain.transitions.silent import Silent
from seqjax.chain.transitions.vectors import Vectors
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array, is_known
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, concatenate, float_dtype, stacked, take
from seqjax.structures.base import between_ends
from seqjax.structures.grids import Grid


@exportable
class AlignmentPath(NamedTuple):
    """One alignment.

    Attributes:
        matches: For each item of the first sequence, its match in the second, or -1.
        consumed: How many items of the second lie up to it; -1 outside a local alignment.
        score: The sum of its scores.
    """

    matches: Int[Array, "*batch n"]
    consumed: Int[Array, "*batch n"]
    score: Float[Array, "*batch"]


@dataclass(frozen=True, eq=False)
class Alignment(Grid):
    """The alignments of two sequences, once each. Its `marginals` are P(i matches j).

    Attributes:
        scores: `[..., n, m]`, the score of each match.
        gap_open: A gap of length L scores `gap_open + (L - 1) * gap_extend`, so both are negative.
        gap_extend: See `gap_open`.
        mode: "global"; or "local", where an alignment runs from a match to a match, or is empty.
        lengths: For padded scores, a pair: the first sequences' lengths, and the second ones'.

    >>> import seqjax as sj
    >>> same = np.equal.outer(list("GATC"), list("GTC"))
    >>> best = sj.viterbi(Alignment(np.where(same, 2.0, -1.0), -2.0, -1.0))
    >>> best.matches.tolist(), float(best.score)
    ([0, -1, 1, 2], 4.0)
    """

    gap_open: Any
    gap_extend: Any
    mode: Literal["global", "local"] = field(default="global", metadata={"static": True})

    def from_path(self, path: Path) -> AlignmentPath:
        kind, used = jnp.divmod(path.labels[..., 1:-1], self._width)
        return AlignmentPath(
            jnp.where(kind == 0, used - 1, -1), jnp.where(kind // 2 == 0, used, -1), path.score
        )

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        return marginals[..., 1:-1, 1 : self._width - 1]

    @property
    def _width(self) -> int:
        return np.shape(self.scores)[-1] + 2

    @property
    def _penalties(self) -> tuple[str, ...]:
        return "gap_open", "gap_extend"

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if self.mode not in ("global", "local"):
            raise ValueError(f'mode is {self.mode!r}; pass "global" or "local"')
        return super().to_batch(elements_of)

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        v, (cells, live, lift) = (
            Vectors(semiring, float_dtype(self.scores)),
            self._cells(semiring, lifted),
        )
        gaps = stacked(lift(self.gap_open), lift(self.gap_extend))
        steps = AlignmentSteps(gaps, jax.tree.leaves(cells)[0].shape[1] + 2, self.mode == "local")
        states, width = np.arange(steps.num_labels, dtype=np.int32), steps.width
        others = v.marking((states - width <= self.lengths[1]) | (states >= 2 * width))

        def by_state(row: Stack) -> Stack:
            return concatenate(v.zeros(1), row, v.zeros(1), take(others, np.s_[width:]))

        ends = (
            (states == 2 * width, states >= 2 * width)
            if steps.local
            else (states == 0, states == self.lengths[1] + 1)
        )
        unary, mask = between_ends(jax.vmap(by_state)(cells), live, *map(v.marking, ends))
        return Chain(unary, steps, mask=mask)

    def check_labels(self, labels: Any) -> Batch:
        own, matches = self.to_batch().value, as_array(labels)
        if matches.dtype.kind not in "iu" or matches.shape[-1:] != own.scores.shape[-2:-1]:
            raise ValueError(
                f"labels must be whole numbers of shape {own.scores.shape[:-1]}, as `matches` are"
            )
        if is_known(matches, own.lengths):
            rows, columns = (np.asarray(x)[..., None] for x in own.lengths)
            wrong = (np.asarray(matches) < -1) | (np.asarray(matches) >= columns)
            for place in np.argwhere(wrong & (np.arange(matches.shape[-1]) < rows))[:1]:
                raise ValueError(
                    f"the match at {place.tolist()} is no item of the second sequence, nor -1"
                )
        return Batch(matches.astype(np.int32), 1, timed=True)

    def agreeing_states(self, labels: Array, chain: Chain) -> Bool[Array, "*batch time states"]:
        states = np.arange(chain.unary.shape[-1], dtype=np.int32)
        matches = np.where(states < self._width, states - 1, -1).reshape(*[1] * labels.ndim, -1)
        spare = [(0, 0)] * (labels.ndim - 1) + [(1, 1), (0, 0)]
        return jnp.pad(labels[..., None] == matches, spare, constant_values=True)


@dataclass(frozen=True, eq=False)
class AlignmentSteps(Silent):
    """Its labels are `width` matches, `width` gaps, and if it is local, "before" and "after"."""

    width: int = field(metadata={"static": True})
    local: bool = field(metadata={"static": True})

    @property
    def blocks(self) -> tuple[int, ...]:
        return self.width, self.width, 2 * self.local

    def forward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        (match, gap, before, after), (opening, extending) = self._parts(message), _gaps(edges)
        either = v.plus(match, gap)
        skipped = v.closure(v.times(v.shifted(either, 1), opening), extending)
        matched = v.shifted(v.plus(either, skipped), 1)
        gapped = v.plus(v.times(v.plus(match, skipped), opening), v.times(gap, extending))
        if not self.local:
            return concatenate(matched, gapped)
        return concatenate(v.plus(matched, before), gapped, before, v.plus(after, v.total(match)))

    def backward(self, v: Vectors, edges: Stack, message: Stack) -> Stack:
        (match, gap, before, after), (opening, extending) = self._parts(message), _gaps(edges)
        onward = v.shifted(match, -1)
        either = v.plus(onward, v.times(gap, opening))
        skipping = v.times(v.shifted(v.closure(either, extending, -1), -1), opening)
        matched, gapped = (
            v.plus(either, skipping),
            v.plus(onward, skipping, v.times(gap, extending)),
        )
        if not self.local:
            return concatenate(matched, gapped)
        return concatenate(v.plus(matched, after), gapped, v.plus(before, v.total(match)), after)

    def _parts(self, message: Stack) -> list[Stack]:
        cuts = 0, self.width, 2 * self.width, 2 * self.width + 1, None
        return [take(message, slice(*pair)) for pair in itertools.pairwise(cuts)]


def _gaps(edges: Stack) -> tuple[Stack, Stack]:
    return take(edges, np.s_[:1]), take(edges, np.s_[1:])
