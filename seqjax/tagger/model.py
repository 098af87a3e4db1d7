"""What a trained tagger is made of."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from seqjax import crf
from seqjax.data.ragged import Ragged


class TaggerModel(NamedTuple):
    """A CRF, and the strings that its numbers stand for.

    Attributes:
        labels: The name of each label.
        features: What turns sentences into the CRF's features: a `Features`, or a network's scorer.
            It has `num_columns`, `encode(sentences)` and `to_crf(encoded)`.
        weights: The CRF. Its `edge` is None if there are no edge features.
        local: Whether it was trained as an MEMM.
        fields: The CoNLL-U fields that it reads, and then the one that it predicts.
        segments: Whether it splits text into words.
    """

    labels: tuple[str, ...]
    features: Any
    weights: crf.CRF
    local: bool = False
    fields: tuple[str, ...] = ("FORM", "UPOS")
    segments: bool = False

    def inputs(self, encoded: Any) -> Ragged:
        """Return encoded sentences as the CRF takes them."""
        found, lengths = self.features.to_crf(encoded)
        return Ragged(found._replace(edge=None) if self.weights.edge is None else found, lengths)

    def blank(self, lengths: np.ndarray) -> Ragged:
        """Return sentences of these lengths in which no feature fires, as the CRF takes them."""
        nothing = crf.Sparse(np.zeros((lengths.sum(), 0), np.int32))
        return Ragged(
            crf.Features(nothing, None if self.weights.edge is None else nothing), lengths
        )

    def pruned(self) -> Self:
        """Drop the features whose weights are all zero."""
        model = jax.device_get(self.weights)
        state = model.state.any(1)
        edge = np.zeros(len(self.features.edge), bool)
        if model.edge is not None:
            edge = model.edge.any((1, 2))
        model = model._replace(
            state=model.state[state], edge=model.edge[edge] if any(edge) else None
        )
        return self._replace(features=self.features.select(state=state, edge=edge), weights=model)
