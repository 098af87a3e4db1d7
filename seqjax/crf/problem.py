"""The objective that a trainer minimises, summed over devices, processes and streams."""

import copy
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from seqjax import losses
from seqjax.batching import padding, shapes
from seqjax.batching.feed import Feed
from seqjax.crf import linear
from seqjax.crf.model import CRF, accumulate
from seqjax.crf.packed import Loss, PackedBatch
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Program, Runner, program

_WEIGHT_WORK = 64  # what a trainer spends on each weight in an iteration


class WeightMasks(NamedTuple):
    """The weights that training leaves alone: for each table, None or booleans."""

    banned: CRF  # held at -inf
    unused: CRF = CRF(None)  # held at 0

    def model(self, weights: CRF) -> CRF:
        """Return the model that some finite weights stand for."""
        return _filled(weights, self.banned, -jnp.inf)

    def project(self, change: CRF) -> CRF:
        """Drop the part of a change that falls on unused weights; none falls on banned ones."""
        return _filled(change, self.unused, 0)


def split_bans(model: CRF, unused: CRF) -> tuple[CRF, WeightMasks]:
    """Return a model's weights on the host with 0 for each ban, and the masks that restore them."""
    model = jax.tree.map(np.asarray, model)
    bans = jax.tree.map(lambda x: x if x.any() else None, jax.tree.map(np.isneginf, model))
    masks = WeightMasks(bans, unused)
    return masks.project(_filled(model, bans, 0)), masks


class Problem:
    """What `crf.fit` gives a `Trainer`: the starting weights, and the objective on the data.

    Attributes:
        weights: A `CRF` of finite weights. The model's bans are 0 here, and get no gradient.
        num_sequences: How many sequences are not empty, in all processes.
    """

    def __init__(
        self,
        weights: CRF,
        masks: WeightMasks,
        feed: Feed[PackedBatch],
        loss: Loss,
        *,
        pad_weights: bool,
    ) -> None:
        def padded(tables: CRF) -> CRF:
            # With rows for features that never fire, fits of like sizes share their compilations.
            grown = {}
            for name in ("state", "edge"):
                table, listed = getattr(tables, name), feed.counts[f"sparse {name}"]
                if pad_weights and listed and table is not None and table.size:
                    rows = shapes.bucket(len(table), _WEIGHT_WORK * table[0].size)
                    grown[name] = padding.pad(table, {0: rows - len(table)})
            return tables._replace(**grown)

        self.weights = jax.device_put(padded(weights))
        self.num_sequences = feed.counts["sequences"]
        self._masks = jax.device_put(WeightMasks(*map(padded, masks)))
        self._feed, self._loss, self._rows = feed, loss, jax.tree.map(len, weights)
        self._work = feed.counts["places"] * tiers.chain_work(weights.num_labels + 1)  # of a pass
        self._runner = Runner.for_fit(
            self._work, optimistic=losses.properties_of(loss).built_in, quick=True
        )

    def objective(self, weights: CRF, *, l2: float = 0.0) -> float:
        """Return the trainer's loss summed over the data, plus `l2/2 · Σw²`."""
        value, _ = self._feed.total(
            _losses, (weights, self._masks), self._loss, runner=self._runner
        )
        return float(value) + float(penalty(weights, l2))

    def value_and_gradient(self, weights: CRF, *, l2: float = 0.0) -> tuple[float, CRF]:
        """Return `objective` and its gradient."""
        return self._on_batch(weights, l2, None)

    def _on_batch(self, weights: CRF, l2: float, batch: PackedBatch | None) -> tuple[float, CRF]:
        value, gradient = self._feed.total(
            _with_gradient, (weights, self._masks), self._loss, batch=batch, runner=self._runner
        )
        penalised, gradient = _penalised(gradient, weights, l2)
        return float(value) + float(penalised), gradient

    def _threaded(self, threads: int) -> Self:
        problem = copy.copy(self)
        problem._feed = self._feed.threaded(threads)
        return problem

    def _model(self, weights: CRF) -> CRF:
        """Return the model that a trainer's weights stand for: with bans, and no spare rows."""

        def trimmed(table: Array, rows: int) -> Array:
            spare = len(table) - rows
            return jax.device_put(padding.trim(table, {0: spare})) if spare else table

        if jax.tree.leaves(self._masks.banned):
            weights = _with_bans(self._masks, weights)
        return jax.tree.map(trimmed, weights, self._rows)


_with_bans = Program(WeightMasks.model, in_fit=True)


def _filled(weights: CRF, marks: CRF, value: float) -> CRF:
    pairs = zip(weights, marks, strict=True)
    where: Any = np.where if isinstance(weights.state, np.ndarray) else jnp.where
    return CRF(*(w if mark is None else where(mark, value, w) for w, mark in pairs))


@program(in_fit=True)
def penalty(weights: CRF, l2: float | Array) -> Float[Array, ""]:
    """Return `l2/2 · Σw²`."""
    return l2 / 2 * optax.tree.norm(weights, squared=True)


def terms_and_gradient(
    loss: Loss, weights: CRF, masks: WeightMasks, batch: PackedBatch, l2: float | Array
) -> tuple[Float[Array, " terms"], CRF]:
    """Return each lane's loss followed by the penalty, and the gradient of their sum."""
    model, gradient, k = masks.model(weights), optax.tree.scale(l2, weights), weights.num_labels
    chunks = batch.in_chunks(k)
    if len(chunks.mask) > 1 and model.transition is not None:  # too costly for a minibatch
        model, gradient = (t._replace(state=linear.widened(t.state)) for t in (model, gradient))

    def add(gradient: CRF, chunk: PackedBatch) -> tuple[CRF, Array]:
        chain = chunk.chain(model)
        terms, pull_back = jax.vjp(
            lambda free: chunk.loss(loss, free._replace(mask=chunk.mask)), chain._replace(mask=None)
        )
        return accumulate(gradient, chunk.features, *pull_back(jnp.ones_like(terms))), terms

    gradient, terms = lax.scan(add, gradient, chunks)
    gradient = gradient._replace(state=gradient.state[:, :k])
    return jnp.append(terms, penalty(weights, l2)), masks.project(gradient)


def _with_gradient(
    loss: Loss, shared: tuple[CRF, WeightMasks], batch: PackedBatch
) -> tuple[Array, CRF]:
    return terms_and_gradient(loss, *shared, batch, 0.0)


def _losses(loss: Loss, shared: tuple[CRF, WeightMasks], batch: PackedBatch) -> tuple[Array, tuple]:
    weights, masks = shared
    model = masks.model(weights)
    chunks = batch.in_chunks(model.num_labels)
    return lax.map(lambda chunk: chunk.loss(loss, chunk.chain(model)), chunks).ravel(), ()


@program(donate=0, in_fit=True)
def _penalised(gradient: CRF, weights: CRF, l2: float) -> tuple[Array, CRF]:
    return penalty(weights, l2), optax.tree.add_scale(gradient, l2, weights)
