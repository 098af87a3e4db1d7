"""Marginals and expected counts, which are the gradients of a path sum."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.queries.decoding import viterbi
from seqjax.chain.queries.partition import one_log_partition
from seqjax.chain.queries.sums import path_sum
from seqjax.chain.queries.tempering import at_temperature
from seqjax.chain.routes.choice import Route, check_route
from seqjax.chain.routes.parallel import Method, resolve_method
from seqjax.chain.structure import Structure, ask, by_marginals
from seqjax.chain.transitions.dense import as_transition
from seqjax.chain.types import Chain
from seqjax.pytrees import exportable
from seqjax.runtime.compiling.arguments import Argument
from seqjax.semirings import Log, MaxPlus, Tempered
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import repeat
from seqjax.semirings.logspace import nan_unless


@exportable
class Posterior(NamedTuple):
    """What forward-backward finds: log Z, and its gradients by the unary and by the edges."""

    log_partition: Float[Array, "*batch"]
    marginals: Float[Array, "*batch time labels"]
    transition_counts: Float[Array, "*batch source target"]


def marginals(
    chain: Chain | Structure,
    *,
    semiring: Semiring | None = None,
    method: Method | Literal["recompute"] = "auto",
    route: Route = "auto",
) -> Float[Array, "*batch time labels"]:
    """Return P(yₜ = k), the gradient of log Z with respect to `unary`.

    With a `semiring` whose element is one float, it is the gradient of that path sum. Under
    `MaxPlus` it marks the path that `viterbi` gives, even where paths tie.

    >>> marginals(Chain([[0.0, 0.0], [0.0, -jnp.inf]], jnp.zeros((2, 2)))).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    >>> marginals(Chain(jnp.zeros((2, 2)), 1 - jnp.eye(2)), semiring=MaxPlus()).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    options: dict[str, Any] = {}
    if semiring is not None and type(semiring) is not Log:
        _require_scalar(semiring)
        options["semiring"] = semiring
    if isinstance(chain, Structure):
        return ask(chain, marginals, by=by_marginals, method=method, route=route, **options)
    chains = check_chain(chain, any_values=not Argument(semiring).is_built_in)
    others = ["recompute"] if not options or type(semiring) is Tempered else []
    options["method"] = resolve_method(method, chains, *others)
    return over_batch(_marginals, chains, time_axis=0, route=check_route(route), **options)


def pair_marginals(
    chain: Chain, *, route: Route = "auto"
) -> Float[Array, "*batch edges source target"]:
    """Return `[..., T-1, K, K]`: entry `t-1` is P(previous live label = i, yₜ = j).

    For a `SparseTransition` it is `[..., T-1, E]`.

    >>> pair_marginals(Chain(jnp.zeros((2, 2)), jnp.log(jnp.eye(2)))).tolist()
    [[[0.5, 0.0], [0.0, 0.5]]]
    """
    return over_batch(_pair_marginals, _with_edges(chain), time_axis=0, route=check_route(route))


def transition_counts(
    chain: Chain, *, route: Route = "auto"
) -> Float[Array, "*batch source target"]:
    """Return the sum of `pair_marginals` over time, without building them.

    >>> transition_counts(Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2)))).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    return over_batch(_transition_counts, _with_edges(chain), route=check_route(route))


def posterior(
    chain: Chain, *, method: Method | Literal["recompute"] = "auto", route: Route = "auto"
) -> Posterior:
    """Return `log_partition`, `marginals` and `transition_counts`, from one sweep each way.

    >>> found = posterior(Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2))))
    >>> found.marginals[0].tolist(), found.transition_counts[0].tolist()
    ([0.5, 0.5], [1.0, 1.0])
    """
    chains = _with_edges(chain)
    options = {"method": resolve_method(method, chains, "recompute"), "route": check_route(route)}
    return over_batch(_posterior, chains, time_axis=Posterior(None, 0, None), **options)  # type: ignore[arg-type]


def _with_edges(chain: Chain) -> Batch:
    """Check a chain whose edges are to be counted, and write out a factored transition's table."""
    chains = check_chain(chain)
    return (
        chains
        if as_transition(chains.value.transition)._is_stacked
        else check_chain(chain, dense=True)
    )


def _marginals(chain: Chain, method: Any, route: Route, semiring: Semiring | None = None) -> Array:
    if type(semiring) is MaxPlus:
        labels, score = viterbi(chain, method=method, route=route)
        marks = jax.nn.one_hot(labels, chain.unary.shape[1], dtype=score.dtype)
        return nan_unless(~jnp.isnan(score), marks)
    if type(semiring) is Tempered:
        chain, semiring = at_temperature(chain, semiring.temperature)[0], None

    def total(unary: Array) -> Array:
        if semiring is None:
            return one_log_partition(chain._replace(unary=unary), method, route)
        return path_sum(chain._replace(unary=unary), semiring, method=method, route=route)

    return jax.grad(total)(chain.unary)


def _require_scalar(semiring: Semiring) -> None:
    require_semiring(semiring, "semiring")
    one = jax.eval_shape(lambda: semiring.one(jnp.float32))
    if getattr(one, "shape", None) != () or not jnp.issubdtype(one.dtype, jnp.floating):
        raise TypeError(
            f"an element of {semiring!r} is not one float, so its path sum has no one gradient; "
            "apply jax.grad or jax.jacobian to the part of path_sum that you want"
        )


def _by_edges(
    chain: Chain, method: str, route: Route, unary_too: bool = False
) -> tuple[Array, Any]:
    """Return log Z, and its gradient by the transition's scores."""
    transition: Any = as_transition(chain.transition)

    def log_z(unary: Array, edges: Array) -> Array:
        return one_log_partition(
            chain._replace(unary=unary, transition=transition._with(edges)), method, route
        )

    return jax.value_and_grad(log_z, (0, 1) if unary_too else 1)(chain.unary, transition.scores)


def _pair_marginals(chain: Chain, route: Route) -> Array:
    if not (transition := as_transition(chain.transition))._varies(0):
        count = max(chain.unary.shape[0] - 1, 0)
        chain = chain._replace(transition=transition._map(lambda x: repeat(x, count)))
    return _by_edges(chain, "auto", route)[1]


def _transition_counts(chain: Chain, route: Route) -> Array:
    return _over_time(chain, _by_edges(chain, "auto", route)[1])


def _posterior(chain: Chain, method: str, route: Route) -> Posterior:
    log_z, (marginals, counts) = _by_edges(chain, method, route, unary_too=True)
    return Posterior(log_z, marginals, _over_time(chain, counts))


def _over_time(chain: Chain, counts: Array) -> Array:
    return counts.sum(0) if as_transition(chain.transition)._varies(0) else counts
