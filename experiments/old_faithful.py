"""Gaussian HMMs for the waits between eruptions of Old Faithful, started from the data."""

import jax
import numpy as np
from scipy import stats

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm


def load() -> np.ndarray:
    """Return the waiting times in minutes."""
    return np.genfromtxt(fetch("series/geyser.csv"), delimiter=",", names=True)["waiting"]


def fit(waits: np.ndarray, num_states: int, seed: int = 0) -> hmm.Fit:
    """Fit with the default options."""
    return hmm.fit(jax.random.key(seed), waits, num_states, hmm.Gaussian)


def main() -> None:
    """Fit two and three states from five keys, and plot the first fit of each."""
    waits = load()
    grid = np.linspace(40, 110, 300)
    with figure("old_faithful", 1, 2, sharey=True) as panels:
        for panel, size in zip(panels, (2, 3), strict=True):
            fits = [fit(waits, size, seed) for seed in range(5)]
            scores = np.array([each.log_likelihoods[-1] for each in fits])
            print(f"{size} states: log-likelihoods {scores.round(4)}")
            model = hmm.sort_states(fits[0].model)
            normals = stats.norm(model.emission.means, np.sqrt(model.emission.covariances[:, 0]))
            densities = hmm.stationary(model)[:, None] * normals.pdf(grid)
            panel.hist(waits, np.arange(40.5, 112, 3), density=True, color="lightgrey")
            panel.plot(grid, densities.T, label=[f"State {k}" for k in range(size)])
            panel.plot(grid, densities.sum(0), "k--", linewidth=1, label="All states")
            panel.set(title=f"Old Faithful, {size} states", xlabel="Wait (minutes)")
            panel.legend()
        panels[0].set(ylabel="Density")


if __name__ == "__main__":
    main()
