"""Figures that show whether an HMM suits its data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes

from seqjax.checks import require_counts
from seqjax.hmm import HMM
from seqjax.hmm.analysis import predictive
from seqjax.hmm.data import frames
from seqjax.hmm.data.encoding import read
from seqjax.hmm.data.reading import by_subject
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import overrides
from seqjax.hmm.emissions.parts import columns_of, output_columns
from seqjax.hmm.precision import in_float64
from seqjax.hmm.queries.inference import posteriors
from seqjax.hmm.queries.running import by_position
from seqjax.plot import style

# Density points for each bin; steps to average covariates over; the most dots in a Q-Q plot.
_FINER, _ROWS, _POINTS = 6, 100, 2000


@in_float64
def densities(
    model: HMM,
    sequences: Any,
    *,
    column: int | str = 0,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    bins: Any = 30,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one column's histogram, each state's share of the density, and their sum.

    `bins` is a number of bins, or their edges. With covariates, each state's density is averaged
    over the steps in that state.
    """
    dataset, outputs = (
        read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times),
        output_columns(model.emission),
    )
    dataset.require_data()
    known = dataset.source.columns
    number = style.column_number(column, known, outputs)
    rows = dataset.observations.values
    values = rows.reshape(len(rows), -1)[:, number]
    seen = ~np.isnan(values) & ~missing.steps(model.emission, rows)
    shares = by_position(posteriors, model, dataset)[seen]
    [part] = (part for part, own in columns_of(model.emission).values() if number in own)
    edges, grid = _edges(values[seen], bins, part._is_discrete)
    places = (grid[1:] + grid[:-1]) / 2
    if overrides(model.emission, "cdf") or rows.ndim > 1:
        curves = np.diff(
            _cdfs(model, rows[seen], shares, grid)[..., outputs.index(number)]
        ) / np.diff(grid)
    else:
        curves = np.exp(np.asarray(model.emission.log_density(places))).T
    curves, ax = curves * shares.mean(0)[:, None], style.axes(ax, 6.5, 3.5)
    heights = np.histogram(values[seen], edges)[0] / seen.sum() / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color="0.85")
    marker = "." if part._is_discrete else ""
    lines = [
        ax.plot(places, y, color=c, marker=marker)[0]
        for y, c in zip(curves, style.colors(len(curves)), strict=True)
    ]
    lines += ax.plot(places, curves.sum(0), "k--", linewidth=1)
    style.legend(ax, lines, [*style.named(names, len(curves)), "All"], title="State")
    ax.set(ylabel="Density", ylim=(0, min(ax.get_ylim()[1], 1.5 * heights.max())))
    ax.set_xlabel(str(known[number]) if known else "Value", **style.LITERAL)
    return ax


def qq(residuals: Any, *, ax: Axes | None = None) -> Axes:
    """Draw residuals against normal quantiles, with a pointwise band of 95%."""
    ax = style.axes(ax, 5, 4)

    def draw(sequences: list[np.ndarray], color: Any) -> Any:
        values = np.sort(np.concatenate(sequences))
        count = np.count_nonzero(~np.isnan(values))
        ends = scipy.special.ndtri(1 / (count + 1))
        thinned = scipy.special.ndtr(np.linspace(ends, -ends, _POINTS)) * (count + 1)
        ranks = (
            np.arange(1, count + 1) if count <= _POINTS else np.unique(thinned.round()).astype(int)
        )
        low, middle, high = (
            scipy.special.ndtri(scipy.special.betaincinv(ranks, count + 1 - ranks, p))
            for p in (0.025, 0.5, 0.975)
        )
        ax.fill_between(middle, low, high, color="0.88", linewidth=0, zorder=0)
        return ax.plot(middle, values[ranks - 1], ".", color=color, markersize=3)[0]

    _each_column(ax, residuals, draw)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel="Normal quantile", ylabel="Residual")
    return ax


def autocorrelation(residuals: Any, *, max_lag: int = 30, ax: Axes | None = None) -> Axes:
    """Draw the residuals' autocorrelation, with the 95% band for independent residuals."""
    require_counts(1, max_lag=max_lag)
    ax, lags = style.axes(ax, 6.5), np.arange(1, max_lag + 1)

    def draw(sequences: list[np.ndarray], color: Any) -> Any:
        apart = np.concatenate([np.append(x, np.full(max_lag, np.nan)) for x in sequences])
        gaps, count = np.nan_to_num(apart - np.nanmean(apart)), np.count_nonzero(~np.isnan(apart))
        found = np.array([gaps[lag:] @ gaps[:-lag] for lag in lags]) / (gaps @ gaps or np.nan)
        ax.axhspan(-1.96 / count**0.5, 1.96 / count**0.5, color="0.88", linewidth=0, zorder=0)
        return ax.plot(lags, found, "o-", color=color, markersize=3, linewidth=0.6)[0]

    _each_column(ax, residuals, draw)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="Lag", ylabel="Autocorrelation")
    return ax


def _each_column(ax: Axes, residuals: Any, draw: Any) -> None:
    """Call `draw(one column of each sequence, colour)`, and add a legend if there are several."""
    several = isinstance(residuals, list | tuple) and any(map(np.ndim, residuals))
    is_panel = frames.as_panel(residuals, in_order=False) is not None
    given = by_subject(residuals, None) if several or is_panel else [residuals]
    tables = [np.asarray(x, float) for x in given]
    tables = [x[:, None] if x.ndim == 1 else x for x in tables]
    if any(x.ndim != 2 for x in tables) or np.isnan(np.concatenate(tables)).all(0).any():
        raise ValueError("pass what hmm.residuals returns, with some values in every column")
    colors = style.colors(tables[0].shape[1])
    lines = [draw([x[:, n] for x in tables], color) for n, color in enumerate(colors)]
    if len(lines) > 1:
        style.legend(ax, lines, style.named(frames.column_names(given[0]), len(lines)))


def _edges(values: np.ndarray, bins: Any, is_discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the histogram's edges, and those of the cells over which to average a density."""
    edges = np.histogram_bin_edges(values, bins)
    if not is_discrete:
        return edges, np.linspace(edges[0], edges[-1], _FINER * len(edges))
    if not np.ndim(bins):
        width = np.ceil((np.ptp(values) + 1) / (2 * len(edges)))
        edges = np.arange(values.min() - 0.5, values.max() + width, width)
    return edges, np.unique(np.floor(edges)) + 0.5


def _cdfs(model: HMM, rows: np.ndarray, shares: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return each state's distribution function at the points of a grid, `[K, points, outputs]`."""
    count, found = _ROWS if len(output_columns(model.emission)) < rows[0].size else 1, []
    for state, weights in enumerate(shares.T):
        typical = np.searchsorted(
            weights.cumsum(), (np.arange(count) + 0.5) / count * weights.sum()
        )
        pairs = predictive.with_outputs(
            model.emission, np.tile(rows[typical].T, len(grid)).T, grid.repeat(count)[:, None]
        )
        certain = np.tile(np.eye(model.num_states)[state], (len(pairs), 1))
        found.append(
            np.nanmean(predictive.cdf(model, certain, pairs).reshape(len(grid), count, -1), 1)
        )
    return np.array(found)
