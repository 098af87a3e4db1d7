"""Poisson HMMs for the yearly count of major earthquakes, as in Zucchini and MacDonald."""

import jax
import numpy as np

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm


def load() -> np.ndarray:
    """Return the counts for 1900 to 2006."""
    return np.array(fetch("series/earthquakes.txt").read_text("ascii").split(), int)


def fit_from(rates: list[float], stay: float, counts: np.ndarray) -> hmm.Fit:
    """Run Baum-Welch from one of the book's starting points."""
    size = len(rates)
    transition = np.where(np.eye(size), stay, (1 - stay) / (size - 1))
    start = hmm.HMM.from_probs(np.full(size, 1 / size), transition, hmm.Poisson(rates))
    return hmm.baum_welch(start, counts, max_iter=60, tol=0)


def main() -> None:
    """Fit, choose the number of states, and plot."""
    counts = load()
    for fit in (fit_from([10, 30], 0.9, counts), fit_from([10, 20, 30], 0.8, counts)):
        history, rates = fit.log_likelihoods, fit.model.emission.rates
        print(f"{len(rates)} states: {history[:3].round(4)} ... {history[-1]:.4f}; rates {rates}")
    candidates = hmm.sweep(jax.random.key(0), counts, range(1, 6), hmm.Poisson)
    for each in candidates:
        print(f"{each.num_states} states: AIC {each.aic:.1f}, BIC {each.bic:.1f}")
    chosen = min(candidates, key=lambda each: each.bic)
    print(f"BIC chooses {chosen.num_states} states")
    # The book's models start from their stationary distribution, which costs no parameters.
    fewer = hmm.sweep(jax.random.key(0), counts, range(1, 6), hmm.Poisson, initial="stationary")
    bics = np.array([each.bic for each in fewer])
    print(f"From a stationary start: {bics.round(1)}, so {bics.argmin() + 1} states")

    model, years = chosen.fit.model, 1900 + np.arange(len(counts))
    with figure("earthquakes", 1, 2, width_ratios=[3, 1]) as (left, right):
        left.plot(years, counts, ".-", color="grey", linewidth=0.6, label="Count")
        rates = model.emission.rates[hmm.decode(model, counts)]
        left.step(years, rates, where="mid", label=f"Decoded rate, {model.num_states} states")
        left.set(title="Major earthquakes", xlabel="Year", ylabel="Earthquakes")
        left.legend()
        sizes = [each.num_states for each in candidates]
        right.plot(sizes, [each.aic for each in candidates], "o-", label="AIC")
        right.plot(sizes, [each.bic for each in candidates], "s-", label="BIC")
        right.set(title="Lower is better", xlabel="States", xticks=sizes)
        right.legend()


if __name__ == "__main__":
    main()
