"""Running a query on packed sequences, and giving each sequence its part of the result."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqjax.batching import mapping
from seqjax.batching.lanes import Lanes, pack
from seqjax.hmm.data.batching import NUM_LANES, Layout, lay_out
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.diagnosis import require_scores
from seqjax.hmm.model import HMM, step_work, with_dtype
from seqjax.hmm.scores import Steps
from seqjax.hmm.unfolding import unfolded
from seqjax.runtime.compiling.programs import Runner, program, size_of

Query = Callable[..., tuple[Array, Array]]
"""Maps `(lanes, num_states, gaps, *arguments)` to a result at each position, and a mask.

The mask marks the lanes that have a legal path.
"""


def by_position(query: Query, model: HMM, dataset: Dataset, *arguments: Any) -> Any:
    """Return a query's result for each row of the joined sequences."""
    return mapping.by_position(*_planned(query, model, dataset, arguments), dataset.lengths)


def by_sequence(query: Query, model: HMM, dataset: Dataset) -> Float[np.ndarray, " sequences"]:
    """Add up a query's result over each sequence."""
    return mapping.by_sequence(*_planned(query, model, dataset, ()), dataset.lengths)


def _planned(
    query: Query, model: HMM, dataset: Dataset, arguments: tuple
) -> tuple[mapping.Query, list[Lanes]]:
    model = with_dtype(model, jnp.result_type(float))._replace(names=None)
    layout = Layout.of(model, dataset, gaps=len(dataset.lengths) > 1)
    cost = step_work(model) * max(size_of(arguments), 1)
    diagnose = functools.cache(lambda: require_scores(model.emission, dataset))

    def run(lanes: Lanes) -> Any:
        inputs = query, layout, model, lay_out(dataset, lanes), *arguments
        runner = Runner.for_call(_query, *inputs, work=lanes.rows.size * cost)
        result, legal = runner.start(_query, *inputs, failed=lambda found: not np.all(found[1]))()
        if not np.all(legal):
            diagnose()
        return result, legal

    return run, [pack(dataset.lengths, num_lanes=NUM_LANES, cost=cost)]


@program(static=2)
def _query(query: Query, layout: Layout, model: HMM, steps: Steps, *arguments: Any) -> Any:
    lanes = unfolded(layout.scores(model, steps), layout.edges)
    return query(lanes, model.num_states, layout.gaps, *arguments)
