"""Every name that seqjax takes from outside JAX's stable interface.

Each is looked up on its own, so if JAX moves one, only the feature that needs it is lost.
"""

import contextlib
from importlib import import_module
from typing import Any

import jax


def _find(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        return None


Tracer = jax.core.Tracer
min_dim = _find("jax.core", "min_dim") or min  # of symbolic sizes, for `jax.export`
eval_context = _find("jax.core", "eval_context") or contextlib.nullcontext

backends_are_initialized = _find("jax._src.xla_bridge", "backends_are_initialized")
"""Needed to detect an unsafe fork. JAX has no public way to ask without starting its threads."""

set_xla_metadata = _find("jax.experimental.xla_metadata", "set_xla_metadata")
"""Needed to compile a loop as one function."""

reset_cache = _find("jax.experimental.compilation_cache.compilation_cache", "reset_cache")
"""Needed to turn on the disk cache after the first compilation."""

find_top_trace = _find("jax.extend.core", "find_top_trace")
"""Needed for padding and tiers. Without it, every call is run as it would be under `jit`."""

Jaxpr, ClosedJaxpr, Literal, Var = (
    _find("jax.extend.core", name) for name in ("Jaxpr", "ClosedJaxpr", "Literal", "Var")
)
eval_jaxpr = _find("jax.core", "eval_jaxpr")
READS_TRACES = all([Jaxpr, ClosedJaxpr, Literal, Var, eval_jaxpr])
"""Needed to reuse a program that holds a user's code. Without it, each call compiles."""
