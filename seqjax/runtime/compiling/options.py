"""XLA's compiler options for a CPU, less any that this version of it does not know."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

Options = tuple[tuple[str, Any], ...]
_Result = TypeVar("_Result")

UNOPTIMIZED: Options = (
    ("xla_backend_optimization_level", 0),
    ("xla_cpu_use_fusion_emitters", False),  # the older generator compiles three times as fast
    ("xla_cpu_parallel_codegen_split_count", 1),  # dividing so little work costs more than it saves
)
QUICK: Options = (  # half the time to compile, and up to 1.4 times as long to run
    ("xla_backend_optimization_level", 2),
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_parallel_codegen_split_count", 2),
)
OPTIMIZED: Options = ()

_unknown = {"xla_cpu_use_fusion_emitters"} if jax.__version_info__ >= (0, 11) else set()


def attempt(compile_with: Callable[[dict[str, Any]], _Result], options: Options) -> _Result:
    """Compile with these options. One that XLA refuses by name is left out from then on."""
    while True:
        known = {name: value for name, value in options if name not in _unknown}
        try:
            return compile_with(known)
        except jax.errors.JaxRuntimeError as error:
            if not (refused := {name for name in known if name in str(error)}):
                raise
            _unknown.update(refused)
