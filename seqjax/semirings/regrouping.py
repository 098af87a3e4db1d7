"""Refusing to regroup a user's `sum`, if the grouping would change its answer."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.semirings.base import Semiring
from seqjax.semirings.elements import stacked
from seqjax.semirings.parameters import Argument

_SCORES = 0.1, 0.4, 0.2, 0.3


def require_associative(semiring: Semiring, why: str) -> None:
    """Try one sum in two groupings, unless the semiring is made of the library's own."""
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
            a, b, c, d = (semiring.lift(jnp.float32(score)) for score in _SCORES)
            whole = semiring.sum(stacked(a, b, c, d))
            in_turn = functools.reduce(semiring.add, (b, c, d), a)
            apart = jax.tree.map(_differ, whole, in_turn)
        except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError):
            return False  # its elements do not come from `lift`
    return any(jax.tree.leaves(apart))


def _differ(a: Any, b: Any) -> bool:
    return not np.allclose(np.float64(a), np.float64(b), rtol=1e-3, atol=1e-4, equal_nan=True)
