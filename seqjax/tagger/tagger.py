"""A trained tagger: tokens in, labels out."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from seqjax import crf, data
from seqjax.batching.lanes import standard_loads
from seqjax.crf.fitting import make_loop
from seqjax.crf.inference import CheckedInputs
from seqjax.crf.model import MEMM
from seqjax.crf.reading import read_targets
from seqjax.crf.trainers.base import Trainer
from seqjax.data import annotations, offsets, text
from seqjax.data.labels import Label, collecting_labels, read_held_out, to_targets
from seqjax.data.schemes import detect_scheme
from seqjax.data.segmentation import keep_breaks
from seqjax.data.tokens import SentenceError
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Step, shared_fit
from seqjax.runtime.compiling import tiers
from seqjax.runtime.eager import eager
from seqjax.storage.files import StrPath
from seqjax.storage.pickles import pickled_as
from seqjax.tagger import defaults, tables, training
from seqjax.tagger.formats import files
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.probabilities import Tagging, best_taggings
from seqjax.tagger.spans import Entity, Span, best_spans
from seqjax.tagger.templates import Templates

Sentences = Iterable[Sequence[Any]]
Labels = Iterable[Sequence[Label]]


@pickled_as("tagger.Tagger")
class Tagger:
    """A CRF over text, made by `Tagger.train` or `Tagger.load`.

    A sentence is a list of tokens, and a token is a word, a row of columns or a dict of features.
    Every method takes many sentences, from a list or a generator. Two options restrict the labels,
    and probabilities are then conditional on them:

    - `scheme`: a tag scheme such as BIO, whose rules become hard constraints; or a regular
      expression over the labels, as for `structures.Automaton.from_regex`.
    - `forced`: for each token of each sentence, a label, a set of labels, or None for any.

    Attributes:
        objectives: The training objective at each iteration; empty for a tagger from a file.
        stop_reason: Why training stopped; None for a tagger from a file.
        held_out_scores: Span F1, or accuracy for plain tags, at each iteration.
    """

    held_out_scores = np.zeros(0)

    def __init__(self, model: TaggerModel, fit: crf.Fit | None = None) -> None:
        if not isinstance(model, TaggerModel):
            raise TypeError("make a tagger with Tagger.train(...) or Tagger.load(path)")
        self._model = model
        self.objectives = np.zeros(0) if fit is None else fit.objectives
        self.stop_reason = None if fit is None else fit.stop_reason

    @classmethod
    @eager("losses.crf of crf.to_chain")
    @shared_fit()
    def train(
        cls,
        sentences: Sentences,
        labels: Labels,
        *,
        template: str | os.PathLike[str] | Templates | None = None,
        gazetteers: Mapping[str, Iterable[str | Sequence[str]]] | None = None,
        min_count: int = 1,
        top_features: int | None = None,
        max_weights: int = training.MAX_WEIGHTS,
        transitions: bool = True,
        start: "Tagger | None" = None,
        trainer: Trainer | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        callback: Callback | None = None,
        progress: bool | None = None,
        checkpoint: CheckpointLike = None,
        on_disk: StrPath | None = None,
        seen_pairs: bool = False,
        held_out: tuple[Sentences, Labels] | None = None,
        scheme: str | None = None,
        _when_ready: Callable[[training.TrainingSet], None] | None = None,
    ) -> Self:
        """Train a tagger, reading the sentences and their labels once.

        Args:
            sentences: The tokens of each sentence.
            labels: For each token a label; or a set of labels, or None, where it is not certain.
            template: CRF++ templates, as text or as a `Path`. By default, words and rows get the
                built-in features, and dicts are their own features.
            gazetteers: Lists of names for the built-in features, by the list's name.
            min_count: Keep the features that occur at least this often.
            top_features: Of those, keep this many with the highest information gain.
            max_weights: Refuse to train a model with more weights than this.
            transitions: False scores each token alone, which is logistic regression.
            start: A tagger to start from. Its features and labels stay, and new ones are added.
            trainer: By default `crf.LBFGS` with `l2=1`, or `l2=0.25` for the built-in features.
            max_iter: As for `crf.fit`.
            tol: As for `crf.fit`.
            callback: Called with each `optimize.Step`, whose `params` is a tagger.
            progress: As for `crf.fit`.
            checkpoint: As for `crf.fit`.
            on_disk: A folder in which to keep the encoded corpus, in place of memory.
            seen_pairs: Give a feature weights for only the labels that it is seen with.
            held_out: Sentences and labels to score at each iteration. They do not change the fit.
            scheme: A tag scheme or a regular expression, whose rules every query then obeys.
        """
        old = None if start is None else start._model
        extractor, sentences = defaults.choose_extractor(
            sentences, template, gazetteers, old, checkpoint
        )
        trainer = crf.LBFGS(l2=1 / defaults.default_cost(extractor)) if trainer is None else trainer
        loop = make_loop(trainer, max_iter, tol, None, progress, checkpoint)
        training_set = training.prepare(
            sentences,
            labels,
            extractor,
            start=old,
            transitions=transitions,
            min_count=min_count,
            top_features=top_features,
            max_weights=max_weights,
            on_disk=on_disk,
            least_pair_count=bool(seen_pairs),
            scheme=scheme,
            form=defaults.normal_form(extractor, old, checkpoint),
        )
        encode, scores = training_set.start.encode, list[float]()
        validation = None if held_out is None else read_held_out(held_out, encode)
        if _when_ready:
            _when_ready(training_set)

        def made(model: TaggerModel, fit: crf.Fit | None = None) -> Any:
            tagger = cls(model, fit)
            tagger.held_out_scores = np.array(scores)
            return tagger

        def report(step: Step) -> object:
            scores.extend([step.params.score(*validation)] if validation else [])
            return callback and callback(step._replace(params=made(step.params)))

        loop = dataclasses.replace(loop, callback=report if callback or validation else None)
        return made(*training_set.train(trainer, loop))

    @classmethod
    def train_on_text(
        cls,
        texts: Any,
        spans: Iterable[Any] | None = None,
        *,
        tokenizer: text.Tokenizer | None = None,
        scheme: str | None = None,
        held_out: Any = None,
        utf16: bool | None = None,
        cut_spans: offsets.CutSpans = None,
        **options: Any,
    ) -> Self:
        """Train on strings and their entities.

        Args:
            texts: The strings. With no `spans`, the path of an annotation tool's export, its
                records, or spaCy's pairs.
            spans: For each string, its entities as `(start, stop, type)`, counted in characters.
            tokenizer: Gives a text's tokens, as strings or as `(start, stop)` pairs. By default it
                is `data.tokenize`. A model does not store your own; pass it to `entities` too.
            scheme: The tag scheme in which to label the tokens, or a regular expression over BIO
                labels. Every query then obeys it. By default it is BIO, or that of a `start`.
            held_out: A pair of more texts and their spans; or an export, or its records.
            utf16: Whether offsets count UTF-16 units, as a browser's do.
            cut_spans: "widen" or "drop" a span that cuts a token, which is otherwise refused.
            **options: As for `train`.

        >>> tagger = Tagger.train_on_text(["Ann saw New York."], [[(8, 16, "LOC")]])
        >>> [(e.start, e.stop, e.type, e.text) for e in tagger.entities(["Bo saw New  York!"])[0]]
        [(7, 16, 'LOC', 'New  York')]
        """
        if start := options.get("start"):
            tokenizer = start._model.tokenizer(tokenizer)
            scheme = scheme or start._model.reading.scheme
        scheme = scheme or "BIO"
        label = functools.partial(
            offsets.labelled, tokenizer=tokenizer, scheme=scheme, utf16=utf16, cut_spans=cut_spans
        )
        words, labels, places = label(annotations.given(texts, spans))
        if held_out is not None:
            is_pair = isinstance(held_out, tuple | list) and len(held_out) == 2
            pair = (
                held_out if is_pair and not annotations.is_record(held_out[0]) else (held_out, None)
            )
            options["held_out"] = label(annotations.given(*pair), for_scores=True)[:2]
        try:
            tagger = cls.train(words, labels, scheme=scheme, **options)
        except SentenceError as error:
            raise ValueError(f"{places[error.number]} {error.fault}") from None
        tagger._model = tagger._model.having_read(own_tokens=tokenizer not in (None, text.tokenize))
        return tagger

    @classmethod
    def load(cls, path: StrPath, *, encoding: str = "utf-8") -> Self:
        """Read a model of seqjax, of CRFsuite, or of CRF++ with its text in that encoding."""
        return cls(files.read(path, encoding))

    def save(self, path: StrPath) -> None:
        """Write a model file. An existing one is replaced only once the new one is complete."""
        files.write(path, self._model)

    def save_crfpp(self, path: StrPath, *, encoding: str = "utf-8") -> None:
        """Write a CRF++ text model, which needs template features."""
        files.export(path, self._model, encoding)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, in the order of the model's columns."""
        return self._model.labels

    @property
    def state_features(self) -> tuple[str, ...]:
        """The name of each row of `model.state`."""
        return self._model.features.state.names

    @property
    def edge_features(self) -> tuple[str, ...]:
        """The name of each row of `model.edge`."""
        return self._model.features.edge.names

    @property
    def model(self) -> crf.CRF:
        """The CRF, as dense tables. A feature and label that have no weight get a zero."""
        state, *others = self._model.weights
        return (MEMM if self._model.local else crf.CRF)(tables.dense(state), *others)

    def tag(
        self, sentences: Sentences, *, scheme: str | None = None, forced: Labels | None = None
    ) -> list[list[str]]:
        """Return each sentence's most probable labels."""
        paths = [path.tolist() for path in self._checked(sentences, scheme, forced).best_paths()]
        _require_legal(path[:1] != [-1] for path in paths)
        return [list(map(self.labels.__getitem__, path)) for path in paths]

    def marginals(
        self, sentences: Sentences, *, scheme: str | None = None, forced: Labels | None = None
    ) -> list[Float[np.ndarray, "tokens labels"]]:
        """Return the probability of each label at each token, in the order of `labels`."""
        tables = self._checked(sentences, scheme, forced).marginals()
        _require_legal(table.any() or not len(table) for table in tables)
        return tables

    def top_k(
        self,
        sentences: Sentences,
        k: int,
        *,
        scheme: str | None = None,
        forced: Labels | None = None,
    ) -> list[list[Tagging]]:
        """Return each sentence's `k` most probable taggings, best first; fewer if it has fewer."""
        found = best_taggings(self._checked(sentences, scheme, forced), self.labels, k)
        _require_legal(found)
        return found

    def spans(
        self, sentences: Sentences, *, scheme: str | None = None, forced: Labels | None = None
    ) -> list[list[Span]]:
        """Return the spans of each sentence's best labels, as `data.spans` reads them.

        A span's probability is that of all the taggings with the same start, stop and type.
        """
        if detect_scheme(self.labels) is None:
            raise ValueError("the model's labels are plain tags; spans need labels such as B-LOC")
        found = best_spans(self._checked(sentences, scheme, forced), self.labels)
        _require_legal(spans is not None for spans in found)
        return [spans or [] for spans in found]

    def entities(
        self,
        texts: Iterable[str],
        *,
        tokenizer: text.Tokenizer | None = None,
        scheme: str | None = None,
    ) -> list[list[Entity]]:
        """Return the `spans` of each string, with offsets in characters.

        The tokens are those of `data.tokenize`, or of a `tokenizer` as for `train_on_text`.
        """
        texts = texts if isinstance(texts, str) else list(texts)
        tokens = text.split_texts(texts, self._model.tokenizer(tokenizer))
        sentences = [each.words for each in tokens]
        found: list[list[Entity]] = [[] for _ in tokens]
        for number, spans in enumerate(self.spans(sentences, scheme=scheme)):
            for first, last, kind, probability in spans:
                start, stop = tokens[number].starts[first], tokens[number].stops[last - 1]
                found[number].append(
                    Entity(start, stop, kind, texts[number][start:stop], probability)
                )
        return found

    def segment(self, texts: Iterable[str]) -> list[list[str]]:
        """Split each text into words, with a tagger trained on `data.to_bmes`.

        White space always separates words, and is dropped.
        """
        if isinstance(texts, str):
            raise ValueError("got one string; pass a list of texts")
        pieces = [text.split() for text in texts]
        characters = [list("".join(each)) for each in pieces]
        forced = (keep_breaks(each, self.labels) for each in pieces)
        labels = self.tag(characters, scheme="BMES", forced=forced)
        return list(map(data.from_bmes, characters, labels))

    def warm_up(self, *, top_k: Iterable[int] = ()) -> None:
        """Compile now all that `tag`, `marginals`, `spans`, `entities` and `segment` will need.

        A request then compiles only if a sentence has more than 255 tokens or no legal tagging, or
        if it passes a regular expression of its own. `top_k` lists the `k` values to prepare too.
        """
        queries: list[Callable[[CheckedInputs], Any]] = [
            CheckedInputs.best_paths,
            CheckedInputs.marginals,
        ]
        queries += [functools.partial(best_taggings, names=self.labels, k=k) for k in top_k]
        if detect_scheme(self.labels) is not None:
            queries.append(functools.partial(best_spans, names=self.labels))
        with tiers.forced(tiers.Tier.TUNED):
            for lengths, query in itertools.product(standard_loads(), queries):
                query(self._on_host.blank(lengths))

    def __repr__(self) -> str:
        count = len(self.state_features) + len(self.edge_features)
        return f"<Tagger with {len(self.labels)} labels and {count:,} features>"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: x for name, x in vars(self).items() if name not in ("_on_host", "_model")}
        return state | {"_parts": self._model._replace(weights=jax.device_get(self._model.weights))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._model = vars(self).pop("_parts")

    @functools.cached_property
    def _on_host(self) -> TaggerModel:
        return self._model.on_host()

    def _checked(self, sentences: Sentences, scheme: str | None, forced: Any) -> CheckedInputs:
        rules = self._model.rules(scheme)
        rows = list[list[Label]]()
        encoded = self._model.encode(
            sentences if forced is None else collecting_labels(sentences, forced, rows)
        )
        (weights, inputs), allowed = self._on_host.inputs(encoded), None
        if forced is not None:
            allowed = read_targets(
                to_targets(rows, self.labels, encoded.lengths), inputs, len(self.labels)
            )
        return CheckedInputs(weights, inputs, allowed, rules, self._model.local)


def _require_legal(found: Iterable[object]) -> None:
    for number, legal in enumerate(found):
        if not legal:
            raise SentenceError(
                number, "has no legal tagging; relax its forced labels, or drop the scheme"
            )
