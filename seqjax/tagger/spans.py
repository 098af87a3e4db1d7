"""The spans of the best tagging, each with the probability of exactly that span.

Read backward, the posterior is a Markov chain: P(yₜ₋₁ = i | yₜ = j) ∝ αₜ₋₁(i) · transition(i, j).
A span needs those steps only among the few labels of its own type.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain import Chain, packing
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routes.filters import log_filter
from seqjax.chain.trellis import to_trellis
from seqjax.crf.inference import CheckedInputs
from seqjax.data import schemes
from seqjax.runtime import sharding
from seqjax.semirings.logspace import softmax
from seqjax.storage.pickles import pickled_as


@pickled_as("tagger.Span")
class Span(NamedTuple):
    """The tokens `start` to `stop - 1`, their type, and the probability of exactly that span."""

    start: int
    stop: int
    type: str
    probability: float


@pickled_as("tagger.Entity")
class Entity(NamedTuple):
    """A span of a string: `text` is its characters from `start` to `stop - 1`."""

    start: int
    stop: int
    type: str
    text: str
    probability: float


class _Types(NamedTuple):
    """For each label and the gap: the labels of its type, and those that can continue its span."""

    members: Int[np.ndarray, "labels members"]  # padded with the gap
    joins: Bool[np.ndarray, "labels labels"]


def best_spans(inputs: CheckedInputs, names: Sequence[str]) -> list[list[Span] | None]:
    """Return the spans of each sentence's best path, or None if it has no legal one."""
    names = [names[label] for label in inputs.owners]
    types, lengths = _types(tuple(names)), inputs.features.lengths
    rows = inputs.by_position(_from_each_start, np.float32, (2,), types).values
    labels = rows[:, 0].astype(int)
    owners, firsts = np.arange(len(lengths)).repeat(lengths), np.cumsum(lengths) - lengths
    follows = np.diff(owners, prepend=-1) == 0
    joined = np.append(follows & types.joins[np.roll(labels, 1), labels], False)
    inside = types.members[labels, 0] < len(names)
    starts, lasts = np.flatnonzero(inside & ~joined[:-1]), np.flatnonzero(inside & ~joined[1:])
    probabilities = rows[starts, 1].clip(0, 1)

    found: list[Any] = [[] for _ in lengths]
    own = starts - firsts[owners[starts]], lasts + 1 - firsts[owners[starts]], labels[starts]
    for number, start, stop, label, probability in zip(
        *(x.tolist() for x in (owners[starts], *own, probabilities)), strict=True
    ):
        found[number].append(Span(start, stop, schemes.split_label(names[label])[1], probability))
    for number in np.unique(owners[labels < 0]):
        found[number] = None
    return found


@functools.lru_cache(maxsize=16)
def _types(names: tuple[str, ...]) -> _Types:
    prefixes, kinds = np.array([*map(schemes.split_label, names), ("O", "")]).T
    alike = (kinds[:, None] == kinds) & (prefixes != "O") & (prefixes != "O")[:, None]
    order = np.argsort(~alike, axis=1, kind="stable")[:, : max(alike.sum(1).max(), 1)]
    members = np.where(np.take_along_axis(alike, order, 1), order, len(names))
    joins = alike & np.isin(prefixes, list("BIM"))[:, None] & np.isin(prefixes, list("IME"))
    return _Types(members.astype(np.int32), joins)


def _from_each_start(lanes: Chain, types: _Types) -> tuple[Float[Array, "lanes time 2"], Array]:
    """Return each place's best label, and the probability of a span from there to its span's end.

    It starts from the paths that do not continue the span past its end, and follows them backward.
    """
    (labels, legal), chain = packing.best_labels(lanes), packing.join(lanes)
    nodes = jnp.pad(packing.posteriors(lanes)[0], ((0, 0), (0, 0), (0, 1)))
    past = jnp.roll(over_batch(_filtered, check_chain(chain), time_axis=0), 1, 1)
    past, before = past.at[:, 0].set(-jnp.inf), jnp.roll(labels, 1, 1).at[:, 0].set(-1)
    members, joins = map(jnp.asarray, types)
    varying = (
        None
        if chain.transition.ndim == 2
        else jnp.roll(jnp.pad(chain.transition, ((0, 0), (0, 1), (0, 0), (0, 0))), 1, 1)
    )

    def step(later: tuple[Array, Array], place: Any) -> tuple[tuple[Array, Array], Array]:
        (carried, goes_on), (label, previous, node, alpha, edges) = later, place
        into = (chain.transition if edges is None else edges).T

        def back(own: Array, mass: Array) -> Array:
            steps = softmax(alpha[None] + into[own])[:, own].T
            return (jnp.where(joins[own[:, None], own[None]], steps, 0) * mass[None]).sum(1)

        own, theirs, is_joined = members[label], members[previous], joins[previous, label]
        # Inside a span, `carried` is the span's mass. At its last token, `carried` is the mass
        # of the paths that continue the span, which is subtracted.
        mass = jnp.where(goes_on, carried, node[own] - carried)
        earlier = back(own, mass)
        carried = jnp.where(is_joined, earlier, back(theirs, node[theirs]))
        return (carried, is_joined), mass.sum() - earlier.sum()

    def lane(*places: Any) -> Array:
        nothing = jnp.zeros(members.shape[1], nodes.dtype), jnp.array(False)
        return sharding.scan(step, nothing, places, reverse=True)[1]

    probabilities = jax.vmap(lane)(labels, before, nodes, past, varying)
    return jnp.stack([labels.astype(nodes.dtype), probabilities], -1), legal


def _filtered(chain: Chain) -> Float[Array, "time labels"]:
    return log_filter(to_trellis(chain))
