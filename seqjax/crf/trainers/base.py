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

from seqjax.chain import Chain
from seqjax.crf.corpus import Corpus, Loss
from seqjax.crf.model import CRF, accumulate, scores
from seqjax.data.batching import Lanes
from seqjax.optimize.loop import Iterate, total
from seqjax.semirings.logspace import or_zero


class Problem(NamedTuple):
    """Training data and a start. Trainers see finite weights; the bans are kept apart."""

    weights: CRF
    bans: CRF  # for each table, None or booleans
    corpus: Corpus
    lanes: Lanes

    @classmethod
    def of(cls, model: CRF, corpus: Corpus, lanes: Lanes) -> Self:
        """Take the bans out of a model."""
        marks = jax.tree.map(np.isneginf, model)
        bans = jax.tree.map(lambda banned: jnp.asarray(banned) if banned.any() else None, marks)
        weights = (w if ban is None else or_zero(w) for w, ban in zip(model, bans, strict=True))
        return cls(CRF(*weights), bans, corpus, lanes)

    def banned(self, weights: CRF) -> CRF:
        """Return the model that some weights stand for."""
        return with_bans(weights, self.bans)

    def objective(self, loss: Loss, weights: CRF, l2: float) -> float:
        """Return the summed loss plus `l2/2 · Σw²`."""
        return total(_terms(loss, weights, self.bans, self.corpus, l2))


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


def with_bans(weights: CRF, bans: CRF) -> CRF:
    """Put `-inf` back where the model had it."""
    pairs = zip(weights, bans, strict=True)
    return CRF(*(w if ban is None else jnp.where(ban, -jnp.inf, w) for w, ban in pairs))


def penalty(weights: CRF, l2: float | Array) -> Float[Array, ""]:
    """Return `l2/2 · Σw²`."""
    return l2 / 2 * sum(jnp.square(table).sum() for table in jax.tree.leaves(weights))


@functools.partial(jax.jit, static_argnums=0)
def terms_and_gradient(
    loss: Loss, weights: CRF, bans: CRF, corpus: Corpus, l2: float | Array
) -> tuple[Float[Array, " terms"], CRF]:
    """Return each lane's loss followed by the penalty, and the gradient of their sum."""
    model = with_bans(weights, bans)

    def add(gradient: CRF, chunk: Corpus) -> tuple[CRF, Array]:
        chain = scores(model, chunk.features, chunk.mask)
        terms, pull_back = jax.vjp(lambda *f: chunk.loss(loss, Chain(*f, chunk.mask)), *chain[:4])
        return accumulate(gradient, chunk.features, Chain(*pull_back(jnp.ones_like(terms)))), terms

    chunks = corpus.in_chunks(model.num_labels)
    gradient, terms = lax.scan(add, optax.tree.scale(l2, weights), chunks)
    return jnp.append(terms, penalty(weights, l2)), gradient


@functools.partial(jax.jit, static_argnums=0)
def _terms(loss: Loss, weights: CRF, bans: CRF, corpus: Corpus, l2: float) -> Array:
    model = with_bans(weights, bans)
    terms = lax.map(
        lambda chunk: chunk.loss(loss, scores(model, chunk.features, chunk.mask)),
        corpus.in_chunks(model.num_labels),
    )
    return jnp.append(terms, penalty(weights, l2))
