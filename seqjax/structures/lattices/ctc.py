"""Connectionist temporal classification (Graves and others 2006).

Of the chain's states, the first L + 1 are the transcript's labels, after one that stands for its
beginning. The other L + 1 are the blanks that follow each of those.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.batching.padding import pad_to
from seqjax.chain import Chain, Path
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, unary_shape
from seqjax.chain.transitions.vectors import Vectors
from seqjax.checks import as_mask, broadcasts, check_range, require_fixed
from seqjax.runtime.arrays import as_array, as_indices, is_known, is_symbolic
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, repeat, select, take
from seqjax.storage.pickles import pickled_as
from seqjax.structures.lattices.base import OnLattice
from seqjax.structures.lattices.lattice import Cells, Lattice
from seqjax.structures.lattices.moves import Move, Moves
from seqjax.structures.reductions.hidden import HiddenPath

LABEL, BLANK = range(2)
_MOVES = (
    Move(LABEL, LABEL),
    Move(LABEL, LABEL, 1, guarded=True),  # a blank must come between a label and its repeat
    Move(BLANK, LABEL, 1),
    Move(LABEL, BLANK),
    Move(BLANK, BLANK),
)


@pickled_as("structures.CTC")
@dataclass(frozen=True, eq=False)
class CTC(OnLattice):
    """The labellings of frames that spell a transcript, with repeats merged and blanks dropped.

    A path's `states` hold each frame's place in the transcript, or -1 for a blank.

    Attributes:
        scores: `[..., T, K]`, usually log probabilities.
        labels: `[..., L]`, the transcript.
        mask: `[..., T]`, False at frames to skip.
        label_mask: `[..., L]`, False at labels to skip.
        blank: The label that spells nothing.

    >>> import seqjax as sj
    >>> float(sj.path_sum(CTC(jnp.zeros((3, 2)), [1]), sj.semirings.Count()))
    6.0
    """

    scores: Any
    labels: Any
    _: KW_ONLY
    mask: Any = None
    label_mask: Any = None
    blank: int = field(default=0, metadata={"static": True})

    _sums_directly = False  # the chain is narrow, so writing it out beats a gather at each step

    def from_path(self, path: Path) -> HiddenPath:
        tokens, places, _ = self._transcript()
        states, blanks = path.labels[..., 1:], jnp.full_like(tokens, self.blank)
        tables = (
            jnp.concatenate([tokens, blanks]),
            jnp.concatenate([places, jnp.full_like(places, -1)]),
        )
        labels, own = (jnp.where(states < 0, -1, table[states]) for table in tables)
        return HiddenPath(labels, own, path.score)

    def from_marginals(self, marginals: Float[Array, "*batch time states"]) -> Array:
        spoken, silent = jnp.split(marginals[..., 1:, :], 2, -1)
        empty = jnp.zeros((*spoken.shape[:-1], np.shape(self.scores)[-1]), spoken.dtype)
        return (
            empty.at[..., self._transcript()[0]].add(spoken).at[..., self.blank].add(silent.sum(-1))
        )

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        frames = check_chain(
            Chain(self.scores, None, mask=self.mask), elements_of=elements_of, edges=False
        )
        (*batch, length, size), labels = unary_shape(frames), as_array(self.labels)
        if not isinstance(self.blank, int | np.integer) or not 0 <= self.blank < size:
            raise ValueError(
                f"the blank is {self.blank!r} but there are {size} labels; pass 0 to {size - 1}"
            )
        if (
            not labels.ndim
            or not broadcasts(labels.shape[:-1], tuple(batch))
            or (labels.size and labels.dtype.kind not in "iu")
        ):
            raise ValueError(
                f"labels is {labels.dtype}{list(labels.shape)}; expected integers, {(*batch, 'L')}"
            )
        require_fixed(labels.shape[-1], "the transcript's length")
        kept = (
            (jnp if is_symbolic(*labels.shape) else np).ones(labels.shape, bool)
            if self.label_mask is None
            else as_mask(self.label_mask)
        )
        if kept.shape != labels.shape:
            raise ValueError(
                f"the labels have shape {labels.shape} but their mask or paddings have {kept.shape}"
            )
        check_range(labels, size, kept, "label")
        blanks = is_known(labels, kept) and (np.asarray(labels) == self.blank) & np.asarray(kept)
        if np.any(blanks):
            raise ValueError(
                f"the label at {np.argwhere(blanks)[0].tolist()} is the blank, {self.blank}; mark "
                "it as padding"
            )
        mask = frames.value.mask
        if mask is None:
            mask = (jnp if is_symbolic(length) else np).ones(length, bool)
        each = (
            (frames.value.unary, as_indices(labels, size), mask, kept),
            (frames.ranks.unary, 1, 1, 1),
            (True, False, True, False),
        )
        count = labels.shape[-1]
        value, ranks, timed = (
            CTC(a, b, mask=c, label_mask=d, blank=self.blank) for a, b, c, d in each
        )
        return Batch(value, ranks, timed, 48 * (count + 1), Widths(((count, 128),), CTC._widened))

    def _meaning(self) -> dict[str, Any]:
        labels = (self.labels + 1) * self.label_mask  # padding may hold anything
        return {"transcripts": labels, "blanks": self.blank, "masks": self.mask}

    def _widened(self, count: int) -> "CTC":
        labels, kept = (pad_to(each, -1, count) for each in (self.labels, self.label_mask))
        return replace(self, labels=labels, label_mask=kept)

    def _transcript(self) -> tuple[Int[Array, " L+1"], Int[Array, " L+1"], Int[Array, ""]]:
        """Return a blank and then the live labels; their indices in `labels`; their number."""
        size, count = len(self.labels), self.label_mask.sum(dtype=jnp.int32)
        slots = jnp.where(self.label_mask, self.label_mask.cumsum(dtype=jnp.int32), size + 1)
        places = (
            jnp.full(size + 1, -1, jnp.int32)
            .at[slots]
            .set(jnp.arange(size, dtype=jnp.int32), mode="drop")
        )
        return jnp.pad(self.labels, (0, 1), constant_values=self.blank)[places], places, count

    def _lattice(self) -> Lattice:
        (tokens, _, count), size = self._transcript(), jax.tree.leaves(self.scores)[0].shape[1]
        wrong = (self.labels == self.blank) | (self.labels < 0) | (self.labels >= size)
        kinds, slots = jnp.indices((2, len(tokens)), np.int32)
        return Lattice(
            self.scores,
            (tokens, count),
            _Spelling(
                np.zeros(1, float_dtype(self.scores)),
                tokens == jnp.roll(tokens, 1),
                _MOVES,
                tokens == jnp.roll(tokens, -1),
            ),
            (kinds == LABEL) & (slots == 0),
            slots == count,
            self.mask,
            ~(wrong & self.label_mask).any(),
            _read,
        )

    def check_labels(self, labels: Any) -> Batch:
        raise TypeError("a CTC already holds its labels; its loss is structures.ctc_loss")


@dataclass(frozen=True, eq=False)
class _Spelling(Moves):
    """CTC's moves, computed in two additions where `Moves.across` would take three."""

    repeated: Bool[Array, " L+1"]  # whether the next slot is barred

    def across(self, v: Vectors, edges: Stack, rows: Sequence[Stack]) -> tuple[Stack, ...]:
        labels, blanks = rows
        if self.backwards:
            either = v.plus(blanks, v.shifted(labels, -1))
            return v.plus(labels, select(self.repeated, blanks, either)), either
        either = v.plus(labels, blanks)
        before = select(self.barred, v.shifted(blanks, 1), v.shifted(either, 1))
        return v.plus(labels, before), either


def _read(scores: Any, transcript: Any, time: Array, slots: Array) -> tuple[Cells, Cells]:
    (tokens, count), row = transcript, take(scores, time)
    spoken = jax.tree.map(lambda x: jnp.take(x, tokens[slots], 0, mode="clip"), row)
    silent = repeat(take(row, tokens[0]), len(slots))
    return Cells(spoken, (slots > 0) & (slots <= count)), Cells(silent, slots <= count)
