"""A path as runs of one state."""

from typing import Any, NamedTuple

import numpy as np

from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import frames
from seqjax.hmm.data.checking import check
from seqjax.hmm.data.encoding import read
from seqjax.hmm.model import HMM
from seqjax.hmm.queries import inference
from seqjax.hmm.queries.running import by_position
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm.Segment")
class Segment(NamedTuple):
    """The steps from `start` up to but not including `stop`, as in a slice or a BED file.

    `probability` is the posterior of its `state`, averaged over those steps.
    """

    start: int
    stop: int
    state: int
    probability: float


@eager("hmm.to_chain")
@precision.call()
def segments(
    model: HMM,
    sequences: Any,
    path: Any = None,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Any:
    """Return a list of `Segment` for each sequence's path, which is by default Viterbi's.

    For pandas data it is a `DataFrame`, which adds the index at the `first` and the `last` step.

    >>> model = HMM.from_probs([0.5, 0.5], np.full((2, 2), 0.5), [[0.75, 0.25], [0.25, 0.75]])
    >>> [(*found[:3], round(found.probability, 4)) for found in segments(model, [0, 0, 1])]
    [(0, 2, 0, 0.75), (2, 3, 1, 0.75)]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    size = model.num_states
    if path is None:
        path = by_position(inference.best_states, model, dataset)
    else:
        path = check(dataset.observations, dataset.single, dataset.source, size, labels=path).labels
    posteriors, results = by_position(inference.posteriors, model, dataset), list[Any]()
    each = (Ragged(rows, dataset.lengths).split() for rows in (path, posteriors))
    for states, probs in zip(*each, strict=True):
        if len(probs) and not probs[0].any():
            raise ValueError(
                f"sequence {len(results)} is impossible under the model, so it has no path"
            )
        starts = np.flatnonzero(np.diff(states, prepend=-2))
        stops, own = np.append(starts, len(states))[1:], probs[np.arange(len(states)), states]
        means = np.add.reduceat(own, starts, dtype=float) / (stops - starts)
        columns = [
            x[states[starts] >= 0] for x in (starts, stops, states[starts], means.clip(0, 1))
        ]
        found = list(map(Segment, *(x.tolist() for x in columns)))
        index = dataset.source.index_of(len(results))
        results.append(found if index is None else _frame(columns, index))
    if dataset.source.panel:
        return dataset.source.panel.stacked(results)
    return results[0] if dataset.single else results


def _frame(columns: list[np.ndarray], index: Any) -> Any:
    times = index.get_level_values(-1)
    ends = {"first": times[columns[0]], "last": times[columns[1] - 1]}
    return frames.frame_of(dict(zip(Segment._fields, columns, strict=True)) | ends)
