"""Training a network: epochs of AdamW over packed batches."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from seqjax import crf
from seqjax.batching import pooling, sums
from seqjax.batching.lanes import Lanes, tile
from seqjax.checks import require_counts, require_numbers
from seqjax.crf.packed import PackedBatch
from seqjax.nn import stepping
from seqjax.nn.datasets import TrainingSet
from seqjax.nn.network import Network, tagger_model, token_work
from seqjax.nn.stepping import Rates, State
from seqjax.optimize.algorithms import Algorithm, Iterate, by_epoch
from seqjax.optimize.loop import progress_bar
from seqjax.runtime.arrays import devices
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import Program, Runner, size_of
from seqjax.tagger.model import TaggerModel


@dataclasses.dataclass(frozen=True)
class Options:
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
        require_numbers(**{name: getattr(self, name) for name in rates})


class Training:
    """The fixed parts of a fit. What changes is a `stepping.State` and the epoch's loss so far."""

    def __init__(self, network: Network, data: TrainingSet, options: Options) -> None:
        self.data, self.options, self.reader = data, options, network.encoder.reader
        width, sizes = network.encoder._defaults.lane_width, data.text.sizes[data.text.lengths > 0]
        mean_size = sizes.sum() / max(len(sizes), 1)
        self.shape = max(round(min(options.batch_size, len(sizes)) * mean_size / width), 1), width
        trained = (lambda path, _: path[0] != "encoder") if options.freeze else nnx.Param
        self.graph, *variables = nnx.split(network, trained, ...)
        self.start, self.fixed = variables
        steps = -(-sizes.sum() // math.prod(self.shape))
        self.tier = tiers.for_fit(sizes.sum() * token_work(network) + steps * size_of(self.start))
        self.tokens = pooling.total(int(data.text.lengths.sum()))

    def model(self, params: Any) -> TaggerModel:
        """Return the model that an iterate's `params` stand for."""
        return tagger_model(nnx.merge(self.graph, params, self.fixed))

    def algorithm(self) -> Algorithm:
        """Return the algorithm. An epoch's value is its loss per token."""
        options, shuffles = self.options, enumerate(self._shuffles())
        peaks = options.learning_rate, options.crf_learning_rate, options.weight_decay

        def init() -> tuple[tuple[State, float], tuple[Any, float]]:
            # The start's loss is that of the first batch, from a step that is thrown away.
            key, lanes = jax.random.key(options.seed), next(self._shuffles())[0]
            loss = self._step(stepping.init(self.start, key), lanes, Rates())[1]
            loss /= pooling.total(int(lanes.mask.sum()))
            return (stepping.init(self.start, key), 0.0), (self.start, loss)

        def batches(epoch: int) -> Iterator[tuple[Lanes, Rates]]:
            todo = next(shuffled for number, shuffled in shuffles if number == epoch)
            bar = progress_bar(options.progress, todo, f"epoch {epoch + 1}", unit="batch")
            for number, lanes in enumerate(bar):
                done = (epoch + (number + 0.5) / len(todo)) / options.max_iter
                yield lanes, Rates(*map(float, (*peaks, done, len(todo) / self.tokens)))

        def update(state: tuple[State, float], batch: tuple[Lanes, Rates]) -> tuple[State, float]:
            moved, loss = self._step(state[0], *batch)
            return moved, state[1] + loss

        def end_epoch(whole: tuple[State, float]) -> tuple[tuple[State, float], tuple[Any, float]]:
            state, total = whole
            _finite(_norm(state.params))
            return (state, 0.0), (_copy(state.params), total / self.tokens)  # steps work in place

        return by_epoch(init, batches, update, end_epoch, lambda snapshot, _: Iterate(*snapshot))

    def _shuffles(self) -> Iterator[list[Lanes]]:
        """Yield each epoch's batches, padded with empty ones so that all processes have as many."""
        (lengths, sizes, _), rng = self.data.text, np.random.default_rng(self.options.seed)
        while True:
            order = rng.permutation(len(lengths)).tolist()
            found = list(tile(lengths, order, self.shape, sizes=sizes))
            spare = pooling.largest(len(found)) - len(found)
            empty = [Lanes(*np.full((2, *self.shape), -1))] * spare
            yield [found[number] for number in rng.permutation(len(found))] + empty

    def _step(self, state: State, lanes: Lanes, rates: Rates) -> tuple[State, float]:
        """Take a step on one batch from each process. Return the state and the loss before it."""
        static = self.graph, self.options.freeze
        if not sums.is_shared():
            update = stepping.update.at(self.tier)
            state, loss = update(*static, state, self.fixed, self._batch(lanes), rates)
            return state, _finite(loss)
        # An encoder's inputs may hold indices into each other, so build each device's separately.
        height = -(-len(lanes.rows) // len(devices()))
        spare = (0, -len(lanes.rows) % height), (0, 0)
        rows, owners = (np.pad(field, spare, constant_values=-1) for field in lanes)
        count = len(rows) // height
        parts = map(self._batch, map(Lanes, np.split(rows, count), np.split(owners, count)))
        key, noise = jax.random.split(state.key)
        keys = jax.random.split(jax.random.fold_in(noise, pooling.own_part()), count)
        block = jax.tree.map(_stacked, *parts), np.asarray(jax.random.key_data(keys))
        shared = state.params, self.fixed, rates.per_token
        loss, gradient = sums.total(
            stepping.on_one_device, shared, [block], runner=Runner(self.tier), static=static
        )
        return stepping.apply_gradient(state._replace(key=key), gradient, rates), _finite(loss)

    def _batch(self, lanes: Lanes) -> stepping.Batch:
        mask: Any = lanes.mask
        inputs = self.reader.lay(self.data.text, lanes, lanes.rows.shape[1])
        return inputs, PackedBatch(crf.Features(), mask, lanes.lay(self.data.targets, 0))


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError("the loss or the weights stopped being finite; lower the learning rate")
    return float(value)


def _stacked(*leaves: np.ndarray) -> np.ndarray:
    stack = np.zeros((len(leaves), max(map(len, leaves)), *leaves[0].shape[1:]), leaves[0].dtype)
    for place, leaf in zip(stack, leaves, strict=True):
        place[: len(leaf)] = leaf
    return stack


_copy = Program(lambda params: jax.tree.map(jnp.copy, params), in_fit=True)
_norm = Program(optax.tree.norm, in_fit=True)
