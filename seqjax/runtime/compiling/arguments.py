"""Passing an option such as a semiring into compiled code."""

from collections.abc import Hashable
from typing import Any, Self

import jax
import numpy as np

from seqjax import pytrees
from seqjax.runtime.arrays import is_known
from seqjax.runtime.compiling.users import Held, code_in, is_hashable

ARRAYS = jax.Array, np.ndarray, np.floating


@jax.tree_util.register_pytree_node_class
class Argument:
    """A pytree whose arrays are traced, and whose other leaves are static. `value` gives it back.

    If the value is hashable, its Python floats stay static, so that its methods can branch on them.
    """

    def __init__(self, value: Any) -> None:
        leaves, self._structure = jax.tree.flatten(value, is_leaf=_is_constant)
        traced = ARRAYS if is_hashable(value) else (*ARRAYS, float)
        self._leaves = [leaf if isinstance(leaf, traced) else Held(leaf) for leaf in leaves]

    @property
    def value(self) -> Any:
        leaves = [leaf.value if isinstance(leaf, Held) else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    @property
    def is_built_in(self) -> bool:
        """Whether the value holds no user's function, class or object."""
        return not list(code_in(jax.tree.structure(self)))

    def tree_flatten(self) -> tuple[list[Any], Hashable]:
        return self._leaves, self._structure

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Any) -> Self:
        argument = object.__new__(cls)
        argument._structure, argument._leaves = structure, list(leaves)
        return argument


def _is_constant(node: Any) -> bool:
    """Whether a user's object can stay as it is: it hashes, and holds nothing to differentiate."""
    if not (isinstance(node, pytrees.Node) and pytrees.is_implicit(type(node))):
        return False
    return is_hashable(node) and is_known(node)
