"""Compiling a whole loop as one function, on a CPU.

XLA otherwise launches each operation of each step separately, which takes longer than a narrow
step's arithmetic. The attribute that asks for this is internal to XLA, so we test that it works,
and use it only on a CPU.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax

from seqjax.runtime.compiling.variants import Function, with_variants
from seqjax.runtime.internals import eval_context, set_xla_metadata

MARK = "xla_cpu_small_call"


def as_one_function(loop: Function, *, otherwise: Function) -> Function:
    """Return `loop` compiled whole. The equivalent `otherwise` serves `vmap` and derivatives.

    The loop must hold no product of two matrices and no sum of more than 32 terms, and must need
    every argument that it reads: XLA ends the process on any of these.
    """
    if not is_available():
        return otherwise
    cpu = functools.partial(_marked, loop)
    alone = functools.partial(lax.platform_dependent, cpu=cpu, default=otherwise)
    return with_variants(otherwise, alone=alone)


@functools.cache
def is_available() -> bool:
    """Whether XLA can compile a loop as one function and gain by it; never after JAX 0.10."""
    one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1  # so nothing is sharded
    if not one_cpu or not set_xla_metadata or jax.__version_info__ >= (0, 11):
        return False
    probe = jax.jit(functools.partial(_marked, lambda x: x * x))
    try:
        with eval_context():
            return MARK in (probe.lower(np.float32(1)).compile().as_text() or "")
    except jax.errors.JaxRuntimeError:
        return False


def _marked(loop: Function, *arguments: Any) -> Any:
    # No parameter of the call may be unused. The barrier keeps XLA from moving a constant inside,
    # and a closure takes only the arguments that the loop reads.
    arguments = lax.optimization_barrier(arguments)

    def inside() -> Any:
        with set_xla_metadata(**{MARK: "false"}, inlineable="true"):
            return loop(*arguments)

    with set_xla_metadata(**{MARK: "true"}, inlineable="false"):
        return jax.jit(inside)()
