"""Steps with holes (some cells missing), grouped by pattern to share one factorisation.

The steps are sorted by which cells they lack, and cut into bunches of a fixed size.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from seqjax.chain.routes.fallback import if_needed
from seqjax.runtime.arrays import is_symbolic

Absent = Bool[Array, "dims time"]
Rows = Int[Array, " rows"]
Group = Callable[[Rows, Bool[Array, " rows"], Bool[Array, " dims"]], Array]
"""Takes step indices, a mask of those that are not padding, and the cells that they all have."""

_ROWS = 128  # steps in a bunch


def in_order(absent: Absent) -> Int[Array, "bunches rows"]:
    """Return the indices of the steps with holes, in bunches by pattern, and padded with T."""
    (size, length), has_holes = absent.shape, absent.any(0)
    width = _ROWS if is_symbolic(length) else min(_ROWS, length)
    count, times = length // width + 1, lax.iota(np.int32, length)
    none = jnp.full(count * width, length, np.int32)

    def by_pattern() -> Array:
        # Two patterns may get the same key, which costs only time.
        weights = np.random.default_rng(0).integers(1, 2**30 // size, (size, 1), np.int32)
        keys = jnp.where(absent, -weights, 0).sum(0, np.int32)
        keys, steps = lax.sort_key_val(keys, times)
        return lax.dynamic_update_slice(none, jnp.where(keys < 0, steps, length), [0])

    # If they fit in one bunch, their order is not worth a sort.
    places = has_holes.cumsum(dtype=np.int32)
    in_time = none.at[jnp.where(has_holes, places - 1, count * width)].set(times, mode="drop")
    return if_needed(places[-1] > width, by_pattern, in_time).reshape(count, width)


def of_bunch(
    function: Group, join: Callable[[Array], Array], absent: Absent, rows: Rows, zeros: Array
) -> Array:
    """Call a function on a bunch of steps: at once if they have the same holes, or else on each.

    `join` combines the results for single steps. A bunch that is all padding gives `zeros`.
    """

    def alone(row: tuple[Array, Array, Array]) -> Array:
        call = functools.partial(function, row[0][None], row[1][None], row[2])
        like = jax.eval_shape(call)
        return if_needed(row[1], call, jnp.zeros(like.shape, like.dtype))

    def compute(real: Array, steps: Rows) -> Array:
        seen = ~absent[:, steps].T
        is_alike = ((seen == seen[:1]).all(1) | ~real).all()
        found = if_needed(is_alike, lambda: function(steps, real, seen[0]), zeros)
        each = functools.partial(lax.map, jax.checkpoint(alone), (steps, real, seen))
        return if_needed(~is_alike, lambda: join(each()), found)

    @jax.checkpoint  # otherwise a gradient would store all the data once for every bunch
    def if_real(rows: Rows) -> Array:
        real, steps = rows < absent.shape[1], jnp.minimum(rows, absent.shape[1] - 1)
        return if_needed(real[0], lambda: compute(real, steps), zeros)

    return if_real(rows)
