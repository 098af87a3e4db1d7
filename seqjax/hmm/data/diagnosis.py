"""Naming the observation behind a likelihood that is not finite."""

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.batching import padding
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.reading import refuse
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission
from seqjax.runtime.compiling.programs import Program

_densities = Program(missing.log_density)


def require_scores(emission: Emission, dataset: Dataset, *, possible: bool = False) -> None:
    """Raise for a value whose log density is NaN or overflows; with `possible`, also for -inf."""
    values, dtype = dataset.observations.values, jnp.result_type(float)
    typed = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), emission)
    best = padding.map_rows(_densities, typed, values, cost=emission.num_states).max(1)
    best, name = np.where(dataset.row_weights > 0, best, 0), type(emission).__name__

    def blame(rows: np.ndarray, expected: str) -> None:
        sizes = np.nan_to_num(abs(values)).reshape(len(values), -1)
        largest = sizes == sizes.max(1, keepdims=True)
        refuse(dataset.observations, (rows[:, None] & largest).reshape(values.shape), expected)

    if len(faults := np.flatnonzero(~np.isfinite(best))):
        row = faults[0]
        first = np.arange(len(values)) == row
        with jax.enable_x64(True):
            wide = jax.tree.map(np.float64, (typed, values[row : row + 1]))
            overflows = np.isfinite(_densities(*wide).max()) or np.nanmax(abs(wide[1])) > 1e150
        if overflows:
            blame(
                first,
                f"near enough to any state for {dtype} to hold its density; if it is a fault "
                "or a code for a gap, make it NaN",
            )
    wrong = np.isnan(best) | (best == np.inf) | (possible & (best == -np.inf))
    if wrong.any():
        blame(wrong, f"a value that {name} can give: its log density is {best[wrong][0]}")
