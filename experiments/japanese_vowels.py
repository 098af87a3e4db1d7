"""Identify nine speakers from speech features, with a three-state Gaussian HMM for each."""

import jax
import numpy as np

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm

TRAIN_SPEAKERS = np.repeat(range(9), 30)
TEST_SPEAKERS = np.repeat(range(9), [31, 35, 88, 44, 29, 24, 40, 50, 29])


def load(name: str) -> list[np.ndarray]:
    """Return the utterances of a file, in which a row of ones ends each."""
    rows = np.loadtxt(fetch(f"japanese_vowels/{name}"))
    ends = np.flatnonzero((rows == 1).all(1))
    return [utterance[:-1] for utterance in np.split(rows, ends + 1)[:-1]]


def speech_options(family: type[hmm.Emission], utterances: list[np.ndarray]) -> dict:
    """Go from left to right, and shrink each state's covariance towards the speaker's own."""
    covariance = np.cov(np.concatenate(utterances).T)
    target = covariance if family is hmm.Gaussian else covariance.diagonal()
    return {
        "initial": [1, 0, 0],
        "transition": [[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]],
        "prior": hmm.Prior(covariance=target, covariance_weight=30),
    }


def identify(family: type[hmm.Emission], seed: int = 0, *, plain: bool = False) -> np.ndarray:
    """Return the speaker whose model best explains each test utterance."""
    train, test, scores = load("ae.train"), load("ae.test"), []
    for speaker, key in enumerate(jax.random.split(jax.random.key(seed), 9)):
        own = [train[i] for i in np.flatnonzero(speaker == TRAIN_SPEAKERS)]
        fit = hmm.fit(key, own, 3, family, **({} if plain else speech_options(family, own)))
        scores.append(hmm.log_likelihood(fit.model, test))
    return np.argmax(scores, 0)


def main() -> None:
    """Run both families from three keys, and plot the first key's confusions."""
    with figure("japanese_vowels", 1, 2) as panels:
        for panel, family in zip(panels, (hmm.DiagonalGaussian, hmm.Gaussian), strict=True):
            guesses = np.array([identify(family, seed) for seed in range(3)])
            right = (guesses == TEST_SPEAKERS).sum(1)
            plain = np.sum([identify(family, s, plain=True) == TEST_SPEAKERS for s in range(3)], 1)
            print(f"{family.__name__}: {right} of {len(TEST_SPEAKERS)}; by default options {plain}")
            confusion = np.bincount(9 * TEST_SPEAKERS + guesses[0], minlength=81).reshape(9, 9)
            shares = confusion / confusion.sum(1, keepdims=True)
            panel.imshow(shares, "Blues", vmax=1.8, extent=(0.5, 9.5, 9.5, 0.5), aspect="auto")
            for true, guess in np.argwhere(confusion):
                panel.text(guess + 1, true + 1, confusion[true, guess], ha="center", va="center")
            panel.set(
                title=f"{family.__name__}: {right[0]} right", xlabel="Guess", ylabel="Speaker"
            )
            panel.set(xticks=range(1, 10), yticks=range(1, 10))


if __name__ == "__main__":
    main()
