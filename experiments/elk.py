"""Four elk, encamped or exploring: moveHMM's example, from positions alone."""

import time

import jax
import numpy as np
import pandas as pd
import rdata

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm, plot

STEPS = hmm.ZeroInflated.family(base=hmm.Gamma)
MOVEMENT = hmm.Independent.family(parts=[STEPS, hmm.VonMises])
NAMES = "Encamped", "Exploring"


def load() -> list[pd.DataFrame]:
    """Return each elk's positions and steps in km, its turns, and its distance from water."""
    elk = rdata.read_rda(fetch("series/elk_data.RData"), default_encoding="ascii")["elk_data"]
    water = (elk.dist_water - elk.dist_water.mean()) / elk.dist_water.std()
    elk = elk.assign(x=elk.Easting / 1000, y=elk.Northing / 1000, water=water)
    tracks = []
    for _, track in elk.groupby("ID", observed=True):
        moves = np.diff(track.x + 1j * track.y, append=np.nan)
        turns = np.angle(np.exp(1j * np.diff(np.angle(moves), prepend=np.nan)))
        tracks.append(track.assign(step=abs(moves), turn=turns).reset_index(drop=True))
    return tracks


def columns(tracks: list[pd.DataFrame]) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    """Return the observations, and the inputs to the transitions."""
    return [track[["step", "turn"]] for track in tracks], [track[["water"]] for track in tracks]


def main() -> None:
    """Fit, tabulate, and plot the tracks and the checks."""
    moves, water = columns(tracks := load())
    fit = hmm.fit(jax.random.key(0), moves, 2, MOVEMENT, inputs=water)
    model = hmm.sort_states(fit.model)
    began = time.perf_counter()
    hmm.standard_errors(model, moves, inputs=water)
    print(f"Standard errors took {time.perf_counter() - began:.1f} s, with their compilation")
    print(hmm.summary(fit._replace(model=model), moves, inputs=water))

    paths, residuals = (call(model, moves, inputs=water) for call in (hmm.decode, hmm.residuals))
    with figure("elk_tracks", 2, 2) as maps:
        for ax, track, path in zip(maps.flat, tracks, paths, strict=True):
            plot.track(track[["x", "y"]], path, names=NAMES, ax=ax).set(title=f"{track.ID[0]}, km")
    with figure("elk_checks", 3, 2) as ((steps, turns), (normal, lags), (switching, series)):
        for ax, column in (steps, "step"), (turns, "turn"):
            plot.densities(model, moves, inputs=water, column=column, names=NAMES, ax=ax)
        plot.qq(residuals, ax=normal)
        plot.autocorrelation(residuals, ax=lags)
        plot.transition_curves(model, moves, inputs=water, names=NAMES, ax=switching)
        plot.signal(tracks[0].step, paths[0], names=NAMES, ax=series).set(xlabel="Day")


if __name__ == "__main__":
    main()
