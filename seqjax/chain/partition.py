"""log Z, and the marginals and expected counts that are its gradients."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from seqjax.chain import routes
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.parallel import Method, resolve_method
from seqjax.chain.posterior import GradientWeights, LogPartition
from seqjax.chain.recompute import in_blocks
from seqjax.chain.routes import Route
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.compiling.tiers import tracing
from seqjax.semirings.elements import repeat


def log_partition(
    chain: Chain, *, method: Method | Literal["recompute"] = "auto"
) -> Float[Array, "*batch"]:
    """Return log Z = log Σ exp score(path): 0 for an empty chain, `-inf` if no path is legal.

    `method` is "sequential"; "parallel" over time, for accelerators; "auto", which picks one of the
    two; or "recompute", whose gradient stores √T×K messages, and is for reverse mode only.

    >>> round(float(log_partition(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 4)  # log 8
    2.0794
    """
    chains = check_chain(chain)
    return over_batch(_log_partition, chains, method=resolve_method(method, chains, "recompute"))


def marginals(
    chain: Chain, *, method: Method | Literal["recompute"] = "auto"
) -> Float[Array, "*batch time labels"]:
    """Return P(yₜ = k), the gradient of log Z with respect to `unary`.

    >>> marginals(Chain([[0.0, 0.0], [0.0, -jnp.inf]], jnp.zeros((2, 2)))).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    chains = check_chain(chain)
    resolved = resolve_method(method, chains, "recompute")
    return over_batch(_gradient, chains, time_axis=0, field="unary", method=resolved)


def pair_marginals(chain: Chain) -> Float[Array, "*batch edges source target"]:
    """Return `[..., T-1, K, K]`: entry `t-1` is P(previous live label = i, yₜ = j).

    For a `SparseTransition` transition it is `[..., T-1, E]`.

    >>> pair_marginals(Chain(jnp.zeros((2, 2)), jnp.log(jnp.eye(2)))).tolist()
    [[[0.5, 0.0], [0.0, 0.5]]]
    """
    return over_batch(_pair_marginals, check_chain(chain), time_axis=0)


def transition_counts(chain: Chain) -> Float[Array, "*batch source target"]:
    """Return the sum of `pair_marginals` over time, without building them.

    >>> transition_counts(Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2)))).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    return over_batch(_transition_counts, check_chain(chain))


def _log_partition(chain: Chain, method: str = "sequential") -> Array:
    if method == "parallel":
        return _partition("parallel", to_trellis(chain), jnp.ones(1, chain.unary.dtype)).value
    if method == "recompute" and len(chain.unary) > 1:
        return in_blocks(chain)
    return partition(to_trellis(chain)).value


def _gradient(chain: Chain, field: str, method: str = "sequential") -> Array:
    def log_z(scores: Any) -> Array:
        return _log_partition(chain._replace(**{field: scores}), method)

    return jax.tree.leaves(jax.grad(log_z)(getattr(chain, field)))[0]


def _pair_marginals(chain: Chain) -> Array:
    if not to_trellis(chain).varying:
        chain = chain._replace(transition=repeat(chain.transition, max(len(chain.unary) - 1, 0)))
    return _gradient(chain, "transition")


def _transition_counts(chain: Chain) -> Array:
    counts = _gradient(chain, "transition")
    return counts.sum(0) if to_trellis(chain).varying else counts


def partition(scores: Trellis, gradient_weights: GradientWeights | None = None) -> LogPartition:
    """Return log Z of one trellis. The weights scale only its derivatives."""
    if gradient_weights is None:
        gradient_weights = jnp.ones(1, scores.unary.dtype)
    return _partition(tracing.value, scores, gradient_weights)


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
    result, slope = routes.with_slope(route, *primals, change._replace(mask=None))
    constant = jnp.zeros_like(result.shifts)
    return result, LogPartition(slope, constant, slope, constant)
