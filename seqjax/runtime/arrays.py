"""Where an array is: traced, on the host or on a device. Work on the host compiles nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from seqjax.runtime.internals import Tracer, eval_context, find_top_trace

with eval_context():
    _NO_TRANSFORMATION = find_top_trace and find_top_trace(())


def is_eager() -> bool:
    """Whether this call is outside every `jit`, `vmap` and `grad`."""
    return find_top_trace is not None and find_top_trace(()) is _NO_TRANSFORMATION


def is_known(*values: Any) -> bool:
    """Whether the values can be read now, which they cannot while JAX traces them."""
    return not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values))


def is_symbolic(*sizes: Any) -> bool:
    """Whether any of these sizes is left open for `jax.export`, so that no branch can read it."""
    return any(map(jax.export.is_symbolic_dim, sizes))


def is_on_host(*trees: Any) -> bool:
    """Whether NumPy can stand in for JAX on these arrays, with no transfer and the same result.

    An array that was put on a certain device, or on several, is left to JAX.
    """
    return is_eager() and all(map(_is_on_host, jax.tree.leaves(trees)))


def can_be_padded(*trees: Any) -> bool:
    """Whether these may be padded on the host. Even from a GPU, that beats compiling again."""
    return is_eager() and all(map(_is_free, jax.tree.leaves(trees)))


def devices() -> list[Any]:
    """Return the devices that this process's fits use: all its own, or JAX's chosen default."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def platform(*trees: Any) -> str:
    """Return where work on these arrays runs: on the device that holds one, or the default."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, jax.Array) and is_known(leaf) and leaf.committed:
            return _platform_of(leaf)
    return devices()[0].platform


def as_array(value: Any) -> Any:
    """Leave arrays as they are, and keep other concrete data on the host at full width."""
    if isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value)


def cast(array: Any, dtype: Any) -> Any:
    """Give an array a type; with NumPy where possible, since JAX compiles for each shape."""
    if not is_on_host(array):
        return jnp.asarray(array, dtype)
    if isinstance(array, jax.Array) and array.dtype == dtype and not array.weak_type:
        return array
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype)


def loses_digits(array: Any) -> bool:
    """Whether these are float64 scores on the host, which JAX's float32 would move by over 3e-5."""
    if not isinstance(array, np.ndarray) or array.dtype != np.float64:
        return False
    if jnp.result_type(float) == np.float64:
        return False
    large = array[(abs(array) > 2**10) & (abs(array) < 1e15)]  # larger ones stand for bans
    return bool((abs(large - large.astype(np.float32)) > 2**-15).any())


def computed(function: Callable[[Any], Any], array: Any) -> Array:
    """Apply a function that takes NumPy's arrays as well as JAX's; with NumPy where possible."""
    return jax.device_put(function(np.asarray(array))) if is_on_host(array) else function(array)


def as_indices(values: Any, size: int) -> Array:
    """Narrow integers to int32 without wrapping one that is out of range back into it."""
    top = min(size, jnp.iinfo(values.dtype).max) if values.size else size
    values = np.asarray(values) if is_on_host(values) else values
    return cast(values.clip(-1 if values.dtype.kind == "i" else 0, top), jnp.int32)


def is_key(array: Any) -> bool:
    """Whether an array holds random keys."""
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _is_on_host(leaf: Any) -> bool:
    is_near = not isinstance(leaf, jax.Array) or is_key(leaf) or _platform_of(leaf) == "cpu"
    return is_near and _is_free(leaf)


def _platform_of(array: Array) -> str:
    return next(iter(array.devices())).platform


def _is_free(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array):
        return True
    if is_key(leaf):
        # Only with JAX's default generator does a longer draw begin with the shorter one.
        default = str(jax.random.key_impl(leaf)) == "threefry2x32"
        stable = default and jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
        return stable and not leaf.committed
    return not leaf.committed
