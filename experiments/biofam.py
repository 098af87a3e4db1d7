"""Family lives in three channels: seqHMM's example, from a long data frame."""

import jax
import numpy as np
import pandas as pd

from experiments import panels
from experiments.plotting import figure
from seqjax import hmm, plot

CHANNELS = hmm.Independent.family(parts=[hmm.Categorical] * 3)
ONWARD = np.triu(np.ones((5, 5), bool))


def stages(frame: pd.DataFrame, seed: int = 0) -> hmm.Fit:
    """Fit five stages of life, none of which is returned to."""
    return hmm.fit(jax.random.key(seed), frame, 5, CHANNELS, transition=ONWARD)


def described(model: hmm.HMM) -> list[str]:
    """Name each state by its likeliest symbol in each channel."""
    words = [np.take(part.alphabet, part.probs.argmax(1)) for part in model.emission.parts]
    return [", ".join(each) for each in zip(*words, strict=True)]


def main() -> None:
    """Fit, tabulate and plot."""
    fit = stages(frame := panels.biofam())
    print(hmm.summary(fit, frame, count="subjects"))

    names = described(fit.model)
    with figure("biofam", 3) as (channel, rows, shares):
        plot.subjects(frame.married, ax=channel).set(title="Marriage, as observed")
        plot.subjects(hmm.decode(fit.model, frame), names=names, ax=rows).set(title="Stages")
        plot.prevalence(fit, frame, names=names, ax=shares)


if __name__ == "__main__":
    main()
