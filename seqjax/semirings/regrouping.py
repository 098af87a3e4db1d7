"""Refusing to regroup a user's `sum`, if the grouping would change its answer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.runtime.compiling.arguments import Argument
from seqjax.runtime.internals import eval_context
from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import stacked

# Trial scores. Each row is summed in two groupings, and the rows differ in scale.
_SCORES = np.outer([10, 0.1, 0.01, 0.001], [1, 4, 2, 3]).astype(np.float32)


def require_associative(semiring: Semiring, why: str) -> None:
    """Raise if a user's semiring gives different results for a few sums in two groupings."""
    argument = Argument(semiring)
    if not argument.is_built_in and _grouping_matters(argument):
        raise ValueError(
            f"the sum of {semiring!r} depends on how its terms are grouped, and {why} regroups "
            "them; see which law fails with testing.check_laws. For sparsemax, which is no "
            "semiring, call seqjax.sparsemax"
        )


def _grouping_matters(argument: Argument) -> bool:
    empty = jax.sharding.AbstractMesh((), ())
    with eval_context(), jax.sharding.use_abstract_mesh(empty):
        try:
            # Ones stand in for its arrays, which may be traced.
            semiring = jax.tree.map(
                lambda x: jnp.ones(jnp.shape(x), jnp.result_type(x)), argument
            ).value
            apart = jax.tree.map(_differ, *jax.vmap(functools.partial(_both, semiring))(_SCORES))
        except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError):
            return False  # its elements do not come from `lift`
    return any(jax.tree.leaves(apart))


def _both(semiring: Semiring, scores: Any) -> tuple[Any, Any]:
    terms = list(map(semiring.lift, scores))
    return semiring.sum(stacked(*terms)), functools.reduce(semiring.add, terms)


def _differ(a: Any, b: Any) -> bool:
    return not np.allclose(np.float64(a), np.float64(b), rtol=1e-4, atol=2e-6, equal_nan=True)
