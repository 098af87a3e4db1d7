"""Reading hmmlearn's `X` and `lengths`, by the same rules as other data in `seqjax.hmm`."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_array

from seqjax.hmm.data import frames
from seqjax.hmm.data.values import as_values, is_pandas

Table = Float[np.ndarray, "samples features"]


class Samples(NamedTuple):
    """The sequences in `X`, its column names, and for panel data, the order of its rows in them."""

    sequences: list[Table]
    names: frames.Names
    order: np.ndarray | None

    def in_rows(self, results: list[np.ndarray]) -> np.ndarray:
        """Join a result for each sequence, in the order of `X`."""
        joined = np.concatenate(results)
        return joined if self.order is None else joined[np.argsort(self.order)]


def samples(X: Any, lengths: Any, names: Any = None) -> Samples:
    """Split `X` into sequences by `lengths`; or without them, by id if its index is (id, time)."""
    X, panel = (frames.as_panel(X) if lengths is None else None) or (X, None)
    X = frames.by_names(X, None if names is None else tuple(names), "the rows of X")
    values = X if hasattr(X, "toarray") else as_values(X)  # scikit-learn refuses a sparse one
    values = values[:, None] if panel and values.ndim == 1 else values
    table = check_array(values, dtype=float, ensure_all_finite="allow-nan")
    sizes = np.array(panel.lengths if panel else [len(table)] if lengths is None else lengths)
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iu"
        or (sizes < 0).any()
        or sizes.sum() != len(table)
    ):
        raise ValueError(f"lengths must be whole numbers that add up to the {len(table)} rows of X")
    if is_pandas(X) and not panel:
        frames.require_order(X.index, sizes)
    order = panel.order if panel else None
    rows = table if order is None else table[order]
    return Samples(np.split(rows, np.cumsum(sizes)[:-1]), frames.names_of(X), order)
