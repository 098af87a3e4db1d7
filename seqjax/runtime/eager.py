"""Calls that read their data in Python, such as fits, when a mesh or a transformation is active."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.sharding import NamedSharding, get_abstract_mesh

from seqjax.runtime.arrays import is_eager, is_key, is_known
from seqjax.runtime.compiling import users
from seqjax.runtime.sharding import without_mesh

Function = TypeVar("Function", bound=Callable[..., Any])


def eager(instead: str, *, keeps_mesh: bool = False) -> Callable[[Function], Function]:
    """Return the decorator of a call that cannot be traced.

    Args:
        instead: What to use under `jit`, `vmap` or `grad`, for the error.
        keeps_mesh: Whether it runs under the caller's mesh. If not, it gathers any arguments that
            lie on one, and places its data as it would without.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        @users.one_call()
        def call(*arguments: Any, **options: Any) -> Any:
            if is_eager():
                if keeps_mesh or get_abstract_mesh().empty:
                    return function(*arguments, **options)
                with without_mesh():
                    options = {name: _off_mesh(value) for name, value in options.items()}
                    return function(*map(_off_mesh, arguments), **options)
            message = (
                f"{function.__qualname__} reads its data in Python, so it cannot run under jit, "
                f"vmap or grad; call it outside them, or use {instead}"
            )
            if not is_known(arguments, options):
                raise TypeError(message)
            try:
                return function(*arguments, **options)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                raise TypeError(message) from None

        return cast(Function, call)

    return decorate


def _off_mesh(argument: Any) -> Any:
    def on_mesh(leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and isinstance(leaf.sharding, NamedSharding)

    def gathered(leaf: Any) -> Any:
        if not on_mesh(leaf) or not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            return leaf
        if is_key(leaf):
            data = gathered(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        return jax.device_put(jax.device_get(leaf))

    found = any(map(on_mesh, jax.tree.leaves(argument)))
    return jax.tree.map(gathered, argument) if found else argument
