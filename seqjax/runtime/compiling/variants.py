"""Functions that take another form under `vmap`, or outside it, and stay differentiable."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

Function = Callable[..., Any]


def with_variants(
    plain: Function, *, alone: Function | None = None, batched: Function | None = None
) -> Function:
    """Return a function that gives what `plain` does, and has its derivatives.

    Args:
        plain: A function of pytrees of arrays, which closes over no traced value.
        alone: What runs outside `vmap`.
        batched: What runs under `vmap`, as `batched(size, has_rows, *arguments)`. `has_rows` says
            which leaves of the arguments have the batch axis. Every result must have that axis.
    """
    special = custom_vmap(alone or plain)

    @special.def_vmap
    def _(size: int, has_rows: Any, *arguments: Any) -> tuple[Any, Any]:
        found = (batched or functools.partial(mapped, plain))(size, has_rows, *arguments)
        return found, jax.tree.map(lambda _: True, found)

    function = jax.custom_jvp(lambda *arguments: special(*arguments))
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function


def mapped(function: Function, size: int, has_rows: Any, *arguments: Any) -> Any:
    """Map a function by `vmap`, given the arguments that `with_variants` passes to `batched`."""
    axes = jax.tree.map(lambda has: 0 if has else None, tuple(has_rows))
    return jax.vmap(function, axes, axis_size=size)(*arguments)
