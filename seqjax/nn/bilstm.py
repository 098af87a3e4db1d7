"""The BiLSTM encoder."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from seqjax import storage
from seqjax.checks import require_counts, require_numbers
from seqjax.nn.encoder import Defaults, Encoder, Sentences, dropout, linear, listed
from seqjax.nn.lexicon import Lexicon, Words
from seqjax.nn.lstm import LSTM
from seqjax.nn.vectors import Vectors, read_vectors
from seqjax.optimize.loop import shared_fit

_CHARACTER_EMBEDDING, _WINDOW = 24, 3


@storage.register("nn.BiLSTMSettings")
@dataclass(frozen=True)
class Settings:
    """The sizes and rates that `BiLSTM.for_corpus` describes."""

    hidden_size: int
    num_layers: int
    word_size: int
    feature_size: int
    character_size: int
    dropout: float

    def __post_init__(self) -> None:
        sizes = {name: value for name, value in vars(self).items() if name != "dropout"}
        require_counts(0, character_size=sizes.pop("character_size"))
        require_counts(1, **sizes)
        require_numbers(1, dropout=self.dropout)


class BiLSTM(Encoder):
    """Embeddings of each word, its spelling, its characters and its other columns, then LSTMs.

    >>> sentences = [["Time", "flies"], ["Go"]]
    >>> encoder = BiLSTM.for_corpus(sentences, hidden_size=8, rngs=nnx.Rngs(0))
    >>> inputs, mask = encoder.prepare(sentences)
    >>> nnx.jit(BiLSTM.__call__)(encoder, inputs).shape, encoder.output_size
    ((2, 2, 16), 16)
    """

    _defaults = Defaults(
        lane_width=64,
        max_iter=16,
        batch_size=32,
        learning_rate=4e-3,
        crf_learning_rate=4e-3,
        weight_decay=0.15,
    )
    reader: Lexicon
    settings: Settings

    def __init__(self, reader: Lexicon, settings: Settings, *, rngs: nnx.Rngs) -> None:
        if not isinstance(reader, Lexicon):
            raise TypeError("make one with BiLSTM.for_corpus(sentences, rngs=...)")
        self.reader, self.settings = reader, settings
        self.output_size = 2 * settings.hidden_size
        tables, initial = reader.tables, nnx.initializers.normal(0.1)

        def embed(count: int, size: int) -> nnx.Embed:
            return nnx.Embed(count, size, embedding_init=initial, rngs=rngs)

        self.words = embed(len(tables.words) + 1, settings.word_size)
        self.spelling = embed(len(tables.spelling) + 1, settings.feature_size)
        self.columns = embed(len(tables.columns) + 1, settings.feature_size)
        if settings.character_size:
            self.characters = embed(len(tables.characters) + 2, _CHARACTER_EMBEDDING)
            self.filters = linear(_WINDOW * _CHARACTER_EMBEDDING, settings.character_size, rngs)
        size = settings.word_size + settings.character_size + reader.vectors.shape[1]
        size += settings.feature_size * reader.num_columns
        self.layers = nnx.List(
            nnx.List(LSTM(n, settings.hidden_size, reverse=r, rngs=rngs) for r in (False, True))
            for n in [size] + [self.output_size] * (settings.num_layers - 1)
        )

    @classmethod
    @shared_fit()
    def for_corpus(
        cls,
        sentences: Sentences,
        *,
        hidden_size: int = 150,
        num_layers: int = 2,
        word_size: int = 100,
        feature_size: int = 50,
        character_size: int = 50,
        dropout: float = 0.5,
        min_count: int = 1,
        vectors: Vectors | None = None,
        encoding: str = "utf-8",
        rngs: nnx.Rngs,
    ) -> Self:
        """Return an untrained encoder whose vocabulary is that of the training sentences.

        Args:
            sentences: The tokens of each: words, or rows whose first cell is the word.
            hidden_size: Of each direction.
            num_layers: How many pairs of LSTMs are stacked.
            word_size: Of the embedding of each word, in lower case and with its digits as 0.
            feature_size: Of the embedding of its shape and affixes, and of each further column.
            character_size: How many filters read its characters; 0 for none.
            dropout: The rate before and after each layer.
            min_count: Rarer words share the embedding of unknown ones.
            vectors: Pretrained vectors, which stay fixed beside the learnt ones: a dict from word
                to vector, or a GloVe, word2vec or fastText text file.
            encoding: Of that file.
            rngs: For the initial weights.
        """
        require_counts(0, min_count=min_count)
        sizes = hidden_size, num_layers, word_size, feature_size, character_size
        settings = Settings(*sizes, dropout)
        pretrained = None if vectors is None else read_vectors(vectors, encoding)
        return cls(Lexicon.of(listed(sentences), min_count, pretrained), settings, rngs=rngs)

    def __call__(
        self, inputs: Words, *, rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch time features"]:
        inputs = jax.tree.map(lambda field: jnp.swapaxes(field, 0, 1), inputs)
        x, rate = self._embed(inputs, rngs), self.settings.dropout
        for pair in self.layers:
            x = dropout(x, rate, rngs)
            x = jnp.concatenate([lstm(x, jnp.asarray(inputs.mask)) for lstm in pair], axis=-1)
        return dropout(x, rate, rngs).swapaxes(0, 1)

    def _embed(self, inputs: Words, rngs: nnx.Rngs | None) -> Float[Array, "time lanes features"]:
        words = jnp.asarray(inputs.words)
        if rngs is not None:  # words seen once are the most like unseen ones, and stand in for them
            share = jnp.where(words > self.reader.num_repeated, 1, 0.25) * self.settings.dropout
            words = jnp.where(rngs.dropout.bernoulli(share), 0, words)
        parts = [
            self.words(words),
            self.spelling(jnp.asarray(inputs.spelling)).sum(-2),
            self.columns(jnp.asarray(inputs.columns)).reshape(*words.shape, -1),
            0.3 * inputs.vectors,  # about the scale that the learnt embeddings reach
        ]
        if self.settings.character_size:
            letters = self.characters(jnp.asarray(inputs.characters))
            count = letters.shape[-2] - _WINDOW + 1
            windows = jnp.concatenate([letters[..., n : n + count, :] for n in range(_WINDOW)], -1)
            parts.append(self.filters(windows).max(-2))
        return jnp.concatenate(parts, axis=-1)
