"""From labelled sentences to a starting model and a feed, and training on them."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax import crf, losses
from seqjax.batching import pooling
from seqjax.batching.feed import Feed
from seqjax.batching.streams import Stream
from seqjax.checks import require_counts
from seqjax.crf import feeds, fitting
from seqjax.crf.entries import Entries
from seqjax.crf.inference import CheckedInputs, require_legal
from seqjax.crf.model import as_weights
from seqjax.crf.packed import PackedBatch
from seqjax.crf.trainers.base import Trainer
from seqjax.data.labels import Label
from seqjax.data.ragged import Ragged
from seqjax.data.tokens import SentenceError, in_form
from seqjax.optimize.checkpoints import require_same
from seqjax.optimize.loop import Loop, converting
from seqjax.storage.files import StrPath
from seqjax.tagger import tables
from seqjax.tagger.corpus import Batch, encode_corpus
from seqjax.tagger.defaults import recorded
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.encoded import Encoded
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.features import Features
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.pairs import PairLayout, count_pairs, split_spill
from seqjax.tagger.selection import most_informative

MAX_WEIGHTS = 50_000_000
_BYTES_PER_WEIGHT = 130  # under L-BFGS, which remembers twenty tables and works with a dozen
_REMEDY = (
    "Check that the last column is the label, keep to --seen-pairs (seen_pairs), drop rare "
    "features with -f (min_count) or --top-features, or raise --max-weights"
)


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """A starting model, and the sentences to train it on."""

    start: TaggerModel
    batches: Iterable[Batch]  # just one, unless they are on disk
    folder: StrPath | None = None
    pairs: PairLayout | None = None  # None if every feature has a weight for every label

    @property
    def num_weights(self) -> int:
        """How many weights can be trained."""
        state, *others = (table for table in self.start.weights if table is not None)
        return sum(map(np.size, others)) + (len(self.pairs.keys) if self.pairs else state.size)

    @functools.cached_property
    def feed(self) -> Feed[PackedBatch]:
        """The sentences, packed for a trainer."""
        if self.folder is not None:
            has_entries = any(self._split(batch)[1] is not None for batch in self.batches)
            listed = self._entries if has_entries else None
            stream = Stream(self._sentences, labels=self._labels, entries=listed)
            return feeds.streamed(self._weights, stream, self.folder)
        [batch] = self.batches
        encoded, entries = self._split(batch)
        return feeds.whole(self._checked(encoded, batch.targets), entries)

    def train(
        self, trainer: Trainer, loop: Loop, unused_transitions: np.ndarray | None = None
    ) -> tuple[TaggerModel, crf.Fit]:
        """Train. The `params` that the loop's callback gets are a `TaggerModel`."""
        if isinstance(trainer, crf.StructuredSVM) and self._weights.state.any():
            raise ValueError("the structured SVM always starts from zero; drop the warm start")
        start, pairs = self.start._replace(local=losses.is_local(trainer.loss)), self.pairs

        def model_of(weights: crf.CRF) -> TaggerModel:
            state = pairs.from_trainer(weights.state) if pairs else weights.state
            return start._replace(weights=crf.CRF(state, *weights[1:]))

        def padded() -> CheckedInputs:
            [(encoded, targets)] = self.batches
            return self._checked(encoded.with_slots(), targets)

        names = start.labels, start.features.state.names, start.features.edge.names
        fit = fitting.train(
            self._weights,
            self.feed,
            trainer,
            dataclasses.replace(loop, callback=converting(loop.callback, model_of)),
            unused=crf.CRF(pairs and pairs.unused, unused_transitions),
            about={"features or labels": names} | recorded(start),
            padded=None if pairs or self.folder else padded,
        )
        if fit.stop_reason == "non_finite":
            raise ValueError(
                f"the objective was not finite after {len(fit.objectives)} iteration(s); "
                "lower the learning rate, or scale the features down"
            )
        return model_of(fit.model).pruned(), fit

    @functools.cached_property
    def _weights(self) -> crf.CRF:
        weights = self.start.weights
        state = self.pairs.to_trainer(weights.state) if self.pairs else weights.state
        return as_weights(weights._replace(state=state))

    def _split(self, batch: Batch) -> tuple[Encoded, Entries | None]:
        if self.pairs:
            return self.pairs.split(batch.encoded)
        return split_spill(batch.encoded, len(self.start.labels))

    def _features(self, encoded: Encoded) -> Ragged:
        return self.start._replace(weights=self._weights).inputs(encoded)[1]

    def _checked(self, encoded: Encoded, targets: np.ndarray) -> CheckedInputs:
        labels = Ragged(targets, encoded.lengths)
        return CheckedInputs.of(self._weights, self._features(encoded), labels)

    def _sentences(self) -> Iterator[crf.Features]:
        for encoded, _ in map(self._split, self.batches):
            leaves, layout = jax.tree.flatten(self._features(encoded).values)
            pieces = (Ragged(leaf, encoded.lengths).split() for leaf in leaves)
            yield from (jax.tree.unflatten(layout, each) for each in zip(*pieces, strict=True))

    def _labels(self) -> Iterator[np.ndarray]:
        for encoded, targets in self.batches:
            yield from Ragged(targets, encoded.lengths).split()

    def _entries(self) -> Iterator[Entries]:
        empty = np.zeros(0, np.int32)
        for encoded, entries in map(self._split, self.batches):
            none = Entries(np.zeros(len(encoded.ids), int), empty, empty, None)
            yield from (entries or none).split(encoded.lengths)


def prepare(
    sentences: Iterable[Sequence[Any]],
    labels: Iterable[Sequence[Label]],
    extractor: Extractor,
    *,
    start: TaggerModel | None = None,
    transitions: bool = True,
    min_count: int = 1,
    top_features: int | None = None,
    max_weights: int = MAX_WEIGHTS,
    on_disk: StrPath | None = None,
    least_pair_count: float = 0,
    scheme: str | None = None,
    form: str | None = None,
    remedy: str = _REMEDY,
) -> TrainingSet:
    """Number the features and the labels, and make room for their weights.

    With a `least_pair_count`, a feature has a weight for a label only if they occur together at
    least that often. `remedy` is the advice that ends the error for too many weights.
    """
    if top_features is not None:
        require_counts(1, top_features=top_features)
    if top_features is not None and (on_disk is not None or pooling.num_parts() > 1):
        raise ValueError(
            "information gain needs the whole corpus in the memory of one process; choose "
            "features with -f (min_count) instead"
        )
    require_same(templates=extractor.settings(), min_count=min_count, transitions=transitions)
    require_same(seen_pairs=least_pair_count)
    known = Features(extractor) if start is None else start.features._replace(extractor=extractor)
    changes = set[bool]()

    def normalised(sentence: Any) -> Any:
        changes.add((found := in_form(form, sentence)) is not sentence)
        return found

    features, ordered, corpus = encode_corpus(
        map(normalised, sentences) if form else sentences,
        labels,
        known,
        start.labels if start else (),
        min_count,
        on_disk,
    )
    kept: dict[str, np.ndarray] = {}
    if top_features is not None:
        kept = most_informative(features, known, *corpus.joined(), top_features)
    if not transitions:
        kept["edge"] = np.zeros(0, int)
    if kept or isinstance(extractor, Dicts):
        features, corpus = features.select(**kept), corpus.selected(features, **kept)
    batches = [corpus.joined()] if on_disk is None else corpus

    k, transition = len(ordered), transitions and features.transition
    model = (
        start._replace(labels=ordered, features=features)
        if start
        else TaggerModel(ordered, features, crf.CRF(None))
    )
    model = model.having_read(
        scheme=scheme or model.reading.scheme,
        form=form,
        was_recomposed=model.reading.was_recomposed or any(pooling.each(any(changes))),
    )
    _require_scheme(model, batches)
    places = np.array([ordered.index(label) for label in start.labels] if start else [], int)
    cells, values = _moved_state(start, places, k)
    pairs = None
    if least_pair_count:
        keys, counts = count_pairs(batches, k, least_pair_count, known=cells)
        pairs = PairLayout.of(keys, counts, len(features.state), k)
    rows = pairs.shape[0] if pairs else len(features.state)
    _require_size(
        features, k, rows * k + (len(features.edge) + transition) * k * k, max_weights, remedy
    )
    state = tables.from_cells(cells, values, (len(features.state), k))
    weights = _with_edges(
        state if pairs else tables.dense(state), features, transition, start, places
    )
    return TrainingSet(model._replace(weights=weights), batches, on_disk, pairs)


def _require_scheme(model: TaggerModel, batches: Iterable[Batch]) -> None:
    if (rules := model.rules()) is None:
        return
    first = 0
    for encoded, targets in batches:
        try:
            require_legal(Ragged(targets, encoded.lengths), len(model.labels), rules)
        except SentenceError as error:
            raise SentenceError(first + error.number, error.fault) from None
        first += len(encoded.lengths)


def _require_size(features: Features, k: int, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ValueError(
            f"{k:,} labels with {len(features.state):,} state and {len(features.edge):,} edge "
            f"features make {size:,} weights, which need about "
            f"{size * _BYTES_PER_WEIGHT / 1e9:.1f} GB to train; the limit is {limit:,}. {remedy}"
        )
    if not size:
        raise ValueError("no feature is left to train; lower the cut-off -f (min_count)")


def _moved_state(start: TaggerModel | None, places: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """Return `start`'s state weights as cells of the new table. `places` renumbers its labels."""
    dtype = jnp.result_type(float)
    if start is None:
        return np.zeros(0, int), np.zeros(0, dtype)
    cells, values = tables.to_cells(start.weights.state)
    rows, labels = np.divmod(cells, len(places))
    order = np.argsort(moved := rows * k + places[labels])
    return moved[order], values[order].astype(dtype)


def _with_edges(
    state: Any, features: Features, transition: bool, start: TaggerModel | None, places: np.ndarray
) -> crf.CRF:
    """Add the transition and edge tables, with any weights of `start` and zeros elsewhere."""
    k, num_edges = state.shape[1], len(features.edge)
    model = crf.CRF(
        state,
        np.zeros((k, k), state.dtype) if transition else None,
        edge=np.zeros((num_edges, k, k), state.dtype) if num_edges else None,
    )
    old = jax.device_get(start.weights) if start else crf.CRF(None)
    if model.transition is not None and old.transition is not None:
        model.transition[places[:, None], places] = old.transition
    if model.edge is not None and old.edge is not None:
        model.edge[: len(old.edge), places[:, None], places] = old.edge
    return model
