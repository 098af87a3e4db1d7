"""A tagger's state weights: a NumPy table, or SciPy's sparse one if it is large and mostly zero."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqjax.tagger.encoded import Encoded

_SMALL = 2**22  # weights
_SPARSENESS = 8  # cells for each weight that is not zero

Table = Any
"""`[features, labels]`."""


def from_cells(
    cells: Int[np.ndarray, " weights"], values: np.ndarray, shape: tuple[int, ...]
) -> Table:
    """Return the table with these values at these places of its flattened form, which rise."""
    size = int(np.prod(shape))
    if len(shape) == 2 and size > max(_SMALL, _SPARSENESS * len(cells)):
        rows, columns = np.divmod(cells, shape[1])
        return _listed(values, columns, rows, shape)
    table = np.zeros(size, values.dtype)
    table[cells] = values
    return table.reshape(shape)


def to_cells(table: Table) -> tuple[Int[np.ndarray, " weights"], Float[np.ndarray, " weights"]]:
    """Undo `from_cells`, for the weights that are not zero."""
    if not is_sparse(table):
        flat = np.asarray(table).ravel()
        return (cells := np.flatnonzero(flat)), flat[cells]
    rows = np.arange(table.shape[0]).repeat(np.diff(table.indptr))
    kept = table.data != 0
    return (rows * table.shape[1] + table.indices)[kept], table.data[kept]


def count_nonzero(table: Table) -> int:
    """Return how many weights are not zero."""
    return int(np.count_nonzero((table.data if is_sparse(table) else np.asarray(table)) != 0))


def is_sparse(table: Table) -> bool:
    """Whether it is SciPy's."""
    return hasattr(table, "indptr")


def dense(table: Table) -> Any:
    """Return it with every zero written out."""
    return table.toarray() if is_sparse(table) else table


def scores(table: Table, encoded: Encoded) -> Float[np.ndarray, "tokens labels"]:
    """Return each token's score for each label."""
    found = np.empty((len(encoded.ids), table.shape[1]), table.dtype)
    for rows in (np.s_[first : first + 4096] for first in range(0, len(found), 4096)):
        tokens, ids, values = encoded.listed(rows)
        features = _listed(values, ids, tokens, (len(found[rows]), table.shape[0]))
        found[rows] = dense(features @ (table if is_sparse(table) else np.asarray(table)))
    return found


def _listed(values: np.ndarray, columns: np.ndarray, rows: np.ndarray, shape: tuple) -> Table:
    from scipy import sparse  # here, since most taggers would pay for it at start-up in vain

    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    kind = np.int32 if len(values) < 2**31 else np.int64
    return sparse.csr_array((values, columns.astype(kind), starts.astype(kind)), shape)
