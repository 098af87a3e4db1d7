"""What an encoder is: a reader on the host, and a module that gives each word a vector."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from seqjax.batching.lanes import Lanes, arrange, bounds_of
from seqjax.batching.shapes import round_up
from seqjax.checks import require_counts
from seqjax.data.tokens import SentenceError

Sentences = Iterable[Sequence[Any]]


class Text(NamedTuple):
    """Sentences that an encoder's reader has turned into numbers."""

    lengths: Int[np.ndarray, " sentences"]  # in words
    sizes: Int[np.ndarray, " sentences"]  # the room that each takes in a lane; more than its length
    content: Any


class Reader(Protocol):
    """Turns words into numbers."""

    @property
    def num_columns(self) -> int:
        """How many cells of each token it reads."""

    def read(self, sentences: Sequence[Sequence[Any]]) -> Text:
        """Number the sentences."""

    def lay(self, text: Text, lanes: Lanes, room: int) -> Any:
        """Return the encoder's inputs for lanes whose sentences' sizes add up to at most `room`."""


class Defaults(NamedTuple):
    """How an encoder is trained unless the user says otherwise."""

    lane_width: int
    max_iter: int
    batch_size: int
    learning_rate: float
    crf_learning_rate: float
    weight_decay: float


class Encoder(nnx.Module):
    """Gives each word a vector of `output_size` numbers."""

    _defaults: ClassVar[Defaults]
    reader: Reader
    settings: Any
    output_size: int

    def __call__(
        self, inputs: Any, *, rngs: nnx.Rngs | None = None
    ) -> Float[Array, "batch time features"]:
        """Encode what `prepare` made. Dropout is on exactly when `rngs` is given."""
        raise NotImplementedError

    def prepare(
        self, sentences: Sentences, *, length: int | None = None
    ) -> tuple[Any, Bool[np.ndarray, "batch time"]]:
        """Return a pytree of inputs and a mask, with one sentence to a row.

        Rows are padded on the right to `length` words; by default, to the longest sentence.
        """
        text = self.reader.read(listed(sentences))
        longest = int(text.lengths.max(initial=1))
        length = longest if length is None else length
        require_counts(longest, length=length)
        members = [[number] for number in range(len(text.lengths))]
        lanes = arrange(members, bounds_of(text.lengths), length)
        room = round_up(int(text.sizes.max(initial=1)))
        return self.reader.lay(text, lanes, room), lanes.mask


def listed(sentences: Sentences) -> list[Sequence[Any]]:
    """Read the sentences once, and refuse any that is not a list of tokens."""
    found = list(sentences)
    for number, sentence in enumerate(found):
        if isinstance(sentence, str | Mapping) or not hasattr(sentence, "__len__"):
            raise SentenceError(number, f"is {sentence!r:.60}; give a list of tokens")
    return found


def dropout(x: Float[Array, "*shape"], rate: float, rngs: nnx.Rngs | None) -> Array:
    """Apply dropout at that rate, or return `x` unchanged if `rngs` is None."""
    return nnx.Dropout(rate)(x, deterministic=rngs is None, rngs=rngs)


def linear(inputs: int, outputs: int, rngs: nnx.Rngs, **options: Any) -> nnx.Linear:
    """Return a linear layer that keeps full precision on accelerators."""
    uniform = nnx.initializers.glorot_uniform()
    return nnx.Linear(
        inputs, outputs, precision="highest", kernel_init=uniform, rngs=rngs, **options
    )


def weights_of(module: nnx.Module) -> dict[str, Any]:
    """Return a module's parameters by their dotted paths."""
    flat = nnx.to_flat_state(nnx.state(module, nnx.Param))
    return {".".join(map(str, path)): variable.get_value() for path, variable in flat}


def fill(module: nnx.Module, weights: Mapping[str, Any]) -> None:
    """Set a module's parameters from weights named as in `weights_of`. It may be abstract."""
    for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Param)):
        name, shape = ".".join(map(str, path)), variable.get_value().shape
        if name not in weights:
            raise ValueError(f"the weights {name} are missing")
        value = np.asarray(weights[name], np.float32)
        if value.shape != shape:
            raise ValueError(f"the weights {name} have shape {value.shape}, not {shape}")
        if not np.isfinite(value).all():
            raise ValueError(f"the weights {name} are not all finite")
        variable.set_value(jnp.asarray(value))
