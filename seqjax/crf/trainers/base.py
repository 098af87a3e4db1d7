"""What every trainer is given, and what it must do."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from seqjax import losses
from seqjax.batching import padding, shapes
from seqjax.batching.feed import Feed
from seqjax.compiling import tiers
from seqjax.compiling.programs import Program, program
from seqjax.crf import linear
from seqjax.crf.corpus import Corpus, Loss
from seqjax.crf.model import CRF, accumulate
from seqjax.optimize.checkpoints import Journal
from seqjax.optimize.loop import Iterate

_WEIGHT_WORK = 64  # what a trainer spends on each weight in an iteration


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
    feed: Feed[Corpus]

    @classmethod
    def of(cls, model: CRF, feed: Feed[Corpus]) -> Self:
        """Take the bans out of a model. The problem stays on the host until it is `placed`."""
        model = jax.tree.map(np.asarray, model)
        marks = jax.tree.map(np.isneginf, model)
        bans = jax.tree.map(lambda banned: banned if banned.any() else None, marks)
        return cls(_filled(model, bans, 0), Limits(bans), feed)

    def without(self, unused: CRF) -> Self:
        """Hold at 0 the weights that `unused` marks."""
        limits = self.limits._replace(unused=unused)
        return self._replace(weights=limits.project(self.weights), limits=limits)

    def placed(self, *, spare_features: bool) -> Self:
        """Move the weights to the device, perhaps with rows for features that never fire.

        With those, fits to like numbers of features share their compilations.
        """

        def padded(tables: CRF) -> CRF:
            grown = {}
            for name in ("state", "edge"):
                table, listed = getattr(tables, name), self.feed.counts[f"sparse {name}"]
                if spare_features and listed and table is not None and table.size:
                    rows = shapes.bucket(len(table), _WEIGHT_WORK * table[0].size)
                    grown[name] = padding.pad(table, {0: rows - len(table)})
            return tables._replace(**grown)

        weights, limits = jax.device_put((padded(self.weights), Limits(*map(padded, self.limits))))
        return self._replace(weights=weights, limits=limits)

    def model(self, weights: CRF, like: CRF) -> CRF:
        """Return the model that a trainer's weights stand for: with bans, and no spare rows."""

        def trimmed(table: Array, own: np.ndarray) -> Array:
            spare = len(table) - len(own)
            return jax.device_put(padding.trim(table, {0: spare})) if spare else table

        if jax.tree.leaves(self.limits.banned):
            weights = _with_bans(self.limits, weights)
        return jax.tree.map(trimmed, weights, like)

    @property
    def num_sequences(self) -> int:
        """Those that are not empty, in all processes."""
        return self.feed.counts["sequences"]

    @property
    def partial(self) -> bool:
        """Whether some labels, in any process, are only partly known."""
        return bool(self.feed.counts["partial"])

    @property
    def work(self) -> int:
        """That of one pass over the data."""
        return self.feed.counts["places"] * tiers.chain_work(self.weights.num_labels + 1)

    def objective(self, loss: Loss, weights: CRF, l2: float) -> float:
        """Return the summed loss plus `l2/2 · Σw²`."""
        value, _ = self.feed.total(_losses, (weights, self.limits), loss, tier=self._tier(loss))
        return float(value) + float(penalty(weights, l2))

    def value_and_gradient(
        self, loss: Loss, weights: CRF, l2: float, batch: Corpus | None = None
    ) -> tuple[float, CRF]:
        """Return `objective` and its gradient, over all the data or a batch from each process."""
        shared, tier = (weights, self.limits), self._tier(loss)
        value, gradient = self.feed.total(_with_gradient, shared, loss, tier=tier, batch=batch)
        fine, gradient = _penalised(gradient, weights, l2)
        return float(value) + float(fine), gradient

    def _tier(self, loss: Loss) -> tiers.Tier:
        return tiers.for_fit(self.work, optimistic=loss is losses.crf)  # another might hide a NaN

    def whole(self, trainer: "Trainer") -> Corpus:
        """Return all the data on one device, for a trainer that cannot take them in parts."""
        if not self.feed.is_whole:
            raise ValueError(
                f"{type(trainer).__name__} needs all the data in the memory of one process; use "
                "L-BFGS or minibatches"
            )
        [corpus] = self.feed
        return jax.device_put(corpus)


class Trainer(ABC):
    """A way to train a CRF: a frozen dataclass of settings."""

    max_iter: ClassVar[int]
    tol: ClassVar[float]
    _takes_spare_features: ClassVar[bool] = False  # whether they would leave its steps as they are

    @abstractmethod
    def _iterates(self, problem: Problem, journal: Journal) -> Iterator[Iterate]:
        """Yield the starting weights and their objective, and then each iteration's, for ever.

        Whatever changes from one iterate to the next goes through `journal.keep`.
        """

    @property
    def _takes_partial_labels(self) -> bool:
        """Whether the labels may be only partly known."""
        return False

    def __post_init__(self: Any) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, int | float) and not 0 <= value < np.inf:
                raise ValueError(f"{field.name} is {value}; pass a finite number, 0 or more")


def _filled(weights: CRF, marks: CRF, value: float) -> CRF:
    pairs = zip(weights, marks, strict=True)
    where: Any = np.where if isinstance(weights.state, np.ndarray) else jnp.where
    return CRF(*(w if mark is None else where(mark, value, w) for w, mark in pairs))


_with_bans = Program(Limits.model, in_fit=True)


@program(in_fit=True)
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


def _with_gradient(loss: Loss, shared: tuple[CRF, Limits], corpus: Corpus) -> tuple[Array, CRF]:
    return terms_and_gradient(loss, *shared, corpus, 0.0)


def _losses(loss: Loss, shared: tuple[CRF, Limits], corpus: Corpus) -> tuple[Array, tuple]:
    weights, limits = shared
    model = limits.model(weights)
    chunks = corpus.in_chunks(model.num_labels)
    return lax.map(lambda chunk: chunk.loss(loss, chunk.chain(model)), chunks).ravel(), ()


@program(donate=0, in_fit=True)
def _penalised(gradient: CRF, weights: CRF, l2: float) -> tuple[Array, CRF]:
    return penalty(weights, l2), optax.tree.add_scale(gradient, l2, weights)
