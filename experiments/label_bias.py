"""Label bias: an MEMM cannot take back a choice that later evidence contradicts, and a CRF can.

Run `python -m experiments.label_bias`. Each sequence spells "rib" or "rob" through states of its
own, and some letters are misread. The two words part at the first letter, which cannot tell them
apart. After that each state has one successor, so an MEMM gives it all the probability whatever
the letter.
"""

import numpy as np

from experiments.corpora import Corpus
from experiments.plotting import figure
from seqjax import crf, losses
from seqjax.tagger import Tagger

WORDS = "rib", "rob"
SHARES = 0.55, 0.45
LETTERS = "riob"
NOISES = 0.0, 0.05, 0.1, 0.2, 0.3, 0.4


def simulate(random: np.random.Generator, count: int, noise: float) -> Corpus:
    """Draw words, and replace each letter by one of the other three with probability `noise`."""
    words = random.choice(WORDS, count, p=SHARES)
    true = np.array([[LETTERS.index(letter) for letter in word] for word in words])
    slips = (random.random(true.shape) < noise) * random.integers(1, 4, true.shape)
    seen = np.array(list(LETTERS))[(true + slips) % 4]
    return Corpus(seen.tolist(), [_states(word) for word in words])


def errors(noise: float, seed: int = 0) -> dict[str, float]:
    """Return the share of test words that each model gets wrong."""
    random = np.random.default_rng(seed)
    train, test = simulate(random, 2000, noise), simulate(random, 2000, noise)
    found = {}
    for name, loss in ("MEMM", losses.memm), ("CRF", losses.crf):
        tagger = Tagger.train(*train, template="U:%x[0,0]\nB", trainer=crf.LBFGS(loss=loss))
        found[name] = tagger.tag(test.sentences)
    # Only the middle letter tells; where it is neither vowel, the commoner word is the best guess.
    found["Best possible"] = [_states(WORDS[letters[1] == "o"]) for letters in test.sentences]
    return {name: np.not_equal(paths, test.labels).any(1).mean() for name, paths in found.items()}


def _states(word: str) -> list[str]:
    return [f"{word}{place}" for place in range(len(word))]


def main() -> None:
    """Print and plot the errors at each level of noise."""
    rows = [errors(noise) for noise in NOISES]
    print("| Misread letters |", " | ".join(rows[0]), "|\n" + "| --- " * 4 + "|")
    for noise, row in zip(NOISES, rows, strict=True):
        print(f"| {noise:.0%} |", " | ".join(f"{error:.1%}" for error in row.values()), "|")
    with figure("label_bias") as axes:
        for name, style in zip(rows[0], ["o-", "o-", "k:"], strict=True):
            axes.plot(100 * np.array(NOISES), [100 * row[name] for row in rows], style, label=name)
        axes.set(xlabel="Misread letters, %", ylabel="Wrong words, %", title="rib or rob?")
        axes.legend()


if __name__ == "__main__":
    main()
