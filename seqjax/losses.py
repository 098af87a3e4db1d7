"""Losses on a chain, one value for each sequence. An illegal target costs +inf, with gradient 0."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.chain import Chain, log_prob, viterbi
from seqjax.chain.batch import Batch, over_batch
from seqjax.chain.checks import check_chain, check_labels, check_like_unary
from seqjax.chain.queries.scoring import not_negative, path_score
from seqjax.chain.routes.choice import Route
from seqjax.chain.routes.partition import partition
from seqjax.chain.trellis import Trellis, to_trellis
from seqjax.runtime.arrays import as_array, computed, is_symbolic
from seqjax.semirings.logspace import logsumexp, nan_unless, or_zero, peak

__all__ = ["crf", "declare", "locally_normalized", "memm", "partial", "structured_hinge"]

Labels = Int[ArrayLike, "*batch time"]
Loss = Float[Array, "*batch"]


Function = TypeVar("Function", bound=Callable[..., Any])


class Properties(NamedTuple):
    """What trainers and taggers must know of a loss."""

    local: bool | None = None  # whether it normalises each step alone; None if not declared
    partial: Callable[..., Any] | None = None
    # The library's own losses are known to add up over packed sequences, and to pass a NaN on.
    built_in: bool = False


def declare(
    *, local: bool, partial: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Return a decorator with which a loss of your own states its properties.

    Args:
        local: Whether it normalises each step alone, so that a tagger must decode as for `memm`.
        partial: Its form `partial(chain, allowed)` for partly known labels, if it has one.

    >>> @declare(local=False)
    ... def mixed(chain, labels):
    ...     return crf(chain, labels) + 0.1 * memm(chain, labels)
    """

    def decorate(loss: Function) -> Any:
        @functools.wraps(loss)
        def declared(*arguments: Any, **options: Any) -> Any:
            return loss(*arguments, **options)

        return _with_properties(Properties(bool(local), partial), declared)

    return decorate


def built_in(**declared: Any) -> Callable[[Function], Function]:
    """Do as `declare` for one of the library's losses, which training need not test."""
    return functools.partial(_with_properties, Properties(**declared, built_in=True))


def properties_of(loss: Callable[..., Any]) -> Properties:
    """Return what a loss, or the one inside a `functools.partial`, has declared."""
    if hasattr(loss, "seqjax_properties"):
        owner, properties = loss.seqjax_properties
        # `functools.wraps` copies attributes to a wrapper, which may compute a different loss.
        return properties if owner is loss else Properties(properties.local)
    if isinstance(loss, functools.partial):
        inner = properties_of(loss.func)
        return Properties(inner.local) if loss.args or loss.keywords else inner
    return Properties()


def is_local(loss: Callable[..., Any]) -> bool:
    """Whether a loss normalises each step alone. Raise an error if it has not declared this."""
    if (local := properties_of(loss).local) is None:
        raise ValueError(
            "a tagger must know whether this loss trains a CRF or an MEMM; decorate it with "
            "@losses.declare(local=False) for a CRF, or local=True for an MEMM"
        )
    return local


def _with_properties(properties: Properties, loss: Function) -> Function:
    vars(loss)["seqjax_properties"] = loss, properties
    return loss


def partial(chain: Chain, allowed: Bool[ArrayLike, "*batch time labels"]) -> Loss:
    """Return `-log P(every label is allowed)`, the loss when labels are only partly known.

    >>> chain = Chain(jnp.zeros((2, 2)), jnp.zeros((2, 2)))
    >>> round(float(partial(chain, [[True, False], [True, True]])), 4)  # log 2
    0.6931
    """
    chains, allowed = check_chain(chain), as_array(allowed)
    if allowed.dtype != bool:
        raise TypeError(f"allowed has type {allowed.dtype}; pass booleans")
    return over_batch(_partial, chains, check_like_unary("allowed", allowed, chains))


@built_in(local=False, partial=partial)
def crf(chain: Chain, labels: Labels, *, route: Route = "auto") -> Loss:
    """Return the negative log-likelihood, `log Z - score(labels)`.

    >>> round(float(crf(Chain(jnp.zeros((2, 2)), jnp.zeros((2, 2))), [0, 1])), 4)  # log 4
    1.3863
    """
    return computed(lambda value: 0 - value, log_prob(chain, labels, route=route))


@built_in(local=True)
def memm(chain: Chain, labels: Labels) -> Loss:
    """Return `-Σₜ log P(yₜ | yₜ₋₁)`, with each step normalised alone.

    Decode such a model with `viterbi(locally_normalized(chain))`.

    >>> round(float(memm(Chain([[0.0, 0.0], [9.0, 9.0]], jnp.zeros((2, 2))), [0, 1])), 4)
    1.3863
    """
    chains = check_chain(chain, dense=True)
    return over_batch(_memm, chains, check_labels(labels, chains))


def locally_normalized(chain: Chain) -> Chain:
    """Return the chain whose path scores are the log-probabilities that `memm` trains.

    `start` joins the first step and `end` the last. A label that nothing may follow is a dead end,
    and the probability that reaches it is lost.

    >>> import seqjax as sj
    >>> local = locally_normalized(Chain(jnp.ones((3, 2)), jnp.eye(2)))
    >>> abs(float(sj.log_partition(local))) < 1e-6
    True
    """
    unary = over_batch(_local_unary, check_chain(chain, dense=True), time_axis=0)
    return jax.device_put(check_chain(chain).value._replace(unary=unary))


@built_in(local=False)
def structured_hinge(
    chain: Chain, labels: Labels, *, cost: Float[ArrayLike, "*batch time labels"] | None = None
) -> Loss:
    """Return `max_y [score(y) + cost(y)] - score(labels)`, the structured SVM's loss.

    `cost[t, k]` is the price of predicting k at t, by default 1 for each wrong label. For a table
    of prices by true and predicted label, pass `table[labels]`; a cost of 0 gives the perceptron.

    >>> float(structured_hinge(Chain([[0.25, 0.0], [3.0, 0.0]], jnp.zeros((2, 2))), [0, 0]))
    0.75
    """
    chains = check_chain(chain)
    if cost is None:
        prices = Batch(None, None)
    else:
        cost = as_array(cost)
        shape = chains.value.unary.shape[-2:]
        full: Any = np.full if isinstance(cost, np.ndarray) else jnp.full
        prices = check_like_unary("cost", cost if cost.ndim else full(shape, cost), chains)
    return over_batch(_structured_hinge, chains, check_labels(labels, chains), prices)


def _partial(chain: Chain, allowed: Array) -> Array:
    whole = partition(to_trellis(chain))
    part = partition(to_trellis(chain._replace(unary=jnp.where(allowed, chain.unary, -jnp.inf))))
    loss = (whole.shifts - part.shifts).sum() + (whole.rest - part.rest)
    return _unless_illegal(loss, part.value, whole.value)


def _memm(chain: Chain, labels: Array) -> Array:
    scores = to_trellis(chain)
    previous = scores.previous(labels.clip(0, scores.num_labels - 1))
    edges = scores.transition._plain()[(scores.times,) * scores.varying + (previous,)]
    steps = _with_end(scores) + jnp.where(scores.first[:, None], scores.start, edges)
    steps = steps - peak(steps, -1)
    steps = steps - or_zero(logsumexp(steps))[:, None]
    alone = Chain(steps, jnp.zeros((scores.num_labels,) * 2, steps.dtype), mask=chain.mask)
    return 0 - path_score(to_trellis(alone), labels)


def _local_unary(chain: Chain) -> Array:
    scores = to_trellis(chain)
    shifts = peak(scores.unary, -1)
    scores = scores._replace(unary=scores.unary - shifts)
    unary = _with_end(scores)

    def normaliser(position: tuple[Array, Array]) -> Array:
        t, step = position
        edges = scores.transition._at(t)._plain()
        return or_zero(logsumexp(edges + step[None]))

    # A step's normaliser depends on the label before it, so it is charged to that position.
    at_once = None if is_symbolic(scores.length) else 16
    onward = scores.following(lax.map(normaliser, (scores.times, unary), batch_size=at_once))
    opening = or_zero(logsumexp(scores.start[None] + unary))
    return (
        scores.unary
        - jnp.where(scores.last[:, None], 0, onward)
        - jnp.where(scores.first, opening, 0)[:, None]
    )


def _with_end(scores: Trellis) -> Array:
    return scores.unary + jnp.where(scores.last[:, None], scores.end, 0)


def _structured_hinge(chain: Chain, labels: Array, cost: Array | None) -> Array:
    if cost is None:
        cost = labels[:, None] != jnp.arange(chain.unary.shape[1])[None]
    costly = chain._replace(unary=chain.unary + cost.astype(chain.unary.dtype))
    scores, rival = to_trellis(chain), viterbi(costly)
    shifts = peak(scores.unary, -1)[:, 0]
    own = path_score(scores, labels, shifts)
    loss = path_score(to_trellis(costly), rival.labels.clip(0), shifts) - own
    return _unless_illegal(nan_unless(~jnp.isnan(rival.score), loss), own, rival.score)


def _unless_illegal(loss: Array, target: Array, whole: Array) -> Array:
    return jnp.where((target == -jnp.inf) & ~jnp.isnan(whole), jnp.inf, not_negative(loss))
