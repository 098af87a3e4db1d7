"""What a trained tagger is made of."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from seqjax import crf, storage
from seqjax.crf.inference import CheckedInputs, on_host
from seqjax.data import text
from seqjax.data.labels import Label, score_paths
from seqjax.data.ragged import Ragged
from seqjax.data.rules import Rules, is_pattern, rules_for
from seqjax.data.tokens import as_sentence, in_form
from seqjax.storage.pickles import pickled_as
from seqjax.tagger import tables


@storage.register("tagger.Reading")
class Reading(NamedTuple):
    """How the training data were read, so that other data can be read alike.

    Attributes:
        columns: The columns of a column file that were chosen as inputs, and then the label's.
        comments: The prefix of the file's comment lines.
        width: How many columns the file had.
        own_tokens: Whether text was split by the caller's function, and not by `data.tokenize`.
        separator: The file's column separator, if the user named one.
        scheme: The tag scheme or regular expression that every query obeys.
        form: The normal form of Unicode in which tokens are read.
        was_recomposed: Whether converting to `form` changed any token in training.
    """

    columns: tuple[int, ...] = ()
    comments: str | None = None
    width: int | None = None
    own_tokens: bool = False
    separator: str | None = None
    scheme: str | None = None
    form: str | None = None
    was_recomposed: bool = False


@pickled_as("tagger.TaggerModel")
class TaggerModel(NamedTuple):
    """A CRF, and the strings that its numbers stand for.

    Attributes:
        labels: The name of each label.
        features: What turns sentences into the CRF's features: a `Features`, or a network's scorer.
            It has `num_columns`, `encode(sentences)` and `to_crf(encoded)`.
        weights: The CRF. Its `edge` is None if there are no edge features. Its `state` may be
            a sparse table, which only `inputs` can read.
        local: Whether it was trained as an MEMM.
        fields: The CoNLL-U fields that it reads, and then the one that it predicts.
        segments: Whether it splits text into words.
        reading: More on how its data were read.
    """

    labels: tuple[str, ...]
    features: Any
    weights: crf.CRF
    local: bool = False
    fields: tuple[str, ...] = ("FORM", "UPOS")
    segments: bool = False
    reading: Reading = Reading()

    def encode(self, sentences: Iterable[Sequence[Any]]) -> Any:
        """Return the features of some sentences, read as those of training were."""
        form, sentences = self.reading.form, map(as_sentence, sentences)
        return self.features.encode((in_form(form, x) for x in sentences) if form else sentences)

    def having_read(self, **reading: Any) -> Self:
        """Return the model with these fields of its `reading` replaced."""
        return self._replace(reading=self.reading._replace(**reading))

    def inputs(self, encoded: Any) -> tuple[crf.CRF, Ragged]:
        """Return a CRF, and encoded sentences as it takes them."""
        weights, (found, lengths) = self.weights, self.features.to_crf(encoded)
        if tables.is_sparse(weights.state) or getattr(encoded, "spill", None) is not None:
            # Score each token's labels here, and pass the scores through an identity table.
            found = found._replace(state=tables.scores(weights.state, encoded))
            weights = self._passing_scores
        return weights, Ragged(
            found._replace(edge=None) if weights.edge is None else found, lengths
        )

    def checked(self, encoded: Any) -> CheckedInputs:
        """Return encoded sentences, ready for queries."""
        return CheckedInputs.of(*self.inputs(encoded), rules=self.rules(), local=self.local)

    def rules(self, scheme: str | None = None) -> Rules | None:
        """Return the rules of `scheme`, combined with those of the model's own scheme."""
        kept = self.reading.scheme
        if scheme == kept or (scheme and not is_pattern(scheme) and not is_pattern(kept)):
            kept = None  # a tag scheme given here replaces the model's own
        first, second = (
            x if x is None else rules_for(tuple(self.labels), x) for x in (scheme, kept)
        )
        return second if first is None else first.both(second)

    def score(self, encoded: Any, gold: Sequence[Sequence[Label]]) -> float:
        """Return span F1, or accuracy for plain tags."""
        result = score_paths(gold, self.checked(encoded).best_paths(), self.labels)
        return result.f1 if result.scheme else result.accuracy

    def tokenizer(self, given: text.Tokenizer | None) -> text.Tokenizer | None:
        """Return what splits raw text for this model; None stands for `data.tokenize`."""
        if (needed := self.features.num_columns) is None or needed > 1:
            takes = "feature dicts" if needed is None else f"{needed} columns for each token"
            raise ValueError(f"the model takes {takes}, which raw text does not give")
        if given is None and self.reading.own_tokens:
            raise ValueError(
                "the model was trained with a tokenizer of your own; pass it again, from Python"
            )
        return given or (text.characters if self.segments else None)

    def on_host(self) -> Self:
        """Return the model with NumPy weights of one type."""
        if not tables.is_sparse(state := self.weights.state):
            return self._replace(weights=on_host(self.weights))
        others = on_host(self._passing_scores)
        return self._replace(
            weights=others._replace(state=state.astype(others.state.dtype, copy=False))
        )

    @property
    def _passing_scores(self) -> crf.CRF:
        return self.weights._replace(state=np.eye(len(self.labels), dtype=self.weights.state.dtype))

    def blank(self, lengths: np.ndarray) -> CheckedInputs:
        """Return sentences of these lengths in which no feature fires."""
        nothing = crf.Sparse(np.zeros((lengths.sum(), 0), np.int32))
        features = crf.Features(nothing, None if self.weights.edge is None else nothing)
        sentences = Ragged(features, lengths)
        return CheckedInputs.of(
            self._passing_scores, sentences, rules=self.rules(), local=self.local
        )

    def pruned(self) -> Self:
        """Drop the features whose weights are all zero."""
        model = jax.device_get(self.weights)
        state = np.ravel((model.state != 0).sum(1)) > 0
        edge = np.zeros(len(self.features.edge), bool)
        if model.edge is not None:
            edge = model.edge.any((1, 2))
        model = model._replace(
            state=model.state[np.flatnonzero(state)], edge=model.edge[edge] if any(edge) else None
        )
        return self._replace(features=self.features.select(state=state, edge=edge), weights=model)
