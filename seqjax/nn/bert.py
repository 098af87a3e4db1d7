"""The BERT encoder."""

from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.checks import as_mask, check_range
from seqjax.nn.encoder import Defaults, Encoder, dropout, fill
from seqjax.nn.pieces import Pieces, Splitter
from seqjax.nn.pretrained import Pretrained
from seqjax.nn.transformer import Settings, Transformer
from seqjax.runtime.arrays import as_array, as_indices
from seqjax.storage.files import StrPath


class Bert(Encoder):
    """BERT or RoBERTa, made by `Bert.from_pretrained`. A word's vector is its first piece's.

    A word that yields no piece is read as the unknown one. A sentence longer than the model's limit
    is read in windows that overlap by half, each word in the one where it is most central.
    """

    _defaults = Defaults(
        lane_width=128,
        max_iter=5,
        batch_size=16,
        learning_rate=5e-5,
        crf_learning_rate=5e-3,
        weight_decay=0.01,
    )
    reader: Splitter
    settings: Settings

    def __init__(self, reader: Splitter, settings: Settings, *, rngs: nnx.Rngs) -> None:
        if not isinstance(reader, Splitter):
            raise TypeError("make one with Bert.from_pretrained(name)")
        self.reader, self.settings, self.output_size = reader, settings, settings.hidden_size
        self.transformer = Transformer(settings, rngs=rngs)

    @classmethod
    def from_pretrained(
        cls, name: StrPath, *, revision: str | None = None, window: int | None = None
    ) -> Self:
        """Load a safetensors checkpoint and its tokenizer.

        Args:
            name: A folder, or else a model on the Hugging Face hub.
            revision: The hub's branch, tag or commit.
            window: The most pieces to read at once; by default, the model's limit.
        """
        pretrained = Pretrained(name, revision)
        return cls._of(pretrained, pretrained.splitter(window), pretrained.weights())

    @classmethod
    def _of(
        cls, pretrained: Pretrained, reader: Splitter, weights: Mapping[str, np.ndarray]
    ) -> Self:
        encoder = nnx.eval_shape(lambda: cls(reader, pretrained.settings, rngs=nnx.Rngs(0)))
        try:
            fill(encoder.transformer, weights)
        except ValueError as error:
            raise ValueError(f"{pretrained.name} does not fit its config.json: {error}") from None
        return encoder

    def __call__(
        self, inputs: Pieces, *, rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch time features"]:
        ids, positions, windows, first = map(jnp.asarray, inputs)
        states = self.transformer(ids, positions, windows, rngs).reshape(-1, self.output_size)
        return dropout(states[first], self.settings.hidden_dropout_prob, rngs)

    def hidden_states(
        self,
        ids: Int[ArrayLike, "batch pieces"],
        mask: Bool[ArrayLike, "batch pieces"] | None = None,
        *,
        rngs: nnx.Rngs | None = None,
    ) -> Float[Array, "batch pieces features"]:
        """Return the last layer for pieces from your own tokenizer, special ones included.

        Masked pieces are skipped, and their states mean nothing.
        """
        ids = as_array(ids)
        live = np.ones(ids.shape, bool) if mask is None else as_mask(mask)
        most = self.settings.max_position_embeddings - self.settings.first_position
        if ids.ndim != 2 or ids.shape[1] > most or live.shape != ids.shape:
            raise ValueError(
                f"ids has shape {ids.shape} and mask {live.shape}; expected (batch, pieces) for "
                f"both, with at most {most} pieces. Longer text goes through `prepare`"
            )
        check_range(ids, size := self.settings.vocab_size, live, "piece")
        ids = jnp.where(live, jnp.where(ids < 0, size, as_indices(ids, size)), 0)
        return self.transformer(ids, jnp.cumsum(live, 1) - live, jnp.asarray(live), rngs)
