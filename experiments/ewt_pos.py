"""Part-of-speech tags on English EWT: a counted HMM, logistic regression and the CRF.

Run `python -m experiments.ewt_pos`. Each model is trained on the training file alone.
"""

import itertools
from collections import Counter

import numpy as np

from experiments.corpora import Corpus, ewt
from seqjax import crf, hmm, testing
from seqjax.tagger import Tagger
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.features import Features

SMOOTHING = 0.01
BATCH = 32


def tag_with_hmm(train: Corpus, sentences: list[list[str]]) -> list[list[str]]:
    """Count an HMM. Words seen once stand in for unseen ones, and share one symbol with them."""
    counts = Counter(itertools.chain(*train.sentences))
    symbols = {word: n for n, word in enumerate((w for w, c in counts.items() if c > 1), 1)}
    tags = sorted(set(itertools.chain(*train.labels)))

    def encode(sentences: list[list[str]]) -> list[np.ndarray]:
        return [np.array([symbols.get(word, 0) for word in words]) for words in sentences]

    states = [np.searchsorted(tags, row) for row in train.labels]
    prior = hmm.Prior.smoothing(SMOOTHING)
    model = hmm.fit_supervised(
        encode(train.sentences), states, len(tags), hmm.Categorical, prior=prior
    )
    return [[tags[state] for state in path] for path in hmm.decode(model, encode(sentences))]


def check_gradient(tagger: Tagger, batch: Corpus) -> None:
    """Check the derivatives at the trained weights, over the features that the batch has."""
    features, encoded = Features(Builtin()).grow(batch.sentences)
    trained = dict(zip(tagger.state_features, tagger.model.state, strict=True))
    unseen = np.zeros_like(tagger.model.state[0])
    state = np.array([trained.get(name, unseen) for name in features.state.names])
    weights = crf.CRF(state, tagger.model.transition)

    mask = np.arange(encoded.lengths.max()) < encoded.lengths[:, None]
    ids, labels = np.full((*mask.shape, encoded.ids.shape[1]), -1), np.full(mask.shape, -1)
    ids[mask] = encoded.ids
    labels[mask] = [tagger.labels.index(label) for label in itertools.chain(*batch.labels)]
    check = testing.check_gradient(
        lambda weights: crf.to_chain(weights, crf.Sparse(ids), mask), weights, labels
    )
    print(f"\nGradient check on {len(mask)} test sentences, {mask.sum()} tokens:")
    print(f"  |gradient - (empirical - expected)| is at most {check.gradient_error:.1e}")
    print(f"  |Hessian + covariance| along random directions is at most {check.hessian_error:.1e}")
    i, j = np.unravel_index(np.abs(check.gradient.transition).argmax(), weights.transition.shape)
    gradient, empirical, expected = (float(part.transition[i, j]) for part in check[:3])
    print(
        f"  {tagger.labels[i]} -> {tagger.labels[j]}: gradient {gradient:.4f}, "
        f"empirical {empirical:.4f}, expected {expected:.4f}"
    )


def main() -> None:
    """Print each model's accuracy on the test file, and the gradient check."""
    train, test = ewt("train"), ewt("test")
    known = set(itertools.chain(*train.sentences))
    unseen = np.array([word not in known for word in itertools.chain(*test.sentences)])
    print(f"{len(unseen):,} test tokens, of which {unseen.sum():,} are unseen words\n")
    print("| Model | Accuracy | On unseen words |\n| --- | --- | --- |")

    def report(name: str, found: list[list[str]]) -> None:
        right = np.concatenate(found) == np.concatenate(test.labels)
        print(f"| {name} | {right.mean():.2%} | {right[unseen].mean():.2%} |", flush=True)

    report("Counted HMM", tag_with_hmm(train, test.sentences))
    report("Logistic regression", Tagger.train(*train, transitions=False).tag(test.sentences))
    tagger = Tagger.train(*train)
    report("CRF", tagger.tag(test.sentences))
    check_gradient(tagger, Corpus(test.sentences[:BATCH], test.labels[:BATCH]))


if __name__ == "__main__":
    main()
