"""Grids, which are swept one anti-diagonal at a time.

No cell of an anti-diagonal depends on another, so a whole one is a step of the recursion. Its slots
run along the grid's shorter side, and so a sweep does at most twice the work of the cells.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.batching.padding import pad_to
from seqjax.chain import Chain
from seqjax.chain.batch import Batch, Widths
from seqjax.chain.checks import check_chain, check_field, unary_shape
from seqjax.checks import broadcasts
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array, is_known, is_symbolic
from seqjax.runtime.compiling.tiers import chain_work
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import Stack, each
from seqjax.storage.pickles import pickled_as
from seqjax.structures.base import with_rank
from seqjax.structures.lattices.base import OnLattice
from seqjax.structures.lattices.lattice import Cells

LEAST_WIDTH = 128  # a call on the host pads the columns to at least this many


@pickled_as("structures.Corner")
@exportable
class Corner(NamedTuple):
    """How much of a padded grid is used. Its type says that the slots are the columns."""

    rows: Any
    columns: Any

    @staticmethod
    def checked(lengths: Any, shape: tuple[int, ...], names: str) -> "Corner":
        """Validate the lengths of `[..., n, m]` scores, and fix which side the slots run along."""
        pair = shape[-2:] if lengths is None else lengths
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"lengths must be a pair: {names}")
        both = zip(pair, shape[-2:], strict=True)
        return Corner.kind_of(lengths, shape)(*(_lengths(*own, shape[:-2]) for own in both))

    @staticmethod
    def kind_of(lengths: Any, shape: tuple[int, ...]) -> type["Corner"]:
        """Return the type that says which side the slots run along."""
        if isinstance(lengths, Corner):
            return type(lengths)
        return TurnedCorner if not is_symbolic(*shape[-2:]) and shape[-2] < shape[-1] else Corner

    @staticmethod
    def slot(row: Any, column: Any) -> Any:
        """Return the slot of a cell."""
        return column

    @staticmethod
    def cell(diagonal: Any, slot: Any) -> tuple[Any, Any]:
        """Return the row and the column of a slot."""
        return diagonal - slot, slot

    def fits(self, rows: int, columns: int) -> Bool[Array, ""]:
        """Whether it lies within a grid of this size."""
        return jnp.stack(
            [(x >= 0) & (x <= most) for x, most in zip(self, (rows, columns), strict=True)]
        ).all()


@pickled_as("structures.TurnedCorner")
@exportable
class TurnedCorner(Corner):
    """A `Corner` whose slots are the rows."""

    @staticmethod
    def slot(row: Any, column: Any) -> Any:
        return row

    @staticmethod
    def cell(diagonal: Any, slot: Any) -> tuple[Any, Any]:
        return slot, diagonal - slot


def cells_of(table: Stack, row: Array, column: Array, rows: Any, columns: Any) -> Cells:
    """Read cells of a table. Those beyond the `rows` and `columns` in use are not `inside`."""
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)

    def read(leaf: Array) -> Array:
        if 0 in leaf.shape[:2]:
            return jnp.zeros((*row.shape, *leaf.shape[2:]), leaf.dtype)
        places = row.clip(0, leaf.shape[0] - 1) * leaf.shape[1] + column.clip(0, leaf.shape[1] - 1)
        flat = jax.lax.collapse(leaf, 0, 2)
        return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return Cells(jax.tree.map(read, table), inside)


def by_cell(
    values: Float[Array, "*batch diagonals slots"], side: type[Corner], rows: int, columns: int
) -> Float[Array, "*batch rows columns"]:
    """Lay out the values of one kind of state as a table."""
    row, column = jnp.indices((rows, columns), np.int32)
    return values[..., row + column, side.slot(row, column)]


def visited(
    labels: Int[Array, "*batch time"], side: type[Corner], rows: int, columns: int
) -> tuple[Array, Array, Array]:
    """Return the kind, the row and the column of a path's states, from anti-diagonal 0 on."""
    kind, slot = jnp.divmod(labels, side.slot(rows, columns) + 1)
    return kind, *side.cell(jax.lax.broadcasted_iota(np.int32, slot.shape, slot.ndim - 1), slot)


def by_item(values: Array, items: Int[Array, "*batch time"], count: int) -> Array:
    """Return the largest of the values that each item has along a path, or -1."""

    def one(values: Array, items: Array) -> Array:
        places = jnp.where(items < 0, count, items)
        return jnp.full(count, -1, np.int32).at[places].max(values.astype(np.int32), mode="drop")

    return each(one, values.ndim - 1)(values, items)


def work_of(chains: Batch) -> int:
    """Return the work of one row, given the grid's scores as a checked chain's unary."""
    columns = unary_shape(chains)[-1]
    return 12 * (chains.cost // chain_work(columns)) * chain_work(columns, 0)


def widened(field: Any, rank: Any, width: int) -> Any:
    """Pad the columns of a table of scores or elements, whose leaves have these ranks."""
    return jax.tree.map(lambda leaf, own: pad_to(leaf, 1 - own, width), field, rank)


@dataclass(frozen=True, eq=False)
class Pairing(OnLattice):
    """A grid with a score for each pair of items from two sequences."""

    scores: Any
    _: KW_ONLY
    lengths: Any = None

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        if elements_of is None and (np.ndim(self.scores) < 2 or not np.shape(self.scores)[-1]):
            raise ValueError(
                f"scores has shape {np.shape(self.scores)}; expected (..., n, m), with m above 0"
            )
        chains = check_chain(Chain(self.scores, None), elements_of=elements_of, edges=False)
        shape = unary_shape(chains)
        corner = Corner.checked(
            self.lengths, shape, "the first sequences' lengths, and the second ones'"
        )
        values = {"scores": chains.value.unary, "lengths": corner}
        ranks = {"scores": chains.ranks.unary, "lengths": type(corner)(0, 0)}
        for name in self._penalties:
            values[name], own = check_field(name, getattr(self, name), chains)
            if not broadcasts(own, shape[:-2]):
                raise ValueError(
                    f"{name} has shape {own} but scores {shape}; pass one, or one for each pair"
                )
            ranks[name] = with_rank(values[name], own, 0)
        timed = dict.fromkeys(values, False) | {"scores": True}

        def wider(grid: Pairing, width: int) -> Pairing:
            return replace(grid, scores=widened(grid.scores, ranks["scores"], width))

        widths = Widths(((shape[-1], LEAST_WIDTH),), wider, in_marginals=1)
        trees = (replace(self, **fields) for fields in (values, ranks, timed))
        return Batch._make([*trees, work_of(chains), widths])

    def _meaning(self) -> dict[str, Any]:
        return {"lengths": self.lengths}

    @property
    def _penalties(self) -> tuple[str, ...]:
        return ()

    @property
    def _layout(self) -> tuple[type[Corner], int, int]:
        """Which side the slots run along, and the size of a grid of scores."""
        *_, rows, columns = shape = np.shape(self.scores)
        return Corner.kind_of(self.lengths, shape), rows, columns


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
        raise ValueError(f"lengths holds {lengths}, but there is room for 0 to {most} on that axis")
    return lengths.astype(np.int32)
