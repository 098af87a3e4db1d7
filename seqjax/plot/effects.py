"""How transitions depend on an input."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from seqjax import hmm
from seqjax.hmm.data.encoding import read
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.precision import in_float64
from seqjax.plot import style


@in_float64
def transition_curves(
    model: hmm.Fit | hmm.HMM,
    sequences: Any,
    *,
    inputs: Any,
    initial_inputs: Any = None,
    times: Any = None,
    column: int | str = 0,
    level: float = 0.95,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw each probability of switching, or each intensity, against one input, with its band.

    The other inputs stay at their means. A bare model takes the options of `hmm.standard_errors`.
    """
    fit, model = model, model.model if isinstance(model, hmm.Fit) else model
    given = {"inputs": inputs, "initial_inputs": initial_inputs, "times": times}
    dataset, is_timed = read(model, sequences, **given), dynamics(model).is_timed
    if dataset.drivers.inputs is None:
        raise ValueError("this model's transitions depend on no inputs; use plot.transitions")
    known = dataset.source.inputs
    number = style.column_number(column, known, range(dataset.drivers.inputs.shape[1]))
    grid = np.tile(dataset.drivers.inputs.mean(0, float), (60, 1))
    grid[:, number] = np.linspace(
        dataset.drivers.inputs[:, number].min(), dataset.drivers.inputs[:, number].max(), len(grid)
    )

    def curves(model: hmm.HMM) -> jax.Array:
        return jnp.exp(dynamics(model).links[-1].at(jnp.asarray(grid)))

    what, within = ("Intensity", "positive") if is_timed else ("Probability", "probability")
    low, high = hmm.confidence_intervals(
        fit, sequences, level=level, of=curves, within=within, **given, **options
    )
    ax, probs, labels = (
        style.axes(ax, 6.5, 3.5),
        np.asarray(curves(model)),
        style.named(names, model.num_states),
    )
    moves, lines = np.argwhere(probs.any(0) & ~np.eye(len(labels), dtype=bool)), []
    for (i, j), color in zip(moves, style.colors(len(moves)), strict=True):
        ax.fill_between(
            grid[:, number], low[:, i, j], high[:, i, j], color=color, alpha=0.2, linewidth=0
        )
        lines += ax.plot(grid[:, number], probs[:, i, j], color=color)
    style.legend(ax, lines, [f"{labels[i]} → {labels[j]}" for i, j in moves])
    ax.set(ylabel=f"{what}, with a {100 * level:g}% band", ylim=(0, None))
    ax.set_xlabel(str(known[number]) if known else f"Input {number}", **style.LITERAL)
    return ax
