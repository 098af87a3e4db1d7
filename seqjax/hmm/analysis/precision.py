"""Running a call in float64, whatever the caller's type."""

import functools
import gc
from typing import Any, cast

import jax

from seqjax.runtime.eager import Function


def in_float64(function: Function) -> Function:
    """Turn `jax_enable_x64` on for one call."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        with jax.enable_x64(True):
            try:
                return function(*arguments, **options)
            except TypeError as error:
                if "int32, int64" not in str(error):
                    raise
            # JAX 0.10 keeps the 32-bit form of a NumPy constant for as long as a trace holds it.
            jax.clear_caches()
            gc.collect()
            return function(*arguments, **options)

    return cast(Function, call)
