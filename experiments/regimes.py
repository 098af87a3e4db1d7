"""Regimes in the federal funds rate, in US growth (Hamilton 1989), and in the S&P 500."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp
from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm, plot

RATES = np.array(fedfunds)
STATA = {"initial": "stationary", "shared": "covariances"}
GROWTH = hmm.lagged(rgnp, 4)[4:]

HISTORIES = np.array(list(itertools.product([0, 1], repeat=5)))  # this regime, then the last four
FOLLOWS = (HISTORIES[:, None, :-1] == HISTORIES[None, :, 1:]).all(-1)
ROUGH = {"means": [0.0, 1.0], "stays": [1.0, 1.0], "lags": [0.0] * 4, "log_variance": 0.0}


def hamilton(params: dict) -> hmm.HMM:
    """Return an AR(4) about a mean that switches, as an HMM over the last five regimes."""
    means, lags = params["means"][HISTORIES], params["lags"]
    stays, now = jax.nn.sigmoid(params["stays"]), HISTORIES[:, 0]
    moves = jnp.where(now[:, None] == now[None], stays[now, None], 1 - stays[now, None])
    emission = hmm.Regression(
        weights=jnp.broadcast_to(lags, (32, 1, 4)),
        biases=(means[:, 0] - means[:, 1:] @ lags)[:, None],
        covariances=jnp.full((32, 1, 1), jnp.exp(params["log_variance"])),
        lags=4,
    )
    return hmm.HMM.from_probs("stationary", moves * FOLLOWS, emission)


def fit_rates() -> hmm.Fit:
    """Fit two means with one variance, as Stata's manual does."""
    return hmm.fit(jax.random.key(0), RATES, 2, hmm.Gaussian, **STATA)


def returns() -> pd.Series:
    """Return the S&P 500's daily log returns, oldest first."""
    prices = pd.read_csv(fetch("series/sp500.csv"), index_col="date", parse_dates=True).close
    return np.log(prices.sort_index()).diff().dropna()


def fit_market(series: pd.Series) -> hmm.HMM:
    """Return four regimes, from the calmest to the crisis."""
    model = hmm.fit(jax.random.key(0), series, 4, hmm.Gaussian).model
    return hmm.sort_states(model, key=model.emission.covariances)


def main() -> None:
    """Fit all three, and shade each series by its regimes."""
    rates = fit_rates()
    model = hmm.sort_states(rates.model)
    print(hmm.summary(rates._replace(model=model), RATES, **STATA))

    growth = hmm.fit_parameters(hamilton, ROUGH, GROWTH)
    print(f"Hamilton: {growth.log_likelihoods[-1]:.4f}, {growth.params}")
    regimes = hmm.smooth(growth.model, GROWTH) @ np.eye(2)[HISTORIES[:, 0]]

    daily = returns()
    for name, series in ("fractions", daily), ("percent", 100 * daily):
        market = fit_market(series)
        print(f"S&P 500 as {name}: stays of {hmm.dwell_times(market)} days")

    with figure("regimes", 3) as (top, middle, bottom):
        plot.signal(RATES, hmm.smooth(model, RATES), names=["Low", "High"], ax=top)
        top.set(title="Federal funds rate", xlabel="Quarters from mid-1954", ylabel="Percent")
        plot.signal(GROWTH[:, 0], regimes, names=["Recession", "Expansion"], ax=middle)
        middle.set(title="Growth of US GNP", xlabel="Quarters from 1952", ylabel="Percent")
        names = ["Calm", "Usual", "Nervous", "Crisis"]
        plot.signal(series, hmm.smooth(market, series), names=names, ax=bottom)
        bottom.set(title="S&P 500 log returns", xlabel="Year", ylabel="Percent")


if __name__ == "__main__":
    main()
