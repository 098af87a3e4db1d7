"""The arithmetic of BERT and RoBERTa."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from seqjax import storage
from seqjax.checks import require_counts, require_numbers
from seqjax.nn.encoder import dropout, linear

ACTIVATIONS = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
}
_MOST_PIECES_KEPT = 4096  # beyond this, a gradient redoes each block rather than store it


@storage.register("nn.BertSettings")
@dataclass(frozen=True)
class Settings:
    """A checkpoint's configuration, under its own names, and the embedding of position 0."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    first_position: int = 0

    def __post_init__(self) -> None:
        values = dict(vars(self))
        require_counts(0, first_position=values.pop("first_position"))
        require_numbers(1, **{n: values.pop(n) for n in vars(self) if n.endswith(("prob", "eps"))})
        if (activation := values.pop("hidden_act")) not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"the activation {activation!r} is not supported, only {known}")
        require_counts(1, **values)
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size is not a multiple of num_attention_heads")


class Transformer(nnx.Module):
    """Embeddings, and blocks that normalise after each residual sum."""

    def __init__(self, settings: Settings, *, rngs: nnx.Rngs) -> None:
        self.settings, size = settings, settings.hidden_size
        self.words = nnx.Embed(settings.vocab_size, size, rngs=rngs)
        self.positions = nnx.Embed(settings.max_position_embeddings, size, rngs=rngs)
        self.types = nnx.Embed(settings.type_vocab_size, size, rngs=rngs)
        self.norm = _norm(settings, rngs)
        self.blocks = nnx.List(_Block(settings, rngs) for _ in range(settings.num_hidden_layers))

    def __call__(
        self,
        ids: Int[Array, "rows pieces"],
        positions: Int[Array, "rows pieces"],
        windows: Int[Array, "rows pieces"],
        rngs: nnx.Rngs | None = None,
    ) -> Float[Array, "rows pieces features"]:
        """Return the last hidden states. A piece sees those of its own window only."""
        x = self.words(ids) + self.types(jnp.zeros((1, 1), int))
        x = self.norm(x + self.positions(positions + self.settings.first_position))
        x = dropout(x, self.settings.hidden_dropout_prob, rngs)
        visible = windows[:, None, :, None] == windows[:, None, None, :]
        apply = jax.checkpoint(_Block.__call__) if ids.size > _MOST_PIECES_KEPT else _Block.__call__
        for block in self.blocks:
            x = apply(block, x, visible, None if rngs is None else rngs.dropout())
        return x


class _Block(nnx.Module):
    def __init__(self, settings: Settings, rngs: nnx.Rngs) -> None:
        self.settings, size = settings, settings.hidden_size
        self.query, self.key, self.value, self.mix = (linear(size, size, rngs) for _ in range(4))
        self.widen = linear(size, settings.intermediate_size, rngs)
        self.narrow = linear(settings.intermediate_size, size, rngs)
        self.attention_norm, self.output_norm = _norm(settings, rngs), _norm(settings, rngs)

    def __call__(
        self,
        x: Float[Array, "rows pieces features"],
        visible: Bool[Array, "rows 1 pieces pieces"],
        key: Array | None,
    ) -> Float[Array, "rows pieces features"]:
        settings, rngs = self.settings, None if key is None else nnx.Rngs(key)
        heads, rate = settings.num_attention_heads, settings.hidden_dropout_prob
        size = settings.hidden_size // heads
        q, k, v = (
            f(x).reshape(*x.shape[:2], heads, size) for f in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", q * size**-0.5, k, precision="highest")
        weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
        weights = dropout(weights, settings.attention_probs_dropout_prob, rngs)
        seen = jnp.einsum("bhqk,bkhd->bqhd", weights, v, precision="highest").reshape(x.shape)
        x = self.attention_norm(x + dropout(self.mix(seen), rate, rngs))
        wide = ACTIVATIONS[settings.hidden_act](self.widen(x))  # type: ignore[operator]
        return self.output_norm(x + dropout(self.narrow(wide), rate, rngs))


def _norm(settings: Settings, rngs: nnx.Rngs) -> nnx.LayerNorm:
    epsilon = settings.layer_norm_eps
    return nnx.LayerNorm(settings.hidden_size, epsilon=epsilon, use_fast_variance=False, rngs=rngs)
