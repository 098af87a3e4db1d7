"""log Z and its gradients, in probability space where that is safe and in log space elsewhere."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from seqjax.chain import exact, fast, parallel
from seqjax.chain.batch import if_needed, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.exact import Emphasis, LogPartition
from seqjax.chain.parallel import Method, chosen
from seqjax.chain.recompute import in_blocks
from seqjax.chain.recursion import sweep
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.chain.types import Chain
from seqjax.compiling.tiers import Tier, tracing
from seqjax.semirings import Log, logspace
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
    return over_batch(_log_partition, chains, method=chosen(method, chains, "recompute"))


def marginals(
    chain: Chain, *, method: Method | Literal["recompute"] = "auto"
) -> Float[Array, "*batch time labels"]:
    """Return P(yₜ = k), the gradient of log Z with respect to `unary`.

    >>> marginals(Chain([[0.0, 0.0], [0.0, -jnp.inf]], jnp.zeros((2, 2)))).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    chains = check_chain(chain)
    resolved = chosen(method, chains, "recompute")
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
        return _parallel_log_partition(to_trellis(chain))
    if method == "recompute" and len(chain.unary) > 1:
        return in_blocks(_log_partition, chain)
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


def partition(scores: Trellis, emphasis: Emphasis | None = None) -> LogPartition:
    """Return log Z of one trellis. `emphasis` weights its derivatives, and leaves it alone."""
    emphasis = jnp.ones(1, scores.unary.dtype) if emphasis is None else emphasis
    return _partition(tracing.value, scores, emphasis)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _partition(tier: Tier, scores: Trellis, emphasis: Emphasis) -> LogPartition:
    if tier is Tier.CHEAP:
        return exact.log_partition(scores)
    attempt = fast.attempt(scores)
    if tier is Tier.OPTIMISTIC:
        return _or_nan(attempt.log_partition, attempt.trusted)
    return _settle(scores, attempt)


@functools.partial(_partition.defjvp, symbolic_zeros=True)
def _(
    tier: Tier, primals: tuple[Trellis, Emphasis], tangents: tuple[Trellis, Emphasis]
) -> tuple[LogPartition, LogPartition]:
    (scores, emphasis), change = primals, _instantiated(tangents[0])
    if tier is Tier.CHEAP:
        result, slope = exact.with_tangent(scores, change, emphasis)
    else:
        attempt = fast.attempt(scores)
        slope, trusted = fast.tangent(attempt, change, emphasis)
        if tier is Tier.OPTIMISTIC:
            result, slope = _or_nan((attempt.log_partition, slope), trusted)
        else:
            result = _settle(scores, attempt)
            slope += _log_space_tangent(~trusted, scores, change, emphasis)
    constant = jnp.zeros_like(result.shifts)
    return result, LogPartition(slope, constant, slope, constant)


def _settle(scores: Trellis, attempt: fast.Attempt) -> LogPartition:
    return if_needed(~attempt.trusted, lambda: exact.log_partition(scores), attempt.log_partition)


def _log_space_tangent(
    needed: Array, scores: Trellis, change: Trellis, emphasis: Emphasis
) -> Array:
    # Without the checkpoint, the branch not taken would still fill its residuals with zeros.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def slope(change: Trellis) -> Array:
        nothing = jnp.zeros((), scores.unary.dtype)
        return if_needed(needed, lambda: exact.tangent(scores, change, emphasis), nothing)

    return slope(change)


def _or_nan(results: Any, trusted: Array) -> Any:
    return jax.tree.map(lambda x: x * jnp.where(trusted, 1, np.nan).astype(x.dtype), results)


def _instantiated(change: Trellis) -> Trellis:
    """Turn symbolic zeros into arrays, except the transition's: its term need not be traced."""
    arrays = change.map(lambda x: jnp.zeros(x.shape, x.dtype) if type(x) is SymbolicZero else x)
    constant = type(change.transition) is SymbolicZero
    return arrays._replace(transition=None if constant else arrays.transition, mask=None)


@jax.custom_jvp
def _parallel_log_partition(scores: Trellis) -> Array:
    return exact.log_partition(scores, parallel.sweep).value


@_parallel_log_partition.defjvp
def _(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    (scores,), (change,) = primals, tangents
    slope = exact.tangent(scores, change, jnp.ones(1, scores.unary.dtype), parallel.both_ways)
    return _parallel_log_partition(scores), slope


def log_filter(scores: Trellis) -> Float[Array, "time labels"]:
    """Return log α, less some constant at each position, ignoring `end`."""

    def in_log_space() -> Array:
        return sweep(Log(), exact.centred(scores)[0]).leaving

    if tracing.value is Tier.CHEAP:
        return in_log_space()
    attempt = fast.attempt(scores)
    return if_needed(~attempt.trusted, in_log_space, logspace.log(attempt.messages.leaving))
