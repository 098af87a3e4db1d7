"""From labelled sentences to a starting model and a feed, and training on them."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqjax import crf
from seqjax.batching import pooling
from seqjax.batching.feed import Feed
from seqjax.batching.streams import Stream
from seqjax.checks import require_counts
from seqjax.crf import feeds, fitting
from seqjax.crf.custom_losses import is_local
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.model import as_weights
from seqjax.crf.packed import PackedBatch
from seqjax.crf.trainers.base import Trainer
from seqjax.data.labels import Label
from seqjax.data.ragged import Ragged
from seqjax.optimize.checkpoints import require_same
from seqjax.optimize.loop import Loop, converting
from seqjax.storage.files import StrPath
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.corpus import Batch, encode_corpus
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.features import Encoded, Features
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.selection import information_gain
from seqjax.tagger.templates import Templates

MAX_WEIGHTS = 50_000_000
_BYTES_PER_WEIGHT = 130  # under L-BFGS, which remembers twenty tables and works with a dozen


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """A starting model, and the sentences to train it on."""

    start: TaggerModel
    batches: Iterable[Batch]  # just one, unless they are on disk
    folder: StrPath | None = None

    @functools.cached_property
    def feed(self) -> Feed[PackedBatch]:
        """The sentences, packed for a trainer."""
        weights = as_weights(self.start.weights)
        if self.folder is not None:
            return feeds.streamed(
                weights, Stream(self._sentences, labels=self._labels), self.folder
            )
        [(encoded, targets)] = self.batches
        labels = Ragged(targets, encoded.lengths)
        return feeds.whole(CheckedInputs.of(weights, self.start.inputs(encoded), labels))

    def train(
        self, trainer: Trainer, loop: Loop, unused: crf.CRF | None = None
    ) -> tuple[TaggerModel, crf.Fit]:
        """Train. The `params` that the loop's callback gets are a `TaggerModel`."""
        if isinstance(trainer, crf.StructuredSVM) and self.start.weights.state.any():
            raise ValueError("the structured SVM always starts from zero; drop the warm start")
        start = self.start._replace(local=is_local(trainer.loss, self.start.weights))
        callback = converting(loop.callback, lambda weights: start._replace(weights=weights))
        fit = fitting.train(
            as_weights(start.weights),
            self.feed,
            trainer,
            dataclasses.replace(loop, callback=callback),
            unused=unused,
            vocabulary=(start.labels, start.features.state.names, start.features.edge.names),
        )
        if fit.stop_reason == "non_finite":
            raise ValueError(
                f"the objective was not finite after {len(fit.objectives)} iteration(s); "
                "lower the learning rate, or scale the features down"
            )
        return start._replace(weights=fit.model).pruned(), fit

    def _sentences(self) -> Iterator[crf.Features]:
        for encoded, _ in self.batches:
            leaves, layout = jax.tree.flatten(self.start.inputs(encoded).values)
            pieces = (Ragged(leaf, encoded.lengths).split() for leaf in leaves)
            yield from (jax.tree.unflatten(layout, each) for each in zip(*pieces, strict=True))

    def _labels(self) -> Iterator[np.ndarray]:
        for encoded, targets in self.batches:
            yield from Ragged(targets, encoded.lengths).split()


def default_cost(extractor: Extractor) -> float:
    """Return CRF++'s C, the inverse of the penalty, that suits these features."""
    return 4.0 if isinstance(extractor, Builtin) else 1.0


def choose_extractor(
    sentences: Iterable[Sequence[Any]],
    template: str | os.PathLike[str] | None,
    gazetteers: Mapping[str, Any] | None,
    start: TaggerModel | None,
) -> tuple[Extractor, Iterable[Sequence[Any]]]:
    """Return the extractor that the options and the first token call for, and the sentences."""
    extractor: Extractor
    if template is not None:
        is_text = isinstance(template, str)
        extractor = Templates.parse(str(template)) if is_text else Templates.read(template)
    elif start is not None:
        extractor = start.features.extractor
    else:
        rest, seen, token = iter(sentences), [], None
        for sentence in rest:
            seen.append(sentence)
            if isinstance(sentence, Sequence | np.ndarray) and len(sentence):
                token = sentence[0]
                break
        sentences = itertools.chain(seen, rest)
        width = len(token) if isinstance(token, list | tuple | np.ndarray) else 1
        kinds = pooling.each(token is not None and [isinstance(token, Mapping), width])
        dicts, width = next(filter(None, kinds), (False, 1))  # a process may have no token
        extractor = Dicts() if dicts else Builtin(num_columns=width)
    return with_gazetteers(extractor, gazetteers), sentences


def with_gazetteers(extractor: Extractor, gazetteers: Mapping[str, Any] | None) -> Extractor:
    """Add name lists to the built-in features, in place of any that have the same names."""
    if not gazetteers:
        return extractor
    if not isinstance(extractor, Builtin):
        raise ValueError("gazetteers go with the built-in features, not a template or dicts")
    if not isinstance(gazetteers, Mapping) or any(isinstance(g, str) for g in gazetteers.values()):
        raise ValueError('give gazetteers as lists by name, as in {"cities": ["New York"]}')
    known = extractor.settings()["gazetteers"]
    return Builtin(num_columns=extractor.num_columns, gazetteers={**known, **gazetteers})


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
) -> TrainingSet:
    """Number the features and the labels, and make room for their weights."""
    if top_features is not None:
        require_counts(1, top_features=top_features)
    if top_features is not None and (on_disk is not None or pooling.num_parts() > 1):
        raise ValueError(
            "information gain needs the whole corpus in the memory of one process; choose "
            "features with -f (min_count) instead"
        )
    require_same(templates=extractor.settings(), min_count=min_count, transitions=transitions)
    known = Features(extractor) if start is None else start.features._replace(extractor=extractor)
    features, ordered, corpus = encode_corpus(
        sentences, labels, known, start.labels if start else (), min_count, on_disk
    )
    kept: dict[str, np.ndarray] = {}
    if top_features is not None:
        kept = _most_informative(features, known, *corpus.joined(), top_features)
    if not transitions:
        kept["edge"] = np.zeros(0, int)
    if kept or isinstance(extractor, Dicts):
        features, corpus = features.select(**kept), corpus.selected(features, **kept)
    model = _zeros(features, len(ordered), transitions and features.transition, max_weights)
    first = TaggerModel(ordered, features, model)
    if start is not None:
        _copy_into(model, start.weights, np.array([ordered.index(label) for label in start.labels]))
        first = start._replace(labels=ordered, features=features, weights=model)
    return TrainingSet(first, [corpus.joined()] if on_disk is None else corpus, on_disk)


def _most_informative(
    features: Features, known: Features, encoded: Encoded, targets: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """Choose the known features, and the best `count` new ones of either kind."""
    labels = targets if targets.ndim == 1 else np.where(targets.sum(1) == 1, targets.argmax(1), -1)
    previous = np.roll(labels, 1)
    pairs = np.where(np.minimum(previous, labels) < 0, -1, previous * (labels.max() + 1) + labels)
    state = information_gain(encoded.ids, labels, num_features=len(features.state))
    edge = information_gain(encoded.edge_ids, pairs, num_features=len(features.edge))
    state[: len(known.state)] = edge[: len(known.edge)] = np.inf
    order = np.argsort(-np.concatenate([state, edge]), kind="stable")
    best = np.sort(order[: count + len(known.state) + len(known.edge)])
    return {"state": best[best < len(state)], "edge": best[best >= len(state)] - len(state)}


def _zeros(features: Features, k: int, transition: bool, max_weights: int) -> crf.CRF:
    num_states, num_edges = len(features.state), len(features.edge)
    size = num_states * k + (num_edges + transition) * k * k
    if size > max_weights:
        raise ValueError(
            f"{k:,} labels with {num_states:,} state and {num_edges:,} edge features make "
            f"{size:,} weights, which need about {size * _BYTES_PER_WEIGHT / 1e9:.1f} GB to train; "
            f"the limit is {max_weights:,}. Check that the last column is the label, drop rare "
            "features with -f (min_count) or --top-features, or raise --max-weights"
        )
    if not size:
        raise ValueError("no feature is left to train; lower the cut-off -f (min_count)")
    dtype = jnp.result_type(float)
    return crf.CRF(
        np.zeros((num_states, k), dtype),
        np.zeros((k, k), dtype) if transition else None,
        edge=np.zeros((num_edges, k, k), dtype) if num_edges else None,
    )


def _copy_into(model: crf.CRF, old: crf.CRF, places: np.ndarray) -> None:
    """Write an old model's weights to the first rows, and its labels' new places."""
    old = jax.device_get(old)
    model.state[: len(old.state), places] = old.state
    if model.transition is not None and old.transition is not None:
        model.transition[places[:, None], places] = old.transition
    if model.edge is not None and old.edge is not None:
        model.edge[: len(old.edge), places[:, None], places] = old.edge
