"""Figures along a sequence. A long one is drawn in bins, so a million steps draw quickly."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from seqjax.chain import Chain, marginals, viterbi
from seqjax.data.ragged import Ragged
from seqjax.hmm.data import companions, frames
from seqjax.hmm.data.values import as_values, is_pandas
from seqjax.plot import style

_BINS, _TINT = 1000, 0.5  # the most bins along a sequence, and the strength of the shading


def trellis(
    chain: Chain,
    *,
    names: Sequence[Any] | None = None,
    tokens: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one chain's best path over its marginals, with `names` for its labels."""
    probs, best = np.asarray(marginals(chain)), np.asarray(viterbi(chain).labels)
    if probs.ndim != 2 or not len(probs):
        raise ValueError(f"unary has shape {probs.shape}; pass one sequence, (T, K), not empty")
    (length, size), firsts = probs.shape, _firsts(len(probs))
    ax = style.axes(ax, height=min(2.2 + size / 6, 6))
    box = -0.5, length - 0.5, size - 0.5, -0.5
    image = ax.imshow(
        _means(probs).T, "Blues", vmin=0, vmax=1, extent=box, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="Marginal probability")
    path = _shares(best, size)
    middles = (firsts + np.append(firsts[1:], length) - 1) / 2
    line = "o-" if length <= 60 else "-" if length <= 300 else "."
    usual = np.where(path.any(1), path.argmax(1), np.nan)
    ax.plot(middles, usual, line, color=style.ORANGE, markersize=6 if length <= 60 else 2)
    title = "Best path" if length <= _BINS else "Best path's usual label in each bin"
    ax.set(title=title, xlabel="Position", ylabel="Label")
    style.label_ticks(ax.yaxis, style.named(names, size))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if tokens is not None:
        style.label_ticks(
            ax.xaxis, style.named(tokens, length, "tokens"), rotation=90 * (length > 10)
        )
    return ax


def signal(
    values: Float[ArrayLike, "time *columns"] | str,
    states: Int[ArrayLike, " time"] | Float[ArrayLike, "time states"],
    *,
    times: Any = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a signal shaded by its states, `[T]`, or by their probabilities, `[T, K]`.

    A string is read as a genome, and drawn as its share of G and C. Columns share one scale; if
    their units differ, give each its own axes. pandas data are drawn against their index, or
    any against `times`. A panel's subjects are drawn one after another.
    """
    values, states, subjects = _end_to_end(values, states)
    if subjects and times is not None:
        raise ValueError("times are for one sequence; for a panel in time, use plot.subjects")
    genome, states = isinstance(values, str), np.asarray(states)
    numbers = _gc(values) if isinstance(values, str) else np.ma.array(values, float).filled(np.nan)
    if states.dtype.kind not in "biuf" or (states.ndim == 1 and (states % 1).any()):
        raise ValueError("states must be whole numbers, [T], or each state's probability, [T, K]")
    states = states.astype(int if states.ndim == 1 else float, copy=False)
    if (
        not numbers.ndim
        or not len(numbers)
        or states.shape[:1] != numbers.shape[:1]
        or states.ndim > 2
    ):
        raise ValueError(
            f"values has shape {numbers.shape} and states {states.shape}; pass one sequence, "
            "with a state for each step"
        )
    length, ax = len(numbers), style.axes(ax)
    size = (
        states.shape[1]
        if states.ndim == 2
        else max(states.max() + 1, 1, 0 if names is None else len(names))
    )
    tints = 1 - _TINT * (1 - style.colors(size)[:, :3])
    shares = _means(states) if states.ndim == 2 else _shares(states, size)
    times, known = _times(ax, values, times, length), frames.column_names(values)
    if subjects:
        shown = list(subjects.items())[:: -(-len(subjects) // 12)]
        ax.set_xticks(*zip(*shown, strict=True), **style.LITERAL)
        ax.set_xlabel("Subject")
    for column, dashes in zip(numbers.reshape(length, -1).T, itertools.cycle(["-", "--", ":"])):
        _draw(ax, times, column, dashes, genome)
    margin = np.median(np.diff(times[:_BINS])) / 2 if length > 1 else 0.5
    box = times[0] - margin, times[-1] + margin, *ax.get_ylim()
    if length > 2 and np.ptp(np.diff(times)):  # an image's pixels are evenly spaced
        steps = np.interp(np.linspace(*box[:2], 2 * _BINS), times, np.arange(length)).round()
        shares = shares[np.searchsorted(_firsts(length), steps, "right") - 1]
    shading = (1 - shares @ (1 - tints)).clip(0, 1)[None]
    ax.imshow(shading, extent=box, aspect="auto", interpolation="nearest")
    label = ", ".join(map(str, known)) if known else "Share of G and C" if genome else "Value"
    ax.set_ylabel(label, **style.LITERAL)
    style.key(ax, tints, style.named(names, size))
    return ax


def track(
    positions: Float[ArrayLike, "time 2"],
    states: Int[ArrayLike, " time"],
    *,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a route on a map, with the move from each position coloured by its state."""
    positions, states, _ = _end_to_end(positions, states)
    points, path = np.asarray(positions, float), np.asarray(states)
    if (
        points.shape[1:] != (2,)
        or path.dtype.kind not in "iu"
        or path.shape not in [(len(points),), (len(points) - 1,)]
    ):
        raise ValueError(
            f"positions has shape {points.shape} and states {path.shape}; pass (T, 2), and a whole "
            "number for each position or each move"
        )
    ax, size = (
        style.axes(ax, 5.5, 4.5),
        max(path.max(initial=0) + 1, 0 if names is None else len(names)),
    )
    colors = np.vstack([style.colors(size), [0.6, 0.6, 0.6, 1]])[path]  # grey for -1
    ax.add_collection(
        LineCollection(list(np.stack([points[:-1], points[1:]], 1)), colors=colors, linewidths=1)
    )
    ax.scatter(points[: len(path), 0], points[: len(path), 1], s=6, c=colors, linewidths=0)
    ax.set_aspect("equal", "datalim")
    ax.locator_params(nbins=5)
    for axis, name in zip(
        (ax.xaxis, ax.yaxis), frames.column_names(positions) or "xy", strict=True
    ):
        axis.set_label_text(str(name), **style.LITERAL)
    style.key(ax, style.colors(size)[:, :3], style.named(names, size))
    return ax


def _end_to_end(values: Any, states: Any) -> tuple[Any, Any, dict[int, str]]:
    """Join a panel's subjects with an empty row between, and say where each begins."""
    if not (found := frames.as_panel(values)):
        return values, states, {}
    table, panel = found
    states = frames.ungrouped(states) if frames.is_grouped(states) else states
    states = frames.aligned(states, table.index, "states") if is_pandas(states) else states
    if len(states := np.asarray(states)) != len(table):
        raise ValueError(f"got {len(states)} states; pass one for each of {len(table)} rows")
    if len(panel.lengths) == 1 and table.index.nlevels > 1:
        return table.set_axis(table.index.get_level_values(-1)), states, {}
    breaks, starts = panel.stops[:-1], panel.stops - panel.lengths + np.arange(len(panel.stops))
    numbers = np.insert(as_values(table).astype(float)[panel.order], breaks, np.nan, 0)
    states = np.insert(states[panel.order], breaks, -1 if states.ndim == 1 else 0, 0)
    joined = frames.labelled(numbers, None, frames.column_names(table))
    return joined, states, dict(zip(starts.tolist(), map(str, panel.subjects), strict=True))


def _times(ax: Axes, values: Any, times: Any, length: int) -> Float[np.ndarray, " time"]:
    """Label the axis of time, and return each step's place on it."""
    index = values.index if hasattr(values, "iloc") else None
    if times is not None:
        times = (
            frames.aligned(times, index, "times")
            if is_pandas(values) and is_pandas(times)
            else times
        )
        if len(times) != length:
            raise ValueError(f"got {len(times)} times; pass one for each of {length} steps")
        companions.gaps(Ragged(as_values(times), np.array([length])))  # checks the times
        ax.set_xlabel(str(getattr(times, "name", None) or "Time"), **style.LITERAL)
        return (
            _dates(ax, times) if np.asarray(times).dtype.kind in "MO" else np.asarray(times, float)
        )
    ax.set_xlabel(str(getattr(index, "name", None) or "Position"), **style.LITERAL)
    if index is None:
        return np.arange(length, dtype=float)
    index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
    if index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique:
        if index.dtype.kind != "M":
            return np.asarray(index, float)
        ax.set_xlabel(str(index.name or "Time"), **style.LITERAL)
        return _dates(ax, index.tz_localize(None))
    style.label_ticks(ax.xaxis, list(map(str, index)), 5)
    return np.arange(length, dtype=float)


def _dates(ax: Axes, times: Any) -> Float[np.ndarray, " time"]:
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return dates.date2num(np.asarray(times))


def _draw(
    ax: Axes, times: np.ndarray, values: Float[np.ndarray, " time"], dashes: str, smooth: bool
) -> None:
    firsts = _firsts(len(values), min(200, len(values) // 20 + 1) if smooth else _BINS)
    if not smooth and len(firsts) < len(values):
        # The line passes through each bin's extremes, as one through every value would.
        bounds = np.column_stack([bound.reduceat(values, firsts) for bound in (np.fmin, np.fmax)])
        ax.plot(
            times[firsts].repeat(2),
            bounds.ravel(),
            color="black",
            linestyle=dashes,
            linewidth=0.5,
            marker=",",
        )
        return
    present = np.add.reduceat(~np.isnan(values), firsts, dtype=float)
    means = np.add.reduceat(np.nan_to_num(values), firsts) / np.where(present, present, np.nan)
    ax.plot(
        (times[firsts] + times[np.append(firsts[1:], len(values)) - 1]) / 2,
        means,
        dashes,
        color="black",
        linewidth=0.8,
        marker=".",
        markevery=np.convolve(present > 0, [1, 3, 1])[1:-1] == 3,  # a line skips a lone reading
        markersize=3,
    )


def _gc(genome: str) -> Float[np.ndarray, " time"]:
    bases = np.frombuffer(genome.encode("ascii", "replace").upper(), "S1")
    if not np.isin(bases, np.frombuffer(b"ACGTURYSWKMBDVNH-", "S1")).all():
        raise ValueError("a string is drawn as a genome; for other symbols, pass a number for each")
    known = np.isin(bases, np.frombuffer(b"ACGTU", "S1"))
    return np.where(known, np.isin(bases, [b"G", b"C"]), np.nan)


def _firsts(length: int, bins: int = _BINS) -> Int[np.ndarray, " bins"]:
    count = min(bins, length)
    return np.arange(count) * length // count


def _means(rows: np.ndarray) -> np.ndarray:
    firsts = _firsts(len(rows))
    return np.add.reduceat(rows, firsts) / np.diff(firsts, append=len(rows))[:, None]


def _shares(states: Int[np.ndarray, " time"], size: int) -> Float[np.ndarray, "bins states"]:
    """Return each state's share of each bin; -1 counts for none."""
    parts = np.split(states + 1, _firsts(len(states))[1:])
    return np.array([np.bincount(part, minlength=size + 1)[1:] / len(part) for part in parts])
