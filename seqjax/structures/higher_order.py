"""Higher-order chains. A state is the last n labels, or all of them while there are fewer."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from seqjax import losses
from seqjax.arrays import as_array, cast
from seqjax.chain import Chain, Path, SparseTransition
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain
from seqjax.chain.sums import lift, lift_chain
from seqjax.chain.trellis import Trellis
from seqjax.semirings import Log
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import concatenate, repeat
from seqjax.structures.base import Reducible
from seqjax.structures.stacks import edges_of, flat, joined, tiled, times


@dataclass(frozen=True, eq=False)
class HigherOrder(Reducible):
    """A chain, plus tables that score every run of three or more neighbouring labels.

    A table with n + 1 axes of size K gives order n, and a step then costs K^(n+1).

    Attributes:
        chain: The scores of single labels and of pairs, with the mask and any batch axes.
        tables: A list of tables that all sequences share. `[i, j, k]` scores i, then j, then k.

    >>> from seqjax import structures
    >>> triples = jnp.zeros((2, 2, 2)).at[1, 0, 1].set(5)
    >>> chain = Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2)))
    >>> structures.viterbi(HigherOrder(chain, [triples])).labels.tolist()
    [1, 0, 1, 0, 1]
    """

    chain: Chain
    tables: Any

    def _checked(self) -> Batch:
        chain, ranks, timed, cost = check_chain(self.chain, dense=True)
        if not isinstance(self.tables, list | tuple):
            raise TypeError("tables must be a list; for one table, pass [table]")
        tables = [cast(as_array(table), chain.unary.dtype) for table in self.tables]
        size = chain.unary.shape[-1]
        for number, table in enumerate(tables):
            if table.ndim < 3 or set(table.shape) != {size}:
                raise ValueError(
                    f"tables[{number}] has shape {table.shape} but unary has {size} labels; "
                    f"expected {(size,) * 3}, or more axes of that size"
                )
        return Batch(
            HigherOrder(chain, tables),
            HigherOrder(ranks, [table.ndim for table in tables]),
            HigherOrder(timed, False),
            cost * max((table.size // size**2 for table in tables), default=1),
        )

    @property
    def _num_labels(self) -> int:
        return self.chain.unary.shape[-1]

    @property
    def _offsets(self) -> Int[np.ndarray, " order+1"]:
        """The first state that holds 1, 2, … n labels, and the number of states."""
        order = max((table.ndim for table in self.tables), default=2) - 1
        return np.cumsum([0, *self._num_labels ** np.arange(1, order + 1)])

    def _reduced(self, semiring: Semiring) -> Chain:
        trellis, size, offsets = lift_chain(semiring, self.chain), self._num_labels, self._offsets
        order, count = len(offsets) - 1, offsets[-1]
        sources, targets, pieces = [], [], []
        for held in range(1, order + 1):
            runs, kept = np.arange(size ** (held + 1)), min(held + 1, order)
            sources.append(offsets[held - 1] + runs // size)
            targets.append(offsets[kept - 1] + runs % size**kept)
            edges = tiled(flat(edges_of(trellis), 1, 2), size ** (held - 1), axis=1)
            for table in (table for table in self.tables if table.ndim <= held + 1):
                scores = jnp.tile(table.ravel(), size ** (held + 1 - table.ndim))
                edges = times(semiring, edges, lift(semiring, scores[None]), 2)
            pieces.append(edges)
        return Chain(
            tiled(trellis.unary, count // size, axis=1),
            SparseTransition(
                np.concatenate(sources), np.concatenate(targets), joined(pieces, trellis.varying)
            ),
            concatenate(trellis.start, repeat(semiring.zero(self.chain.unary.dtype), count - size)),
            tiled(trellis.end, count // size),
            self.chain.mask,
        )

    def _owners(self) -> Int[Array, " states"]:
        return jnp.arange(self._offsets[-1], dtype=jnp.int32) % self._num_labels

    def _outcome(self, path: Path) -> Path:
        return Path(self._labels(path.labels), path.score)

    def _loss(self, labels: Array) -> Array:
        """The labels fix the states, which saves a sweep."""
        trellis, size, order = Trellis(*self.chain), self._num_labels, len(self._offsets) - 1
        held, run, earlier = trellis.live.cumsum().clip(1, order), labels, labels
        for back in range(1, order):
            earlier = trellis.previous(earlier)
            run += jnp.where(back < held, earlier * size**back, 0)
        states = jnp.asarray(self._offsets)[held - 1] + run
        known = (labels >= 0) & (labels < size)
        return losses.crf(self._reduced(Log()), jnp.where(known, states, -1))
