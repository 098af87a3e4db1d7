"""Labels and their probabilities for a list of sequences of any lengths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax import losses
from seqjax.chain import Chain, packing
from seqjax.crf.compiling import compiled
from seqjax.crf.corpus import Corpus, lay_out, read_features, read_targets
from seqjax.crf.model import CRF, as_weights
from seqjax.data.batching import Lanes, tile
from seqjax.data.ragged import Ragged
from seqjax.data.schemes import Constraints


def decode(
    model: CRF,
    sequences: Iterable[Any],
    *,
    allowed: Iterable[Any] | None = None,
    local: bool = False,
) -> list[Int[np.ndarray, " time"]]:
    """Return each sequence's best path; all -1 if it has no legal one.

    `allowed` restricts the labels, with a `[T, K]` array of booleans for each sequence. `local`
    normalises each step alone, as suits a model trained on `losses.memm`.

    >>> model = CRF(state=jnp.eye(2), transition=3 * jnp.eye(2))
    >>> [path.tolist() for path in decode(model, [[[0, 2], [1, 0]], [[1, 0]]])]
    [[1, 1], [0]]
    """
    return Question.of(model, sequences, allowed, local=local).best_paths()


def marginals(
    model: CRF,
    sequences: Iterable[Any],
    *,
    allowed: Iterable[Any] | None = None,
    local: bool = False,
) -> list[Float[np.ndarray, "time labels"]]:
    """Return each sequence's P(yₜ = k | x). The options are those of `decode`.

    >>> marginals(CRF(state=jnp.eye(2)), [[[1, 1]]])[0].tolist()
    [[0.5, 0.5]]
    """
    return Question.of(model, sequences, allowed, local=local).marginals()


class Question(NamedTuple):
    """A model, checked sequences, and what their labels are held to."""

    model: CRF
    features: Ragged
    allowed: np.ndarray | None
    rules: Constraints | None
    local: bool

    @classmethod
    def of(
        cls,
        model: CRF,
        sequences: Iterable[Any] | Ragged,
        allowed: Iterable[Any] | Ragged | None = None,
        *,
        rules: Constraints | None = None,
        local: bool = False,
    ) -> Self:
        """Check the sequences against the model."""
        model = as_weights(model)
        features = read_features(model, sequences)
        targets = None if allowed is None else read_targets(allowed, features, model.num_labels)
        return cls(model, features, targets, rules, local)

    def best_paths(self) -> list[Int[np.ndarray, " time"]]:
        """Return each sequence's best path."""
        return self._by_position(packing.best_labels, np.int32, ())

    def marginals(self) -> list[Float[np.ndarray, "time labels"]]:
        """Return each sequence's marginals."""
        row = (self.model.num_labels,)
        return self._by_position(packing.posteriors, self.model.state.dtype, row)

    def each(self, query: Callable[[Chain], Any]) -> Iterator[tuple[int, Any]]:
        """Yield each non-empty sequence's number, and a query's answer for its padded chain."""
        lengths = self.features.lengths
        for lanes in tile(lengths, np.arange(len(lengths)), alone=True):
            answers, structure = jax.tree.flatten(self._ask(query, lanes))
            for lane, number in enumerate(lanes.owners[:, 0].tolist()):
                if number >= 0:
                    yield number, jax.tree.unflatten(structure, [a[lane] for a in answers])

    def _by_position(self, query: Any, dtype: Any, row: tuple[int, ...]) -> list[np.ndarray]:
        lengths = self.features.lengths
        rows, waiting = np.empty((lengths.sum(), *row), dtype), np.arange(len(lengths))
        # A sequence with no legal path spoils its whole lane, so such lanes are redone apart.
        for alone in False, True:
            spoilt = np.zeros(len(lengths), bool)
            for lanes in tile(lengths, waiting, alone=alone):
                answer, legal = self._ask(query, lanes)
                lanes.collect(answer, rows)
                spoilt[lanes.owners[lanes.mask & ~legal[:, None]]] = True
            waiting = np.flatnonzero(spoilt)
        return Ragged(rows, lengths).split()

    def _ask(self, query: Callable[[Chain], Any], lanes: Lanes) -> Any:
        corpus = lay_out(self.model, lanes, self.features.values, self.allowed)
        answer = compiled(_answer, "brisk", static=2)
        return jax.device_get(answer(query, self.local, self.model, corpus, self.rules))


def _answer(
    query: Callable[[Chain], Any],
    local: bool,
    model: CRF,
    corpus: Corpus,
    rules: Constraints | None,
) -> Any:
    chain = corpus.chain(model)
    if local:  # before any restriction, which would change the normalisers
        unary = losses.locally_normalized(packing.join(chain)).unary[..., :-1]
        chain = Chain(unary, chain.transition, mask=chain.mask)
    if corpus.targets is not None:
        targets = corpus.targets
        allowed = targets if corpus.partial else jax.nn.one_hot(targets, model.num_labels) > 0
        chain = chain._replace(unary=_only(allowed, chain.unary))
    if rules is not None:
        zeros = jnp.zeros(model.num_labels, chain.unary.dtype)
        fields = {name: getattr(chain, name) for name in rules._fields}
        chain = chain._replace(
            **{n: _only(getattr(rules, n), zeros if f is None else f) for n, f in fields.items()}
        )
    return query(chain)


def _only(allowed: Array, field: Array) -> Array:
    return jnp.where(jnp.broadcast_to(allowed, field.shape), field, -jnp.inf)
