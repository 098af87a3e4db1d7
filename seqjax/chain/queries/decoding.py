"""Paths out of a chain: sweep forward, then trace back through the stored messages."""

import operator
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain, check_keys
from seqjax.chain.queries.scoring import path_score, score
from seqjax.chain.queries.sums import path_sum
from seqjax.chain.recursion import sweep
from seqjax.chain.routes import best, drift, parallel
from seqjax.chain.routes.choice import Route, check_route
from seqjax.chain.routes.filters import log_filter
from seqjax.chain.routes.parallel import Method, resolve_method
from seqjax.chain.structure import Structure, ask, by_path
from seqjax.chain.traceback import trace_back, trace_back_ranked
from seqjax.chain.trellis import Trellis, centred, is_valid, lifted, to_trellis
from seqjax.chain.types import Chain, Path
from seqjax.checks import require_counts
from seqjax.semirings import KBest, Log, MaxPlus
from seqjax.semirings.base import lift
from seqjax.semirings.compensated import as_pair
from seqjax.semirings.logspace import nan_unless
from seqjax.semirings.wide import widened


@overload
def viterbi(chain: Chain, *, method: Method = ..., route: Route = ...) -> Path: ...
@overload
def viterbi(chain: Structure, *, method: Method = ..., route: Route = ...) -> Any: ...
def viterbi(chain: Chain | Structure, *, method: Method = "auto", route: Route = "auto") -> Any:
    """Return the best path and its score. Ties go the same way every time.

    Masked positions get label -1, as do all positions if no path is legal.

    >>> labels, score = viterbi(Chain([[1.0, 0.0], [0.0, 3.0]], 2 * jnp.eye(2)))
    >>> labels.tolist(), float(score)
    ([1, 1], 5.0)
    """
    if isinstance(chain, Structure):
        return ask(chain, viterbi, by=by_path, time_axis=0, method=method, route=route)
    chains = check_chain(chain)
    return over_batch(
        _viterbi,
        chains,
        time_axis=0,
        method=resolve_method(method, chains),
        route=check_route(route),
    )


def top_k(chain: Chain | Structure, k: int, *, route: Route = "auto") -> Any:
    """Return the `k` best paths, `[..., k, T]`, and their scores, `[..., k]`, best first.

    If there are fewer legal paths, the spare rows have labels of -1 and score `-inf`.

    >>> labels, scores = top_k(Chain([[1.0, 2.0]], jnp.zeros((2, 2))), 3)
    >>> labels.tolist(), scores.tolist()
    ([[1], [0], [-1]], [2.0, 1.0, -inf])
    """
    require_counts(1, k=k)
    if isinstance(chain, Structure):
        return ask(chain, top_k, by=by_path, time_axis=1, k=operator.index(k), route=route)
    chains, semiring = check_chain(chain), KBest(operator.index(k), MaxPlus())
    chains = chains._replace(cost=chains.cost * semiring.k)
    return over_batch(_top_k, chains, time_axis=1, semiring=semiring, route=check_route(route))


def sample(
    key: PRNGKeyArray, chain: Chain | Structure, *, method: Method = "auto", route: Route = "auto"
) -> Any:
    """Return an exact draw of labels, `[..., T]`, by forward filtering and backward sampling.

    A structure gives its whole outcome, as from `viterbi`.

    One key is split across the batch. An array of keys broadcasts against the batch axes, so
    `jax.random.split(key, n)` gives n draws from one chain, with a single forward sweep.

    >>> chain = Chain([[-jnp.inf, 0.0], [0.0, 0.0]], jnp.log(jnp.eye(2)))
    >>> sample(jax.random.key(0), chain).tolist()
    [1, 1]
    """
    if isinstance(chain, Structure):
        return ask(chain, sample, key, by=_by_draw, time_axis=0, method=method, route=route)
    chains = check_chain(chain)
    keys = check_keys(key, chains.shape)
    return over_batch(
        _sample,
        keys,
        chains,
        time_axis=0,
        method=resolve_method(method, chains),
        route=check_route(route),
    )


def draw(key: PRNGKeyArray, chain: Chain, **options: Any) -> Path:
    """Return an exact draw with its score, which is `-inf` if no path is legal."""
    labels = sample(key, chain, **options)
    return Path(labels, score(chain, labels.clip(0)))


def _by_draw(structure: Structure, query: Any, key: PRNGKeyArray, **options: Any) -> Any:
    return structure.from_path(draw(key, structure.to_chain(), **options))


def _viterbi(chain: Chain, method: str, route: Route) -> Path:
    scores = to_trellis(chain)
    fixed = centred(lax.stop_gradient(scores).suited_to(MaxPlus()))
    return _path(
        scores, *(best.in_parallel(fixed) if method == "parallel" else best.in_order(fixed, route))
    )


def _sample(key: PRNGKeyArray, chain: Chain, method: str, route: Route) -> Array:
    return noisy_sweep(key, lax.stop_gradient(to_trellis(chain)), method, route)[1]


def noisy_sweep(
    key: PRNGKeyArray, scores: Trellis, method: str = "sequential", route: Route = "auto"
) -> tuple[Float[Array, "time labels"], Int[Array, " time"]]:
    """Return log α plus Gumbel noise, and the labels that it draws."""
    fixed, in_order = centred(lax.stop_gradient(scores)), method != "parallel"
    filtered = log_filter(scores, route) if in_order else parallel.log_sweep(fixed).leaving.high
    # With the noise added, each argmax on the way back is a draw from the conditional.
    noisy = filtered + gumbel_noise(key, scores)
    drawn = lax.stop_gradient(noisy)
    labels = (
        trace_back(fixed, drawn, Log())
        if in_order
        else parallel.trace_back(fixed, as_pair(drawn), Log())
    )
    legal = (path_score(scores, labels) > -jnp.inf) & is_valid(scores) & ~jnp.isnan(drawn[:1]).any()
    return noisy, jnp.where(scores.live & legal, labels, -1)


def gumbel_noise(key: PRNGKeyArray, scores: Trellis) -> Float[Array, "time labels"]:
    """Draw Gumbel noise for each label at each position, in a way that padding does not change."""
    (length, size), dtype = scores.unary.shape, scores.unary.dtype
    if not scores.transition._is_silent:
        return jax.random.gumbel(key, (length, size), dtype)
    blocks = scores.transition.blocks  # type: ignore[attr-defined]
    names = [np.arange(n, dtype=np.uint32) * len(blocks) + i for i, n in enumerate(blocks)]

    def column(name: Any) -> Array:
        return jax.random.gumbel(jax.random.fold_in(key, name), (length,), dtype)

    # A structure's closing position comes after any padding, so only live positions are counted.
    places = (scores.live.cumsum(dtype=jnp.int32) - 1).clip(0)
    return jax.vmap(column, out_axes=1)(np.concatenate(names))[places]


def _top_k(chain: Chain, semiring: KBest, route: Route) -> Path:
    scores = to_trellis(chain)
    fixed = centred(lax.stop_gradient(scores).suited_to(semiring))
    wide = widened(semiring, long=route == "exact" or drift.can_drift(scores, drift.SHORT))
    trellis = lifted(wide.semiring, fixed, element=_one_entry)
    messages = sweep(wide.semiring, trellis._replace(start=lift(wide.semiring, fixed.start)))
    weights = semiring.sum(jax.vmap(wide.narrow)(messages.last) + fixed.end[:, None])

    def trace(place: Array, weight: Array) -> Path:
        return _path(scores, trace_back_ranked(fixed, messages.leaving, place), weight, place == 0)

    paths = jax.vmap(trace)(jnp.arange(semiring.k, dtype=jnp.int32), weights)
    if fixed.transition._is_silent:  # its labels do not tell which silent steps a path took
        exact = path_sum(chain, semiring, route=route)
        paths = paths._replace(score=jnp.where(jnp.isfinite(paths.score), exact, paths.score))
    order = jnp.argsort(-paths.score)  # rescoring can swap two paths that differ by rounding
    return Path(paths.labels[order], paths.score[order])


def _one_entry(semiring: Any, scores: Array) -> Any:
    """Return `KBest`'s short form: one entry in place of k, so that `mul` need not sort."""
    return lift(semiring.base, scores[..., None])


def _path(scores: Trellis, labels: Array, weight: Array, leading: Array | bool = True) -> Path:
    """Score traced labels, or blank them if their `weight` shows that there was no such path."""
    valid = is_valid(scores) & (scores.empty | ~jnp.isnan(weight))
    found = jnp.where(scores.empty, leading, weight > -jnp.inf) & valid
    total = jnp.where(found, path_score(scores, labels, ways=MaxPlus()), -jnp.inf)
    return Path(jnp.where(scores.live & found, labels, -1), nan_unless(valid, total))
