"""Figures of a fit's history."""

import itertools
from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqjax.plot import style

History = Float[ArrayLike, " iterations"]


def training_curves(histories: History | Mapping[str, History], *, ax: Axes | None = None) -> Axes:
    """Draw one history, such as `fit.objectives`, or a dict of them by name."""
    curves = histories if isinstance(histories, Mapping) else {"": histories}
    ax, lines = style.axes(ax, 6), []
    looks = zip(style.colors(len(curves)), itertools.cycle(["-", "--", "-.", ":"]))
    for history, (color, dashes) in zip(curves.values(), looks, strict=True):
        if (isinstance(history, tuple) and hasattr(history, "model")) or np.ndim(history) != 1:
            raise ValueError("a history is a number for each iteration, such as fit.objectives")
        lines += ax.plot(history, dashes, color=color, marker="." if np.size(history) <= 30 else "")
    if isinstance(histories, Mapping):
        style.legend(ax, lines, list(map(str, curves)), ncols=len(curves) // 12 + 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(xlabel="Iteration", ylabel="Objective")
    return ax
