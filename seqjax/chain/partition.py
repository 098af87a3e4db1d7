"""log Z, with its derivative."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from seqjax.chain import drift, routes
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.parallel import Method, resolve_method
from seqjax.chain.posterior import GradientWeights, LogPartition
from seqjax.chain.recompute import in_blocks
from seqjax.chain.routes import Route
from seqjax.chain.routing import RoutedTransition
from seqjax.chain.structure import Structure
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime.arrays import is_symbolic
from seqjax.runtime.compiling.tiers import Tier, tracing


def log_partition(
    chain: Chain | Structure, *, method: Method | Literal["recompute"] = "auto"
) -> Float[Array, "*batch"]:
    """Return log Z = log Σ exp score(path): 0 for an empty chain, `-inf` if no path is legal.

    `method` is "sequential"; "parallel" over time, for accelerators; "auto", which picks one of the
    two; or "recompute", whose gradient stores √T×K messages, and is for reverse mode only.

    >>> round(float(log_partition(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 4)  # log 8
    2.0794
    """
    if isinstance(chain, Structure):
        return chain._ask("_value", query=log_partition, method=method)
    chains = check_chain(chain)
    return over_batch(one_log_partition, chains, method=resolve_method(method, chains, "recompute"))


def one_log_partition(chain: Chain, method: str = "sequential") -> Array:
    """Return log Z of one checked sequence."""
    if method == "parallel":
        return _partition("parallel", to_trellis(chain), jnp.ones(1, chain.unary.dtype)).value
    if method == "recompute" and isinstance(chain.transition, RoutedTransition):
        raise ValueError('this structure does not take method="recompute"; leave the method out')
    if method == "recompute" and chain.unary.shape[0] > 1:
        return in_blocks(chain)
    scores = to_trellis(chain)
    is_short = not is_symbolic(scores.length) and scores.length <= drift.HARMLESS
    if scores.is_routed and is_short and tracing.value is not Tier.CHEAP:
        return _partition("extended", scores, jnp.ones(1, chain.unary.dtype)).value
    return partition(scores).value


def partition(scores: Trellis, gradient_weights: GradientWeights | None = None) -> LogPartition:
    """Return log Z of one trellis. The weights scale only its derivatives."""
    if gradient_weights is None:
        gradient_weights = jnp.ones(1, scores.unary.dtype)
    return _partition(routes.for_trellis(scores), scores, gradient_weights)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _partition(route: Route, scores: Trellis, gradient_weights: GradientWeights) -> LogPartition:
    return routes.log_partition(route, scores)


@functools.partial(_partition.defjvp, symbolic_zeros=True)
def _(
    route: Route,
    primals: tuple[Trellis, GradientWeights],
    tangents: tuple[Trellis, GradientWeights],
) -> tuple[LogPartition, LogPartition]:
    change = tangents[0].map(lambda field: None if type(field) is SymbolicZero else field)
    result, slope = routes.with_slope(route, *primals, Trellis._make([*change[:4], None, None]))
    constant = jnp.zeros_like(result.shifts)
    return result, LogPartition(slope, constant, slope, constant)
