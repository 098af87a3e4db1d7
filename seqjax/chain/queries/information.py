"""Expectations, entropy and divergence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.queries.pairing import aligned, check_alike, check_pair
from seqjax.chain.queries.scoring import not_negative
from seqjax.chain.recursion import sweep, total
from seqjax.chain.routes import fast
from seqjax.chain.routes.choice import Route, check_route, choose, take
from seqjax.chain.routes.fallback import if_needed
from seqjax.chain.routes.partition import partition
from seqjax.chain.routes.results import Change
from seqjax.chain.routes.weights import HOPELESS
from seqjax.chain.structure import Structure, ask
from seqjax.chain.transitions.base import differentiable
from seqjax.chain.trellis import Trellis, are_alike, centred, is_valid, lifted, to_trellis
from seqjax.chain.types import Chain
from seqjax.runtime.compiling.programs import traced_once
from seqjax.semirings import Expectation, MaxPlus
from seqjax.semirings.base import Commutative, Semiring
from seqjax.semirings.compensated import Compensated, CompensatedLog, Pair, as_pair
from seqjax.semirings.elements import Element, Stack, stacked
from seqjax.semirings.logspace import exp, nan_unless, or_zero, peak, softmax, where


def expectation(chain: Chain, values: Chain, *, route: Route = "auto") -> Float[Array, "*batch"]:
    """Return E[score(values, y)] for y drawn from `chain`: the mean of a sum along the path.

    `values` holds the terms. It takes the mask of `chain`, and its terms on banned paths do not
    count, even infinite ones.

    >>> uniform = Chain(jnp.zeros((5, 2)), jnp.zeros((2, 2)))
    >>> float(expectation(uniform, Chain(jnp.zeros((5, 2)), 1 - jnp.eye(2))))  # label changes
    2.0
    """
    return over_batch(
        _expectation,
        *check_pair(chain, values, "chain", "values", any_values=True),
        route=check_route(route),
    )


def entropy(chain: Chain | Structure, *, route: Route = "auto") -> Float[Array, "*batch"]:
    """Return H = log Z - E[score], in nats; 0 if no path is legal.

    >>> round(float(entropy(Chain(jnp.zeros((3, 2)), jnp.zeros((2, 2))))), 4)  # log 8
    2.0794
    """
    if isinstance(chain, Structure):
        return ask(chain, entropy, route=route)
    return over_batch(one_entropy, check_chain(chain), route=check_route(route))


def kl_divergence(
    p: Chain | Structure, q: Chain | Structure, *, route: Route = "auto"
) -> Float[Array, "*batch"]:
    """Return KL(p ‖ q) = Eₚ[log p(y) - log q(y)], over the live positions of `p`.

    It is `+inf` where `q` bans a path that `p` allows, and 0 where `p` allows none.

    >>> certain = Chain([[0.0, -jnp.inf]], jnp.zeros((2, 2)))
    >>> uniform = Chain([[0.0, 0.0]], jnp.zeros((2, 2)))
    >>> round(float(kl_divergence(certain, uniform)), 4), float(kl_divergence(uniform, certain))
    (0.6931, inf)
    """
    if isinstance(p, Structure) or isinstance(q, Structure):
        first: Any = p
        return ask(first, kl_divergence, check_alike(first, q), route=route)
    return over_batch(_kl_divergence, *check_pair(p, q, "p", "q"), route=check_route(route))


def _expectation(chain: Chain, values: Chain, route: Route) -> Array:
    scores, terms = aligned(chain, values)
    if are_alike(scores, terms):  # the mean is the slope of log Z in the direction of the terms
        arrays, rebuilt = differentiable(scores)
        direction = [_finite(x) for x in differentiable(terms)[0]]
        mean = jax.jvp(lambda x: partition(rebuilt(x), route=route).value, [arrays], [direction])[1]
    else:
        mean = _statistic(Expectation(), _with_term, scores, terms)
    up, down = (_reaches(scores, terms, hits) for hits in (_at_plus_inf, _at_minus_inf))
    infinite = nan_unless(~(up & down), where(up, jnp.inf, -jnp.inf).astype(mean.dtype))
    return where((up | down) & ~jnp.isnan(mean), infinite, mean)


def one_entropy(chain: Chain, route: Route) -> Array:
    """Return the entropy of one checked sequence."""
    return _by_route(route, to_trellis(chain))


def _kl_divergence(p_chain: Chain, q_chain: Chain, route: Route) -> Array:
    p, q = aligned(p_chain, q_chain)
    divergence = _by_route(route, p, q)
    return where(~jnp.isnan(divergence) & _reaches(p, q, _at_minus_inf), jnp.inf, divergence)


def _by_route(route: Route, p: Trellis, *q: Trellis) -> Array:
    """Return the entropy of p, or its divergence from q."""
    edges = p.transition
    chosen = choose(route, can_be_fast=edges._is_product and edges.unambiguous and are_alike(p, *q))
    return not_negative(take(chosen, _by_difference, _by_steps, p, *q))


@traced_once()
def _by_difference(p: Trellis, *q: Trellis) -> tuple[Array, Bool[Array, ""]]:
    """Compute entropy or KL from log Z minus a mean score; trusted unless they nearly cancel."""
    p, *others = map(_below_peaks, (p, *q))
    found, trusted = fast.gradient(p, jnp.ones(1, p.unary.dtype), counts=True, factored=True)

    def mean_and_log_z(scores: Trellis, log_z: Array) -> Array:
        change = Change.of(scores.map(lambda x: where(x < HOPELESS, 0, x)))
        nodes = found._replace(counts=None).slope(p, change)
        return jnp.stack([nodes + fast.edge_term(p, found.counts, change.edges), log_z])

    terms = mean_and_log_z(p, found.log_partition.value)
    result, size = terms[1] - terms[0], abs(terms[0])
    for other in others:
        log_z, is_right = fast.log_partition(other)
        theirs = mean_and_log_z(other, log_z.value)
        result, size = (theirs[1] - theirs[0]) - result, size + abs(theirs[0])
        # The mean left out q's finite scores below `HOPELESS`, which is wrong if p allows one.
        trusted &= (
            is_right
            & jnp.stack(
                [
                    ~((x < HOPELESS) & (x > -jnp.inf) & (y >= HOPELESS)).any()
                    for x, y in zip(other.arrays, p.arrays, strict=True)
                ]
            ).all()
        )
    return result, trusted & (size * jnp.finfo(size.dtype).eps < 2**-14 * (abs(result) + 1))


@traced_once()
def _by_steps(p: Trellis, *q: Trellis) -> Array:
    """Add up the entropy, or KL, of each label given the next. No term is negative to cancel."""
    found = _statistic(_Surprise(1 + len(q)), _with_no_surprise, *map(centred, (p, *q)))
    return nan_unless(jnp.stack([is_valid(each) for each in (p, *q)]).all(), found)


def _statistic(base: Semiring, element: Callable[..., Any], *scores: Trellis) -> Array:
    """Return the statistic of a path sum of `(log weight, …, statistic)`; 0 if no path is legal."""
    semiring = Compensated(base)
    trellis = lifted(semiring, *scores, element=element)
    messages = sweep(semiring, trellis)
    closed = semiring.sum(jax.vmap(semiring.mul)(messages.last, trellis.end)).high
    return where(
        trellis.empty | (closed[0] == -jnp.inf), 0, messages.scales.high[-1].sum() + closed[-1]
    )


@dataclass(frozen=True)
class _Surprise(Commutative):
    """The log weights of some paths under one chain or two, then their entropy or divergence."""

    chains: int = field(metadata={"static": True})

    def zero(self, dtype: DTypeLike) -> Element:
        return *[jnp.full((), -jnp.inf, dtype)] * self.chains, jnp.zeros((), dtype)

    def one(self, dtype: DTypeLike) -> Element:
        return (jnp.zeros((), dtype),) * (self.chains + 1)

    def add(self, a: Element, b: Element) -> Element:
        return self.sum(stacked(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return tuple(map(jnp.add, a, b))

    def sum(self, stack: Stack) -> Element:
        *weights, earlier = stack
        totals = [CompensatedLog().sum(as_pair(x)).high for x in weights]
        logs = [x - or_zero(total) for x, total in zip(weights, totals, strict=True)]
        shares, logs = exp(logs[0]), list(map(or_zero, logs))
        surprise = logs[0] - logs[1] if self.chains == 2 else -logs[0]
        return *totals, (shares * where(shares > 0, earlier + surprise, 0)).sum(0)

    def scale(self, message: Stack) -> Element:
        *weights, earlier = message
        return *(or_zero(x.max()) for x in weights), (softmax(weights[0], 0) * earlier).sum()


def _with_no_surprise(semiring: Any, *scores: Array) -> Stack:
    return _paired((*scores, jnp.zeros_like(scores[0])))


def _with_term(semiring: Any, scores: Array, terms: Array) -> Stack:
    return _paired((scores, _finite(terms)))


def _paired(high: Stack) -> Pair:
    return Pair(high, jax.tree.map(jnp.zeros_like, high))


def _finite(terms: Array) -> Array:
    return where(jnp.isinf(terms), 0, terms)


def _below_peaks(scores: Trellis) -> Trellis:
    nodes = scores.map_nodes(lambda x: x - peak(x, -1))
    return nodes._replace(transition=scores.transition._less(peak)[0])


def _reaches(scores: Trellis, terms: Trellis, hits: Callable[..., Array]) -> Bool[Array, ""]:
    """Whether some legal path, however unlikely, passes through a term that `hits` marks."""
    pairs = (
        zip(scores.arrays, terms.arrays, strict=True)
        if are_alike(scores, terms)
        else ((0, x) for x in differentiable(terms)[0])
    )
    possible = jnp.stack([(hits(None, *pair) > 0).any() for pair in pairs]).any()
    marked = lax.stop_gradient((scores, terms))
    return if_needed(
        possible,
        lambda: total(MaxPlus(), lifted(MaxPlus(), *marked, element=hits)) > 0,
        jnp.array(False),
    )


def _at_plus_inf(semiring: Any, scores: Array, terms: Array) -> Array:
    return where(jnp.isneginf(scores), -jnp.inf, (terms == jnp.inf).astype(terms.dtype))


def _at_minus_inf(semiring: Any, scores: Array, terms: Array) -> Array:
    return _at_plus_inf(semiring, scores, -terms)
