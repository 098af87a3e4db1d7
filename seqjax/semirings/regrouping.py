"""Refusing to regroup a user's `sum`, if the grouping would change its answer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import stacked
from seqjax.semirings.parameters import Argument

_SCORES = np.outer([10, 0.1, 0.01, 0.001], [1, 4, 2, 3]).astype(np.float32)


def require_associative(semiring: Semiring, why: str) -> None:
    """Try a few sums in two groupings, unless the semiring is made of the library's own."""
    argument = Argument(semiring)
    if argument.is_built_in:
        return
    leaves, structure = jax.tree.flatten(argument)
    if _grouping_matters(structure, tuple((x.shape, x.dtype) for x in map(jax.typeof, leaves))):
        raise ValueError(
            f"the sum of {semiring!r} depends on how its terms are grouped, and {why} regroups "
            "them; see which law fails with testing.check_laws. For sparsemax, which is no "
            "semiring, call seqjax.sparsemax"
        )


@functools.lru_cache(maxsize=256)
def _grouping_matters(structure: Any, types: tuple[Any, ...]) -> bool:
    empty = jax.sharding.AbstractMesh((), ())
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(empty):
        try:
            # Ones stand in for its arrays, which may be traced.
            semiring = jax.tree.unflatten(structure, [jnp.ones(*each) for each in types]).value
            apart = jax.tree.map(_differ, *jax.vmap(functools.partial(_both, semiring))(_SCORES))
        except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError):
            return False  # its elements do not come from `lift`
    return any(jax.tree.leaves(apart))


def _both(semiring: Semiring, scores: Any) -> tuple[Any, Any]:
    terms = list(map(semiring.lift, scores))
    return semiring.sum(stacked(*terms)), functools.reduce(semiring.add, terms)


def _differ(a: Any, b: Any) -> bool:
    return not np.allclose(np.float64(a), np.float64(b), rtol=1e-4, atol=2e-6, equal_nan=True)
