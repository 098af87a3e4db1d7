"""Figures of a transition table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.patches import Circle, FancyArrowPatch

from seqjax.hmm import HMM, Fit, ParameterFit
from seqjax.hmm.dynamics import dynamics
from seqjax.plot import style

Table = Float[ArrayLike, "source target"]


def transitions(
    table: Table | HMM, *, names: Sequence[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a heat map of a model's transition or intensities, or of any table of scores."""
    values, ax = _square(table), style.axes(ax, 5.5, 4.5)
    size, probabilities, rates = len(values), _are_probabilities(values), _is_generator(values)
    shades = colormaps["Blues" if probabilities or rates else "PuOr"].with_extremes(bad="black")
    scale = Normalize(0, values.max() if rates else 1) if probabilities or rates else CenteredNorm()
    image = ax.imshow(values, shades, scale, interpolation="nearest")
    note = "; black is banned" * bool(np.isneginf(values).any())
    what = "Probability" if probabilities else "Intensity" if rates else f"Score{note}"
    ax.figure.colorbar(image, ax=ax, label=what)
    for (i, j), value in np.ndenumerate(values if size <= 8 else []):
        dark = np.mean(shades(scale(value))[:3]) < 0.5
        text = _probability(value) if probabilities else f"{value:{'.2g' if rates else '.2f'}}"
        look: dict[str, Any] = {
            "color": "white" if dark else "black",
            "size": min(10, 280 / size / len(text)),
        }
        ax.text(j, i, text, ha="center", va="center", **look)
    labels = style.named(names, size)
    style.label_ticks(ax.xaxis, labels, rotation=90 * (size * max(map(len, labels)) > 30))
    style.label_ticks(ax.yaxis, labels)
    ax.set(xlabel="To", ylabel="From")
    return ax


def state_diagram(
    table: Table | HMM,
    *,
    names: Sequence[Any] | None = None,
    min_prob: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the states in a ring, with an arrow for each probability of `min_prob` or more.

    If all of a state's moves out, or all its moves in, are rarer, the likeliest is drawn dashed.
    In continuous time every move has an arrow.
    """
    values = probs = _square(table)
    size, rates = len(values), _is_generator(values)
    if rates:
        probs, min_prob = values.clip(0) / values.max(), 0
    elif not _are_probabilities(values):
        raise ValueError("the table's rows must be probabilities or intensities; or pass the model")
    ax = style.axes(ax, *[4.5 if size <= 12 else 7.0] * 2)
    angles = np.pi - 2 * np.pi * np.arange(size) / size
    places, radius = np.column_stack([np.cos(angles), np.sin(angles)]), min(0.3, 2.2 / size)
    nodes = [
        Circle(place, radius, color=color, alpha=0.5)
        for place, color in zip(places, style.colors(size), strict=True)
    ]
    for node, name in zip(nodes, style.named(names, size), strict=True):
        ax.add_patch(node)
        ax.annotate(
            name,
            node.center,
            ha="center",
            va="center",
            size=10 if size <= 12 else 7,
            **style.LITERAL,
        )
    likely = probs >= max(min_prob, 1e-30)
    rare = _rare_moves(probs, likely)
    for i, j in np.argwhere(likely | rare):
        across = places[i, ::-1] * [1, -1] if i == j else (places[j] - places[i])[::-1] * [1, -1]
        if i == j:
            ends = [
                places[i] * (1 + 0.85 * radius) + side * radius * across for side in (-0.5, 0.5)
            ]
            bend, middle = -1.6, places[i] * (1 + 2.3 * radius)
        else:
            ends, bend, middle = (
                [places[i], places[j]],
                0.2,
                (places[i] + places[j]) / 2 + 0.1 * across,
            )
        look: dict[str, Any] = {
            "connectionstyle": f"arc3,rad={bend}",
            "arrowstyle": "-|>",
            "mutation_scale": 12,
            "linewidth": 0.5 + 2 * probs[i, j],
            "color": "0.3",
            "linestyle": (0, (6, 3)) if rare[i, j] else "solid",
        }
        clear: dict[str, Any] = {} if i == j else {"patchA": nodes[i], "patchB": nodes[j]}
        ax.add_patch(FancyArrowPatch(ends[0], ends[1], **look, **clear))
        if size <= 3 or (rates and likely.sum() <= 10):
            text = f"{values[i, j]:.2g}" if rates else _probability(probs[i, j])
            box = {"color": "white", "pad": 0.5}
            ax.text(middle[0], middle[1], text, ha="center", va="center", size=8, bbox=box)
    reach = 1 + 2.8 * radius
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach) if size > 2 else (-0.6, 0.6), aspect="equal")
    note = ";\ndashed, a state's likeliest rarer way in or out" * bool(rare.any())
    ax.set_title(
        "Intensities" if rates else f"Transitions with probability {min_prob:g} or more{note}"
    )
    ax.set_axis_off()
    return ax


def _probability(value: float) -> str:
    """Give two decimals, or as many as tell a probability from 0 and from 1."""
    gap = min(value, 1 - value)
    if gap <= 0 or gap >= 0.01:
        return f"{value:.2f}"
    if value < 1e-4:
        return f"{value:.0e}"
    return f"{value:.{min(-int(np.floor(np.log10(gap))), 7)}f}"


def _rare_moves(probs: np.ndarray, likely: np.ndarray) -> np.ndarray:
    """Mark the moves without which a state would look absorbing, or out of reach."""
    moves = probs * (1 - np.eye(len(probs)))
    rare, shown = np.zeros_like(likely), likely & (moves > 0)
    for axis in 1, 0:
        lacking = ~(shown | rare).any(axis, keepdims=True)
        best = np.expand_dims(moves.argmax(axis), axis) == np.indices(moves.shape)[axis]
        rare |= lacking & best & (moves > 0)
    return rare


def _square(table: Any) -> np.ndarray:
    table = table.model if isinstance(table, Fit | ParameterFit) else table
    if isinstance(table, HMM):
        table = table.intensities if dynamics(table).is_timed else table.transition
    elif hasattr(table, "transition"):
        raise TypeError(f"got a {type(table).__name__}; pass its table, model.transition")
    values = np.asarray(table, float)
    if values.ndim != 2 or len(values) != values.shape[1] or not values.size:
        raise ValueError(f"table has shape {values.shape}; expected (K, K)")
    return values


def _are_probabilities(values: np.ndarray) -> bool:
    return bool((values >= 0).all()) and np.allclose(values.sum(1), 1, atol=2e-3)


def _is_generator(values: np.ndarray) -> bool:
    rates = np.where(np.eye(len(values), dtype=bool), 0, values)
    are_rates = rates.min() >= 0 and rates.any()
    return bool(are_rates and np.allclose(-values.diagonal(), rates.sum(1), rtol=0.01, atol=0))
