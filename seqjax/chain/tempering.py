"""Multiplying a chain's scores, and the temperature that is one use of it."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from seqjax.chain.checks import check_chain
from seqjax.chain.structure import Structure
from seqjax.chain.trellis import offset
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import as_array, is_known, is_on_host
from seqjax.semirings.logspace import positive, times, where

Model = TypeVar("Model", bound=Chain | Structure)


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
        return chain._scaled(scale)
    return scale(check_chain(chain).value)


def at_temperature(chain: Chain, temperature: Any) -> tuple[Chain, Float[Array, ""], Array]:
    """Divide one sequence's scores. Return them, the temperature, and what each path lost first.

    Without that shift, the derivative by the temperature would be a difference of two large sums.
    """
    temperature, shifts = positive(temperature, chain.unary), offset(chain.unary)
    if chain.mask is not None:
        shifts = where(chain.mask[:, None], shifts, 0)
    divided = _scaled(chain._replace(unary=chain.unary - shifts), 1 / temperature)
    return divided, temperature, shifts.sum()


def _scaled(scores: Any, factor: Any) -> Any:
    def multiplied(leaf: Any) -> Any:
        if leaf.dtype.kind in "biu":
            return leaf
        if not is_on_host(leaf, factor):
            return times(jnp.asarray(leaf), jnp.asarray(factor, leaf.dtype))
        leaf = np.asarray(leaf)
        with np.errstate(invalid="ignore", over="ignore"):
            product = np.where(np.isfinite(leaf), leaf * np.asarray(factor, leaf.dtype), leaf)
        return jax.device_put(product)

    return jax.tree.map(multiplied, scores)
