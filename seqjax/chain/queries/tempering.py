"""Multiplying a chain's scores, and the temperature that is one use of it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Float

from seqjax.chain.checks import check_chain
from seqjax.chain.structure import Structure
from seqjax.chain.transitions.base import Transition
from seqjax.chain.transitions.columns import Scaled
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.trellis import Trellis, offset
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import as_array, is_known, is_on_host, loses_digits
from seqjax.semirings import MaxPlus
from seqjax.semirings.logspace import positive, times, where

Model = TypeVar("Model", bound=Chain | Structure)
Tempering = Callable[[Any, Array], Float[Array, ""]]
"""A function of one sequence's scores and a temperature."""


def scaled(chain: Model, factor: Float[ArrayLike, ""]) -> Model:
    """Multiply every score by a number. Bans stay bans, even for a factor of 0 or less.

    Multiplying the fields yourself would make the factor's gradient NaN at any ban.

    >>> scaled(Chain([[1.0, -np.inf]], np.eye(2)), -2.0).unary.tolist()
    [[-2.0, -inf]]
    """
    factor = as_array(factor)
    if factor.ndim:
        raise ValueError(f"factor has shape {factor.shape}; pass one, and use vmap for several")
    if is_known(factor) and not np.isfinite(np.float64(factor)):
        raise ValueError(f"factor is {factor}; pass a finite number")
    scale = functools.partial(_scaled, factor=factor)
    if isinstance(chain, Structure):
        if (own := chain.to_batch()) is None:
            raise TypeError(
                f"which fields of a {type(chain).__name__} are scores is not known; give it a "
                "method to_batch(), scale them before you build it, or pass its to_chain()"
            )
        return scale(own.value)
    return scale(check_chain(chain).value)


def at_temperature(chain: Chain, temperature: Any) -> tuple[Chain, Float[Array, ""], Array]:
    """Return one sequence's scores over the temperature, the temperature, and a shift.

    The shift is subtracted from every path's score first, or dividing would cost large scores their
    digits.
    """
    temperature, shifts = positive(temperature, chain.unary), offset(chain.unary)
    if chain.mask is not None:
        shifts = where(chain.mask[:, None], shifts, 0)
    transition = (
        Trellis(chain.unary, as_transition(chain.transition), *chain[2:])
        .suited_to(MaxPlus())
        .transition
    )
    divided = _scaled(
        chain._replace(unary=chain.unary - shifts, transition=transition._plain()), 1 / temperature
    )
    return divided, temperature, shifts.sum()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def with_entropy_as_slope(
    value: Tempering, entropy: Tempering, scores: Any, temperature: Array
) -> Array:
    """Return `value(scores, temperature)`, with `entropy` as its derivative by the temperature.

    Autodiff would find that derivative as a difference of large terms, and lose digits.
    """
    return value(scores, temperature)


@functools.partial(with_entropy_as_slope.defjvp, symbolic_zeros=True)
def _(value: Tempering, entropy: Tempering, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (scores, temperature), (leaves, layout) = primals, jax.tree.flatten(primals[0])
    moving = {
        n: x
        for n, x in enumerate(jax.tree.leaves(tangents[0]))
        if type(x) is not SymbolicZero and jnp.issubdtype(x.dtype, jnp.inexact)
    }

    def moved(some: dict[int, Array]) -> Array:
        scores = jax.tree.unflatten(layout, [some.get(*pair) for pair in enumerate(leaves)])
        return value(scores, temperature)

    found, slope = jax.jvp(moved, [{n: leaves[n] for n in moving}], [moving])
    if type(tangents[1]) is not SymbolicZero:
        slope += entropy(scores, temperature) * tangents[1]
    return found, slope


def _scaled(scores: Any, factor: Any) -> Any:
    def multiplied(leaf: Any) -> Any:
        if leaf.dtype.kind in "biu":
            return leaf
        if not is_on_host(leaf, factor):
            return times(jnp.asarray(leaf), jnp.asarray(factor, leaf.dtype))
        leaf = np.asarray(leaf)
        with np.errstate(invalid="ignore", over="ignore"):
            product = np.where(np.isfinite(leaf), leaf * np.asarray(factor, leaf.dtype), leaf)
        return product if loses_digits(product) else jax.device_put(product)

    def part(node: Any) -> Any:
        if not isinstance(node, Transition):
            return multiplied(node)
        return node._map(multiplied) if node.unambiguous else Scaled(node, as_array(factor) * 1.0)

    return jax.tree.map(part, scores, is_leaf=lambda node: isinstance(node, Transition))
