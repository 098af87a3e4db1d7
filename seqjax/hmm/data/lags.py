"""A series beside its own past, for an autoregression."""

from typing import Any

import numpy as np

from seqjax.checks import require_counts
from seqjax.hmm.data import frames
from seqjax.hmm.data.reading import Expected, are_steps
from seqjax.hmm.data.values import as_values, is_pandas


def lagged(series: Any, lags: int) -> Any:
    """Put each step of a series beside the `lags` before it, for an autoregressive `Regression`.

    The first steps lack a past, so they count as missing. pandas data give a frame on the same
    index. In a panel, each subject has only its own past; a group-by gives a group-by, and a
    list of series a list.

    >>> lagged([1.0, 2.0, 3.0], 1).tolist()
    [[1.0, nan], [2.0, 1.0], [3.0, 2.0]]
    """
    if isinstance(series, list | tuple) and series and not are_steps(list(series), Expected()):
        return [lagged(each, lags) for each in series]
    table, panel = frames.as_panel(series) or (series, None)
    if panel is None and is_pandas(table):
        frames.require_order(table.index)
    values = np.asarray(as_values(table), np.float64)
    if values.ndim not in (1, 2):
        raise ValueError(f"got shape {values.shape}; pass one series, (T,) or (T, D)")
    require_counts(1, lags=lags)
    values = values.reshape(len(values), values.shape[1] if values.ndim > 1 else 1)
    values, lengths = (values[panel.order], panel.lengths) if panel else (values, [len(values)])
    places = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    pasts = (np.where(places[:, None] < n, np.nan, np.roll(values, n, 0)) for n in range(lags + 1))
    rows = np.hstack(list(pasts))
    if not is_pandas(table):
        return rows
    own = list(table.columns) if table.ndim == 2 else ["value"]
    names = own + [f"{name} lag {n}" for n in range(1, lags + 1) for name in own]
    if panel is None:
        return frames.labelled(rows, table.index, names)
    whole = panel.labelled(rows, names)
    if not frames.is_grouped(series):
        return whole
    ids = panel.subjects.repeat(panel.lengths)[np.argsort(panel.order)]
    keys = [ids.get_level_values(n) for n in range(ids.nlevels)]
    return whole.groupby(keys if keys[1:] else keys[0], sort=series.sort, observed=True)
