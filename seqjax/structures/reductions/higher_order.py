"""Higher-order chains. A state is the last n labels, or all of them while there are fewer."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from seqjax import losses
from seqjax.chain import Chain
from seqjax.chain.batch import Batch
from seqjax.chain.checks import check_chain, check_field, unary_shape
from seqjax.chain.trellis import Trellis, lift_chain
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import concatenate, float_dtype, repeat
from seqjax.storage.pickles import pickled_as
from seqjax.structures.base import OverChain, lifter, with_rank
from seqjax.structures.queries import crf_loss
from seqjax.structures.reductions.stacks import edges_of, flat, listed, tiled, times


@pickled_as("structures.HigherOrder")
@dataclass(frozen=True, eq=False)
class HigherOrder(OverChain):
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

    @property
    def state_labels(self) -> Int[np.ndarray, " states"]:
        size = np.shape(self.chain.unary)[-1]
        return np.arange(_offsets(size, list(map(np.ndim, self.tables)))[-1]) % size

    def to_batch(self, elements_of: Semiring | None = None) -> Batch:
        chains = check_chain(self.chain, elements_of=elements_of, dense=True)
        if not isinstance(self.tables, list | tuple):
            raise TypeError("tables must be a list; for one table, pass [table]")
        size, tables, ranks, order = unary_shape(chains)[-1], [], [], 1
        for number, given in enumerate(self.tables):
            table, shape = check_field(f"tables[{number}]", given, chains)
            if len(shape) < 3 or set(shape) != {size}:
                raise ValueError(
                    f"tables[{number}] has shape {shape} but unary has {size} labels; "
                    f"expected {(size,) * 3}, or more axes of that size"
                )
            tables.append(table)
            ranks.append(with_rank(table, shape, len(shape)))
            order = max(order, len(shape) - 1)
        return Batch(
            HigherOrder(chains.value, tables),
            HigherOrder(chains.ranks, ranks),
            HigherOrder(chains.timed, False),
            chains.cost * size ** (order - 1),
        )

    def reduce_to_chain(self, semiring: Semiring, lifted: bool) -> Chain:
        trellis = lift_chain(semiring, self.chain, lifted)
        tables, size = list(map(lifter(semiring, lifted), self.tables)), trellis.num_labels
        element_rank = jax.tree.leaves(trellis.start)[0].ndim - 1
        spans = [jax.tree.leaves(table)[0].ndim - element_rank for table in tables]
        offsets = _offsets(size, spans)
        order, count, zero = (
            len(offsets) - 1,
            offsets[-1],
            semiring.zero(float_dtype(trellis.unary)),
        )
        groups = []
        for held in range(1, order + 1):
            runs, kept = np.arange(size ** (held + 1)), min(held + 1, order)
            ends = offsets[held - 1] + runs // size, offsets[kept - 1] + runs % size**kept
            edges = tiled(flat(edges_of(trellis), 1, 2), size ** (held - 1), axis=1)
            for table, span in zip(tables, spans, strict=True):
                if span <= held + 1:
                    own = tiled(flat(table, 0, span - 1), size ** (held + 1 - span))
                    edges = times(semiring, edges, repeat(own, 1), 2)
            groups.append((*ends, edges))
        return Chain(
            tiled(trellis.unary, count // size, axis=1),
            listed(groups, trellis.varying),
            concatenate(trellis.start, repeat(zero, count - size)),
            tiled(trellis.end, count // size),
            self.chain.mask,
        )

    def answer_directly(self, query: Any, *arguments: Any, **options: Any) -> Any:
        return self._loss(*arguments) if query is crf_loss else None

    def _loss(self, labels: Array) -> Array:
        """Return the CRF loss. The labels determine the states, so no sweep need sum over them."""
        trellis, size = Trellis(*self.chain), self.chain.unary.shape[-1]
        offsets = _offsets(size, [table.ndim for table in self.tables])
        order = len(offsets) - 1
        held, run, earlier = trellis.live.cumsum().clip(1, order), labels, labels
        for back in range(1, order):
            earlier = trellis.previous(earlier)
            run += jnp.where(back < held, earlier * size**back, 0)
        states = jnp.asarray(offsets, jnp.int32)[held - 1] + run
        known = (labels >= 0) & (labels < size)
        return losses.crf(self.to_chain(), jnp.where(known, states, -1))


def _offsets(size: int, spans: list[int]) -> Int[np.ndarray, " order+1"]:
    """Return the first state that holds 1, 2, … n labels, and the number of states."""
    return np.cumsum([0, *size ** np.arange(1, max(spans, default=2))])
