"""Training a network: AdamW over packed batches, keeping the epoch that does best when held out."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array
from tqdm import tqdm

from seqjax.batching import pooling
from seqjax.batching.lanes import Lanes, tile
from seqjax.checks import require_counts, require_numbers
from seqjax.compiling import tiers
from seqjax.compiling.programs import program, size_of
from seqjax.nn.network import Network, NeuralParts, token_work
from seqjax.nn.stepping import Rates, Stepper, begin
from seqjax.nn.supervision import Exam, Lesson
from seqjax.optimize.checkpoints import Journal
from seqjax.optimize.loop import Iterate

_WARM_UP = 0.05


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
        require_numbers(math.inf, **{name: getattr(self, name) for name in rates})


class Training:
    """Yields an `Iterate` for the start and for each epoch, and remembers the best.

    Attributes:
        scores: The held-out score of each iterate so far.
        best: The weights with the highest, the latest among equals; or without an exam, the last.
    """

    def __init__(self, network: Network, lesson: Lesson, exam: Exam | None, plan: Plan) -> None:
        self.lesson, self.exam, self.plan = lesson, exam, plan
        self.width, sizes = (
            network.encoder._recipe.lane_width,
            lesson.text.sizes[lesson.text.lengths > 0],
        )
        mean_size = sizes.sum() / max(len(sizes), 1)
        self.height = max(round(min(plan.batch_size, len(sizes)) * mean_size / self.width), 1)
        self.scores: list[float] = []
        moving = (lambda path, _: path[0] != "encoder") if plan.freeze else nnx.Param
        graph, *states = nnx.split(network, moving, ...)
        self.best, fixed = states
        steps = -(-sizes.sum() // (self.height * self.width))
        tier = tiers.for_fit(sizes.sum() * token_work(network) + steps * size_of(self.best))
        self._step = Stepper(graph, fixed, plan.freeze, network.encoder.reader, lesson, tier)

    def iterates(self, journal: Journal) -> Iterator[Iterate]:
        """Train from the start, or from the batch at which the checkpoint was made."""
        plan, tokens = self.plan, pooling.total(int(self.lesson.text.lengths.sum()))
        state, rng = begin(self.best, jax.random.key(plan.seed)), np.random.default_rng(plan.seed)
        epoch, done, total, latest = 0, 0, 0.0, 0.0
        state, self.best, scores, epoch, done, total, latest = journal.keep(
            "network",
            lambda: (state, self.best, np.array(self.scores), epoch, done, total, latest),
        )
        if journal.resumed:
            self.scores = scores.tolist()
            yield Iterate(self.best, latest)
        for _ in range(epoch):
            self._shuffled(rng)
        hidden = None if plan.progress is None else not plan.progress
        bar = {"disable": hidden, "delay": not plan.progress, "leave": False, "unit": "batch"}
        while not self._has_stalled():
            todo = self._shuffled(rng)
            for lanes in tqdm(todo[done:], f"epoch {epoch + 1}", **bar):
                if done:
                    journal.save()
                rates = self._rates(epoch + (done + 0.5) / len(todo), len(todo) / tokens)
                state, loss = self._step(state, lanes, rates)
                done, total = done + 1, total + loss
                if (epoch, done) == (0, 1):
                    latest = total / pooling.total(int(lanes.mask.sum()))
                    yield self._judged(self.best, latest)
                if not math.isfinite(total):
                    break
            if not (math.isfinite(total) and _is_finite(state.params)):
                yield Iterate(None, math.nan)
            epoch, done, total, latest = epoch + 1, 0, 0.0, total / tokens
            yield self._judged(_copy(state.params), latest)
        yield Iterate(None, math.nan, verdict="stalled")

    def _shuffled(self, rng: np.random.Generator) -> list[Lanes]:
        """Return an epoch's batches, and empty ones for as long as another process has more."""
        (lengths, sizes, _), shape = self.lesson.text, (self.height, self.width)
        found = list(tile(lengths, rng.permutation(len(lengths)).tolist(), shape, sizes=sizes))
        empty = Lanes(*np.full((2, self.height, self.width), -1))
        spare = pooling.largest(len(found)) - len(found)
        return [found[number] for number in rng.permutation(len(found))] + [empty] * spare

    def _rates(self, epochs: float, per_token: float) -> Rates:
        """Rise in a straight line, and then fall in one to 0 at the end of the last epoch."""
        plan, done = self.plan, epochs / max(self.plan.max_iter, 1)
        share = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        rates = share * plan.learning_rate, share * plan.crf_learning_rate
        return Rates(*map(float, (*rates, plan.weight_decay, per_token)))

    def parts(self, params: Any) -> NeuralParts:
        """Return the tagger that an iterate's weights stand for."""
        return NeuralParts.of(nnx.merge(self._step.graph, params, self._step.fixed))

    def _judged(self, params: Any, loss: float) -> Iterate:
        if self.exam is not None and math.isfinite(loss):
            score = self.exam.score(self.parts(params))
            self.scores.append(pooling.each(score)[0])  # one verdict for all
        if len(self.scores) < 2 or self.scores[-1] == max(self.scores[1:]):
            self.best = params
        return Iterate(params, loss)

    def _has_stalled(self) -> bool:
        # A tagger of rare spans often finds none at first, which is no reason to stop.
        trained = self.scores[1:]
        return any(trained) and len(trained) - 1 - np.argmax(trained) >= self.plan.patience  # type: ignore[return-value]


@program(in_fit=True)
def _copy(params: Any) -> Any:
    return jax.tree.map(jnp.copy, params)


@program(in_fit=True)
def _is_finite(params: Any) -> Array:
    return jnp.isfinite(optax.tree.norm(params))
