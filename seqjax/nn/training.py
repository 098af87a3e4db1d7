"""Training a network: AdamW over packed batches, keeping the epoch that does best when held out."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float
from tqdm import tqdm

from seqjax import crf, losses
from seqjax.crf.corpus import Corpus
from seqjax.data.batching import Lanes
from seqjax.nn.batches import batches
from seqjax.nn.checks import require_below, require_counts
from seqjax.nn.network import Network, NeuralParts
from seqjax.nn.supervision import Exam, Lesson
from seqjax.optimize.loop import Iterate

_WARM_UP = 0.05
_DIRECTION = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


@dataclasses.dataclass(frozen=True)
class Plan:
    """The options that `Tagger.train` describes."""

    max_iter: int
    batch_size: int
    learning_rate: float
    crf_learning_rate: float
    weight_decay: float
    patience: int
    freeze: bool
    seed: int
    progress: bool | None

    def __post_init__(self) -> None:
        require_counts(0, max_iter=self.max_iter, seed=self.seed)
        require_counts(1, batch_size=self.batch_size, patience=self.patience)
        rates = "learning_rate", "crf_learning_rate", "weight_decay"
        require_below(math.inf, **{name: getattr(self, name) for name in rates})


class _Rates(NamedTuple):
    encoder: float
    head: float
    decay: float
    per_token: float  # the same for every batch, so that a token weighs as much in a small one


class Training:
    """Yields an `Iterate` for the start and for each epoch, and remembers the best.

    Attributes:
        scores: The held-out score of each iterate so far.
        best: The epoch with the highest, the latest among equals; or without an exam, the last.
    """

    def __init__(self, network: Network, lesson: Lesson, exam: Exam | None, plan: Plan) -> None:
        self.lesson, self.exam, self.plan = lesson, exam, plan
        self.reader, self.width = network.encoder.reader, network.encoder.recipe.lane_width
        sizes = lesson.text.sizes[lesson.text.lengths > 0]
        self.height = max(round(min(plan.batch_size, len(sizes)) * sizes.mean() / self.width), 1)
        self.scores: list[float] = []
        self.best = NeuralParts.of(network)

    def __iter__(self) -> Iterator[Iterate]:
        plan, tokens = self.plan, int(self.lesson.text.lengths.sum())
        moving = (lambda path, _: path[0] != "encoder") if plan.freeze else nnx.Param
        graph, *states = nnx.split(self.best.features.network, moving, ...)
        params, fixed = states
        params, state = _begin(params)
        rng, key = np.random.default_rng(plan.seed), jax.random.key(plan.seed)
        hidden = None if plan.progress is None else not plan.progress
        for epoch in range(max(plan.max_iter, 1)):
            todo, total = self._shuffled(rng), 0.0
            bar = {"disable": hidden, "delay": not plan.progress, "leave": False, "unit": "batch"}
            for number, lanes in enumerate(tqdm(todo, f"epoch {epoch + 1}", **bar)):
                rates = self._rates((epoch + (number + 0.5) / len(todo)), len(todo) / tokens)
                batch = self._batch(lanes)
                params, state, key, loss = _update(
                    graph, plan.freeze, params, state, key, fixed, batch, rates
                )
                total += float(loss)
                if not epoch and not number:
                    yield self._judged(self.best, total / lanes.mask.sum())
                if not math.isfinite(total):
                    break
            if not (math.isfinite(total) and _is_finite(params)):
                yield Iterate(None, math.nan)
            network = nnx.merge(graph, _copy(params), fixed)
            yield self._judged(NeuralParts.of(network), total / tokens)
            if self._has_stalled():
                yield Iterate(None, math.nan, verdict="stalled")

    def _shuffled(self, rng: np.random.Generator) -> list[Lanes]:
        order = rng.permutation(len(self.lesson.text.lengths))
        found = list(batches(self.lesson.text, order, width=self.width, height=self.height))
        return [found[number] for number in rng.permutation(len(found))]

    def _batch(self, lanes: Lanes) -> tuple[Any, Corpus]:
        inputs = self.reader.lay(self.lesson.text, lanes, lanes.rows.shape[1])
        return inputs, Corpus(crf.Features(), lanes.mask, lanes.lay(self.lesson.targets, 0))  # type: ignore[arg-type]

    def _rates(self, epochs: float, per_token: float) -> _Rates:
        """Rise in a straight line, and then fall in one to 0 at the end of the last epoch."""
        plan, done = self.plan, epochs / max(self.plan.max_iter, 1)
        share = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        rates = share * plan.learning_rate, share * plan.crf_learning_rate
        return _Rates(*map(float, (*rates, plan.weight_decay, per_token)))

    def _judged(self, parts: NeuralParts, loss: float) -> Iterate:
        if self.exam is not None and math.isfinite(loss):
            self.scores.append(self.exam.score(parts))
        if len(self.scores) < 2 or self.scores[-1] == max(self.scores[1:]):
            self.best = parts
        return Iterate(parts, loss)

    def _has_stalled(self) -> bool:
        # A tagger of rare spans often finds none at first, which is no reason to stop.
        trained = self.scores[1:]
        return any(trained) and len(trained) - 1 - np.argmax(trained) >= self.plan.patience  # type: ignore[return-value]


@jax.jit
def _begin(params: Any) -> tuple[Any, optax.OptState]:
    return _copy(params), _DIRECTION.init(params)


@jax.jit
def _copy(params: Any) -> Any:
    return jax.tree.map(jnp.copy, params)


@jax.jit
def _is_finite(params: Any) -> Array:
    return jnp.isfinite(optax.tree.norm(params))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def _update(
    graph: Any,
    freeze: bool,
    params: Any,
    state: optax.OptState,
    key: Array,
    fixed: Any,
    batch: tuple[Any, Corpus],
    rates: _Rates,
) -> tuple[Any, optax.OptState, Array, Float[Array, ""]]:
    """Take one step in place. `optimize.descend` would copy the weights and the moments."""
    (inputs, corpus), (key, noise) = batch, jax.random.split(key)

    def objective(params: Any) -> tuple[Array, Array]:
        rngs = None if freeze else nnx.Rngs(noise)
        loss = corpus.loss(losses.crf, nnx.merge(graph, params, fixed)(inputs, corpus.mask, rngs))
        return loss.sum() * rates.per_token, loss.sum()

    def moved(path: tuple[Any, ...], weights: Array, step: Array) -> Array:
        if path[0].key != "encoder":
            return weights - rates.head * step
        return weights - rates.encoder * (step + rates.decay * weights * (weights.ndim > 1))

    gradient, loss = jax.grad(objective, has_aux=True)(params)
    steps, state = _DIRECTION.update(gradient, state)
    return jax.tree.map_with_path(moved, params, steps), state, key, loss
