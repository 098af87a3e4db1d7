"""A tagger whose scores come from a neural encoder."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from flax import nnx

from seqjax import storage, tagger
from seqjax.data.rules import rules_for
from seqjax.nn import files
from seqjax.nn.bert import Bert
from seqjax.nn.datasets import Labels, TrainingSet, ValidationSet
from seqjax.nn.encoder import Encoder, Sentences, fill, weights_of
from seqjax.nn.network import Network, Scorer, tagger_model
from seqjax.nn.pretrained import Pretrained
from seqjax.nn.training import Options, Training
from seqjax.optimize.checkpoints import CheckpointLike
from seqjax.optimize.loop import Callback, Loop, converting, shared_fit
from seqjax.optimize.stopping import EarlyStopping
from seqjax.runtime.compiling import tiers
from seqjax.runtime.eager import eager
from seqjax.storage.files import StrPath
from seqjax.storage.pickles import pickled_as
from seqjax.tagger.model import TaggerModel


@pickled_as("nn.Tagger")
class Tagger(tagger.Tagger):
    """A BiLSTM-CRF or BERT-CRF, made by `train`, `load` or `from_pretrained`.

    It has the methods of `tagger.Tagger`: `tag`, `marginals`, `top_k`, `entities` and the rest.
    Its `model` holds the transitions, and takes the network's label scores as its features.

    Attributes:
        objectives: The loss per token during each epoch, dropout included. Entry 0 is that of the
            first batch, before any step.
        held_out_scores: Span F1, or accuracy for plain tags, at the start and after each epoch.
        stop_reason: `max_iter`, `callback`, or `stalled` if the held-out score stopped rising.
    """

    def __init__(self, model: TaggerModel) -> None:
        if not isinstance(getattr(model, "features", None), Scorer):
            raise TypeError("make a tagger with Tagger.train(...) or Tagger.load(path)")
        super().__init__(model)

    @classmethod
    @eager("nn.CRF in a step of your own")
    @shared_fit()
    def train(  # type: ignore[override]
        cls,
        sentences: Sentences,
        labels: Labels,
        *,
        encoder: Encoder,
        head: str = "crf",
        scheme: str | None = None,
        held_out: tuple[Sentences, Labels] | None = None,
        patience: int = 5,
        freeze: bool = False,
        max_iter: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        crf_learning_rate: float | None = None,
        weight_decay: float | None = None,
        seed: int = 0,
        callback: Callback | None = None,
        progress: bool | None = None,
        checkpoint: CheckpointLike = None,
    ) -> Self:
        """Train a new head and a copy of the encoder. Sizes and rates default to the encoder's.

        Args:
            sentences: The tokens of each sentence: words, or rows whose first cell is the word.
            labels: For each token a label; or a set of labels, or None, where it is not certain.
            encoder: A `BiLSTM` or a `Bert`.
            head: `crf`, or `softmax` to learn no transitions.
            scheme: A tag scheme, or a regular expression over the labels, whose rules the tagger
                then always obeys. A regular expression does not affect the training loss.
            held_out: Sentences and labels. The epoch that scores best on them is the one returned.
            patience: Stop after this many epochs with no better held-out score.
            freeze: Train the head alone.
            max_iter: The number of epochs, over which the rates fall to 0.
            batch_size: About how many sentences make a step, in each process.
            learning_rate: The encoder's peak rate under AdamW.
            crf_learning_rate: The peak rate of the head: the transitions and the output layer.
            weight_decay: AdamW's decay, which applies only to the encoder's matrices.
            seed: For the head's first weights, the order of the sentences, and dropout.
            callback: Called with each `optimize.Step`, whose `params` is a tagger; True stops.
            progress: Whether to show bars; by default, on a terminal.
            checkpoint: A path or an `optimize.Checkpoint` to save to, and to resume from.
        """
        if not isinstance(encoder, Encoder):
            raise TypeError(
                f"encoder is {encoder!r:.60}; pass BiLSTM.for_corpus(sentences, rngs=...) or "
                "Bert.from_pretrained(name)"
            )
        given: dict[str, Any] = {
            "max_iter": max_iter,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "crf_learning_rate": crf_learning_rate,
            "weight_decay": weight_decay,
        }
        chosen = {n: getattr(encoder._defaults, n) if v is None else v for n, v in given.items()}
        options = Options(
            **chosen, patience=patience, freeze=bool(freeze), seed=seed, progress=progress
        )
        training_set, form = TrainingSet.of(encoder.reader, sentences, labels, scheme)
        validation_set = (
            None if held_out is None else ValidationSet.of(encoder.reader, held_out, form)
        )
        network = Network(nnx.clone(encoder), training_set.names, head, scheme, seed)

        def wrapped(params: Any) -> Any:
            made = cls(training.model(params).having_read(form=form))
            made.held_out_scores = np.array(stopping.scores if stopping else [])
            return made

        loop = Loop(options.max_iter, 0, converting(callback, wrapped), progress, checkpoint)
        identity = vars(options) | vars(encoder.settings) | {"head": head, "scheme": scheme}
        identity |= {
            "progress": None,
            "held-out data": validation_set,
            "encoder": weights_of(encoder),
        }
        checkpointer = loop.checkpointer(training_set, **identity)
        training = Training(network, training_set, options)
        stopping = None
        if validation_set is not None:
            stopping = EarlyStopping(
                lambda params: validation_set.score(training.model(params)), patience
            )
        [result], _ = loop.run(training.algorithm(), checkpointer, stopping)
        trained = wrapped(stopping.best if stopping else result.params)
        trained.objectives, trained.stop_reason = result.values, result.stop_reason
        return trained

    @classmethod
    def from_pretrained(
        cls,
        name: StrPath,
        *,
        scheme: str | None = None,
        revision: str | None = None,
        window: int | None = None,
    ) -> Self:
        """Load a checkpoint that labels tokens, with its own softmax head.

        `scheme` makes its rules hard constraints. The rest is as for `Bert.from_pretrained`.
        """
        pretrained = Pretrained(name, revision)
        labels, reader = pretrained.labels(), pretrained.splitter(window)
        if scheme is not None:
            rules_for(tuple(labels), scheme)
        weights = pretrained.weights()
        network = Network(Bert._of(pretrained, reader, weights), labels, "softmax", scheme)
        try:
            fill(network.output, {n.removeprefix("classifier."): w for n, w in weights.items()})
        except ValueError as error:
            raise ValueError(f"{pretrained.name} has no usable classifier: {error}") from None
        return cls(tagger_model(network))

    @classmethod
    def load(cls, path: StrPath) -> Self:  # type: ignore[override]
        """Read what `save` or `seqjax learn` wrote. It needs no other file, and no connection."""
        return cls(files.read(path))

    def save(self, path: StrPath) -> None:
        storage.save(path, files.File.of(self._model))

    def save_crfpp(self, path: StrPath, *, encoding: str = "utf-8") -> None:
        """Refuse: CRF++ cannot run a network."""
        raise ValueError("a CRF++ model holds template features only; use save")

    @property
    def encoder(self) -> Encoder:
        """A copy of the trained encoder, which `train` can start from."""
        return nnx.clone(self._model.features.network.encoder)

    @property
    def state_features(self) -> tuple[str, ...]:
        return self.labels

    @property
    def edge_features(self) -> tuple[str, ...]:
        return ()

    def warm_up(self, *, top_k: Iterable[int] = ()) -> None:
        super().warm_up(top_k=top_k)
        with tiers.forced(tiers.Tier.TUNED):
            self._model.features.warm_up()

    def __repr__(self) -> str:
        network = self._model.features.network
        kind = type(network.encoder).__name__
        return f"<Tagger with {len(self.labels)} labels: {kind} and a {network.head} head>"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_parts": files.File.of(self._model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_parts": state["_parts"].to_model()})
