"""Differentiable draws from a latent chain, and the score of such a draw under another chain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain, check_keys, check_like_unary
from seqjax.chain.queries.decoding import gumbel_noise, noisy_sweep
from seqjax.chain.queries.gradients import marginals
from seqjax.chain.routes.weights import Real
from seqjax.chain.structure import Structure, ask, by_marginals
from seqjax.chain.trellis import centred, is_valid, lifted, to_trellis
from seqjax.chain.types import Chain
from seqjax.checks import check_positive
from seqjax.runtime.arrays import as_array
from seqjax.semirings import Log, MaxPlus, Tempered
from seqjax.semirings.logspace import (
    nan_unless,
    or_zero,
    peak,
    positive,
    quotient,
    softmax,
    times,
    where,
)

Relaxed = Float[Array, "*batch time labels"]
"""A distribution over the labels at each position, in place of one label."""


def gumbel_crf(
    key: PRNGKeyArray,
    chain: Chain,
    *,
    temperature: Float[ArrayLike, ""] = 1.0,
    straight_through: bool = False,
) -> Relaxed:
    """Return a relaxed draw, `[..., T, K]`: `sample`, with a softmax beside each argmax.

    This is the Gumbel-CRF of Fu and others (2020). The largest entry at each position is the
    exact draw that `sample` gives for this key. With `straight_through` the value is that draw,
    one-hot, and the gradient is the softmax's. Rows are zero where `sample` gives -1.

    >>> chain = Chain([[-jnp.inf, 0.0], [0.0, 0.0]], jnp.log(jnp.eye(2)))
    >>> gumbel_crf(jax.random.key(0), chain).tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    if isinstance(chain, Structure):
        raise TypeError(
            "in a structure the next state often fixes the label, which would leave gumbel_crf no "
            "gradient; use perturb_and_map"
        )
    return _drawn(key, chain, relax=_gumbel_crf, temperature=temperature, hard=straight_through)


def perturb_and_map(
    key: PRNGKeyArray,
    chain: Chain | Structure,
    *,
    temperature: Float[ArrayLike, ""] = 1.0,
    straight_through: bool = False,
) -> Relaxed:
    """Add Gumbel noise to the unary, and return the marginals at a temperature, `[..., T, K]`.

    With `straight_through` the value is the best path under that noise, one-hot. That path is
    legal, but is an exact draw only where the positions are independent.

    >>> chain = Chain(jnp.zeros((3, 2)), jnp.log(jnp.eye(2)))
    >>> sorted(perturb_and_map(jax.random.key(0), chain, straight_through=True).sum(0).tolist())
    [0.0, 3.0]
    """
    return _drawn(key, chain, relax=_perturbed, temperature=temperature, hard=straight_through)


def relaxed_score(
    chain: Chain, labels: Float[ArrayLike, "*batch time labels"]
) -> Float[Array, "*batch"]:
    """Return the `score` of relaxed labels: its mean, were each label drawn alone from its row.

    One-hot rows give their path's score. Each unary and each edge is averaged over its legal
    entries alone, so the result is `-inf` only where one of them has all its weight on bans.

    >>> float(relaxed_score(Chain([[1.0, 3.0], [0.0, 0.0]], jnp.eye(2)), [[0.5, 0.5], [0.0, 1.0]]))
    2.5
    """
    chains = check_chain(chain)
    return over_batch(_score, chains, check_like_unary("labels", as_array(labels), chains))


def _drawn(
    key: PRNGKeyArray, chain: Any, *, relax: Callable[..., Array], temperature: Any, hard: bool
) -> Relaxed:
    options = {"temperature": check_positive("temperature", temperature), "hard": bool(hard)}
    if isinstance(chain, Structure):
        return ask(chain, _drawn, key, by=by_marginals, relax=relax, **options)
    chains = check_chain(chain)
    return over_batch(relax, check_keys(key, chains.shape), chains, time_axis=0, **options)


def _gumbel_crf(key: PRNGKeyArray, chain: Chain, temperature: Array, hard: bool) -> Relaxed:
    scores = centred(to_trellis(chain))
    if not scores.length:
        return chain.unary
    noisy, labels = noisy_sweep(key, to_trellis(chain))
    size, following = scores.num_labels, scores.following((scores.times, labels.clip(0)))

    def column(step: tuple[Array, Array]) -> Array:
        return scores.transition._at(step[0])._column(step[1], size, Log())

    if scores.transition._column_work(size) <= size:
        onward = jax.vmap(column)(following)
    else:
        onward = lax.map(jax.checkpoint(column), following)
    logits = noisy + where(scores.last[:, None], scores.end[None], onward)
    logits = where((labels >= 0)[:, None], logits, -jnp.inf)
    soft = softmax(times(logits - peak(logits, 1), 1 / positive(temperature, logits)))
    soft = nan_unless(is_valid(scores), soft)
    return (
        _through(jax.nn.one_hot(labels, scores.num_labels, dtype=soft.dtype), soft)
        if hard
        else soft
    )


def _perturbed(key: PRNGKeyArray, chain: Chain, temperature: Array, hard: bool) -> Relaxed:
    noise = gumbel_noise(key, to_trellis(chain))
    noisy = chain._replace(unary=chain.unary + noise)
    soft = marginals(noisy, semiring=Tempered(temperature))
    return _through(marginals(noisy, semiring=MaxPlus()), soft) if hard else soft


def _through(value: Relaxed, soft: Relaxed) -> Relaxed:
    return lax.stop_gradient(value) + (soft - lax.stop_gradient(soft))


@dataclass(frozen=True)
class _Linear(Real):
    """Plain arithmetic on the scores themselves. It needs whole edge scores, never factors."""

    @property
    def lift_keeps_products(self) -> bool:
        return False


def _is_legal(semiring: Any, scores: Array) -> Array:
    return (scores != -jnp.inf).astype(scores.dtype)


def _if_legal(semiring: Any, scores: Array) -> Array:
    return or_zero(scores)


def _score(chain: Chain, labels: Relaxed) -> Array:
    scores = to_trellis(chain)
    if scores.transition._is_silent:
        raise TypeError(
            "relaxed labels do not tell which silent steps to score; pass a plain chain"
        )
    rows = where(scores.live[:, None], labels.astype(chain.unary.dtype), 1)
    before, mass = scores.previous(rows), rows.sum(1)

    def weighted(element: Callable[..., Array]) -> Float[Array, "parts time"]:
        terms = lifted(_Linear(), scores, element=element)
        edges = jax.vmap(lambda t, row: terms.transition._at(t).step(_Linear(), row))(
            scores.times, before
        )
        parts = terms.unary, edges, terms.start[None], terms.end[None]
        return jnp.stack([(part * rows).sum(1) for part in parts])

    counted = jnp.stack([scores.live, scores.entered, scores.first, scores.last])
    whole = jnp.stack([mass, before.sum(1) * mass, mass, mass])
    legal = weighted(_is_legal)
    banned = legal < 1e-30  # or the gradient, of order 1 / legal, would overflow
    terms = quotient(weighted(_if_legal), where(banned, 1, legal)) * whole
    total = where(counted, terms, 0).sum()
    return where((counted & banned).any() & ~jnp.isnan(total), -jnp.inf, total)
