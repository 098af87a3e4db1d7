"""What can be said without looking ahead: the present state, and the steps to come."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax import storage
from seqjax.chain import Chain, forward, packing
from seqjax.chain.batch import over_batch
from seqjax.chain.checks import check_chain
from seqjax.chain.routes import log_filter
from seqjax.chain.trellis import to_trellis
from seqjax.checks import require_counts
from seqjax.data.ragged import Ragged
from seqjax.hmm.data.checking import Dataset, as_values, check
from seqjax.hmm.data.encoding import check_steps, read
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.model import HMM, require_model
from seqjax.hmm.queries.running import by_position
from seqjax.hmm.scores import Steps, scores
from seqjax.hmm.unfolding import fold_probs, unfolded
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager
from seqjax.semirings import Log, logspace
from seqjax.semirings.elements import float_dtype
from seqjax.storage.pickles import pickled_as


@storage.register("hmm.Belief")
@exportable
class Belief(NamedTuple):
    """What `filter_step` carries from one observation to the next.

    Attributes:
        log_probs: log P(state | the observations so far), `[K]`.
        log_evidence: log p(the latest observation | those before it).
        started: Whether there has been an observation.
    """

    log_probs: Float[Array, " states"]
    log_evidence: Float[Array, ""]
    started: Bool[Array, ""]

    @classmethod
    def start(cls, model: HMM) -> Self:
        """Return the belief before any observation."""
        log_probs = jnp.asarray(model.log_initial, float_dtype(model))
        return cls(log_probs, jnp.zeros((), log_probs.dtype), jnp.array(False))

    @property
    def probs(self) -> Float[Array, " states"]:
        """P(state | the observations so far)."""
        return jnp.exp(self.log_probs)


@pickled_as("hmm.Forecast")
@exportable
class Forecast(NamedTuple):
    """The steps after a sequence.

    Attributes:
        states: P(state), `[horizon, K]`.
        observations: The expected observation at each step; for a `Categorical`, each symbol's
            probability. None for a family with no `mean`, such as `Regression`: see `predict`.
    """

    states: Float[np.ndarray, "horizon states"]
    observations: Float[np.ndarray, "horizon *step"] | None


@eager("hmm.filter_step or hmm.to_chain")
def filter(model: HMM, sequences: Any, *, inputs: Any = None) -> Any:
    """Return P(state at t | observations up to t), `[T, K]`; zeros from an impossible one on.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.25, 0.75]])
    >>> filter(model, [0, 1]).astype(float).round(4).tolist()
    [[0.8, 0.2], [0.0, 1.0]]
    """
    return by_position(_filtered, model, read(model, sequences, inputs=inputs))


def filter_step(model: HMM, belief: Belief, observation: Any, *, inputs: Any = None) -> Belief:
    """Take in one more observation. It works under `jit`, `vmap` and `lax.scan`.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.25, 0.75]])
    >>> round(float(filter_step(model, Belief.start(model), 0).probs[0]), 4)
    0.8
    """
    if not isinstance(belief, Belief):
        raise TypeError(f"belief is a {type(belief).__name__}; begin with hmm.Belief.start(model)")
    require_model(model)
    dynamics(model).require_no_durations("use hmm.filter on the sequence so far")
    row = as_values([observation])
    if row.size != np.prod(model.emission.observation_shape):
        raise ValueError(
            f"the observation has shape {row.shape[1:]}; "
            f"expected {model.emission.observation_shape}"
        )
    row = row.reshape(1, *model.emission.observation_shape)
    inputs = None if inputs is None else as_array(inputs).reshape(1, -1)
    return _advance(belief, *check_steps(model, row, None, inputs))


@eager("hmm.filter_step or hmm.to_chain")
def forecast(model: HMM, sequences: Any, horizon: int, *, inputs: Any = None) -> Any:
    """Return a `Forecast` of the `horizon` steps after a sequence. `inputs` must cover those too.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], hmm.Poisson([1.0, 5.0]))
    >>> forecast(model, [1], 2).observations.round(4).tolist()
    [5.0, 1.0]
    """
    require_counts(1, horizon=horizon)
    whole = with_future(model, sequences, horizon, inputs)
    means = model.emission.mean()

    def describe(filtered: np.ndarray) -> Forecast:
        states = filtered[-horizon:].copy()
        return Forecast(states, None if means is None else np.tensordot(states, means, 1))

    return jax.tree.map(describe, by_position(_filtered, model, whole))


def with_future(model: HMM, sequences: Any, horizon: int, inputs: Any) -> Dataset:
    """Read sequences, and add to each the steps to come, as missing data."""
    require_model(model)
    seen = read(dynamics(model).at_zero_inputs(), sequences)
    ends = np.repeat(np.cumsum(seen.lengths), horizon)
    unseen = np.insert(seen.observations.values, ends, np.nan, axis=0)
    sizes = model.num_states, dynamics(model).num_inputs
    return check(Ragged(unseen, seen.lengths + horizon), seen.single, *sizes, inputs=inputs)


def _filtered(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    def lane(chain: Chain) -> Array:
        return logspace.softmax(log_filter(to_trellis(chain)))

    probs = over_batch(lane, check_chain(packing.join(lanes)), time_axis=0)
    return fold_probs(probs[..., :-1], size), probs[:, -1].sum(-1) > 0


@program()
def _advance(belief: Belief, model: HMM, steps: Steps) -> Belief:
    density = unfolded(scores(model, steps)).unary[0]
    edges = (
        model.log_transition
        if steps.inputs is None
        else dynamics(model).transitions(steps.inputs[0])
    )
    # The belief is the unary of the step before, or the start if there was none.
    unary = jnp.stack([jnp.zeros_like(density), density - logspace.peak(density)])
    chain = Chain(unary, edges, belief.log_probs, mask=jnp.stack([belief.started, True]))
    joint = forward(chain, Log())[1]
    evidence = logspace.logsumexp(joint)
    return Belief(
        joint - logspace.or_zero(evidence), evidence + logspace.peak(density)[0], jnp.array(True)
    )
