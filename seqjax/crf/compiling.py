"""How hard XLA works on a CPU, where compiling is much of a command's time."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax

Effort = Literal["hasty", "brisk", "full"]

# An unknown option is an error, and the older code generator, which is quicker, may not last.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_OPTIONS: dict[Effort, dict[str, Any]] = {
    "hasty": _OLDER | {"xla_backend_optimization_level": 0},  # for a few thousand scores
    "brisk": _OLDER | {"xla_backend_optimization_level": 2},  # only its scatters run slower
    "full": {},
}


@functools.cache
def compiled(function: Callable[..., Any], effort: Effort, *, static: int) -> Callable[..., Any]:
    """Return `jit(function)`, whose first `static` arguments are static, for use outside `jit`."""
    options = _OPTIONS[effort] if jax.default_backend() == "cpu" else {}
    return jax.jit(function, static_argnums=range(static), compiler_options=options)
