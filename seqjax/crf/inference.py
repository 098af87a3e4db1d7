"""Labels and their probabilities for a list of sequences of any lengths."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seqjax import losses
from seqjax.batching import mapping
from seqjax.batching.lanes import Lanes, cover
from seqjax.chain import Chain, packing
from seqjax.crf.features import Features
from seqjax.crf.model import CRF, as_weights, scores
from seqjax.crf.packed import lay_out
from seqjax.crf.reading import read_features, read_targets
from seqjax.data.ragged import Ragged
from seqjax.data.rules import Rules
from seqjax.data.tokens import SentenceError
from seqjax.runtime.compiling import tiers
from seqjax.runtime.compiling.programs import program


def decode(
    model: CRF,
    sequences: Iterable[Any],
    *,
    allowed: Iterable[Any] | None = None,
    local: bool | None = None,
) -> list[Int[np.ndarray, " time"]]:
    """Return each sequence's best path; all -1 if it has no legal one.

    `allowed` restricts the labels, with a `[T, K]` array of booleans for each sequence. `local`
    normalises each step alone; by default, if the model was trained on `losses.memm`.

    >>> model = CRF(state=np.eye(2), transition=3 * np.eye(2))
    >>> [path.tolist() for path in decode(model, [[[0, 2], [1, 0]], [[1, 0]]])]
    [[1, 1], [0]]
    """
    return CheckedInputs.of(model, sequences, allowed, local=local).best_paths()


def marginals(
    model: CRF,
    sequences: Iterable[Any],
    *,
    allowed: Iterable[Any] | None = None,
    local: bool | None = None,
) -> list[Float[np.ndarray, "time labels"]]:
    """Return each sequence's P(yₜ = k | x). The options are those of `decode`.

    >>> marginals(CRF(state=np.eye(2)), [[[1, 1]]])[0].tolist()
    [[0.5, 0.5]]
    """
    return CheckedInputs.of(model, sequences, allowed, local=local).marginals()


def require_legal(targets: Ragged, num_labels: int, rules: Rules) -> None:
    """Refuse a sequence whose labels, or choices of them, the rules forbid."""
    nothing = Ragged(Features(np.zeros((len(targets.values), 1))), targets.lengths)
    inputs = CheckedInputs.of(CRF(np.zeros((1, num_labels))), nothing, targets, rules=rules)
    for number, path in enumerate(inputs.best_paths()):
        if (path < 0).any():
            raise SentenceError(
                number, "has no legal tagging; relax its labels, or drop the scheme"
            )


def on_host(model: CRF) -> CRF:
    """Return the weights as NumPy arrays of one type."""
    return jax.tree.map(np.asarray, as_weights(model))


class CheckedInputs(NamedTuple):
    """A model on the host, checked sequences, and any restrictions on their labels.

    The scores are made on the host, so what is compiled depends on no feature and no restriction.
    """

    model: CRF
    features: Ragged
    allowed: np.ndarray | None
    rules: Rules | None
    local: bool

    @classmethod
    def of(
        cls,
        model: CRF,
        sequences: Iterable[Any] | Ragged,
        allowed: Iterable[Any] | Ragged | None = None,
        *,
        rules: Rules | None = None,
        local: bool | None = None,
    ) -> Self:
        """Check the sequences against the model."""
        given, model = model, on_host(model)
        features = read_features(model, sequences)
        targets = None if allowed is None else read_targets(allowed, features, model.num_labels)
        return cls(model, features, targets, rules, given.is_local if local is None else local)

    @property
    def owners(self) -> Int[np.ndarray, " states"]:
        """The label that each state of a query's chain stands for."""
        return np.arange(self.model.num_labels) if self.rules is None else self.rules.owners

    def best_paths(self) -> list[Int[np.ndarray, " time"]]:
        """Return each sequence's best path."""
        states, lengths = self.by_position(packing.best_labels, np.int32, ())
        return Ragged(np.append(self.owners, -1).astype(np.int32)[states], lengths).split()

    def marginals(self) -> list[Float[np.ndarray, "time labels"]]:
        """Return each sequence's marginals."""
        probs, lengths = self.by_position(
            packing.posteriors, self.model.state.dtype, self.owners.shape
        )
        if self._is_split:
            probs = probs @ np.eye(self.model.num_labels, dtype=probs.dtype)[self.owners]
        return Ragged(probs, lengths).split()

    def each(self, query: Callable[[Chain], Any]) -> Iterator[tuple[int, Any]]:
        """Yield each non-empty sequence's number, and a query's result for its padded chain."""
        lengths = self.features.lengths
        for lanes in cover(lengths, range(len(lengths)), alone=True):
            results, structure = jax.tree.flatten(jax.device_get(self._run(query, lanes)))
            for lane, number in enumerate(lanes.owners[:, 0].tolist()):
                if number >= 0:
                    yield number, jax.tree.unflatten(structure, [a[lane] for a in results])

    def by_position(self, query: Any, dtype: Any, row: tuple[int, ...], *arguments: Any) -> Ragged:
        """Run `query(lanes, *arguments)`, which gives rows and each lane's legality."""
        lengths = self.features.lengths
        layout = cover(lengths, range(len(lengths)))
        rows = mapping.by_position(lambda x: self._run(query, x, *arguments), layout, lengths)
        return Ragged(np.empty((0, *row), dtype) if rows is None else rows, lengths)

    @property
    def _is_split(self) -> bool:
        return not np.array_equal(self.owners, np.arange(self.model.num_labels))

    def _run(self, query: Callable[..., Any], lanes: Lanes, *arguments: Any) -> Any:
        batch = lay_out(self.model, lanes, self.features.values, self.allowed)
        chain, k = scores(self.model, batch.features, batch.mask), self.model.num_labels
        zeros = np.zeros(k, chain.unary.dtype)
        work: float = lanes.rows.size * tiers.chain_work(k + 1)
        chain = Chain(*(zeros if field is None else field for field in chain))
        if self.local:  # before any restriction, which would change the normalisers
            unary = np.asarray(_query(_local_unary, chain, work=work))
            chain = chain._replace(unary=unary, start=zeros, end=zeros)
        if batch.targets is not None:
            allowed = batch.targets if batch.partial else batch.targets[..., None] == np.arange(k)
            chain = chain._replace(unary=np.where(allowed, chain.unary, -np.inf))
        if self._is_split:
            unary, edges, start, end = (np.take(field, self.owners, -1) for field in chain[:4])
            chain = Chain(unary, edges.take(self.owners, -2), start, end, chain.mask)
            work = lanes.rows.size * tiers.chain_work(len(self.owners) + 1)
        if self.rules is not None:
            rules = self.rules.allowed._asdict().items()
            chain = chain._replace(**{n: np.where(x, getattr(chain, n), -np.inf) for n, x in rules})
        if query is packing.best_labels and len(lanes.rows) == 1:
            work = math.inf  # latency matters for one sentence, and tuning costs little here
        return _query(query, chain, *arguments, work=work)


@program(static=1)
def _query(query: Callable[..., Any], chain: Chain, *arguments: Any) -> Any:
    return query(chain, *arguments)


def _local_unary(lanes: Chain) -> Float[Array, "lanes time labels"]:
    return losses.locally_normalized(packing.join(lanes)).unary[..., :-1]
