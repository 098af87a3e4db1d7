"""Marginals and expected counts, which are the gradients of a path sum."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.decoding import viterbi
from seqjax.chain.parallel import Method, resolve_method
from seqjax.chain.partition import one_log_partition
from seqjax.chain.routing import map_scores
from seqjax.chain.structure import Structure
from seqjax.chain.sums import path_sum
from seqjax.chain.tempering import at_temperature
from seqjax.chain.trellis import to_trellis
from seqjax.chain.types import Chain
from seqjax.semirings import Log, MaxPlus, Tempered
from seqjax.semirings.base import Semiring, require_semiring
from seqjax.semirings.elements import repeat


def marginals(
    chain: Chain | Structure,
    *,
    semiring: Semiring | None = None,
    method: Method | Literal["recompute"] = "auto",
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
        return chain._ask("_marginals", time_axis=0, query=marginals, method=method, **options)
    chains = check_chain(chain)
    others = ["recompute"] if not options or type(semiring) is Tempered else []
    options["method"] = resolve_method(method, chains, *others)
    return over_batch(_marginals, chains, time_axis=0, **options)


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


def _marginals(chain: Chain, method: Any, semiring: Semiring | None = None) -> Array:
    if semiring is None:
        return _gradient(chain, "unary", method)
    if type(semiring) is Tempered:
        return _gradient(at_temperature(chain, semiring.temperature)[0], "unary", method)
    if type(semiring) is MaxPlus:
        labels, score = viterbi(chain, method=method)
        marks = jax.nn.one_hot(labels, chain.unary.shape[1], dtype=score.dtype)
        return jnp.where(jnp.isnan(score), jnp.nan, marks)

    def total(unary: Array) -> Array:
        return path_sum(chain._replace(unary=unary), semiring, method=method)

    return jax.grad(total)(chain.unary)


def _require_scalar(semiring: Semiring) -> None:
    require_semiring(semiring, "semiring")
    one = jax.eval_shape(lambda: semiring.one(jnp.float32))
    if getattr(one, "shape", None) != () or not jnp.issubdtype(one.dtype, jnp.floating):
        raise TypeError(
            f"an element of {semiring!r} is not one float, so its path sum has no one gradient; "
            "apply jax.grad or jax.jacobian to the part of path_sum that you want"
        )


def _gradient(chain: Chain, field: str, method: str = "sequential") -> Array:
    def log_z(scores: Any) -> Array:
        return one_log_partition(chain._replace(**{field: scores}), method)

    return jax.tree.leaves(jax.grad(log_z, allow_int=True)(getattr(chain, field)))[0]


def _pair_marginals(chain: Chain) -> Array:
    if not to_trellis(chain).varying:
        count = max(chain.unary.shape[0] - 1, 0)
        chain = chain._replace(transition=map_scores(lambda x: repeat(x, count), chain.transition))
    return _gradient(chain, "transition")


def _transition_counts(chain: Chain) -> Array:
    counts = _gradient(chain, "transition")
    return counts.sum(0) if to_trellis(chain).varying else counts
