"""The spans of the best tagging, each with the probability of exactly that span.

Read backward, the posterior is a Markov chain: P(yₜ₋₁ = i | yₜ = j) ∝ αₜ₋₁(i) · transition(i, j).
A span needs those steps only among the few labels of its own type.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqjax.chain import Chain, packing
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routes import log_filter
from seqjax.chain.trellis import to_trellis
from seqjax.crf.inference import CheckedInputs
from seqjax.data import schemes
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
    """For each label and then the gap: the labels of its type, and which goes on from which."""

    members: Int[np.ndarray, "labels members"]  # padded with the gap
    joins: Bool[np.ndarray, "labels labels"]


def best_spans(inputs: CheckedInputs, names: Sequence[str]) -> list[list[Span] | None]:
    """Return the spans of each sentence's best path, or None if it has no legal one."""
    names = [names[label] for label in inputs.owners]
    types, lengths = _types(tuple(names)), inputs.features.lengths
    size = types.members.shape[1]
    rows = inputs.by_position(_steps, np.float32, (1 + size * (2 + size),), types).values
    labels, nodes, leaks = (
        rows[:, 0].astype(int),
        rows[:, 1 : 1 + size],
        rows[:, 1 + size : 1 + 2 * size],
    )
    steps = rows[:, 1 + 2 * size :].reshape(-1, size, size)

    owners, firsts = np.arange(len(lengths)).repeat(lengths), np.cumsum(lengths) - lengths
    follows = np.diff(owners, prepend=-1) == 0
    joined = np.append(follows & types.joins[np.roll(labels, 1), labels], False)
    inside = types.members[labels, 0] < len(names)
    starts, lasts = np.flatnonzero(inside & ~joined[:-1]), np.flatnonzero(inside & ~joined[1:])

    # Take the paths that do not go on after a span, and follow them back to its start.
    mass = nodes[lasts] - np.roll(leaks * follows[:, None], -1, 0)[lasts]
    for back in range((lasts - starts).max(initial=0)):
        longer = np.flatnonzero(lasts - starts > back)
        mass[longer] = np.einsum("sij,sj->si", steps[lasts[longer] - back], mass[longer])
    probabilities = (mass * (1 - steps[starts].sum(1))).sum(1).clip(0, 1)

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


def _steps(lanes: Chain, types: _Types) -> tuple[Float[Array, "lanes time row"], Array]:
    """Return each place's best label, and for the labels of its type, their marginals and steps.

    The row also holds how much of the previous type's marginals goes on into this place.
    """
    (labels, legal), chain = packing.best_labels(lanes), packing.join(lanes)
    nodes = jnp.pad(packing.posteriors(lanes)[0], ((0, 0), (0, 0), (0, 1)))
    past = jnp.roll(over_batch(_filtered, check_chain(chain), time_axis=0), 1, 1)
    past = past.at[:, 0].set(-jnp.inf)

    def among(members: Array) -> tuple[Array, Array]:
        if chain.transition.ndim == 2:
            edges = chain.transition.T[members]
        else:
            into = jnp.pad(chain.transition, ((0, 0), (1, 0), (0, 0), (0, 0))).mT
            edges = jnp.take_along_axis(into, members[..., None], 2)
        steps = jnp.take_along_axis(softmax(past[:, :, None] + edges), members[:, :, None], 3).mT
        joins = types.joins[members[..., None], members[:, :, None]]
        return jnp.take_along_axis(nodes, members, 2), jnp.where(joins, steps, 0)

    members = types.members[labels]
    (own, steps), (after, onward) = among(members), among(jnp.roll(members, 1, 1))
    leaks, best = (onward * after[:, :, None]).sum(3), labels[..., None].astype(own.dtype)
    return jnp.concatenate([best, own, leaks, steps.reshape(*labels.shape, -1)], 2), legal


def _filtered(chain: Chain) -> Float[Array, "time labels"]:
    return log_filter(to_trellis(chain))
