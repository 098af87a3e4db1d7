"""Heart grafts seen at uneven times: msm's two models, from a long data frame."""

import jax
import numpy as np
import pandas as pd

from experiments import panels
from experiments.plotting import figure
from seqjax import hmm, plot

NAMES = "Well", "Mild", "Severe", "Dead"
ONWARD = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
BACK = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
READINGS = np.array([[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]], bool)


def misread(frame: pd.DataFrame, seed: int = 0) -> tuple[hmm.Fit, object]:
    """Fit a disease that only worsens, but may be misread. Every graft begins well."""
    readings = frame.state.mask(frame.firstobs == 1).groupby(frame.PTNUM)
    family = hmm.Categorical.family(probs=READINGS)
    options = {"initial": [1, 0, 0, 0], "intensities": ONWARD, "exact": [3], "times": frame.years}
    return hmm.fit(jax.random.key(seed), readings, 4, family, **options), readings


def by_sex(frame: pd.DataFrame, seed: int = 0) -> tuple[hmm.Fit, object]:
    """Fit the states as they were read, with sex on every intensity."""
    readings, family = frame.groupby("PTNUM").state, hmm.Categorical.family(probs=np.eye(4))
    options = {"initial": [1, 0, 0, 0], "intensities": ONWARD | BACK, "exact": [3]}
    data = {"times": frame.years, "inputs": frame[["sex"]]}
    return hmm.fit(jax.random.key(seed), readings, 4, family, **options, **data), readings


def main() -> None:
    """Fit both, tabulate them, and plot the first."""
    frame = panels.cav()
    fit, readings = by_sex(frame)
    print(hmm.summary(fit, readings, times=frame.years, inputs=frame[["sex"]], count="subjects"))

    fit, readings = misread(frame)
    print(hmm.summary(fit, readings, times=frame.years, count="subjects"))
    stays = hmm.confidence_intervals(
        fit, readings, times=frame.years, of=hmm.dwell_times, within="positive"
    )
    print(pd.DataFrame({"Mean stay": hmm.dwell_times(fit.model), **stays._asdict()}, NAMES))
    print(
        "After ten years:", pd.DataFrame(hmm.transition_over(fit.model, 10), NAMES, NAMES), sep="\n"
    )

    states = hmm.decode(fit.model, readings, times=frame.years).groupby(frame.PTNUM)
    with figure("cav", 2, 2) as ((rows, shares), (diagram, table)):
        plot.subjects(states, times=frame.years, names=NAMES, absorbing=[3], ax=rows)
        plot.prevalence(fit, readings, times=frame.years, names=NAMES, ax=shares)
        plot.state_diagram(fit.model, names=NAMES, ax=diagram)
        plot.transitions(fit.model, names=NAMES, ax=table)


if __name__ == "__main__":
    main()
