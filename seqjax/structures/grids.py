"""What alignment and time warping share: `[n, m]` scores, of which each pair may use a corner."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from seqjax.batching.padding import pad_to
from seqjax.chain import Chain
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, check_field, unary_shape
from seqjax.chain.structure import Structure
from seqjax.checks import broadcasts
from seqjax.runtime.arrays import as_array, is_known, is_symbolic
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, float_dtype, select
from seqjax.semirings.logspace import nan_unless
from seqjax.structures.base import lifter, with_rank


@dataclass(frozen=True, eq=False)
class Grid(Structure):
    """A structure whose chain has a position for each row of `scores`, and one at each end."""

    scores: Any
    _: KW_ONLY
    lengths: Any = None

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if elements_of is None and (np.ndim(self.scores) < 2 or not np.shape(self.scores)[-1]):
            raise ValueError(
                f"scores has shape {np.shape(self.scores)}; expected (..., n, m), with m above 0"
            )
        chains = check_chain(Chain(self.scores, None), elements_of=elements_of, edges=False)
        *batch, rows, columns = shape = unary_shape(chains)
        pair = (rows, columns) if self.lengths is None else self.lengths
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                "lengths must be a pair: the first sequences' lengths, and the second ones'"
            )
        lengths = tuple(
            _lengths(own, most, tuple(batch))
            for own, most in zip(pair, (rows, columns), strict=True)
        )
        values, ranks = (
            {"scores": chains.value.unary, "lengths": lengths},
            {"scores": chains.ranks.unary, "lengths": (0, 0)},
        )
        for name in self._penalties:
            values[name], own = check_field(name, getattr(self, name), chains)
            if not broadcasts(own, tuple(batch)):
                raise ValueError(
                    f"{name} has shape {own} but scores {shape}; pass one, or one for each pair"
                )
            ranks[name] = with_rank(values[name], own, 0)
        timed = dict.fromkeys(values, False) | {"scores": True}
        trees = (replace(self, **each) for each in (values, ranks, timed))
        work = chains.cost // chain_work(columns) * chain_work(columns, 0)  # it has no table
        axes = jax.tree.map(lambda rank: 1 - rank, chains.ranks.unary)

        def widened(grid: Grid, width: int) -> Grid:
            wider = jax.tree.map(lambda x, axis: pad_to(x, axis, width), grid.scores, axes)
            return replace(grid, scores=wider)

        return Batch._make([*trees, 12 * work, Widths(((columns, 128),), widened, in_marginals=1)])

    @property
    def _penalties(self) -> tuple[str, ...]:
        return ()

    def _cells(
        self, semiring: Semiring, lifted: bool
    ) -> tuple[Stack, Bool[Array, " rows"], Callable[[Any], Stack]]:
        """Return one pair's elements with `zero` in the padding, its live rows, and the lifter."""
        lift, zero = lifter(semiring, lifted), semiring.zero(float_dtype(self.scores))
        shape = jax.tree.leaves(self.scores)[0].shape[:2]
        rows, columns = (
            jnp.arange(size, dtype=jnp.int32) < own
            for size, own in zip(shape, self.lengths, strict=True)
        )
        inside = rows[:, None] & columns[None]
        fits = (rows.sum(dtype=jnp.int32) == self.lengths[0]) & (
            columns.sum(dtype=jnp.int32) == self.lengths[1]
        )
        if lifted:
            return select(inside, self.scores, zero), rows, lift
        cells = lift(nan_unless(fits, jnp.where(inside, self.scores, 0)))
        # Under jit we cannot raise, so a length that does not fit gives NaN.
        return select(inside | ~fits, cells, zero), rows | ~fits, lift


def _lengths(given: Any, most: int, batch: tuple[int, ...]) -> Any:
    lengths = jnp.asarray(given) if is_symbolic(given) else as_array(given)
    if lengths.dtype.kind not in "iu" or not broadcasts(lengths.shape, batch):
        raise ValueError(
            f"lengths holds {lengths.dtype}{list(lengths.shape)}; expected integers, {batch}"
        )
    if (
        is_known(lengths)
        and not is_symbolic(most)
        and ((np.asarray(lengths) < 0) | (np.asarray(lengths) > most)).any()
    ):
        raise ValueError(
            f"lengths holds {lengths}, but scores has room for 0 to {most} on that axis"
        )
    return lengths.astype(np.int32)
