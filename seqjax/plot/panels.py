"""Figures of many subjects at once."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from seqjax import hmm
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import companions, frames, reading
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.reading import Expected, Source
from seqjax.hmm.data.values import is_dated, is_pandas
from seqjax.hmm.dynamics.drivers import Drivers
from seqjax.hmm.fitting.specification import problem
from seqjax.hmm.queries.inference import drawn_states, posteriors
from seqjax.hmm.queries.running import by_position
from seqjax.plot import style

# The image's resolution; the points along a curve; the posterior paths for each subject.
_PIXELS, _POINTS, _DRAWS = 600, 80, 16
_CELLS = 2**20  # subjects × points, beyond which the expected shares are those of a sample


def subjects(
    states: Any,
    *,
    times: Any = None,
    names: Sequence[Any] | None = None,
    absorbing: Sequence[int | str] = (),
    sort: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each subject as a row, coloured by its latest state.

    Args:
        states: A list or a panel of states, as from `hmm.decode`, or of any observed symbols.
        times: The time of each state; by default the index's last level, or else the position.
        names: One for each state.
        absorbing: The numbers or names of states, such as death, that extend a row to the end.
        sort: Whether to put similar rows together.
        ax: Where to draw.
    """
    joined, single, source = reading.sequences(states, Expected((), (0,)))
    if single and is_pandas(states):
        raise ValueError("the states' index names no subjects; pass states.groupby(frame.id)")
    if not joined.lengths.any():
        raise ValueError("there is no state to draw")
    values = joined.values
    values = np.where(values < 0, np.nan, values) if values.dtype.kind in "if" else values
    symbols = hmm.Categorical.blank(1, values, ignore_case=False)
    codes = symbols.encode(values, lambda bad, expected: reading.refuse(joined, bad, expected))
    size = max(symbols.num_symbols, 0 if names is None else len(names))
    labels = style.named(symbols.alphabet or None if names is None else names, size)
    final = [style.column_number(x, labels, range(size), "absorbing") for x in absorbing]
    places, unit, label = _times(joined, single, source, times)
    places = places._replace(values=places.values / unit)

    kept = np.flatnonzero(joined.lengths)
    steps = companions.gaps(places)
    is_even = len(np.unique(steps[steps > 0])) < 2
    last = (steps.max() or 1) if is_even else np.ptp(places.values) / 100  # a row's last width
    low, high = places.values.min(), places.values.max() + last
    grid = np.linspace(low, high, 2 * _PIXELS + 1)[1::2]
    shown = kept[np.linspace(0, len(kept) - 1, min(len(kept), 8 * _PIXELS)).astype(int)]
    rows = _latest(places, grid, shown)
    lasts = np.cumsum(joined.lengths)[shown, None] - 1
    ends = np.where(np.isin(codes[lasts], final), np.inf, places.values[lasts] + last)
    image = np.where((rows >= 0) & (grid[None] < ends), np.nan_to_num(codes, nan=size)[rows], size)
    order = np.lexsort(image.T[::-1]) if sort else np.arange(len(image))

    ax, colors = style.axes(ax, 7, 4), style.colors(size)[:, :3]
    shift = last / 2 * is_even
    box = low - shift, high - shift, len(kept) - 0.5, -0.5
    pixels = np.vstack([colors, np.ones(3)])[image[order].astype(int)]
    ax.imshow(pixels, extent=box, aspect="auto", interpolation="nearest")
    ax.set_xlabel(label, **style.LITERAL)
    ax.set_ylabel("Subjects, sorted" if sort else "Subjects")
    if len(kept) <= 25:
        ids = np.arange(len(joined.lengths)) if source.subjects is None else source.subjects
        style.label_ticks(ax.yaxis, [str(ids[n]) for n in shown[order]])
    style.key(ax, colors, labels)
    return ax


@precision.in_float64
def prevalence(
    model: hmm.Fit | hmm.HMM,
    sequences: Any,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
    weights: Any = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each state's share of the subjects over time, observed beside expected.

    The expected shares follow from the model and the covariates alone. The observed ones follow
    the subjects' paths, drawn from the posterior and held until the next visit. A subject counts
    only while it is followed, as in the estimate of Aalen and Johansen.
    """
    given = {"inputs": inputs, "initial_inputs": initial_inputs, "times": times}
    fitted, dataset, *_ = problem(model, sequences, weights=weights, **given)
    dataset.require_data()
    (_, lengths), kept = dataset.observations, np.flatnonzero(dataset.lengths * dataset.weights)
    places, unit, label = _times(dataset.observations, dataset.single, dataset.source, times)
    starts = places.values[companions.firsts(lengths)]
    since = places._replace(values=places.values - starts.repeat(lengths[lengths > 0]))
    if times is None:  # the model counts steps, whatever the index says
        positions = np.concatenate([np.arange(n) for n in lengths])
        is_kept = np.array_equal(since.values / unit, positions)
        since, label = since._replace(values=positions), label if is_kept else "Position"
        starts, unit = starts / unit * is_kept, 1
    spans = since.values[np.cumsum(lengths)[kept] - 1]
    end = np.sort(spans)[-min(10, -(-len(spans) // 10))]  # stop when too few subjects are left
    grid = np.arange(end + 1) if times is None else np.linspace(0, end, _POINTS)

    paths = drawn_states(jax.random.key(0), fitted, dataset, _DRAWS)
    if (impossible := np.flatnonzero((paths[:, 0] < 0) & (dataset.row_weights > 0))).size:
        where = dataset.observations.locate(impossible[0]).partition(" of ")[2]
        raise ValueError(f"{where} is impossible under the model, so it has no path")
    observed = _product_limit(paths, since, grid, kept, dataset.weights, fitted.num_states)
    expected = _expected(fitted, dataset, since, grid, kept)

    ax, is_common = style.axes(ax, 7, 3.8), not np.ptp(starts)
    x, lines = (grid + starts[0] * is_common) / unit, []
    for seen, wanted, color in zip(observed.T, expected.T, style.colors(len(observed.T))):  # noqa: B905
        lines += ax.plot(x, seen, color=color)
        ax.plot(x, wanted, "--", color=color)
    lines += [Line2D([], [], color="black", linestyle=dashes) for dashes in ("-", "--")]
    style.legend(ax, lines, [*style.named(names, len(observed.T)), "Observed", "Expected"])
    ax.set(ylabel="Share of subjects", ylim=(0, 1))
    ax.set_xlabel(label if is_common else f"{label}, since the first observation", **style.LITERAL)
    return ax


def _times(like: Ragged, single: bool, source: Source, times: Any) -> tuple[Ragged, float, str]:
    """Return each row's time, the unit to draw it in, and the axis's label."""
    if times is None and source.panel and source.panel.index.nlevels > 1:
        level = source.panel.index.get_level_values(-1)
        times = level if level.dtype.kind in "iufmM" else None
    if times is None:
        positions = np.concatenate([np.arange(n) for n in like.lengths])
        return like._replace(values=positions), 1, "Position"
    joined = companions.read_times(times, like, single, source)
    companions.gaps(joined)  # raises for missing or decreasing times
    own, values = frames.ungrouped(times) if frames.is_grouped(times) else times, joined.values
    if is_dated(own):
        return joined._replace(values=np.float64(values - values.min())), 86_400, "Days"
    return joined._replace(values=np.float64(values)), 1, str(getattr(own, "name", None) or "Time")


def _latest(
    times: Ragged, grid: np.ndarray, chosen: np.ndarray, *, following: bool = False
) -> Int[np.ndarray, "subjects points"]:
    """Return each chosen subject's last row at or before each grid time, or -1 if there is none.

    With `following`, return its first row at or after that time, or else its last row.
    """
    stops, rows = np.cumsum(times.lengths), []
    for start, stop in zip((stops - times.lengths)[chosen], stops[chosen], strict=True):
        count = np.searchsorted(times.values[start:stop], grid, "left" if following else "right")
        before = np.where(count > 0, start + count - 1, -1)
        rows.append(np.minimum(start + count, stop - 1) if following else before)
    return np.array(rows)


def _product_limit(
    paths: np.ndarray, since: Ragged, grid: np.ndarray, kept: np.ndarray, weights: Any, size: int
) -> Float[np.ndarray, "points states"]:
    """Estimate the states' shares over time, from the moves of the subjects still followed."""
    rows, lasts = _latest(since, grid, kept), np.cumsum(since.lengths)[kept] - 1
    weights = weights[kept].repeat(_DRAWS)
    shares = [np.bincount(paths[rows[:, 0]].ravel(), weights, size) / weights.sum()]
    for before, after in zip(rows.T, rows.T[1:], strict=False):
        pairs, followed = paths[before] * size + paths[after], (before < lasts).repeat(_DRAWS)
        moves = np.bincount(pairs.ravel(), weights * followed, size**2).reshape(size, size)
        moves += np.diag(moves.sum(1) == 0)
        shares.append(shares[-1] @ (moves / moves.sum(1, keepdims=True)))
    return np.array(shares)


def _expected(
    model: hmm.HMM, dataset: Dataset, since: Ragged, grid: np.ndarray, kept: np.ndarray
) -> Float[np.ndarray, "points states"]:
    """Run the model with nothing observed. A subject's inputs stay fixed after its last visit."""
    own = dataset.drivers
    are_alike = own.inputs is None and own.initial_inputs is None
    count = 1 if are_alike else min(len(kept), max(_CELLS // len(grid), 1))
    kept = kept[np.linspace(0, len(kept) - 1, count).astype(int)]
    rows, lengths = _latest(since, grid, kept, following=True).ravel(), np.full(count, len(grid))
    drivers = Drivers(
        *own.at(rows)[:2],
        first=None if own.first is None else companions.firsts(lengths),
        gaps=None if own.gaps is None else np.tile(np.diff(grid, prepend=0), count),
    )
    unseen = Ragged(np.nan * dataset.observations.values[rows], lengths)
    probs = by_position(posteriors, model, Dataset(unseen, False, np.ones(count), drivers))
    return np.average(probs.reshape(count, len(grid), -1), 0, dataset.weights[kept])
