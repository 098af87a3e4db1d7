"""Mapping a function of one sequence over leading batch axes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool


class Batch(NamedTuple):
    """A pytree, and for each leaf the number of trailing axes that belong to one sequence."""

    value: Any
    ranks: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes, broadcast across the leaves."""
        pairs = zip(jax.tree.leaves(self.value), jax.tree.leaves(self.ranks), strict=True)
        return jnp.broadcast_shapes(*(leaf.shape[: leaf.ndim - rank] for leaf, rank in pairs))


def over_batch(function: Callable[..., Any], *arguments: Batch, **options: Hashable) -> Any:
    """Call `function(*arguments, **options)` on each sequence, compiled once for each shape."""
    together = Batch(*zip(*arguments, strict=True))
    ranks = tuple(jax.tree.leaves(together.ranks))
    return _mapped(together.value, function, tuple(options.items()), ranks, together.shape)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4), inline=True)
def _mapped(
    arguments: tuple[Any, ...],
    function: Callable[..., Any],
    options: tuple[tuple[str, Hashable], ...],
    ranks: tuple[int, ...],
    shape: tuple[int, ...],
) -> Any:
    leaves, structure = jax.tree.flatten(arguments)

    def descend(axes: tuple[int, ...], *leaves: Array) -> Any:
        if not axes:
            return function(*jax.tree.unflatten(structure, leaves), **dict(options))
        # A leaf that lacks the axis, or has it with size 1, stays shared rather than copied.
        has = [leaf.ndim - rank == len(axes) for leaf, rank in zip(leaves, ranks, strict=True)]
        mapped = [h and len(leaf) != 1 for leaf, h in zip(leaves, has, strict=True)]
        kept = [x[0] if h and not m else x for x, h, m in zip(leaves, has, mapped, strict=True)]
        inner = functools.partial(descend, axes[1:])
        if not any(mapped):  # a batch of one runs quicker without its axis
            return jax.tree.map(lambda leaf: leaf[None], inner(*kept))
        return jax.vmap(inner, [0 if m else None for m in mapped])(*kept)

    return descend(shape, *leaves)


def if_needed(needed: Bool[Array, ""], compute: Callable[[], Any], otherwise: Any) -> Any:
    """Return `compute()` where it is needed, else `otherwise`, skipping it if no row needs it.

    Under `vmap` a plain `lax.cond` would run both branches for the whole batch.
    """

    def computed() -> Any:
        return jax.tree.map(functools.partial(jnp.where, needed), compute(), otherwise)

    return lax.cond(_in_any_row(needed), computed, lambda: otherwise)


@custom_vmap
def _in_any_row(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    return flag


@_in_any_row.def_vmap
def _(axis_size: int, in_batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_row(flags.any()), False
