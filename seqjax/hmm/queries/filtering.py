"""What can be said without looking ahead: the present state, and the steps to come."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqjax import chain as chains
from seqjax import storage
from seqjax.chain import Chain, packing
from seqjax.checks import require_counts
from seqjax.data.ragged import Ragged
from seqjax.hmm import precision
from seqjax.hmm.data import companions
from seqjax.hmm.data.encoding import read
from seqjax.hmm.data.padded import check_steps
from seqjax.hmm.data.reading import one_step
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.emissions.parts import moment_names
from seqjax.hmm.model import HMM, Names, named, require_model
from seqjax.hmm.parameters import simplex
from seqjax.hmm.queries.running import by_position
from seqjax.hmm.scores import Steps, emitted
from seqjax.hmm.unfolding import fold_probs
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import is_known, is_on_host
from seqjax.runtime.compiling.programs import program
from seqjax.runtime.eager import eager
from seqjax.semirings import logspace
from seqjax.semirings.compensated import CompensatedLog, Pair
from seqjax.semirings.elements import float_dtype, select
from seqjax.storage.pickles import pickled_as


@storage.register("hmm.Belief")
@exportable
class Belief(NamedTuple):
    """What `filter_step` carries from one observation to the next.

    Attributes:
        log_probs: log P(state | the observations so far), `[K]`.
        log_evidence: log p(the latest observation | those before it).
        started: Whether there has been an observation.
        remainders: The rounding error in `log_probs`, kept so that it does not accumulate.
        time: The time of the latest observation, in continuous time.
    """

    log_probs: Float[Array, " states"]
    log_evidence: Float[Array, ""]
    started: Bool[Array, ""]
    remainders: Any = None
    time: Any = None

    @classmethod
    def start(cls, model: HMM) -> Self:
        """Return the belief before any observation."""
        log_probs = jnp.asarray(model.log_initial, float_dtype(model))
        zero = jnp.zeros((), log_probs.dtype)
        time = zero if dynamics(model).is_timed else None
        return cls(log_probs, zero, jnp.array(False), jnp.zeros_like(log_probs), time)

    @property
    def probs(self) -> Float[Array, " states"]:
        """P(state | the observations so far)."""
        return simplex.exp(self.log_probs)


@pickled_as("hmm.Forecast")
@exportable
class Forecast(NamedTuple):
    """The predicted states and observations for the steps after a sequence.

    Attributes:
        states: P(state), `[horizon, K]`.
        observations: The expected observation at each step; for a `Categorical`, each symbol's
            probability. None for a family with no `mean`, such as `Regression`: see `predict`.
    """

    states: Float[np.ndarray, "horizon states"]
    observations: Float[np.ndarray, "horizon *step"] | None


@eager("hmm.filter_step or hmm.to_chain")
@precision.call()
def filter(
    model: HMM, sequences: Any, *, inputs: Any = None, initial_inputs: Any = None, times: Any = None
) -> Any:
    """Return P(state at t | observations up to t), `[T, K]`; zeros once the data are impossible.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.25, 0.75]])
    >>> filter(model, [0, 1]).astype(float).round(4).tolist()
    [[0.8, 0.2], [0.0, 1.0]]
    """
    dataset = read(model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times)
    return dataset.by_row(by_position(filtered, model, dataset))


@precision.call()
def filter_step(
    model: HMM,
    belief: Belief,
    observation: Any,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Belief:
    """Take in one more observation. It works under `jit`, `vmap` and `lax.scan`.

    `inputs` and `times` are for this step alone. `initial_inputs` matter only at the first step.

    >>> model = HMM.from_probs([0.5, 0.5], np.eye(2), [[1.0, 0.0], [0.25, 0.75]])
    >>> round(float(filter_step(model, Belief.start(model), 0).probs[0]), 4)
    0.8
    """
    if not isinstance(belief, Belief):
        raise TypeError(f"belief is a {type(belief).__name__}; begin with hmm.Belief.start(model)")
    require_model(model)
    dynamics(model).require_no_durations("use hmm.filter on the sequence so far")
    names = model.names or Names()
    row = one_step(observation, names.columns, "the observation")
    if row.size != np.prod(model.emission.observation_shape):
        raise ValueError(
            f"the observation has shape {row.shape[1:]}; "
            f"expected {model.emission.observation_shape}"
        )
    row = row.reshape(1, *model.emission.observation_shape)
    inputs = None if inputs is None else one_step(inputs, names.inputs, "inputs").reshape(1, -1)
    precision.settle(is_on_host(belief) and belief.log_probs.dtype == np.float64)
    times = None if times is None else one_step(times, None, "times").reshape(1)
    given = {"inputs": inputs, "initial_inputs": initial_inputs, "times": times}
    model, steps = check_steps(model, row, **given)
    if times is not None:
        steps = steps._replace(drivers=steps.drivers._replace(gaps=_gap(belief, times)))
    found = precision.for_the_caller(
        _advance(belief._replace(time=None), named(model, None), steps)
    )
    return found if times is None else found._replace(time=times[0] * 1.0)


def _gap(belief: Belief, times: Any) -> Any:
    if not is_known(belief, times):
        gap = jnp.where(belief.started, times - belief.time, 0.0)
        return logspace.nan_unless(gap >= 0, gap)
    both = np.append(belief.time if belief.started else times, times)
    return companions.gaps(Ragged(both, np.array([2])))[1:]


@eager("hmm.filter_step or hmm.to_chain")
@precision.call()
def forecast(
    model: HMM,
    sequences: Any,
    horizon: int,
    *,
    inputs: Any = None,
    initial_inputs: Any = None,
    times: Any = None,
) -> Any:
    """Return a `Forecast` of the `horizon` steps after a sequence.

    Any `inputs` and `times` must cover those steps too.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], hmm.Poisson([1.0, 5.0]))
    >>> forecast(model, [1], 2).observations.round(4).tolist()
    [5.0, 1.0]
    """
    require_counts(1, horizon=horizon)
    whole = read(
        model, sequences, inputs=inputs, initial_inputs=initial_inputs, times=times, further=horizon
    )
    probs, means = by_position(filtered, model, whole), model.emission.mean()
    states = [probs[stop - horizon : stop].copy() for stop in np.cumsum(whole.lengths)]
    values = [None if means is None else np.tensordot(each, means, 1) for each in states]
    if whole.source.panel:
        names = moment_names(model.emission, whole.source.columns)
        expected = None if means is None else whole.ahead(values, names, on_index=True)
        return Forecast(whole.ahead(states, on_index=True), expected)
    found = list(map(Forecast, states, values))
    return found[0] if whole.single else found


def filtered(lanes: Chain, size: int, gaps: bool) -> tuple[Array, Array]:
    """The query for each state's probability, given the steps so far."""
    probs = chains.filter(packing.join(lanes))
    return fold_probs(probs[..., :-1], size), probs[:, -1].sum(-1) > 0


@program()
def _advance(belief: Belief, model: HMM, steps: Steps) -> Belief:
    moving, drivers, density = dynamics(model), steps.drivers.at(0), emitted(model, steps)[0]
    if drivers.entries is not None:  # a state that is already certain was entered earlier
        is_new = ((belief.log_probs > -jnp.inf) & ~drivers.entries).any()
        drivers = drivers._replace(entries=drivers.entries & is_new)
    edges: Any = moving.transitions(drivers)
    edges = model.log_transition if edges is None else edges
    semiring, top = CompensatedLog(), logspace.peak(density)
    remainders = 0 if belief.remainders is None else belief.remainders
    before = Pair(*((x + jnp.zeros_like(density)) for x in (belief.log_probs, remainders)))
    first = before if drivers.first is None else before._replace(high=moving.log_initial(drivers))
    predicted = select(belief.started, semiring.vecmat(before, edges), first)
    joint = semiring.mul(predicted, density - top)
    evidence = logspace.logsumexp(joint.high)
    after = semiring.mul(joint, -logspace.or_zero(evidence))
    return Belief(after.high, evidence + top[0], jnp.array(True), after.low)
