"""What every trainer is given, and what it must do."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from seqjax.crf import linear
from seqjax.crf.corpus import Corpus, Loss
from seqjax.crf.model import CRF, accumulate
from seqjax.data.batching import Lanes
from seqjax.optimize.loop import Iterate, total


class Limits(NamedTuple):
    """The weights that training leaves alone: for each table, None or booleans."""

    banned: CRF  # held at -inf
    unused: CRF = CRF(None)  # held at 0

    def model(self, weights: CRF) -> CRF:
        """Return the model that some finite weights stand for."""
        return _filled(weights, self.banned, -jnp.inf)

    def project(self, change: CRF) -> CRF:
        """Drop the part of a change that falls on unused weights; none falls on banned ones."""
        return _filled(change, self.unused, 0)


class Problem(NamedTuple):
    """Training data and a start. Trainers see finite weights; the bans are kept apart."""

    weights: CRF
    limits: Limits
    corpus: Corpus
    lanes: Lanes

    @classmethod
    def of(cls, model: CRF, corpus: Corpus, lanes: Lanes) -> Self:
        """Take the bans out of a model."""
        marks = jax.tree.map(np.isneginf, model)
        bans = jax.tree.map(lambda banned: jnp.asarray(banned) if banned.any() else None, marks)
        return cls(_filled(model, bans, 0), Limits(bans), corpus, lanes)

    def without(self, unused: CRF) -> Self:
        """Hold at 0 the weights that `unused` marks."""
        limits = self.limits._replace(unused=jax.device_put(unused))
        return self._replace(weights=limits.project(self.weights), limits=limits)

    def objective(self, loss: Loss, weights: CRF, l2: float) -> float:
        """Return the summed loss plus `l2/2 · Σw²`."""
        return total(_terms(loss, weights, self.limits, self.corpus, l2))


class Trainer(ABC):
    """A way to train a CRF: a frozen dataclass of settings."""

    max_iter: ClassVar[int]
    tol: ClassVar[float]

    @abstractmethod
    def iterates(self, problem: Problem) -> Iterator[Iterate]:
        """Yield the starting weights and their objective, and then each iteration's, for ever."""

    @property
    def takes_partial_labels(self) -> bool:
        """Whether the labels may be only partly known."""
        return False

    def __post_init__(self: Any) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, int | float) and not 0 <= value < np.inf:
                raise ValueError(f"{field.name} is {value}; pass a finite number, 0 or more")


def _filled(weights: CRF, marks: CRF, value: float) -> CRF:
    pairs = zip(weights, marks, strict=True)
    return CRF(*(w if mark is None else jnp.where(mark, value, w) for w, mark in pairs))


def penalty(weights: CRF, l2: float | Array) -> Float[Array, ""]:
    """Return `l2/2 · Σw²`."""
    return l2 / 2 * optax.tree.norm(weights, squared=True)


def terms_and_gradient(
    loss: Loss, weights: CRF, limits: Limits, corpus: Corpus, l2: float | Array
) -> tuple[Float[Array, " terms"], CRF]:
    """Return each lane's loss followed by the penalty, and the gradient of their sum."""
    model, gradient, k = limits.model(weights), optax.tree.scale(l2, weights), weights.num_labels
    chunks = corpus.in_chunks(k)
    if len(chunks.mask) > 1 and model.transition is not None:  # a minibatch would not repay this
        model, gradient = (t._replace(state=linear.widened(t.state)) for t in (model, gradient))

    def add(gradient: CRF, chunk: Corpus) -> tuple[CRF, Array]:
        chain = chunk.chain(model)
        terms, pull_back = jax.vjp(
            lambda free: chunk.loss(loss, free._replace(mask=chunk.mask)), chain._replace(mask=None)
        )
        return accumulate(gradient, chunk.features, *pull_back(jnp.ones_like(terms))), terms

    gradient, terms = lax.scan(add, gradient, chunks)
    gradient = gradient._replace(state=gradient.state[:, :k])
    return jnp.append(terms, penalty(weights, l2)), limits.project(gradient)


@functools.partial(jax.jit, static_argnums=0)
def _terms(loss: Loss, weights: CRF, limits: Limits, corpus: Corpus, l2: float) -> Array:
    model = limits.model(weights)
    terms = lax.map(
        lambda chunk: chunk.loss(loss, chunk.chain(model)),
        corpus.in_chunks(model.num_labels),
    )
    return jnp.append(terms, penalty(weights, l2))
