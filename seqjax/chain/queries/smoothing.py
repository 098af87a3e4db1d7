"""Dynamic programming smoothed by sparsemax, after Mensch and Blondel (2018).

Its sum is not associative, so it is no semiring. The recursion can still run it, provided that
each label's sum over the labels before it is taken whole.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from seqjax import pytrees
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.recursion import total
from seqjax.chain.structure import Structure
from seqjax.chain.trellis import lifted, to_trellis
from seqjax.chain.types import Chain
from seqjax.checks import check_positive
from seqjax.semirings import Log
from seqjax.semirings.logspace import peak, positive, times, where
from seqjax.storage.pickles import pickled_as


@pickled_as("chain.Smoothed")
@pytrees.exportable
class Smoothed(NamedTuple):
    """A smoothed best score, and its gradient with respect to the unary."""

    score: Float[Array, "*batch"]
    marginals: Float[Array, "*batch time labels"]


def sparsemax(chain: Chain | Structure, *, temperature: Float[ArrayLike, ""] = 1.0) -> Smoothed:
    """Run Viterbi with each `max` smoothed, so that most labels get a marginal of exactly 0.

    max(x) becomes the largest `q·x + τ/2 · (1 - q·q)` over distributions q. It is the plain
    maximum where one term leads by τ or more.

    >>> found = sparsemax(Chain([[0.0, 0.5, -2.0]], jnp.zeros((3, 3))))
    >>> float(found.score), found.marginals.tolist()
    (0.5625, [[0.25, 0.75, 0.0]])
    """
    temperature = check_positive("temperature", temperature)
    if isinstance(chain, Structure):
        score, marginals = sparsemax(chain.to_chain(), temperature=temperature)
        return Smoothed(score, chain.from_marginals(marginals))
    return over_batch(_smoothed, check_chain(chain), time_axis=0, temperature=temperature)


@dataclass(frozen=True)
class _Sparsemax(Log):
    temperature: Any

    _associative = False

    @property
    def lift_keeps_products(self) -> bool:
        return False  # factors would regroup its sums

    def sum(self, stack: Array) -> Array:
        # A term more than τ below the best gets no share, so clipping at -2τ changes nothing.
        behind = jnp.maximum(times(stack - peak(stack, 0), 1 / self.temperature), -2)
        ordered = -jnp.sort(-behind, axis=0)
        sizes = jnp.ones_like(ordered).cumsum(0)
        threshold = ((ordered.cumsum(0) - 1) / sizes).max(0, keepdims=True)
        shares = jax.nn.relu(behind - threshold)
        gain = (shares * (behind - shares / 2)).sum(0) + 0.5
        best = peak(stack, 0)[0] + self.temperature * gain
        return where((stack == -jnp.inf).all(0), -jnp.inf, best)


def _smoothed(chain: Chain, temperature: Array) -> Smoothed:
    semiring = _Sparsemax(positive(temperature, chain.unary))

    def score(unary: Array) -> Array:
        return total(semiring, lifted(semiring, to_trellis(chain._replace(unary=unary))))

    return Smoothed(*jax.value_and_grad(score)(chain.unary))
