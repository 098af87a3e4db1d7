"""What the text studies share: numbered features, a first-order baseline, and L-BFGS."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from experiments.corpora import Corpus
from seqjax import crf
from seqjax.data.ragged import Ragged
from seqjax.optimize import quasi_newton
from seqjax.optimize.loop import Loop
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.features import Features

L2 = 0.25


class Split(NamedTuple):
    """The feature ids and the labels of all tokens, joined."""

    ids: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray

    def sentences(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut a value for each token into sentences."""
        return Ragged(np.asarray(values), self.lengths).split()

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """Return one batch: the number of every token, and its label."""
        return np.arange(len(self.labels)), self.labels

    def neighbours(self) -> np.ndarray:
        """Return each pair of adjacent tokens of a sentence."""
        later = np.setdiff1d(np.arange(len(self.ids)), self.lengths.cumsum() - self.lengths)
        return np.stack([later - 1, later], 1)


class Task(NamedTuple):
    """Two splits under one numbering, and the first-order CRF of the first."""

    train: Split
    test: Split
    names: np.ndarray
    baseline: crf.CRF

    @classmethod
    def of(cls, train: Corpus, test: Corpus, extractor: Extractor, min_count: int = 1) -> "Task":
        """Number the features and the labels, and train the baseline."""
        features, known = Features(extractor).grow(train.sentences, min_count=min_count)
        names = np.unique(list(itertools.chain(*train.labels)))
        seen, unseen = (
            Split(x.ids, np.searchsorted(names, np.concatenate(corpus.labels)), x.lengths)
            for x, corpus in ((known, train), (features.encode(test.sentences), test))
        )
        start = crf.CRF(np.zeros((len(features.state), len(names))), np.zeros((len(names),) * 2))
        data = list(map(crf.Sparse, seen.sentences(seen.ids))), seen.sentences(seen.labels)
        return cls(seen, unseen, names, crf.fit(start, *data, trainer=crf.LBFGS(l2=L2)).model)

    def baseline_tags(self) -> list[np.ndarray]:
        """Tag the test split with the first-order CRF."""
        paths = crf.decode(self.baseline, list(map(crf.Sparse, self.test.sentences(self.test.ids))))
        return [self.names[path] for path in paths]

    def minimise(
        self,
        loss: Callable[..., Any],
        start: dict,
        batches: Sequence[tuple],
        *,
        max_iter: int = 150,
        counts: dict | None = None,
    ) -> dict:
        """Minimise `loss(weights, unary, *rest)` over all batches, plus the baseline's penalty.

        A batch is `(rows, *rest)`, where `rows` picks the tokens of `unary`, with -1 for padding.
        The feature weights, `start["state"]`, reach the loss only through `unary`. `counts` may say
        how often each weight of another table is used.
        """
        step = jax.jit(jax.value_and_grad(lambda *given: loss(*given).sum(), (0, 1)))

        def evaluate(weights: dict) -> tuple[np.ndarray, dict]:
            others = {name: value for name, value in weights.items() if name != "state"}
            unary, pull = jax.vjp(lambda state: token_scores(state, ids), weights["state"])
            unary, by_token = np.asarray(unary), np.zeros(unary.shape, unary.dtype)
            terms, slopes = [L2 / 2 * optax.tree.norm(weights, squared=True)], []
            for rows, *rest in batches:
                value, (slope, by_row) = jax.device_get(step(others, unary[rows], *rest))
                by_token[rows[rows >= 0]] = by_row[rows >= 0]
                terms, slopes = [*terms, value], [*slopes, slope]
            slope = jax.tree.map(lambda *each: sum(each), *slopes) | {"state": pull(by_token)[0]}
            return np.array(terms), optax.tree.add_scale(slope, L2, weights)

        # Frequent features take shorter steps, which halves the number of iterations.
        ids = self.train.ids
        uses = np.bincount(ids[ids >= 0], minlength=len(start["state"]))[:, None]
        counts = {"state": uses} | (counts or {})
        scale = dict.fromkeys(start, 0.2) | {k: (1 + n / 20) ** -0.25 for k, n in counts.items()}
        loop = Loop(max_iter=max_iter, tol=3e-4, patience=3, progress=True)
        [result], _ = loop.run(quasi_newton.algorithm(evaluate, start, scale=scale))
        print(f"  objective {result.values[-1]:.1f} after {len(result.values) - 1} iterations")
        return result.params


@jax.jit
def token_scores(state: jax.Array, ids: jax.Array) -> jax.Array:
    """Add up the weights of each token's features."""
    return crf.to_chain(crf.CRF(state), crf.Sparse(ids)).unary
