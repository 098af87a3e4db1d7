"""The one way that a fit adds up its data: over blocks, over devices, and over processes.

A block is a pytree of arrays whose first axis counts independent lanes. A lane of zeros must add
nothing, which a mask among the arrays ensures.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from seqjax.runtime.arrays import devices
from seqjax.runtime.compiling import forks, users
from seqjax.runtime.compiling.programs import Runner, program
from seqjax.scale import processes

Tree = Any
Part = Callable[..., tuple[Float[Array, "*objectives terms"], Tree]]
"""Given some lanes, returns the terms of an objective, and sums such as its gradient."""

_LANES = "lanes"


def is_shared() -> bool:
    """Whether there is more than one device or process."""
    return len(devices()) > 1 or not processes.alone()


def place(block: Tree) -> Tree:
    """Divide a block's lanes among the devices, using no more devices than there are lanes."""
    forks.require_usable_jax()
    used = devices()[: min(map(len, jax.tree.leaves(block)))]
    if _mesh_of(block) is not None or len(used) < 2:
        return jax.device_put(block)

    def padded(leaf: Any) -> np.ndarray:
        return np.pad(leaf, [(0, -len(leaf) % len(used))] + [(0, 0)] * (leaf.ndim - 1))

    sharding = NamedSharding(Mesh(np.array(used), (_LANES,)), PartitionSpec(_LANES))
    return jax.device_put(jax.tree.map(padded, block), sharding)


def total(
    part: Part,
    shared: Tree,
    blocks: Iterable[Tree],
    *,
    runner: Runner,
    static: tuple[Hashable, ...] = (),
    threads: int = 1,
) -> tuple[Float[np.ndarray, "*objectives"], Tree]:
    """Add up `part(*static, shared, lanes)` over all processes' blocks. Each needs at least one.

    The terms are added in float64, on the host. The sums arrive on the first device. A CPU runs
    `threads` blocks side by side, and few more are read ahead, so a stream takes constant memory.
    An optimistic runner runs a block again if its terms hold a NaN.
    """
    copies: dict[Mesh | None, Tree] = {None: shared}
    running: collections.deque[Callable[[], tuple[Array, Tree]]] = collections.deque()
    value, sums = np.float64(0), None
    start = functools.partial(runner.start, _run, failed=lambda found: np.isnan(found[0]).any())

    def finish() -> None:
        nonlocal value, sums
        terms, found = running.popleft()()
        with np.errstate(invalid="ignore"):
            value = value + np.asarray(terms).sum((0, -1), np.float64)
        found = jax.tree.map(_first_copy, found)
        sums = found if sums is None else _added(sums, found)

    for number, block in enumerate(map(place, blocks)):
        mesh = _mesh_of(block)
        if mesh not in copies:
            copies[mesh] = jax.device_put(shared, NamedSharding(mesh, PartitionSpec()))  # type: ignore[arg-type]
        arguments = part, static, mesh, copies[mesh], block
        running.append(_from_thread(number % threads, users.in_this_call(start), *arguments))
        if len(running) >= max(threads, 2):
            finish()
    while running:
        finish()
    with np.errstate(invalid="ignore"):
        return np.sum(processes.gather(value.tolist()), axis=0), processes.add(sums)


def _from_thread(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start a computation from thread `number`, since XLA runs one thread's calls in turn."""
    if not number:
        return function(*arguments)
    wide = jnp.result_type(float) == jnp.float64
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]

    def start() -> Any:
        with jax.enable_x64(wide), jax.default_device(chosen):  # these settings are per thread
            return function(*arguments)

    return _thread(number).submit(start).result()


@functools.cache
def _thread(number: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


@program(static=3, shards_itself=True)
def _run(part: Part, static: tuple, mesh: Mesh | None, shared: Tree, block: Tree) -> Any:
    def on_one_device(shared: Tree, lanes: Tree) -> tuple[Array, Tree]:
        terms, sums = part(*static, shared, lanes)
        return terms[None], sums if mesh is None else jax.lax.psum(sums, _LANES)

    if mesh is None:
        return on_one_device(shared, block)
    whole, split = PartitionSpec(), PartitionSpec(_LANES)
    # With `check_vma`, JAX would add up a gradient over the devices at each use of a parameter.
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(whole, split), out_specs=(split, whole), check_vma=False
    )(shared, block)


@program(donate=0, in_fit=True)
def _added(sums: Tree, more: Tree) -> Tree:
    return jax.tree.map(jnp.add, sums, more)


def _mesh_of(block: Tree) -> Mesh | None:
    mesh = getattr(getattr(jax.tree.leaves(block)[0], "sharding", None), "mesh", None)
    return mesh if mesh is not None and mesh.axis_names == (_LANES,) else None


def _first_copy(leaf: Array) -> Array:
    return leaf.addressable_data(0) if _mesh_of(leaf) else leaf
