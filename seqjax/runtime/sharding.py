"""Working under a caller's mesh, where the type of an array says how it is divided.

Inside `shard_map`, a loop or a branch must keep to one set of varying axes. Under `set_mesh`, every
gather and scatter must name its sharding, unless the compiler is left to choose.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, get_abstract_mesh

from seqjax.runtime.arrays import is_eager


def varying(tree: Any, *like: Any) -> Any:
    """Inside `shard_map`, mark each leaf as varying over every axis that `tree` or `like` does."""
    if not get_abstract_mesh().manual_axes:
        return tree
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves((tree, like))))

    def marked(leaf: Any) -> Any:
        lacking = axes - _varying_axes(leaf)
        return lax.pcast(leaf, tuple(sorted(lacking)), to="varying") if lacking else leaf

    return jax.tree.map(marked, tree)


def scan(step: Callable[..., Any], carry: Any, steps: Any, like: Any = (), **options: Any) -> Any:
    """Do as `lax.scan`. In `shard_map`, the carry gets the varying axes of `steps` and `like`."""
    return lax.scan(step, varying(carry, steps, like), steps, **options)


def automatic(function: Callable[..., Any], *arguments: Any, batch: tuple[Any, ...] = ()) -> Any:
    """Call a function with its sharding left to the compiler.

    `batch` holds the mesh axes that divide the leading axes of its results; the rest are whole.
    """
    meshes = [get_abstract_mesh(), *(x.sharding.mesh for x in _types(arguments))]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*varying(arguments))
    sharding = NamedSharding(mesh, PartitionSpec(*batch))
    with jax.sharding.use_abstract_mesh(mesh):
        call = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)
        return call(*varying(arguments))


def batch_axes(tree: Any, ranks: Any, count: int) -> tuple[Any, ...]:
    """Return the mesh axes that divide `count` batch axes, before each leaf's own `ranks` axes."""
    for leaf, rank in zip(_types(tree), jax.tree.leaves(ranks), strict=True):
        own = tuple(leaf.sharding.spec)[: leaf.ndim - rank]
        if any(own):
            return (None,) * (count - (leaf.ndim - rank)) + own
    return ()


@contextlib.contextmanager
def without_mesh() -> Iterator[None]:
    """Set aside the caller's mesh, for work that places its own data."""
    unset = is_eager() and not get_abstract_mesh().empty
    with jax.set_mesh(None) if unset else contextlib.nullcontext():
        yield


def _types(tree: Any) -> list[Any]:
    return [jax.typeof(leaf) for leaf in jax.tree.leaves(tree)]


def _varying_axes(leaf: Any) -> frozenset[str]:
    return jax.typeof(leaf).manual_axis_type.varying
