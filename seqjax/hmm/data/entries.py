"""Finding the steps at which an exact state, such as death, was entered.

The data must show such a state beyond doubt. The first step that does so is its time of entry.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from seqjax.batching import padding
from seqjax.data.ragged import Ragged
from seqjax.hmm.data.companions import firsts
from seqjax.hmm.model import HMM, emission_work, named, with_dtype
from seqjax.hmm.scores import Steps, emitted
from seqjax.runtime.compiling.programs import program


def of_rows(model: HMM, rows: Ragged, labels: Any) -> Bool[np.ndarray, "rows states"]:
    """Mark where each sequence enters an exact state. Raise if a step may or may not be in one."""
    typed = with_dtype(named(model, None), rows.values.dtype)
    steps = Steps(rows.values, labels=labels)
    shown, doubtful = padding.map_rows(_shown, typed, steps, cost=emission_work(model))
    if doubtful.any():
        row, state = np.argwhere(doubtful)[0]
        raise ValueError(
            f"{rows.locate(row)} may be in the exact state {state} or in another; give an exact "
            "state readings that no other state has, and none of theirs, as the zeros of "
            "hmm.Categorical.family(probs=...) do"
        )
    counts = shown.any(1).cumsum()
    before = np.maximum.accumulate(np.where(firsts(rows.lengths), counts - shown.any(1), 0))
    return shown & (counts - before == 1)[:, None]


def of_padded(model: HMM, steps: Steps) -> Steps:
    """Mark the entries in padded steps. Under jit we cannot raise, so doubt gives a gap of NaN."""
    shown, doubtful = _shown(named(model, None), steps)
    entries = shown & (shown.any(-1).cumsum(-1) == 1)[..., None]
    gaps = jnp.where(doubtful.any(-1), np.nan, steps.drivers.gaps)  # type: ignore[arg-type]
    return steps._replace(drivers=steps.drivers._replace(gaps=gaps, entries=entries))


@program(inline=True)
def _shown(model: HMM, steps: Steps) -> tuple[Any, Any]:
    """Mark the exact states that a step is certainly in, and those that it may be in."""
    scores = emitted(model, steps)
    possible = scores > -jnp.inf
    exact = possible & jnp.broadcast_to(model.is_exact > 0, scores.shape)
    is_alone, says_anything = possible.sum(-1) == 1, (scores != 0).any(-1)
    return exact & is_alone[..., None], exact & (says_anything & ~is_alone)[..., None]
