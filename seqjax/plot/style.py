"""What the figures share: colours that suit colour-blind readers, and names shown as written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.patches import Patch

BLUE, ORANGE, RED = "#0072B2", "#E69F00", "#D55E00"
PALETTE = BLUE, ORANGE, "#009E73", "#CC79A7", "#56B4E9", RED, "#F0E442"  # Okabe and Ito's
LITERAL: dict[str, Any] = {"parse_math": False}  # a token such as "$5$" is no formula


def axes(ax: Axes | None, width: float = 8, height: float = 3) -> Axes:
    """Return the caller's axes, or those of a new figure of this many inches."""
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def colors(count: int) -> Float[np.ndarray, "count 4"]:
    """Return distinct colours, or steps along Viridis where there would be too many."""
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE[:count])
    return colormaps["viridis"](np.linspace(0, 1, count))


def named(names: Sequence[Any] | None, count: int, what: str = "names") -> list[str]:
    """Return a name for each of `count` things; by default, its number."""
    if names is not None and len(names) != count:
        raise ValueError(f"{what} has {len(names)} entries; expected {count}")
    return [str(name) for name in (range(count) if names is None else names)]


def column_number(
    column: int | str, names: list[Any] | None, allowed: Sequence[int], what: str = "column"
) -> int:
    """Return the place of a column that is given by its name, or else by its number."""
    number = names.index(column) if names and column in names else column
    if number not in allowed:
        raise ValueError(
            f"{what} is {column!r}; choose from {[names[n] if names else n for n in allowed]}"
        )
    return int(number)


def label_ticks(axis: Axis, names: Sequence[str], most: int = 25, **text: Any) -> None:
    """Name the positions 0, 1, 2 and so on, skipping some if there are over `most`."""
    most = min(most, 10) if all(map(str.isdigit, names)) else most
    every = max(-(-len(names) // most), 1)
    axis.set_ticks(range(0, len(names), every), names[::every], **LITERAL, **text)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Put a legend to the right of the axes."""
    found = ax.legend(
        handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **options
    )
    for text in found.get_texts():
        text.set(**LITERAL)


def key(ax: Axes, tints: np.ndarray, names: list[str]) -> None:
    """Name the states' colours: in a legend, or along a bar if they are many."""
    if len(names) <= len(PALETTE):
        legend(ax, [Patch(color=tint) for tint in tints], names, title="State")
    else:
        scale = ScalarMappable(Normalize(-0.5, len(names) - 0.5), ListedColormap(tints))
        label_ticks(ax.figure.colorbar(scale, ax=ax, label="State").ax.yaxis, names, 10)
