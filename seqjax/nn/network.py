"""An encoder with its head, and the scores that it gives a list of sentences."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from seqjax import crf, data
from seqjax.batching.lanes import tile
from seqjax.chain import Chain
from seqjax.crf.checks import check_features
from seqjax.data.ragged import Ragged
from seqjax.data.rules import is_pattern
from seqjax.nn.encoder import Encoder, Sentences, Text, linear, listed
from seqjax.nn.layer import CRF
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program
from seqjax.tagger.model import TaggerModel

HEADS = ("crf", "softmax")
_BATCH_PLACES = 1024


class Network(nnx.Module):
    """An encoder, a linear map to each label's score, and under the `crf` head, transitions."""

    def __init__(
        self,
        encoder: Encoder,
        labels: tuple[str, ...],
        head: str,
        scheme: str | None,
        seed: int = 0,
    ) -> None:
        if head not in HEADS:
            raise ValueError(f"head is {head!r}; choose {' or '.join(HEADS)}")
        self.encoder, self.labels, self.head, self.scheme = encoder, labels, head, scheme
        rngs = nnx.Rngs(seed)
        self.output = linear(encoder.output_size, len(labels), rngs)
        if head == "crf":
            self.crf = CRF(
                len(labels), names=labels, scheme=None if is_pattern(scheme) else scheme, rngs=rngs
            )

    def __call__(
        self, inputs: Any, mask: Bool[Array, "lanes time"], rngs: nnx.Rngs | None = None
    ) -> Chain:
        """Return the chain that is trained. With no transitions, its loss is the softmax's."""
        scores = self.output(self.encoder(inputs, rngs=rngs))
        if self.head == "crf":
            return self.crf(scores, mask)
        return Chain(scores, jnp.zeros((len(self.labels),) * 2, scores.dtype), mask=mask)


def token_work(network: Network) -> int:
    """Estimate the work per token. Matrix products count for little: the cheap tier is as fast."""
    return network.encoder.output_size**2 // 8 + tiers.chain_work(len(network.labels))


class Scorer:
    """The `features` of a neural `TaggerModel`: a token's features are its labels' scores."""

    def __init__(self, network: Network) -> None:
        self.network, self.num_columns = network, network.encoder.reader.num_columns

    def to_crf(self, scores: Ragged) -> Ragged:
        """Return what `encode` found as `crf.Features`."""
        features = crf.Features(scores.values)
        check_features(None, features, locate=scores.locate)  # a network can overflow
        return scores._replace(values=features)

    def encode(self, sentences: Sentences) -> Ragged:
        """Return the scores of every token."""
        return self.scores(self.network.encoder.reader.read(listed(sentences)))

    def scores(self, text: Text) -> Ragged:
        """Run the network on sentences that have been read."""
        encoder, (graph, state) = self.network.encoder, self._split
        rows = np.empty((text.lengths.sum(), len(self.network.labels)), np.float32)
        order, width = range(len(text.lengths)), encoder._defaults.lane_width
        shape = _BATCH_PLACES // width, width
        for lanes in tile(text.lengths, order, shape, sizes=text.sizes, shrink=True):
            inputs = encoder.reader.lay(text, lanes, lanes.rows.shape[1])
            work = lanes.rows.size * self._work
            lanes.collect(np.asarray(_scores(graph, state, inputs, work=work)), rows)
        return Ragged(rows, text.lengths)

    def warm_up(self) -> None:
        """Compile the network for every batch shape used by sentences up to four lanes wide."""
        width, token = self.network.encoder._defaults.lane_width, ["a"] * self.num_columns
        for room, count in itertools.product((width, 2 * width, 4 * width), (1, 2, 4, 8, 16)):
            if room * count <= _BATCH_PLACES:
                self.encode([[token] * (3 * room // 4)] * count)

    @functools.cached_property
    def _work(self) -> int:
        return token_work(self.network)

    @functools.cached_property
    def _split(self) -> tuple[Any, Any]:
        return nnx.split(self.network)


def tagger_model(network: Network) -> TaggerModel:
    """Return the model whose CRF passes the network's scores on unchanged, with its transitions."""
    k = len(network.labels)
    tables = {"start": np.zeros(k), "transition": np.zeros((k, k)), "end": np.zeros(k)}
    if network.head == "crf":
        tables = {name: np.asarray(getattr(network.crf, name).get_value()) for name in tables}
    if network.scheme is not None and not is_pattern(network.scheme):
        rules = data.constraints(network.labels, scheme=network.scheme)
        tables = {n: np.where(getattr(rules, n), table, -np.inf) for n, table in tables.items()}
    weights = crf.CRF(np.eye(k, dtype=np.float32), **{n: np.float32(t) for n, t in tables.items()})
    pattern = network.scheme if is_pattern(network.scheme) else None
    return TaggerModel(network.labels, Scorer(network), weights).having_read(scheme=pattern)


@program(static=1)
def _scores(graph: Any, state: Any, inputs: Any) -> Float[Array, "lanes time labels"]:
    network = nnx.merge(graph, state)
    return network.output(network.encoder(inputs))
