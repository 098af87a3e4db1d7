"""Four elk, encamped or exploring: moveHMM's example, from positions alone."""

import jax
import numpy as np
import pandas as pd
import rdata

from experiments.datasets import fetch
from experiments.plotting import figure
from seqjax import hmm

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
    """Fit, and plot the tracks and the long-run shares."""
    moves, water = columns(tracks := load())
    fit = hmm.fit(jax.random.key(0), moves, 2, MOVEMENT, inputs=water)
    model = hmm.sort_states(fit.model)
    steps, turns = model.emission.parts
    print(f"Log-likelihood {fit.log_likelihoods[-1]:.3f}, {fit.stop_reason}")
    print(f"Steps: means {steps.base.means}, deviations {steps.base.deviations}")
    print(f"Turns: means {turns.locations}, concentrations {turns.concentrations}")

    paths = hmm.decode(model, moves, inputs=water)
    with figure("elk", 1, 5, width_ratios=[1, 1, 1, 1, 1.3]) as (*maps, shares):
        for ax, track, path in zip(maps, tracks, paths, strict=True):
            for t, state in enumerate(path[:-1]):
                ax.plot(track.x[t : t + 2], track.y[t : t + 2], color=f"C{state}", linewidth=1)
            ax.set(title=track.ID[0], xlabel="Easting, km")
            ax.set_aspect("equal", "datalim")
        maps[0].set(ylabel="Northing, km")
        grid = np.linspace(-1, 4)
        shares.plot(grid, [hmm.stationary(model, inputs=x) for x in grid], label=NAMES)
        shares.set(title="Long-run share", xlabel="Distance from water, standardised")
        shares.legend()


if __name__ == "__main__":
    main()
