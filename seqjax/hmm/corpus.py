"""Ragged sequences with all that goes with them, checked once and packed into lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqjax.arrays import devices, is_known
from seqjax.batching import mapping
from seqjax.batching.lanes import Lanes, pack
from seqjax.batching.shapes import Shape
from seqjax.chain import Chain, packing
from seqjax.chain.edges import SparseEdges
from seqjax.compiling.programs import program, size_of
from seqjax.compiling.tiers import Tier
from seqjax.data.ragged import Ragged
from seqjax.hmm import reading
from seqjax.hmm.emissions import missing
from seqjax.hmm.model import HMM, Steps, check_model, scores, step_work, with_dtype
from seqjax.hmm.unfolding import Scores, legal_edges, unfolded

_NUM_LANES = 64
_PASSES = 8  # a fit runs over its padding many times, so it can afford less
NOTHING_TO_FIT = "there is nothing to fit: no sequence has an observation and a weight above 0"


class Corpus(NamedTuple):
    """The rows of all sequences, joined."""

    observations: Ragged
    single: bool  # the user passed one sequence rather than a list
    weights: Float[np.ndarray, " sequences"]
    inputs: np.ndarray | None = None
    labels: np.ndarray | None = None

    @classmethod
    def read(cls, model: HMM, sequences: Any, **extras: Any) -> Self:
        """Check a model, and sequences with their `inputs`, `labels` and `weights` against it."""
        check_model(model)
        if not is_known(model):
            raise TypeError("the model is traced; under jit, vmap or grad use hmm.to_chain")
        return cls.of(model, *reading.gather(sequences, model.emission), **extras)

    @classmethod
    def of(
        cls,
        model: HMM,
        raw: Ragged,
        single: bool,
        *,
        inputs: Any = None,
        labels: Any = None,
        weights: Any = None,
    ) -> Self:
        """Do as `read` for observations that have been gathered."""
        return cls(
            reading.encode(model.emission, raw),
            single,
            reading.read_weights(weights, len(raw.lengths)),
            reading.read_inputs(inputs, raw, single, model.input_weights),
            None if labels is None else reading.read_labels(labels, raw, single, model.num_states),
        )

    @property
    def lengths(self) -> np.ndarray:
        return self.observations.lengths

    @property
    def row_weights(self) -> Float[np.ndarray, " rows"]:
        return np.repeat(self.weights, self.lengths)

    @property
    def has_data(self) -> bool:
        values = self.observations.values
        return bool((self.lengths * self.weights).any() and not np.isnan(values).all())

    def require_data(self) -> None:
        """Refuse to fit to nothing."""
        if not self.has_data:
            raise ValueError(NOTHING_TO_FIT)

    def lay(self, lanes: Lanes) -> Steps:
        """Arrange the rows in lanes, with the gaps between sequences masked."""
        inputs, labels = (None if x is None else lanes.lay(x) for x in (self.inputs, self.labels))
        return Steps(lanes.lay(self.observations.values), lanes.mask, inputs, labels)

    def packed(self, model: HMM, shape: Shape | None = None, restarts: int = 1) -> "Packed":
        """Arrange the sequences that have any weight for training, in `shape` if that is given."""
        kept, rows = self.weights > 0, self.row_weights > 0
        cost = _PASSES * restarts * step_work(model)
        lanes = pack(
            self.lengths[kept], num_lanes=_NUM_LANES * len(devices()), cost=cost, shape=shape
        )
        if not shape and len(lanes.rows) >= _NUM_LANES and lanes.mask.mean() < 0.85:
            lanes = pack(self.lengths[kept], num_lanes=len(lanes.rows) // 2, cost=cost)
        gradient_weights = np.append(self.weights[kept], 0)[lanes.owners].astype(
            jnp.result_type(float)
        )
        if not kept.all():
            lanes = lanes._replace(rows=np.append(np.flatnonzero(rows), -1)[lanes.rows])
        shared = shape or np.count_nonzero(self.lengths[kept]) > len(lanes.rows)
        return Packed(self.lay(lanes), gradient_weights, self._layout(model, gaps=bool(shared)))

    def by_position(self, query: Callable[..., Any], model: HMM, *arguments: Any) -> Any:
        """Return a query's rows for the one sequence, or a list with those of each."""
        rows = mapping.by_position(*self._asking(query, model, arguments), self.lengths)
        return rows if self.single else Ragged(rows, self.lengths).split()

    def by_sequence(self, query: Callable[..., Any], model: HMM) -> np.ndarray:
        """Add up a query's answer over each sequence."""
        return mapping.by_sequence(*self._asking(query, model, ()), self.lengths)

    def _asking(
        self, query: Callable[..., Any], model: HMM, arguments: tuple
    ) -> tuple[mapping.Query, list[Lanes]]:
        model = with_dtype(model, jnp.result_type(float))
        layout = self._layout(model, gaps=len(self.lengths) > 1)
        cost = step_work(model) * max(size_of(arguments), 1)

        def ask(lanes: Lanes) -> Any:
            inputs = query, layout, model, self.lay(lanes), *arguments
            tier = _ask.charge(*inputs, work=lanes.rows.size * cost)
            if tier is Tier.TUNED:  # the fallback takes time to compile, and memory, even unused
                answer, legal = _ask.at(Tier.OPTIMISTIC)(*inputs)
                if np.all(legal):
                    return answer, legal
            return _ask.at(tier)(*inputs)

        return ask, [pack(self.lengths, num_lanes=_NUM_LANES, cost=cost)]

    def _layout(self, model: HMM, *, gaps: bool) -> "Layout":
        edges = legal_edges(model.log_transition) if model.log_durations is None else None
        return Layout(gaps, edges, missing.has_whole_steps(self.observations.values))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """How to run packed steps."""

    gaps: bool = False  # some row holds two sequences
    edges: SparseEdges | None = None
    whole_steps: bool = False  # no step is partly missing

    def scores(self, model: HMM, steps: Steps) -> Scores:
        """Return the scores of steps that have this layout."""
        with missing.whole_steps(self.whole_steps):
            return scores(model, steps)


class Packed(NamedTuple):
    """Steps to train on, and the weight of each."""

    steps: Steps
    gradient_weights: Float[Any, "*batch time"]
    layout: Layout = Layout()

    def scores(self, model: HMM) -> Scores:
        """Return the scores of these steps."""
        return self.layout.scores(model, self.steps)

    def chain(self, rows: Scores) -> Chain:
        """Return the chain to run for the scores of these steps."""
        chain = unfolded(rows, self.layout.edges)
        return packing.join(chain) if self.layout.gaps else chain


@program(static=2)
def _ask(
    query: Callable[..., Any], layout: Layout, model: HMM, steps: Steps, *arguments: Any
) -> Any:
    lanes = unfolded(layout.scores(model, steps), layout.edges)
    return query(lanes, model.num_states, layout.gaps, *arguments)
