"""One step of expectation-maximisation. The expected counts are the gradient of log Z."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.batching import padding, shapes
from seqjax.chain.packing import weighted_partition
from seqjax.hmm import precision
from seqjax.hmm.data.batching import Layout, PackedBatch
from seqjax.hmm.data.checking import read_weights
from seqjax.hmm.data.padded import check_steps
from seqjax.hmm.dynamics import dynamics
from seqjax.hmm.dynamics.base import Expansions
from seqjax.hmm.emissions import missing
from seqjax.hmm.emissions.base import Emission, Observations, PerState
from seqjax.hmm.emissions.parts import unconstrained
from seqjax.hmm.fitting.frozen import Freeze, of_emission, restore
from seqjax.hmm.fitting.restrictions import Restrictions, prior_for
from seqjax.hmm.model import HMM, require_model, step_work
from seqjax.hmm.parameters.prior import Prior
from seqjax.hmm.scores import Steps, leading_shape, live_rows
from seqjax.hmm.unfolding import Scores, score_tables, split_scores
from seqjax.optimize import newton
from seqjax.pytrees import exportable
from seqjax.runtime.arrays import as_array, cast, is_known, is_on_host, is_symbolic
from seqjax.runtime.compiling.programs import program
from seqjax.storage.pickles import pickled_as

# `refit` stops its Newton steps once the gain per observation is this small, or after this many.
_ROUGH_GAIN, _MOST_STEPS = 1e-4, 100


@pickled_as("hmm.Update")
@exportable
class Update(NamedTuple):
    """The next model, and the log-likelihood of the one that went in."""

    model: HMM
    log_likelihood: Float[Array, ""]


class Counts(NamedTuple):
    """What the M-step needs from the data. Counts from different batches add up."""

    starts: Float[Array, " states"]
    pairs: Float[Array, "source target"]
    stays: Float[Array, "states lengths"] | None
    emission: Any
    seen: Float[Array, " states"]  # 0 for a state that no observation has any weight on
    weight: Float[Array, ""]
    magnitude: Float[Array, ""]  # the sum of the absolute values of the log-likelihood's terms
    expansions: Expansions  # for the parts of the dynamics that have no closed-form M-step


class Report(NamedTuple):
    """What an E-step learns about the model that it ran."""

    terms: Any  # their sum is the weighted log-likelihood
    log_prior: Float[Array, ""]
    rounding: Float[Array, ""]  # a bound on the rounding error in log-likelihood + log prior
    visits: Float[Array, " states"]  # the expected number of steps, or of stays, in each state
    length: Any = 1.0  # the share of Newton's step that the M-step could take


@precision.call()
def em_step(
    model: HMM,
    observations: Any,
    mask: Bool[ArrayLike, "*batch time"] | None = None,
    *,
    times: Float[ArrayLike, "*batch time"] | None = None,
    labels: Int[ArrayLike, "*batch time"] | None = None,
    weights: Float[ArrayLike, "*batch"] | None = None,
    prior: Prior | None = None,
    frozen: Freeze = (),
) -> Update:
    """Run one iteration of Baum-Welch on padded sequences. It works under `jit` and `vmap`.

    The data are as for `to_chain`, and the options as for `baum_welch`.

    >>> from seqjax import hmm
    >>> model = HMM.from_probs([1.0], [[1.0]], hmm.Poisson([1.0]))
    >>> jax.jit(em_step)(model, jnp.array([2, 4])).model.emission.rates.tolist()
    [3.0]
    """
    require_no_inputs(model)
    model, steps = check_steps(model, observations, mask, times=times, labels=labels)
    dtype, shape = model.log_initial.dtype, leading_shape(model, steps)
    ones: Any = jnp.ones if is_symbolic(*shape) else np.ones
    weights = cast(ones(shape[:-1]) if weights is None else as_array(weights), dtype)
    if weights.shape != shape[:-1]:
        raise ValueError(f"weights has shape {weights.shape}; expected {shape[:-1]}")
    if is_known(weights):
        read_weights(np.ravel(weights), weights.size)
    layout, cost = Layout(), step_work(model)
    if is_on_host(steps, weights) and all(shape):
        rows = steps.observations.reshape(-1, *model.emission.observation_shape)
        layout = Layout(whole_steps=missing.has_whole_steps(rows))
        larger = shapes.bucket_batch(shape, cost)
        spare = {axis: larger[axis] - shape[axis] for axis in range(weights.ndim)}
        steps, weights, shape = steps.padded(shape, larger), padding.pad(weights, spare), larger
    arguments = (
        model,
        steps,
        weights,
        layout,
        prior_for(model, prior, dtype),
        Restrictions.of(model, frozen),
    )
    return precision.for_the_caller(_update(*arguments, work=math.prod(shape) * cost))


@program(inline=True)
def _update(
    model: HMM,
    steps: Steps,
    weights: Array,
    layout: Layout,
    prior: Prior,
    restrictions: Restrictions,
) -> Update:
    gradient_weights = jnp.broadcast_to(weights[..., None], leading_shape(model, steps))
    model, report = step(model, PackedBatch(steps, gradient_weights, layout), prior, restrictions)
    return Update(model, report.terms.sum())


@program()
def step(
    model: HMM, data: PackedBatch, prior: Prior, restrictions: Restrictions
) -> tuple[HMM, Report]:
    """Return the next model, and a report on this one."""
    scores = data.scores(model)
    terms, expected = expect(scores, data)
    counts = _counted(model, data, restrictions, terms, expected)
    report = assess(model, terms, counts, prior)
    if not is_inexact(counts, restrictions):
        return maximize(model, counts, prior, restrictions), report

    def improves(new: HMM) -> Array:
        each = map(_gain, *map(score_tables, (expected, data.scores(new), scores)))
        return sum(each) + log_prior(new, prior) - report.log_prior >= -report.rounding / 2

    propose = functools.partial(maximize, model, counts, prior, restrictions)
    new, length = newton.backtrack(propose, improves, model)
    return new, report._replace(length=length)


def collect(
    model: HMM, data: PackedBatch, restrictions: Restrictions
) -> tuple[Float[Array, "*batch time"], Counts]:
    """The E-step: return the terms of the log-likelihood, and the expected counts."""
    terms, expected = expect(data.scores(model), data)
    return terms, _counted(model, data, restrictions, terms, expected)


def _counted(
    model: HMM, data: PackedBatch, restrictions: Restrictions, terms: Array, expected: Scores
) -> Counts:
    (chain, stays), size = split_scores(expected), model.num_states
    emission, rows = restrictions.applied(model.emission), live_rows(model, data.steps)
    with missing.whole_steps(data.layout.whole_steps):
        emitted = _emitted(emission, rows, chain.unary.reshape(-1, size))
    drivers = data.steps.drivers.where(data.steps.mask, jnp)
    expansions = dynamics(model).expand(expected, drivers, restrictions.frozen, restrictions.bases)
    pairs = chain.transition.reshape(-1, size, size).sum(0)
    sizes = data.gradient_weights.sum(), abs(terms).sum()
    return Counts(chain.start, pairs, stays, *emitted, *sizes, expansions)


def is_inexact(counts: Counts, restrictions: Restrictions) -> bool:
    """Whether the M-step is only a step uphill, which may have to be shortened."""
    return restrictions.stationary or newton.is_inexact(counts)


def maximize(
    model: HMM, counts: Counts, prior: Prior, restrictions: Restrictions, length: Any = 1.0
) -> HMM:
    """The M-step, for counts that this model collected. `length` shortens an inexact one."""
    counts, frozen, pairs = newton.shortened(counts, length), restrictions.frozen, counts.pairs
    emission = _estimate(model.emission, counts.emission, counts.seen, prior, restrictions)
    if restrictions.stationary:
        new = dynamics(model).ascend_stationary(counts.starts, pairs, prior, frozen, length)
    else:
        new = dynamics(model).maximize(counts.starts, pairs, counts.stays, prior, frozen)
    starts = counts.starts if restrictions.stationary else None
    new = dynamics(new).ascend(counts.expansions, starts, prior, frozen, restrictions.bases)
    return restrictions.followed(restore(new._replace(emission=emission), model, frozen))


def assess(model: HMM, terms: Any, counts: Counts, prior: Prior) -> Report:
    """Report on the model that collected some counts."""
    log_density, eps = log_prior(model, prior), jnp.finfo(counts.weight.dtype).eps
    rounding = 8 * eps * (counts.magnitude + counts.weight + abs(log_density))
    rounding += counts.weight * (model.emission.rounding() + dynamics(model).rounding())
    return Report(terms, log_density, rounding, counts.starts + counts.pairs.sum(0))


def expect(rows: Scores, data: PackedBatch) -> tuple[Float[Array, "*batch time"], Scores]:
    """Return the terms of the weighted log-likelihood, and the expected count of each score."""
    counts, terms = jax.grad(log_likelihood, has_aux=True, allow_int=True)(rows, data)
    return terms, counts


def log_likelihood(rows: Scores, data: PackedBatch) -> tuple[Float[Array, ""], Array]:
    """Return a value with the weighted log-likelihood's gradient, and the likelihood's terms."""
    found = weighted_partition(data.chain(rows), data.gradient_weights)
    return found.value.sum(), jnp.where(
        data.gradient_weights == 0, 0, found.terms * data.gradient_weights
    )


def refit(
    emission: Emission,
    observations: Observations,
    weights: PerState,
    prior: Prior,
    restrictions: Restrictions,
) -> Emission:
    """Estimate the emission from each step's weight on each state, however far off it starts."""

    def improved(state: tuple[Emission, Any, Any]) -> tuple[Emission, Any, Any]:
        old, _, count = state
        statistics, seen = _emitted(restrictions.applied(old), observations, weights)
        if not newton.is_inexact(statistics):
            return _estimate(old, statistics, seen, prior, restrictions), 0, count
        before = missing.log_density(old, observations)

        def propose(length: Array) -> Emission:
            return _estimate(old, newton.shortened(statistics, length), seen, prior, restrictions)

        def gain(new: Emission) -> Array:
            on_data = _gain(weights, missing.log_density(new, observations), before)
            return on_data + new.log_prior(prior) - old.log_prior(prior)

        new, _ = newton.backtrack(propose, lambda new: gain(new) >= 0, old)
        return new, gain(new) > _ROUGH_GAIN * weights.sum(), count + 1

    if not restrictions.by_newton:
        return improved((emission, True, 0))[0]
    first = emission, True, 0
    return jax.lax.while_loop(lambda state: state[1] & (state[2] < _MOST_STEPS), improved, first)[0]


def _emitted(
    emission: Emission, observations: Observations, weights: PerState
) -> tuple[Any, Array]:
    present = (~emission.missing(observations)).astype(weights.dtype)
    seen = jnp.dot(present, weights, precision="highest") > 0
    return missing.statistics(emission, observations, weights), seen.astype(weights.dtype)


def _estimate(
    emission: Emission, statistics: Any, seen: Array, prior: Prior, restrictions: Restrictions
) -> Emission:
    frozen, empty = of_emission(restrictions.frozen), seen == 0
    new = unconstrained(restrictions.applied(emission).maximize(statistics, prior, frozen))

    def kept(now: Array, before: Array) -> Array:
        if now.shape[:1] != empty.shape:
            return now
        rows = jnp.expand_dims(empty, range(1, now.ndim))
        return jnp.where(rows & jnp.isnan(now), before, now)  # a family may divide 0 by 0

    return restore(jax.tree.map(kept, new, emission), emission, frozen)


def _gain(counts: Array, new: Array, old: Array) -> Float[Array, ""]:
    """Return the rise in expected score, skipping tiny counts, whose probability may round to 0."""
    return jnp.where(counts > 1e-12 * counts.max(), counts * (new - old), 0).sum()


def log_prior(model: HMM, prior: Prior) -> Float[Array, ""]:
    """Return the prior's log density at a model, less its constant."""
    return dynamics(model).log_prior(prior) + model.emission.log_prior(prior)


def require_no_inputs(model: HMM) -> None:
    """Refuse a model with inputs, in a call that takes none."""
    require_model(model)
    dynamics(model).require_no_inputs("use hmm.baum_welch or hmm.fit_by_gradient, and pass them")
