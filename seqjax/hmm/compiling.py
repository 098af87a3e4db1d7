"""Compiling with no more effort than the data deserve."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_SMALL = 20_000  # steps × states × restarts; optimising saves a few milliseconds a call up to here
_HASTY = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 2}
if jax.__version_info__ < (0, 11):  # an unknown option is an error; this one may not last
    _HASTY["xla_cpu_use_fusion_emitters"] = False


def compiled(function: Callable[..., Any], size: int, static: int = 0) -> Callable[..., Any]:
    """Return `jit(function)`, unoptimised if `size` is small, for a shorter wait on a CPU.

    The first `static` arguments are static. The result cannot be called inside another `jit`.
    """
    return _jit(function, static, size <= _SMALL and jax.default_backend() == "cpu")


@functools.cache
def _jit(function: Callable[..., Any], static: int, hasty: bool) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=range(static), compiler_options=_HASTY if hasty else {})
