"""A neural tagger's file, which holds its vocabulary or tokenizer and every weight."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from flax import nnx

from seqjax import storage
from seqjax.nn.bert import Bert
from seqjax.nn.bilstm import BiLSTM
from seqjax.nn.encoder import fill, weights_of
from seqjax.nn.lexicon import Lexicon
from seqjax.nn.network import Network, tagger_model
from seqjax.storage.files import StrPath
from seqjax.tagger.model import Reading, TaggerModel


@storage.register("nn.File")
class File(NamedTuple):
    """What is stored. The weights are named by their paths in `Network`, which must not change."""

    labels: tuple[str, ...]
    head: str
    scheme: str | None
    reader: Any
    settings: Any
    weights: dict[str, np.ndarray]
    fields: tuple[str, ...]
    segments: bool
    reading: Reading = Reading()

    @classmethod
    def of(cls, model: TaggerModel) -> Self:
        """Describe a tagger."""
        network = model.features.network
        head = network.labels, network.head, network.scheme
        encoder = network.encoder.reader, network.encoder.settings
        weights = jax.device_get(weights_of(network))
        return cls(*head, *encoder, weights, tuple(model.fields), model.segments, model.reading)

    def to_model(self) -> TaggerModel:
        """Rebuild the tagger."""
        kind = BiLSTM if isinstance(self.reader, Lexicon) else Bert
        self.reader.read([])  # fail at load time on a damaged vocabulary or a missing package

        def outline() -> Network:
            encoder = kind(self.reader, self.settings, rngs=nnx.Rngs(0))
            return Network(encoder, tuple(self.labels), self.head, self.scheme)

        network = nnx.eval_shape(outline)
        fill(network, self.weights)
        model = tagger_model(network)
        reading = self.reading._replace(scheme=model.reading.scheme)
        return model._replace(fields=tuple(self.fields), segments=self.segments, reading=reading)


def read(path: StrPath) -> TaggerModel:
    """Read a neural tagger's file."""
    file = storage.load(path)
    if not isinstance(file, File):
        raise ValueError(
            f"{path} holds no neural tagger; open it with seqjax.tagger.Tagger.load or storage.load"
        )
    try:
        return file.to_model()
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
