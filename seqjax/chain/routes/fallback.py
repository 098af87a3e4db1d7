"""Slow computations that run only where they are needed, under `vmap` too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

from seqjax.runtime.compiling.variants import with_variants
from seqjax.runtime.internals import min_dim
from seqjax.runtime.sharding import varying
from seqjax.semirings.elements import repeat, select


def if_needed(needed: Bool[Array, ""], compute: Callable[[], Any], otherwise: Any) -> Any:
    """Return `compute()` where it is needed, else `otherwise`, skipping it if no row needs it.

    Under `vmap` a plain `lax.cond` would run both branches for the whole batch.
    """
    otherwise = varying(otherwise, needed)
    return lax.cond(
        _in_any_row(needed.any() if needed.ndim else needed),
        lambda: select(needed, compute(), otherwise),
        lambda: otherwise,
    )


def redo_rows(
    needed: Bool[Array, ""], compute: Callable[..., Any], arguments: Any, otherwise: Any, rows: int
) -> Any:
    """Do as `if_needed` for `compute(*arguments)`, but run only the rows of a batch that need it.

    Each pass redoes `rows` consecutive rows. A derivative still runs on the whole batch.
    """
    leaves, structure = jax.tree.flatten(arguments)

    def run(*leaves: Array) -> Any:
        return compute(*jax.tree.unflatten(structure, leaves))

    def plain(needed: Array, leaves: list[Array], otherwise: Any) -> Any:
        return if_needed(needed, lambda: run(*leaves), otherwise)

    def batched(size: int, has_rows: Any, needed: Array, leaves: list[Array], found: Any) -> Any:
        flag_has_rows, leaves_have_rows, found_has_rows = has_rows
        axes = [0 if has else None for has in leaves_have_rows]

        def redo(state: tuple[Array, Any]) -> tuple[Array, Any]:
            waiting, found = state
            first, count = waiting.argmax(), min_dim(rows, size)

            def cut(x: Array) -> Array:
                return lax.dynamic_slice_in_dim(x, first, count, allow_negative_indices=False)

            def put(old: Array, new: Array) -> Array:
                return lax.dynamic_update_slice_in_dim(
                    old, new, first, 0, allow_negative_indices=False
                )

            picked = [x if axis is None else cut(x) for x, axis in zip(leaves, axes, strict=True)]
            if rows == 1:  # without `vmap`, the trace for one row can be reused
                alone = (x if axis is None else x[0] for x, axis in zip(picked, axes, strict=True))
                redone = repeat(run(*alone), 1)
            else:
                redone = jax.vmap(run, axes, axis_size=count)(*picked)
                redone = select(cut(waiting), redone, jax.tree.map(cut, found))
            return put(waiting, jnp.zeros(count, bool)), jax.tree.map(put, found, redone)

        needed, found = jax.tree.map(
            lambda x, has: x if has else repeat(x, size),
            (needed, found),
            (flag_has_rows, found_has_rows),
        )
        if not size:
            return found
        state = varying((needed, found), leaves)
        return lax.while_loop(lambda state: state[0].any(), redo, state)[1]

    return with_variants(plain, batched=batched)(needed, leaves, otherwise)


@custom_vmap
def _in_any_row(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    return flag


@_in_any_row.def_vmap
def _(axis_size: int, in_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_row(flags.any()), False
