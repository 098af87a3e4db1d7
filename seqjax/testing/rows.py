"""One sequence out of a batch, for checks that loop on the host."""

from typing import Any

import jax

from seqjax.chain.batch import Batch


def row(batch: Batch, index: tuple[int, ...]) -> Any:
    """Return the sequence at `index`. NumPy leaves give views, shared where the batch shares."""

    def pick(leaf: Any, rank: int) -> Any:
        axes = leaf.shape[: leaf.ndim - rank]
        own = zip(index[len(index) - len(axes) :], axes, strict=True)
        return leaf[tuple(0 if size == 1 else i for i, size in own)]

    return jax.tree.map(pick, batch.value, batch.ranks)
