"""log Z."""

from typing import Any, Literal

from jaxtyping import Array, Float

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routes import partition, recompute
from seqjax.chain.routes.choice import Route, check_route, route_for
from seqjax.chain.routes.parallel import Method, resolve_method
from seqjax.chain.structure import Structure, ask
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain


def log_partition(
    chain: Chain | Structure,
    *,
    method: Method | Literal["recompute"] = "auto",
    route: Route = "auto",
) -> Float[Array, "*batch"]:
    """Return log Z = log Σ exp score(path): 0 for an empty chain, `-inf` if no path is legal.

    `method` is "sequential"; "parallel", by blocks of time; "auto", which picks one of the
    two; or "recompute", whose gradient stores √T×K messages, and is for reverse mode only.

    `route="fast"` or `"exact"` compiles that route alone. The fast one gives NaN for a sequence
    that fails its check, where the default would redo it on the exact one.

    >>> import jax.numpy as jnp
    >>> round(float(log_partition(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 4)  # log 8
    2.0794
    """
    if isinstance(chain, Structure):
        return ask(chain, log_partition, method=method, route=route)
    chains = check_chain(chain)
    resolved = resolve_method(method, chains, "recompute")
    return over_batch(one_log_partition, chains, method=resolved, route=check_route(route))


def one_log_partition(chain: Chain, method: Any = "auto", route: Route = "auto") -> Array:
    """Return log Z of one checked sequence."""
    scores = to_trellis(chain)
    if method == "recompute" and scores.transition._is_silent:
        raise ValueError('this structure does not take method="recompute"; leave the method out')
    if method == "recompute" and scores.length > 1:
        return recompute.in_blocks(route_for(scores, route), chain)
    return partition.value(scores, route, "auto" if method == "recompute" else method)
