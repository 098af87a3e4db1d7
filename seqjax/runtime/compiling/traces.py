"""Telling whether two traces are the same program, and separating a program from its constants."""

import hashlib
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.runtime import internals
from seqjax.runtime.arrays import is_key

# The parameters that hold the body of a function with custom rules for `grad` or `vmap`. A compiled
# program runs only the body, so the rules are left out of its identity.
_BODIES = {"call_jaxpr", "call"}
_FOLDERS = f"{Path(__file__).parents[2]}{os.sep}", f"{Path(jax.__file__).parent}{os.sep}"


def without_constants(trace: Any) -> tuple[Callable[..., Any], Hashable, list[Any]]:
    """Return a function of the constants and then the leaves, its `identity`, and the constants.

    The constants are the arrays that the function closed over, and the floats outside its loops.
    """
    jaxpr, constants, variables = trace.jaxpr, list(trace.consts), list(trace.jaxpr.constvars)

    def lifted(atom: Any) -> Any:
        is_literal = isinstance(atom, internals.Literal)
        if not (is_literal and jnp.issubdtype(atom.aval.dtype, jnp.floating)):
            return atom
        constants.append(np.asarray(atom.val, atom.aval.dtype))
        variables.append(internals.Var(atom.aval))
        return variables[-1]

    steps = [step.replace(invars=list(map(lifted, step.invars))) for step in jaxpr.eqns]
    inputs = [*variables, *jaxpr.invars]
    opened = internals.Jaxpr([], inputs, jaxpr.outvars, steps, jaxpr.effects, jaxpr.debug_info)

    def run(*arguments: Any) -> Any:
        return internals.eval_jaxpr(opened, [], *jax.tree.leaves(arguments))

    return run, _of_jaxpr(opened), constants


def identity(value: Any) -> Any:
    """Return a key that two traces, or parameters of a step, share only if they compute alike."""
    if isinstance(value, internals.ClosedJaxpr):
        return _of_jaxpr(value.jaxpr), tuple(map(_of_array, value.consts))
    if isinstance(value, internals.Jaxpr):
        return _of_jaxpr(value)
    if isinstance(value, tuple | list):
        return type(value), *map(identity, value)
    if isinstance(value, float | np.ndarray | np.generic):
        return _of_array(value)
    return type(value), value


def has_users_rules(jaxpr: Any) -> bool:
    """Whether a trace has a user's rule for `grad` or `vmap`, which its `identity` leaves out."""
    for step in jaxpr.eqns:
        for name, value in step.params.items():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, internals.ClosedJaxpr | internals.Jaxpr):
                    inner = inner.jaxpr if isinstance(inner, internals.ClosedJaxpr) else inner
                    is_ruled = step.primitive.name.startswith("custom_") and name in _BODIES
                    source = str(inner.debug_info.func_filename)
                    if (is_ruled and not source.startswith(_FOLDERS)) or has_users_rules(inner):
                        return True
    return False


def _of_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def made(variables: Any) -> Hashable:
        numbers.update({variable: n for n, variable in enumerate(variables, len(numbers))})
        return tuple(variable.aval for variable in variables)

    def used(atoms: Any) -> Hashable:
        return tuple(
            (atom.aval, _of_array(atom.val))
            if isinstance(atom, internals.Literal)
            else numbers[atom]
            for atom in atoms
        )

    found = [made([*jaxpr.constvars, *jaxpr.invars])]
    for step in jaxpr.eqns:
        is_custom = step.primitive.name.startswith("custom_") and step.params.keys() & _BODIES
        names = sorted(is_custom or step.params)
        parameters = tuple((name, identity(step.params[name])) for name in names)
        found.append((step.primitive, step.ctx, parameters, used(step.invars), made(step.outvars)))
    return *found, used(jaxpr.outvars)


def _of_array(value: Any) -> Hashable:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    data = array.tobytes()
    return array.dtype, array.shape, data if array.size < 9 else hashlib.sha256(data).digest()
