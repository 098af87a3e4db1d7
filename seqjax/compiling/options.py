"""XLA's compiler options for a CPU, less any that this version of it does not know."""

import functools
from typing import Any

import jax
import numpy as np

Options = tuple[tuple[str, Any], ...]

UNOPTIMIZED: Options = (
    ("xla_backend_optimization_level", 0),
    ("xla_cpu_use_fusion_emitters", False),  # the older code generator is three times as quick
    ("xla_cpu_parallel_codegen_split_count", 1),  # dividing so little work costs more than it saves
)
QUICK: Options = (  # half the time to compile, and up to 1.4 times as long to run
    ("xla_backend_optimization_level", 2),
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_parallel_codegen_split_count", 2),
)
OPTIMIZED: Options = ()


@functools.cache
def supported(options: Options) -> Options:
    """Return the options that XLA accepts."""
    if not options or _compiles(options):
        return options
    return tuple(option for option in options if _compiles((option,)))


def _compiles(options: Options) -> bool:
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True
