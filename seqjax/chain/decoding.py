"""Paths out of a chain: sweep forward, then trace back through the stored messages."""

import functools
import operator
from dataclasses import dataclass
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seqjax.chain import parallel
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain, check_keys
from seqjax.chain.parallel import Method, resolve_method
from seqjax.chain.recursion import sweep
from seqjax.chain.routes import log_filter
from seqjax.chain.routing import RoutedEdges
from seqjax.chain.scoring import path_score, score
from seqjax.chain.structure import Structure
from seqjax.chain.sums import path_sum
from seqjax.chain.trellis import Trellis, centred, to_trellis
from seqjax.chain.types import Chain, Path
from seqjax.checks import require_counts
from seqjax.runtime import sharding
from seqjax.runtime.compiling.tiers import Tier, tracing
from seqjax.semirings import KBest, MaxPlus


@overload
def viterbi(chain: Chain, *, method: Method = ...) -> Path: ...
@overload
def viterbi(chain: Structure, *, method: Method = ...) -> Any: ...
def viterbi(chain: Chain | Structure, *, method: Method = "auto") -> Any:
    """Return the best path and its score. Ties go the same way every time.

    Masked positions get label -1, as do all positions if no path is legal.

    >>> labels, score = viterbi(Chain([[1.0, 0.0], [0.0, 3.0]], 2 * jnp.eye(2)))
    >>> labels.tolist(), float(score)
    ([1, 1], 5.0)
    """
    if isinstance(chain, Structure):
        return chain._ask("_outcome", time_axis=0, query=viterbi, method=method)
    chains = check_chain(chain)
    return over_batch(_viterbi, chains, time_axis=0, method=resolve_method(method, chains))


def top_k(chain: Chain | Structure, k: int) -> Any:
    """Return the `k` best paths, `[..., k, T]`, and their scores, `[..., k]`, best first.

    If there are fewer legal paths, the spare rows have labels of -1 and score `-inf`.

    >>> labels, scores = top_k(Chain([[1.0, 2.0]], jnp.zeros((2, 2))), 3)
    >>> labels.tolist(), scores.tolist()
    ([[1], [0], [-1]], [2.0, 1.0, -inf])
    """
    require_counts(1, k=k)
    if isinstance(chain, Structure):
        return chain._ask("_outcome", time_axis=1, query=top_k, k=operator.index(k))
    chains, semiring = check_chain(chain), KBest(operator.index(k), MaxPlus())
    chains = chains._replace(cost=chains.cost * semiring.k)
    return over_batch(_top_k, chains, time_axis=1, semiring=semiring)


def sample(key: PRNGKeyArray, chain: Chain | Structure, *, method: Method = "auto") -> Any:
    """Return an exact draw of labels, `[..., T]`, by forward filtering and backward sampling.

    A structure gives its whole outcome, as from `viterbi`.

    One key is split across the batch. An array of keys broadcasts against the batch axes, so
    `jax.random.split(key, n)` gives n draws from one chain, with a single forward sweep.

    >>> chain = Chain([[-jnp.inf, 0.0], [0.0, 0.0]], jnp.log(jnp.eye(2)))
    >>> sample(jax.random.key(0), chain).tolist()
    [1, 1]
    """
    if isinstance(chain, Structure):
        return chain._ask("_outcome", key, time_axis=0, query=draw, method=method)
    chains = check_chain(chain)
    keys = check_keys(key, chains.shape)
    return over_batch(_sample, keys, chains, time_axis=0, method=resolve_method(method, chains))


def draw(key: PRNGKeyArray, chain: Chain, method: Method = "auto") -> Path:
    """Return an exact draw with its score, which is `-inf` if no path is legal."""
    labels = sample(key, chain, method=method)
    return Path(labels, score(chain, labels.clip(0)))


@dataclass(frozen=True)
class _UnrolledMaxPlus(MaxPlus):
    """`MaxPlus` in forms that are quicker on a CPU, but may drop a NaN."""

    _scattered = MaxPlus._scattered

    def add(self, a: Array, b: Array) -> Array:
        return jnp.where(a > b, a, b)

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        size = len(vector)
        rows = 1 if size <= 32 else -(-size // 8)
        starts = [min(start, size - rows) for start in range(0, size, rows)]  # overlap is harmless
        blocks = [vector[i : i + rows, None] + matrix[i : i + rows] for i in starts]
        return functools.reduce(self.add, blocks).max(0)

    def scale(self, message: Array) -> Array:
        if len(message) > 1024:  # XLA would take three kernels over it, which slows a sparse step
            while (size := len(message)) > 32:
                message = self.add(message[: (size + 1) // 2], message[size // 2 :])
        return super().scale(message)


def _viterbi(chain: Chain, method: str) -> Path:
    scores = to_trellis(chain).by_best_routes()
    fixed = centred(lax.stop_gradient(scores))
    if method == "parallel":
        messages = parallel.best_sweep(fixed)
        labels = parallel.trace_back(fixed, messages.leaving)
    else:
        tuned = None if tracing.value is Tier.CHEAP else _UnrolledMaxPlus()
        messages = sweep(tuned or MaxPlus(), fixed, fused=tuned)
        labels = _trace_back(fixed, messages.leaving)
    return _path(scores, labels, (messages.last + fixed.end).max())


def _sample(key: PRNGKeyArray, chain: Chain, method: str) -> Array:
    return noisy_sweep(key, lax.stop_gradient(to_trellis(chain)), method)[1]


def noisy_sweep(
    key: PRNGKeyArray, scores: Trellis, method: str = "sequential"
) -> tuple[Float[Array, "time labels"], Int[Array, " time"]]:
    """Return log α plus Gumbel noise, and the labels that it draws."""
    fixed, in_order = centred(lax.stop_gradient(scores)), method != "parallel"
    filtered = log_filter(scores) if in_order else parallel.log_sweep(fixed).leaving.high
    # With the noise added, each argmax on the way back is a draw from the conditional.
    noisy = filtered + gumbel_noise(key, scores)
    labels = (_trace_back if in_order else parallel.trace_back)(fixed, lax.stop_gradient(noisy))
    legal = (path_score(scores, labels) > -jnp.inf) & ~has_nan(scores)
    return noisy, jnp.where(scores.live & legal, labels, -1)


def gumbel_noise(key: PRNGKeyArray, scores: Trellis) -> Float[Array, "time labels"]:
    """Draw noise for each label at each position, which padding leaves as it was."""
    layout, (length, size), dtype = scores.edge_layout, scores.unary.shape, scores.unary.dtype
    if not isinstance(layout, RoutedEdges):
        return jax.random.gumbel(key, (length, size), dtype)
    blocks = layout.graph.blocks
    names = [np.arange(n, dtype=np.uint32) * len(blocks) + i for i, n in enumerate(blocks)]

    def column(name: Any) -> Array:
        return jax.random.gumbel(jax.random.fold_in(key, name), (length,), dtype)

    # A graph's closing position comes after any padding, so only live positions are counted.
    places = (scores.live.cumsum(dtype=jnp.int32) - 1).clip(0)
    return jax.vmap(column, out_axes=1)(np.concatenate(names))[places]


def _trace_back(scores: Trellis, messages: Float[Array, "time labels"]) -> Int[Array, " time"]:
    """Choose each label given the next. Redoing one column is quicker than storing pointers."""
    layout = scores.edge_layout

    def step(choices: Any, t: Array) -> tuple[Any, Array]:
        label = layout.best(choices, messages, t)
        earlier = layout.choices(scores.transition, (t,) * scores.varying, label)
        return jax.tree.map(functools.partial(jnp.where, scores.live[t]), earlier, choices), label

    if not scores.length:
        return scores.times
    last = layout.last_choices(messages, scores.end)
    return sharding.scan(step, last, scores.times, like=messages, reverse=True)[1]


def _top_k(chain: Chain, semiring: KBest) -> Path:
    scores, k = to_trellis(chain).by_best_routes(), semiring.k
    fixed = centred(lax.stop_gradient(scores))
    lifted = fixed.map(lambda field: field[..., None])  # one entry each, so `mul` sorts nothing
    messages = sweep(semiring, lifted._replace(start=jax.vmap(semiring.lift)(fixed.start)))

    layout = fixed.edge_layout

    def step(state: tuple[Array, Array], position: tuple[Array, Array]) -> tuple[tuple, Array]:
        (onward, place), (message, t) = state, position
        chosen = lax.top_k((message[..., None] + onward[:, None]).ravel(), k)[1][place]
        label, earlier = jnp.divmod(chosen // onward.shape[1], k)
        edges = lifted.transition[t] if fixed.varying else lifted.transition
        if isinstance(layout, RoutedEdges):  # the best k routes into it, and not its one edge
            moved = layout.routes_into(semiring, edges, label), earlier
        else:
            moved = layout.into(edges[..., 0], label)[:, None], earlier
        return jax.tree.map(functools.partial(jnp.where, fixed.live[t]), moved, state), label

    def trace(place: Array, best: Array) -> Path:
        labels = fixed.times
        if fixed.length:  # even an empty scan traces its step, which would index an empty array
            positions = messages.leaving, fixed.times
            labels = sharding.scan(step, (end, place), positions, reverse=True)[1]
        return _path(scores, labels, best, place == 0)

    end = jax.vmap(semiring.lift)(fixed.end) if fixed.is_routed else lifted.end
    best = semiring.sum(messages.last + lifted.end)
    paths = jax.vmap(trace)(jnp.arange(k, dtype=jnp.int32), best)
    if fixed.is_routed:  # its labels do not tell which routes a path took
        exact = path_sum(chain, semiring)
        paths = paths._replace(score=jnp.where(jnp.isfinite(paths.score), exact, paths.score))
    order = jnp.argsort(-paths.score)  # rescoring can swap two paths that differ by rounding
    return Path(paths.labels[order], paths.score[order])


def _path(scores: Trellis, labels: Array, weight: Array, leading: Array | bool = True) -> Path:
    """Score traced labels, or blank them if their `weight` shows that there was no such path."""
    spoilt = has_nan(scores)
    found = jnp.where(scores.empty, leading, weight > -jnp.inf) & ~spoilt
    total = jnp.where(found, path_score(scores, labels), jnp.where(spoilt, np.nan, -np.inf))
    return Path(jnp.where(scores.live & found, labels, -1), total)


def has_nan(scores: Trellis) -> Bool[Array, ""]:
    """Whether any score that counts is NaN."""
    unary, transition, start, end = (jnp.isnan(field).any() for field in scores[:4])
    return unary | (transition & scores.entered).any() | start | end
